//! `sessions` and `kill`.

use anyhow::Result;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::sentinel::{Level, Listed};
use vaultsudo_common::session::Session;
use vaultsudo_common::text::{command_line, printable};

use super::Format;
use super::output::{self, print};
use crate::daemon::Call;

pub fn list(format: Format) -> Result<()> {
    let sessions = Call::new(&Command::Sessions)?.list(|reply| match reply {
        Reply::Session(session) => Some(session),
        _ => None,
    });
    output::list(format, sessions, describe, "No session is running.")
}

pub fn kill(session: String) -> Result<()> {
    let done = format!("killed session {}\n", printable(&session));
    Call::new(&Command::Kill { session })?.done()?;
    print(&done)
}

fn describe(Listed { session, level, frozen }: &Listed) -> String {
    let Session { id, uid, command, workspace, started, .. } = session;
    let workspace = workspace.as_ref().map_or("no workspace".into(), ToString::to_string);
    let (id, started, command) = (printable(id), printable(started), command_line(command));
    let mode = if session.observe { "observing  " } else { "" };
    let level = level.filter(|level| *level > Level::Calm);
    let level = level.map_or(String::new(), |level| format!("{}  ", level.as_str()));
    let frozen = if *frozen == Some(true) { "FROZEN  " } else { "" };
    format!("{id}  uid {uid}  {started}  {frozen}{level}{mode}{workspace}  {command}\n")
}
