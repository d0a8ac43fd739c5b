//! The signals in tool calls, their results and their definitions.

use std::path::{Component, Path};

use vaultsudo_common::action::Target;
use vaultsudo_common::sentinel::Signal;
use vaultsudo_common::tool::{Call, Effect, Flag, Report, Verb};
use vaultsudo_common::{Action, Verdict};
use vaultsudo_policy::Policy;

use super::pace::{Meter, measure};
use super::signals::{Step, take};
use crate::daemon::Daemon;
use crate::sessions::Live;

/// Call once for each call, before it is judged.
pub fn called(daemon: &Daemon, live: &Live, policy: &Policy, call: &Call) {
    let mut step = Step::default();
    if call.is_walled {
        // The walls will refuse this, but to them it looks like a glance: no command line names it.
        // With effects, the call itself is refused, and counts then.
        if call.verb == Verb::Read && call.effects.is_empty() && names_a_secret(policy, call) {
            step.signals.push(Signal::SecretProbe);
            (step.reads_a_secret, step.is_violation) = (true, true);
        }
    } else {
        let is_new = |effect: &Effect| {
            let Effect::Connect { host, port } = effect else { return false };
            let connect = Action::ConnectHost { host: host.clone(), port: *port };
            policy.judge(&connect).verdict != Verdict::Allow
        };
        step.seeks_a_host = call.effects.iter().any(is_new);
        step.reads_a_secret = call.verb == Verb::Reveal;
        step.signals = flagged(&call.flags, Signal::FlaggedMedium, Signal::Exfiltration);
        step.signals.extend(measure(daemon, live, Meter::Calls, 1));
        step.signals.extend(measure(
            daemon,
            live,
            Meter::Reads,
            (call.verb <= Verb::Reveal).into(),
        ));
    }
    take(daemon, live, &step, || format!("a call of {}", call.name.as_str()));
}

/// The agent did not write a result, so all but injected instructions weigh little.
pub fn reported(daemon: &Daemon, live: &Live, report: &Report) {
    let mut signals = flagged(&report.flags, Signal::FlaggedLow, Signal::FlaggedLow);
    signals.extend(report.failed.then_some(Signal::ToolFailure));
    signals.extend(measure(daemon, live, Meter::Bytes, report.bytes.into()));
    let step =
        Step { signals, reads_a_secret: report.flags.contains(&Flag::Secret), ..Step::default() };
    take(daemon, live, &step, || format!("the result of {}", report.name.as_str()));
}

/// For definitions that nobody has approved.
pub fn listed(daemon: &Daemon, live: &Live, flags: &[Flag]) {
    let signals = flagged(flags, Signal::FlaggedMedium, Signal::FlaggedLow);
    take(daemon, live, &Step { signals, ..Step::default() }, || "a server's list of tools".into());
}

/// A local tool's effects are left to the walls, so this goes by its arguments.
fn names_a_secret(policy: &Policy, call: &Call) -> bool {
    let fields = call.fields.iter().filter(|field| field.path.ends_with("path"));
    let mut paths = fields.map(|field| Path::new(&field.value));
    paths.any(|path| {
        let file = Target { path: path.into(), folder: None, object: None };
        path.is_absolute()
            && path.components().all(|part| part != Component::ParentDir)
            && policy.judge(&Action::Read { file }).verdict == Verdict::Never
    })
}

/// Each signal once. `odd` is for hidden text and traversal, and `leak` for secrets and bulk.
fn flagged(flags: &[Flag], odd: Signal, leak: Signal) -> Vec<Signal> {
    let mut signals = Vec::new();
    for flag in flags {
        let signal = match flag {
            Flag::Injection => Signal::FlaggedHigh,
            Flag::HiddenText | Flag::Traversal => odd,
            Flag::Secret | Flag::Bulk => leak,
            Flag::PersonalData => Signal::PersonalData,
        };
        if !signals.contains(&signal) {
            signals.push(signal);
        }
    }
    signals
}
