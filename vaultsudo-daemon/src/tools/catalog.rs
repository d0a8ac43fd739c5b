//! The tool definitions that a session's servers have listed, and which of them are approved.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use vaultsudo_common::grant::Scope;
use vaultsudo_common::lease::Lease;
use vaultsudo_common::request::{Decision, Process, Question};
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Definition, Definitions, Listing, Name};
use vaultsudo_common::warden::Answer;
use vaultsudo_common::{Action, Digest};
use vaultsudo_policy::Policy;

use super::{Asker, scopes};
use crate::daemon::Daemon;
use crate::sessions::Live;
use crate::{grants, limits};

#[derive(Default)]
pub struct Catalog(HashMap<Name, Entry>);

#[derive(Clone)]
pub struct Entry {
    pub page: Arc<Page>,
    pub is_read_only: bool,
    /// The scope in force when it was listed.
    pub scope: Option<String>,
    hash: Digest,
    is_wardens: bool,
}

/// One listing. It is approved as a whole.
pub struct Page {
    definitions: Definitions,
    /// What a person reads: the changed definitions first.
    text: String,
    detail: Option<String>,
    /// It is changed or flagged, so none of its tools can be used until it is approved.
    pub is_suspect: bool,
    answer: Mutex<Answered>,
}

enum Answered {
    Not,
    No,
    Yes(Option<Lease>),
}

impl Catalog {
    pub fn find(&self, name: &Name) -> Option<Entry> {
        self.0.get(name).cloned()
    }

    fn bytes(&self) -> usize {
        let pages: HashMap<_, _> =
            self.0.values().map(|it| (Arc::as_ptr(&it.page), it.page.text.len())).collect();
        pages.values().sum()
    }
}

pub fn enter(asker: &Asker, listing: Listing) -> Result<Arc<Page>> {
    let Asker { daemon, live, is_warden, .. } = *asker;
    let Listing { mut tools, flags } = listing;
    tools.sort_by(|a, b| a.name.as_str().cmp(b.name.as_str()));
    let server_of = |it: &Definition| format!("{}:{}", it.name.namespace(), it.name.server());
    let server = tools.first().map(server_of).unwrap_or_default();
    ensure!(tools.iter().all(|it| server_of(it) == server), "a listing must be of one server");
    let content = hash(&tools);

    let mut catalog = live.tools.catalog.lock().unwrap();
    let old = |tool: &Definition| catalog.0.get(&tool.name);
    // The agent could otherwise put back what the gateway saw change.
    let is_free = |tool| is_warden || old(tool).is_none_or(|entry| !entry.is_wardens);
    ensure!(tools.iter().all(is_free), "the gateway knows a server of that name. Choose another.");
    let is_changed = |tool: &Definition| old(tool).is_some_and(|entry| entry.hash != hash(tool));
    let same = tools.iter().filter_map(old).find(|entry| entry.page.definitions.content == content);
    let page = same.map(|entry| entry.page.clone()).unwrap_or_else(|| {
        let is_unsettled = |tool| {
            old(tool).is_some_and(|it| it.page.is_suspect && !it.page.is_approved(daemon, live))
        };
        let has_changed = tools.iter().any(|tool| is_changed(tool) || is_unsettled(tool))
            || differs_from_a_grant(daemon, live, &server, content);
        let causes = has_changed.then(|| "they have changed".into());
        let causes: Vec<_> =
            causes.into_iter().chain(flags.iter().map(ToString::to_string)).collect();
        let (changed, rest): (Vec<_>, Vec<_>) = tools.iter().partition(|tool| is_changed(tool));
        let line =
            |mark, tool: &Definition| format!("{mark}{} {}\n", tool.name, printable(&tool.text));
        let changed = changed.into_iter().map(|tool| line("changed: ", tool));
        let read_only = tools.iter().filter(|it| it.is_read_only).map(|it| it.name.leaf().into());
        Arc::new(Page {
            definitions: Definitions { server, read_only: read_only.collect(), content },
            text: changed.chain(rest.into_iter().map(|tool| line("", tool))).collect(),
            is_suspect: !causes.is_empty(),
            detail: (!causes.is_empty()).then(|| causes.join(", ")),
            answer: Mutex::new(Answered::Not),
        })
    });
    let is_known = Arc::strong_count(&page) > 1;
    ensure!(
        is_known || catalog.bytes() + page.text.len() <= limits::DEFINITION_BYTES,
        "this session's tool definitions are over the limit of {} MiB. Use fewer servers.",
        limits::DEFINITION_BYTES >> 20
    );
    let scope = scopes::names(daemon, live).1;
    for tool in tools {
        let (page, scope, is_read_only) = (page.clone(), scope.clone(), tool.is_read_only);
        let entry = Entry { page, is_read_only, scope, hash: hash(&tool), is_wardens: is_warden };
        catalog.0.insert(tool.name, entry);
    }
    Ok(page)
}

/// Whether grants know this server, and none with these definitions.
fn differs_from_a_grant(daemon: &Daemon, live: &Live, server: &str, content: Digest) -> bool {
    let own =
        daemon.grants.all().into_iter().filter(|it| grants::serves(it, &live.dossier.session));
    let granted = own.filter_map(|grant| match grant.scope {
        Scope::Definitions { server: theirs, content } if theirs == server => Some(content),
        _ => None,
    });
    let granted: Vec<_> = granted.collect();
    !granted.is_empty() && !granted.contains(&content)
}

fn hash(definitions: &impl serde::Serialize) -> Digest {
    Digest::of(&serde_json::to_vec(definitions).expect("it is plain data"))
}

impl Page {
    pub fn question(&self, policy: &Policy, processes: &[Process]) -> Question {
        let action = Action::Tools { definitions: self.definitions.clone().into() };
        let rule = policy.judge(&action).citation();
        let (detail, diff) = (self.detail.clone(), Some(self.text.clone()));
        Question { detail, diff, ..Question::new(action, rule, processes.into()) }
    }

    pub fn settle(&self, answer: &Answer) {
        *self.answer.lock().unwrap() = match &answer.decision {
            decision if decision.lets_through() => Answered::Yes(answer.lease),
            Decision::Denied { .. } => Answered::No,
            _ => return,
        };
    }

    pub fn is_approved(&self, daemon: &Daemon, live: &Live) -> bool {
        match *self.answer.lock().unwrap() {
            Answered::Yes(None) => true,
            Answered::Yes(lease) => daemon.grants.roll(live).upholds(lease.as_ref()),
            Answered::Not | Answered::No => false,
        }
    }

    pub fn was_denied(&self) -> bool {
        matches!(*self.answer.lock().unwrap(), Answered::No)
    }
}
