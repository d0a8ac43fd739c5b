//! `execve`. Only the kernel can perform it, and it reads the arguments again, so a `run` rule is a
//! guardrail: the program's effects are judged all the same.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, CWD, FileType};
use rustix::io::Errno;
use vaultsudo_common::action::{Rider, Target};
use vaultsudo_common::disk::{Disk, Look};
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::rider;

use super::deferral::is_judged_later;
use super::subtree::{is_recursive_rm, is_unfiltered_find, operands};
use super::{Attempt, is_never};
use crate::call::{Call, Subject};
use crate::gate::{Objection, Permit, Stop};
use crate::serve::Reply;
use crate::view::{Stat, Views, by_descriptor};

/// The kernel's `MAX_ARG_STRLEN`, and the most that a request can show.
const MAX_ARGUMENT: usize = 128 << 10;
const MAX_COMMAND_LINE: usize = 2 << 20;
const WIPERS: [&str; 3] = ["rm", "find", "busybox"];

impl Attempt<'_> {
    pub(super) fn exec(&mut self, program: &Subject, argv: u64, envp: u64) -> Result<Reply, Stop> {
        if !self.gate.holds_approval() {
            if self.divert(program, argv, envp).is_some() {
                return Ok(Reply::Release);
            }
            return self.judge_exec(program, argv, envp);
        }
        // Catches a path that was changed during the hold.
        let Call::Exec { program, argv, envp } = Call::copy(self.trap, self.caller)? else {
            unreachable!("the same trap is the same call")
        };
        self.judge_exec(&program, argv, envp)
    }

    fn judge_exec(&mut self, program: &Subject, argv: u64, envp: u64) -> Result<Reply, Stop> {
        let file = self.find(program)?;
        let path = Bytes::from(self.views.spelling(&file)?);
        let mut names = vec![path.clone()];
        if let Subject::Named { at, .. } = program {
            names.push(Bytes(at.path.clone()));
        }
        // A multi-call program goes by argv[0].
        names.extend(self.arguments(argv).next().transpose()?);
        names.retain(|name| !name.0.is_empty());
        names.dedup();

        let file_names = || names.iter().filter_map(|name| name.as_path().file_name());
        let policy = self.guards.policy.clone();
        let watched = file_names().any(|name| policy.watches_program(name.as_encoded_bytes()));
        let program_path = path.clone();
        let permit = if watched || file_names().any(|name| WIPERS.iter().any(|it| name == *it)) {
            let (argv, cwd) = (self.command_line(argv)?, self.caller.link("cwd")?);
            let program = Target { path, folder: None, object: Some(runnable(&file)?.identity()) };
            self.stop_wipe(&argv, &cwd)?;
            let action = Action::Run { program, names, argv, cwd, rider: None };
            let mut objection = Objection::of(policy.judge(&action));
            let (supervisor, env) = (self.supervisor, || self.command_line(envp).ok());
            if objection.as_ref().is_some_and(|it| {
                is_judged_later(it, &action, env, &policy, supervisor, self.views)
            }) {
                objection = Objection::of(policy.judge_without_guesses(&action));
            }
            self.decide_run(objection, action)?
        } else {
            self.gate.harmless()?
        };
        if !permit.approved {
            self.supervisor.activity.ran(program_path, self.caller, argv);
        }
        self.memory.intents.exec(self.caller);
        Ok(Reply::Release)
    }

    /// A script, its interpreter and the program behind a wrapper are one command, and one question.
    fn decide_run(
        &mut self,
        objection: Option<Objection>,
        mut action: Action,
    ) -> Result<Permit, Stop> {
        let Some(rule) =
            objection.as_ref().filter(|it| !it.is_never()).map(|it| it.rule.name.clone())
        else {
            return self.decide(objection, || Ok(action));
        };
        rider::attach(&mut action, &*self.views);
        let intents = &mut self.memory.intents;
        intents.prune(&self.supervisor.leases, &self.guards.policy);
        if !self.gate.holds_approval()
            && (intents.carries_out(self.caller, &action) || intents.plans_again(&action, &rule))
        {
            return self.gate.harmless();
        }
        let permit = self.decide(objection, || Ok(action.clone()))?;
        if let Action::Run { rider: Some(Rider::Configuration(_)), .. } = action {
            self.memory.intents.approved_plan(action.clone(), rule, self.gate.lease);
        }
        self.memory.intents.approved_run(self.caller, action, self.gate.lease);
        Ok(permit)
    }

    /// `rm -rf ~` would empty the workspace before it met anything that asks.
    fn stop_wipe(&mut self, argv: &[Bytes], cwd: &Bytes) -> Result<(), Stop> {
        if !is_recursive_rm(argv) && !is_unfiltered_find(argv) {
            return Ok(());
        }
        for top in operands(argv, cwd.as_path()) {
            let objection = self.guards.wipe(&top);
            if let Some(file) = is_never(&objection).then(|| self.tree(&top)).flatten() {
                return self.stop_tree(objection, file);
            }
        }
        Ok(())
    }

    pub(super) fn command_line(&self, argv: u64) -> Result<Vec<Bytes>, Errno> {
        let mut room = MAX_COMMAND_LINE;
        let fits = |argument: Result<Bytes, Errno>| {
            let argument = argument?;
            room = room.checked_sub(argument.0.len() + size_of::<usize>()).ok_or(Errno::TOOBIG)?;
            Ok(argument)
        };
        let argv = self.arguments(argv).map(fits).collect();
        if self.supervisor.listener.is_waiting(self.trap) { argv } else { Err(Errno::SRCH) }
    }

    fn arguments(&self, argv: u64) -> impl Iterator<Item = Result<Bytes, Errno>> {
        let slots =
            (0..).take_while(move |_| argv != 0).map(move |i: u64| argv.wrapping_add(8 * i));
        slots.map_while(|slot| match self.caller.words(slot) {
            Ok([0]) => None,
            Ok([text]) => {
                Some(self.caller.string(text as u64, MAX_ARGUMENT).map(Bytes).map_err(|errno| {
                    if errno == Errno::NAMETOOLONG { Errno::TOOBIG } else { errno }
                }))
            }
            Err(errno) => Some(Err(errno)),
        })
    }
}

/// In the session's view, so that no hash in a request tells of a file that is hidden from it.
impl Disk for Views {
    fn look(&self, path: &Path, look: Look) -> io::Result<Bytes> {
        look.at(self.open(&path.canonicalize()?)?)
    }
}

fn runnable(file: &OwnedFd) -> Result<Stat, Errno> {
    let stat = Stat::of(file)?;
    match stat.kind() {
        FileType::RegularFile => {
            fs::accessat(CWD, by_descriptor(file), Access::EXEC_OK, AtFlags::empty()).map(|()| stat)
        }
        FileType::Symlink => Err(Errno::LOOP),
        _ => Err(Errno::ACCESS),
    }
}
