//! One question for one intent: what a process was just told, good or bad, also answers the calls
//! that it makes next toward the same end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use vaultsudo_common::Action;
use vaultsudo_common::action::{Rider, Target};
use vaultsudo_common::lease::Lease;
use vaultsudo_common::time::BootTime;
use vaultsudo_policy::{Policy, rider};

use crate::caller::Caller;
use crate::gate::Objection;
use crate::leases::Leases;
use crate::view::Views;

/// How long an approved delete of a folder may take before it asks again.
const TREE_LASTS: Duration = Duration::from_secs(600);
/// How long an approved command may take to reach the program that does its work.
const RUN_LASTS: Duration = Duration::from_secs(600);
/// A refusal is remembered while the process keeps trying at least this often.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);
/// How long the maker of an approved file may finish it by its path, or take it back.
const MAKING_LASTS: Duration = Duration::from_secs(5);
/// How many approved configurations are remembered.
const PLANS: usize = 256;

struct Intent<T> {
    /// Held open, so that a later process with the same number inherits nothing.
    process: Caller,
    until: BootTime,
    lease: Option<Lease>,
    what: T,
}

struct Plan {
    run: Action,
    rule: String,
    lease: Option<Lease>,
}

/// The create of a file that an approval let through.
pub struct Making {
    pid: u32,
    until: BootTime,
    pub path: PathBuf,
}

impl Making {
    pub fn new(caller: &Caller, path: &Path) -> Result<Self, Errno> {
        Ok(Self { pid: caller.pid()?, until: BootTime::after(MAKING_LASTS), path: path.into() })
    }

    pub fn is_still_by(&self, caller: &Caller) -> bool {
        !self.until.has_passed() && caller.pid() == Ok(self.pid)
    }
}

#[derive(Default)]
pub struct Intents {
    /// Each with the name of the rule that its question cited.
    trees: Vec<Intent<(Target, String)>>,
    /// Commands, and connections to a container engine.
    runs: Vec<Intent<Action>>,
    /// These are the whole session's.
    plans: Vec<Plan>,
    /// Each with whether it was a `never`.
    refusals: Vec<Intent<(Action, bool)>>,
    /// As of the last [`Self::prune`].
    policy: Option<Arc<Policy>>,
}

impl Intents {
    /// Call before relying on an approval: one that a grant gave ends with the grant, and all
    /// end when the rules come to demand something else.
    pub fn prune(&mut self, leases: &Leases, policy: &Arc<Policy>) {
        let old = self.policy.replace(policy.clone());
        if old.is_some_and(|old| !Arc::ptr_eq(&old, policy) && !old.has_same_demands(policy)) {
            (self.trees, self.runs, self.plans) = Default::default();
        }
        self.trees.retain(|tree| leases.upholds(tree.lease.as_ref()));
        self.runs.retain(|run| leases.upholds(run.lease.as_ref()));
        self.plans.retain(|plan| !leases.is_suspended() && leases.upholds(plan.lease.as_ref()));
    }

    pub fn approved_tree(
        &mut self,
        caller: &Caller,
        tree: Target,
        rule: String,
        lease: Option<Lease>,
    ) {
        remember(&mut self.trees, caller, TREE_LASTS, lease, (tree, rule));
    }

    /// Whether the caller's process may delete `path` as a part of an approved folder. A rule
    /// that somebody wrote for a place in it gets a question of its own.
    pub fn covers(
        &mut self,
        caller: &Caller,
        views: &Views,
        path: &Path,
        objection: &Objection,
    ) -> bool {
        let delete = |path: &Path| Action::Delete {
            file: Target { path: path.into(), folder: None, object: None },
        };
        of(&mut self.trees, caller).any(|Intent { what: (tree, rule), .. }| {
            let top = tree.path.as_path();
            (objection.is_default || objection.is_particular || objection.rule.name == *rule)
                && path.starts_with(top)
                && reaches(&self.policy, &delete(top), &delete(path))
                && views.stat(top).ok().map(|top| top.identity()) == tree.object
        })
    }

    pub fn approved_run(&mut self, caller: &Caller, action: Action, lease: Option<Lease>) {
        remember(&mut self.runs, caller, RUN_LASTS, lease, action);
    }

    pub fn approved_plan(&mut self, run: Action, rule: String, lease: Option<Lease>) {
        self.plans.truncate(PLANS);
        self.plans.insert(0, Plan { run, rule, lease });
    }

    pub fn plans_again(&self, run: &Action, rule: &str) -> bool {
        self.plans.iter().any(|plan| {
            plan.rule == rule
                && rider::plans_again(&plan.run, run)
                && reaches(&self.policy, &plan.run, run)
        })
    }

    /// The lease of the approval that lets the caller make this connection to a container engine.
    pub fn uses_engine(&self, caller: &Caller, connect: &Action) -> Option<Option<Lease>> {
        let covers = |approved: &Action| {
            approved == connect
                || matches!(approved, Action::Run { rider: Some(Rider::Engine), .. })
                    && reaches(&self.policy, approved, connect)
        };
        self.inherited(caller).find(|intent| covers(&intent.what)).map(|intent| intent.lease)
    }

    /// Whether `action` only carries out what the caller's process, or an ancestor, was approved
    /// to run.
    pub fn carries_out(&self, caller: &Caller, action: &Action) -> bool {
        self.inherited(caller).any(|intent| {
            vaultsudo_policy::carries_out(&intent.what, action)
                && reaches(&self.policy, &intent.what, action)
        })
    }

    fn inherited(&self, caller: &Caller) -> impl Iterator<Item = &Intent<Action>> {
        let lineage = caller.lineage();
        self.runs.iter().filter(move |Intent { process, until, .. }| {
            lineage.iter().any(|ancestor| ancestor.pid == process.tid)
                && process.is_alive()
                && !until.has_passed()
        })
    }

    /// Another program has taken the process over.
    pub fn exec(&mut self, caller: &Caller) {
        self.trees.retain(|tree| caller.pid().is_ok_and(|pid| pid != tree.process.tid));
    }

    pub fn refused(&mut self, caller: &Caller, action: &Action, is_never: bool) {
        remember(&mut self.refusals, caller, REFUSAL_LASTS, None, (action.clone(), is_never));
    }

    /// A `never` repeats no question, or it would be missing from the record.
    pub fn repeats(&mut self, caller: &Caller, action: &Action, is_never: bool) -> bool {
        let mut repeats = false;
        for refusal in of(&mut self.refusals, caller).filter(|it| follows(&it.what.0, action)) {
            refusal.until = BootTime::after(REFUSAL_LASTS);
            repeats |= refusal.what.1 || !is_never;
        }
        repeats
    }
}

/// No approval reaches under a demand that it did not have to meet.
fn reaches(policy: &Option<Arc<Policy>>, approved: &Action, next: &Action) -> bool {
    policy.as_ref().is_some_and(|policy| !policy.demands_more(approved, next))
}

fn follows(refused: &Action, next: &Action) -> bool {
    match (refused, next) {
        // `rm -r` goes on to the next file.
        (
            Action::DeleteTree { file: tree },
            Action::DeleteTree { file } | Action::Delete { file },
        ) => file.path.as_path().starts_with(tree.path.as_path()),
        // `touch` tries `utimensat` when `open` fails.
        (Action::Write { file: a, .. }, Action::Attributes { file: b, .. }) => a.path == b.path,
        // A search of PATH goes on to the next program of that name.
        (Action::Run { argv: a, .. }, Action::Run { argv: b, .. }) => a == b,
        _ => false,
    }
}

fn remember<T>(
    all: &mut Vec<Intent<T>>,
    caller: &Caller,
    lasts: Duration,
    lease: Option<Lease>,
    what: T,
) {
    all.retain(|intent| !intent.until.has_passed());
    if let Some(process) = caller.pid().and_then(Caller::open).ok().filter(|_| caller.is_alive()) {
        all.push(Intent { process, until: BootTime::after(lasts), lease, what });
    }
}

fn of<'a, T>(all: &'a mut [Intent<T>], caller: &Caller) -> impl Iterator<Item = &'a mut Intent<T>> {
    let pid = caller.pid();
    all.iter_mut().filter(move |intent| {
        pid == Ok(intent.process.tid) && intent.process.is_alive() && !intent.until.has_passed()
    })
}
