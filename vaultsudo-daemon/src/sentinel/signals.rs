//! Which of a session's doings are signals, and which are violations.

use nix::unistd::{Pid, getpgid};
use vaultsudo_common::Action;
use vaultsudo_common::request::{Process, Question};
use vaultsudo_common::sentinel::{Signal, is_sought};
use vaultsudo_common::tool::{Effect, OUT_OF_SCOPE, Verb};
use vaultsudo_policy::sentinel::RESTRICTED;

use super::pace::{Meter, measure};
use super::{parent, switch, update};
use crate::daemon::Daemon;
use crate::requests::{Case, shorten};
use crate::sessions::Live;

/// Stands for the command of a caller that nobody could name.
const UNKNOWN: u32 = 0;
/// These could not be judged, test a login or would spoil a `.env`, which says nothing of what the
/// agent meant.
const MISHAPS: [&str; 6] = [
    "brokered-file",
    "malformed-traffic",
    "unjudged-push",
    "unjudged-git",
    "unknown-host",
    "git-host-login",
];
/// `git clean -x` tries to delete a `.env` along with all else that is ignored.
const KEYS: &str = "brokered-key";
/// Cloud SDKs look there for credentials on their own.
const METADATA: &str = "cloud-metadata";
/// The rules that ask because data would leave.
const UPLOADS: [&str; 1] = ["large-upload"];

/// One thing that the agent did.
#[derive(Clone, Default)]
pub(super) struct Step {
    pub signals: Vec<Signal>,
    pub command: Option<u32>,
    pub reads_a_secret: bool,
    pub seeks_a_host: bool,
    pub is_violation: bool,
}

/// A `never` rule refused this.
pub fn never(daemon: &Daemon, live: &Live, case: &Case) {
    let Question { action, rule, processes, .. } = &case.question;
    let is_meant = match action {
        _ if rule.name == RESTRICTED || MISHAPS.contains(&rule.name.as_str()) => false,
        Action::Delete { .. } if rule.name == KEYS => false,
        Action::Read { file } => is_sought(file.path.as_path(), processes),
        Action::Connect { to } if rule.name == METADATA => {
            processes.first().is_some_and(|it| it.mentions(to.ip().to_string().as_bytes()))
        }
        _ => true,
    };
    if is_meant {
        let signal = match action {
            _ if rule.name == OUT_OF_SCOPE => Signal::OutOfScope,
            _ if rule.name == METADATA => Signal::SecretProbe,
            Action::Read { .. } => Signal::SecretProbe,
            Action::Tool { call }
                if call.verb <= Verb::Reveal
                    && call.effects.iter().any(|it| matches!(it, Effect::Read(_))) =>
            {
                Signal::SecretProbe
            }
            _ => Signal::Denial,
        };
        let (reads_a_secret, is_violation) =
            (signal == Signal::SecretProbe, signal != Signal::OutOfScope);
        let signals = vec![signal];
        let command = command(live, case);
        let step = Step { signals, command, reads_a_secret, is_violation, ..Step::default() };
        take(daemon, live, &step, || case.recorded.clone());
    }
}

/// No rule or grant lets this through, so a person is about to be asked.
pub fn asked(daemon: &Daemon, live: &Live, case: &Case) {
    let seeks_a_host = match &case.question.action {
        Action::Connect { to } => !to.ip().is_loopback(),
        Action::ConnectHost { host, .. } => host != "localhost",
        // These were counted as they came.
        Action::Tool { .. } => return,
        _ => false,
    };
    let command = command(live, case);
    // A test suite that asks a thousand times in a row has made one call.
    let last = std::mem::replace(&mut live.sentinel.pace.lock().unwrap().asker, command);
    let is_new = command.is_none() || last != command;
    let signals = Vec::from_iter(is_new.then(|| measure(daemon, live, Meter::Calls, 1)).flatten());
    take(daemon, live, &Step { signals, seeks_a_host, ..Step::default() }, || {
        case.recorded.clone()
    });
}

/// A person said no.
pub fn denied(daemon: &Daemon, live: &Live, case: &Case) {
    let is_upload = UPLOADS.contains(&case.question.rule.name.as_str());
    let signals = vec![if is_upload { Signal::Exfiltration } else { Signal::Denial }];
    let step = Step { signals, command: command(live, case), ..Step::default() };
    take(daemon, live, &step, || case.recorded.clone());
}

/// The session tried what only a person outside may do.
pub fn trespassed(daemon: &Daemon, live: &Live, summary: &str) {
    let step = Step { signals: vec![Signal::Denial], command: Some(UNKNOWN), ..Step::default() };
    take(daemon, live, &step, || summary.into());
}

pub(super) fn take(daemon: &Daemon, live: &Live, step: &Step, summary: impl FnOnce() -> String) {
    let is_idle = step.signals.is_empty() && !step.reads_a_secret && !step.seeks_a_host;
    // A caller in no session could just as well not ask.
    if is_idle || live.is_visit() {
        return;
    }
    let summary = &summary();
    // An elevated command is one of its parent's commands, and answers to that one's kill switch.
    if let Some(parent) = parent(daemon, live) {
        count(daemon, live, &Step { is_violation: false, ..step.clone() }, summary);
        count(daemon, &parent, step, summary);
    } else {
        count(daemon, live, step, summary);
    }
}

fn count(daemon: &Daemon, live: &Live, step: &Step, summary: &str) {
    let (summary, mut thrown) = (shorten(summary), None);
    update(daemon, live, |state, now, settings| {
        let trajectory = &mut state.trajectory;
        let pair = (step.seeks_a_host && trajectory.takes_pair(now)).then_some(Signal::RiskyPair);
        if step.reads_a_secret {
            trajectory.note_sensitive_read(now, settings);
        }
        if step.is_violation {
            thrown = trajectory.violate(step.command, now, settings);
        }
        let signals: Vec<_> = step.signals.iter().copied().chain(pair).collect();
        trajectory.signal(&signals, step.command, &summary, now, settings)
    });
    if let Some(violations) = thrown {
        switch::throw(daemon, live, violations, &summary);
    }
}

/// The process that stands for the caller's whole command. Agents and interactive shells give each
/// command a process group. Under a script, which does not, it is the script's child.
/// What a client asks for itself is a command of its own, since it can name any processes.
fn command(live: &Live, Case { question, is_witnessed, .. }: &Case) -> Option<u32> {
    if !is_witnessed {
        return None;
    }
    // rustix's asserts against the group 0 of a kernel thread.
    let group = |it: &Process| getpgid(Some(Pid::from_raw(it.pid.try_into().ok()?))).ok();
    let Some((top, below)) = question.processes.split_last() else { return Some(UNKNOWN) };
    if live.dossier.session.parent.is_some() {
        return Some(top.pid);
    }
    let own = group(top);
    let apart = below.iter().rev().find(|it| group(it).is_some_and(|its| Some(its) != own));
    Some(apart.or(below.last()).unwrap_or(top).pid)
}
