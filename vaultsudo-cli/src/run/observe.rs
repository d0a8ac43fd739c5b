//! What `--observe` says before and after the command.

use anyhow::Result;
use vaultsudo_audit::Record;
use vaultsudo_common::client::Command;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::text::printable;

use super::tell;
use crate::daemon::lines;

/// Reports on the session when dropped, which should be after the terminal is restored.
pub struct Observation(String);

impl Observation {
    pub fn begin(session: &str) -> Self {
        tell("observing: what would ask goes ahead and is recorded. Only `never` rules hold.");
        Self(printable(session))
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let hint = format!("`vaultsudo policy suggest {}` drafts rules from the record.", self.0);
        tell(&match count(&self.0) {
            Ok(0) => "nothing would have asked.".into(),
            Ok(1) => format!("1 call would have asked. {hint}"),
            Ok(calls) => format!("{calls} calls would have asked. {hint}"),
            Err(error) => format!("cannot count what would have asked: {error:#} {hint}"),
        });
    }
}

/// From the chain, which has it all even if the daemon was restarted meanwhile.
fn count(session: &str) -> Result<usize> {
    let mut calls = 0;
    for line in lines(&Command::AuditLog)? {
        let entry = Record::parse(&line?)?.entry;
        let observed = matches!(entry.event, Event::Decided { decision: Decision::Observed, .. });
        calls += usize::from(observed && entry.session.as_deref() == Some(session));
    }
    Ok(calls)
}
