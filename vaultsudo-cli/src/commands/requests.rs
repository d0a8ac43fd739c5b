//! `pending`, `show`, `approve` and `deny`.

use std::env;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use vaultsudo_common::Digest;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;
use vaultsudo_common::text::printable;

use super::output::{self, json, print};
use super::{Format, password};
use crate::daemon::Call;
use crate::intent;
use crate::notice::{how_to_answer, question};

pub fn pending(format: Format) -> Result<()> {
    let text = |request: &Request| format!("{}{}", headed(request), how_to_answer(request));
    output::list(format, open()?, text, "No request is open.")
}

pub fn show(id: &str, format: Format) -> Result<()> {
    let request = find(id)?.with_context(|| {
        format!(
            "no request {} is open. It may have been answered, or have expired: \
             see `vaultsudo pending` and `vaultsudo audit log`.",
            printable(id)
        )
    })?;
    if format.json {
        return print(&format!("{}\n", json(&request)?));
    }
    print(&in_full(&request)?)
}

pub fn in_full(request: &Request) -> Result<String> {
    let colour =
        io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let (id, intent) = (printable(&request.id), intent::text(request, colour));
    let (call, how) = (json(&request.action)?, how_to_answer(request));
    Ok(format!("request {id}\n{intent}  call   {call}\n{how}"))
}

pub fn approve(id: String, hash: Option<Digest>) -> Result<()> {
    // The daemon hears of every attempt, so that one from inside a session is recorded. With no
    // request to show, the hash is one that no action has: nothing unseen can be approved.
    let request = find(&id).ok().flatten();
    let hash = hash.or(request.as_ref().map(|request| request.hash)).unwrap_or_default();
    let _agent = request.as_ref().and_then(password::offer_prompt);
    Call::new(&Command::Approve { id: id.clone(), hash: Some(hash), reach: Reach::Once })?
        .done()?;
    confirm("approved", &id, request.as_ref())?;
    print(&format!("  hash  {hash}\n"))
}

pub fn deny(id: String, note: Option<String>) -> Result<()> {
    let request = find(&id).ok().flatten();
    Call::new(&Command::Deny { id: id.clone(), note })?.done()?;
    confirm("denied", &id, request.as_ref())
}

fn confirm(answer: &str, id: &str, request: Option<&Request>) -> Result<()> {
    let what = request.map_or("\n".into(), |request| format!(": {}", question(request)));
    print(&format!("{answer} {}{what}", printable(id)))
}

fn headed(request: &Request) -> String {
    format!("{}  {}", printable(&request.id), question(request))
}

fn open() -> Result<impl Iterator<Item = Result<Request>>> {
    Ok(Call::new(&Command::Pending)?.list(|reply| match reply {
        Reply::Opened(request) => Some(*request),
        _ => None,
    }))
}

fn find(id: &str) -> Result<Option<Request>> {
    open()?.find(|request| request.as_ref().map_or(true, |request| request.id == id)).transpose()
}
