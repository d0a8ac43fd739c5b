//! `grants` and `revoke`, and the options of `approve` that make a grant.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::grant::{Grant, Reach, Term};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;

use super::Format;
use super::output::{self, print};
use crate::daemon::Call;

#[derive(Args)]
#[group(multiple = false)]
pub struct Widening {
    /// Grant what the request offers for this long, such as 5m, in its session
    #[arg(long = "for", value_name = "TIME", value_parser = milliseconds)]
    time: Option<u64>,
    /// Grant what the request offers until its session ends
    #[arg(long)]
    session: bool,
    /// Grant what the request offers in this workspace until revoked, by writing a rule file
    #[arg(long)]
    always: bool,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    grant: Grant,
    summary: String,
    expires_in_ms: Option<u64>,
    file: Option<Bytes>,
}

impl Widening {
    pub fn reach(&self) -> Reach {
        match self {
            Self { time: Some(ms), .. } => Reach::For(*ms),
            Self { session: true, .. } => Reach::Session,
            Self { always: true, .. } => Reach::Always,
            _ => Reach::Once,
        }
    }
}

pub fn list(format: Format) -> Result<()> {
    output::list(format, all()?, describe, "No grant is in force.")
}

pub fn revoke(id: String) -> Result<()> {
    let summary = find(&id).map(|listed| format!(": {}", listed.summary)).unwrap_or_default();
    let done = format!("revoked {}{summary}\n", printable(&id));
    Call::new(&Command::Revoke { id })?.done()?;
    print(&done)
}

/// Shows the grant that approving that request made.
pub fn confirm(id: &str) -> Result<()> {
    let Some(listed) = find(id) else { return print("The grant has ended already.\n") };
    print(&format!("granted {}  vaultsudo revoke {}\n", describe(&listed), printable(id)))
}

fn describe(listed: &Listed) -> String {
    let Listed { grant: Grant { id, uid, rule, .. }, summary, expires_in_ms, file } = listed;
    let (id, rule) = (printable(id), printable(rule));
    let mut text = format!("{id}  an agent of uid {uid} {summary}\n  rule  {rule}\n");
    if let Some(ms) = expires_in_ms {
        let left = humantime::format_duration(Duration::from_secs(ms.div_ceil(1000)));
        text += &format!("  ends  in {left}\n");
    }
    text + &file.as_ref().map(|file| format!("  file  {file}\n")).unwrap_or_default()
}

/// The `--always` grants of this user in that workspace.
pub fn lasting(workspace: &Bytes) -> Result<Vec<Grant>> {
    let (term, me) = (Term::Always { workspace: workspace.clone() }, rustix::process::getuid());
    let mut grants = all()?.map(|listed| Ok(listed?.grant)).collect::<Result<Vec<_>>>()?;
    grants.retain(|grant| grant.term == term && grant.uid == me.as_raw());
    Ok(grants)
}

fn all() -> Result<impl Iterator<Item = Result<Listed>>> {
    Ok(Call::new(&Command::Grants)?.list(|reply| {
        let Reply::Grant(grant) = reply else { return None };
        let is_lasting = grant.term.session().is_none();
        Some(Listed {
            summary: grant.summary(),
            expires_in_ms: grant.term.remaining().map(|left| left.as_millis() as u64),
            file: is_lasting.then(|| Layout::from_env().rule_file(&grant.id).into()),
            grant: *grant,
        })
    }))
}

fn find(id: &str) -> Option<Listed> {
    all().ok()?.map_while(Result::ok).find(|listed| listed.grant.id == id)
}

fn milliseconds(text: &str) -> Result<u64> {
    let ms = humantime::parse_duration(text)?.as_millis();
    ensure!(ms > 0, "that is no time at all; try 5m, or leave --for out to approve once");
    Ok(ms.try_into().unwrap_or(u64::MAX))
}
