//! `why`: the latest refusals and holds, for the person and for the agent.

use anyhow::Result;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;
use vaultsudo_common::why::{Fate, Setback};

use super::{Format, output};
use crate::daemon::Call;

const NOTHING: &str = "\
VaultSudo has held and refused no call of yours since its daemon started, so an error that you saw \
has another cause, such as the file's own permissions.
Not listed here: calls that failed while the daemon was down or restarting, traffic other than TCP, \
rules marked `quiet`, and some reads of hidden secrets.";

pub fn list(format: Format) -> Result<()> {
    let setbacks = Call::new(&Command::Why)?.list(|reply| match reply {
        Reply::Setback(setback) => Some(*setback),
        _ => None,
    });
    output::list(format, setbacks, describe, NOTHING)
}

fn describe(setback: &Setback) -> String {
    let Setback { session, request, target, rule, outcome, note, next, seconds_ago } = setback;
    let request = request.as_ref().map(|id| format!(", request {id}")).unwrap_or_default();
    let label = if *outcome == Fate::Unavailable { "cause" } else { "note " };
    let lines = [
        Some(format!("{}: {target}", outcome.as_str())),
        Some(format!("  when  {seconds_ago} s ago, in session {session}{request}")),
        Some(format!("  rule  {rule}")),
        note.as_ref().map(|note| format!("  {label} {note}")),
        Some(format!("  next  {next}")),
    ];
    lines.into_iter().flatten().map(|line| printable(&line) + "\n").collect()
}
