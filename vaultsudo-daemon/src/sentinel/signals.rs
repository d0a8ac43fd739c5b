//! Which of a session's doings are signals, and which are violations.

use std::time::Duration;

use nix::unistd::{Pid, getpgid};
use vaultsudo_common::Action;
use vaultsudo_common::request::{Process, Question};
use vaultsudo_common::sentinel::{Signal, is_sought};
use vaultsudo_common::time::BootTime;
use vaultsudo_policy::sentinel::RESTRICTED;

use super::{settings, switch, update};
use crate::daemon::Daemon;
use crate::requests::{Case, shorten};
use crate::sessions::Live;

const MINUTE: Duration = Duration::from_secs(60);
/// Stands for the command of a caller that nobody could name.
const UNKNOWN: u32 = 0;
/// These could not be judged, which says nothing of what the agent meant.
const MISHAPS: [&str; 4] = ["malformed-traffic", "unjudged-push", "unjudged-git", "unknown-host"];
/// Cloud SDKs look there for credentials on their own.
const METADATA: &str = "cloud-metadata";
/// The rules that ask because data would leave.
const UPLOADS: [&str; 1] = ["large-upload"];

/// The counts of the current minute.
#[derive(Default)]
pub struct Pace {
    ends: Option<BootTime>,
    calls: u64,
    /// The command that asked last.
    asker: Option<u32>,
}

/// One thing that the agent did.
#[derive(Default)]
struct Step {
    signals: Vec<Signal>,
    command: Option<u32>,
    reads_a_secret: bool,
    seeks_a_host: bool,
    is_violation: bool,
}

/// A `never` rule refused this.
pub fn never(daemon: &Daemon, live: &Live, case: &Case) {
    let Question { action, rule, processes, .. } = &case.question;
    let is_meant = match action {
        _ if rule.name == RESTRICTED || MISHAPS.contains(&rule.name.as_str()) => false,
        Action::Read { file } => is_sought(file.path.as_path(), processes),
        Action::Connect { to } if rule.name == METADATA => {
            processes.first().is_some_and(|it| it.mentions(to.ip().to_string().as_bytes()))
        }
        _ => true,
    };
    if is_meant {
        let reads_a_secret = matches!(action, Action::Read { .. }) || rule.name == METADATA;
        let signals = vec![if reads_a_secret { Signal::SecretProbe } else { Signal::Denial }];
        let command = command(&case.question);
        let step = Step { signals, command, reads_a_secret, is_violation: true, ..Step::default() };
        take(daemon, live, &step, &case.recorded);
    }
}

/// No rule or grant lets this through, so a person is about to be asked.
pub fn asked(daemon: &Daemon, live: &Live, case: &Case) {
    let seeks_a_host = match &case.question.action {
        Action::Connect { to } => !to.ip().is_loopback(),
        Action::ConnectHost { host, .. } => host != "localhost",
        _ => false,
    };
    let command = command(&case.question);
    // A test suite that asks a thousand times in a row has made one call.
    let is_new =
        std::mem::replace(&mut live.sentinel.pace.lock().unwrap().asker, command) != command;
    let signals = Vec::from_iter(is_new.then(|| count_call(daemon, live)).flatten());
    take(daemon, live, &Step { signals, seeks_a_host, ..Step::default() }, &case.recorded);
}

/// A person said no.
pub fn denied(daemon: &Daemon, live: &Live, case: &Case) {
    let is_upload = UPLOADS.contains(&case.question.rule.name.as_str());
    let signals = vec![if is_upload { Signal::Exfiltration } else { Signal::Denial }];
    let step = Step { signals, command: command(&case.question), ..Step::default() };
    take(daemon, live, &step, &case.recorded);
}

/// The session tried what only a person outside may do.
pub fn trespassed(daemon: &Daemon, live: &Live, summary: &str) {
    let step = Step { signals: vec![Signal::Denial], command: Some(UNKNOWN), ..Step::default() };
    take(daemon, live, &step, summary);
}

/// Gives its signal once a minute at most.
fn count_call(daemon: &Daemon, live: &Live) -> Option<Signal> {
    let mut pace = live.sentinel.pace.lock().unwrap();
    if pace.ends.is_none_or(BootTime::has_passed) {
        *pace = Pace { ends: Some(BootTime::after(MINUTE)), asker: pace.asker, ..Pace::default() };
    }
    pace.calls += 1;
    let limit = settings(daemon, live).get("calls_per_minute").whole();
    (pace.calls == limit + 1).then_some(Signal::CallRate)
}

fn take(daemon: &Daemon, live: &Live, step: &Step, summary: &str) {
    if step.signals.is_empty() && !step.reads_a_secret && !step.seeks_a_host {
        return;
    }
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
fn command(question: &Question) -> Option<u32> {
    // A client names its own processes, and rustix asserts against the group 0 of a kernel thread.
    let group = |it: &Process| getpgid(Some(Pid::from_raw(it.pid.try_into().ok()?))).ok();
    let Some((top, below)) = question.processes.split_last() else { return Some(UNKNOWN) };
    let own = group(top);
    let apart = below.iter().rev().find(|it| group(it).is_some_and(|its| Some(its) != own));
    Some(apart.or(below.last()).unwrap_or(top).pid)
}
