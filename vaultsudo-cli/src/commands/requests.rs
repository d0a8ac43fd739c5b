//! `pending`, `show`, `approve` and `deny`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use rustix::termios::{QueueSelector, tcflush};
use vaultsudo_common::Digest;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;
use vaultsudo_common::text::printable;

use super::output::{self, agrees, json, print};
use super::{Format, grants, password};
use crate::daemon::Call;
use crate::intent;
use crate::notice::{how_to_answer, question};

/// How many requests with the same session, rule and kind the text of `pending` spells out.
const ALIKE: usize = 4;

pub fn pending(format: Format) -> Result<()> {
    let mut counts = BTreeMap::<_, usize>::new();
    let requests = open()?.filter(|request| {
        let Ok(Request { session, rule, kind, .. }) = request else { return true };
        let count = counts.entry((session.clone(), rule.name.clone(), kind.as_str())).or_default();
        *count += 1;
        format.json || *count <= ALIKE
    });
    let text = |request: &Request| {
        let pushes: String = request.pushes.iter().map(|it| format!("  push  {it}\n")).collect();
        format!("{}{pushes}{}", headed(request), how_to_answer(request))
    };
    output::list(format, requests, text, "No request is open.")?;
    counts.retain(|_, count| !format.json && *count > ALIKE);
    counts.into_iter().try_for_each(|((session, rule, kind), count)| {
        print(&format!(
            "… and {} more like those above ({kind}, rule {}, session {}). --json lists all.\n",
            count - ALIKE,
            printable(&rule),
            printable(&session)
        ))
    })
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
    let (id, intent) = (printable(&request.id), intent::text(request, output::is_coloured()));
    let (call, how) = (json(&request.action)?, how_to_answer(request));
    Ok(format!("request {id}\n{intent}  call   {call}\n{how}"))
}

pub fn approve(id: String, hash: Option<Digest>, reach: Reach) -> Result<()> {
    // The daemon hears of every attempt, so that one from inside a session is recorded. With no
    // request to show, the hash is one that no action has: nothing unseen can be approved.
    let request = find(&id).ok().flatten();
    let unseen =
        request.as_ref().filter(|it| hash.is_none() && it.demands.is_empty() && is_attended());
    let hash = hash.or(request.as_ref().map(|request| request.hash)).unwrap_or_default();
    if let Some(request) = unseen {
        // What was typed before the request was on the screen is no answer to it.
        tcflush(io::stdin(), QueueSelector::IFlush)?;
        write!(io::stderr(), "request {}\n{}", printable(&id), intent::text(request, false))?;
    }
    let agent = request.as_ref().and_then(|it| password::offer_prompt(it, unseen.is_some()));
    // A password is a yes already. Root's scripts approve the same with a terminal as without.
    if unseen.is_some() && agent.is_none() && !rustix::process::geteuid().is_root() {
        let question = format!("Approve it {reach}?");
        ensure!(agrees(&question)?, "not approved, so request {} is still open", printable(&id));
    }
    Call::new(&Command::Approve { id: id.clone(), hash: Some(hash), reach })?.done()?;
    confirm("approved", &id, request.as_ref())?;
    print(&format!("  hash  {hash}\n"))?;
    if reach == Reach::Once { Ok(()) } else { grants::confirm(&id) }
}

/// Whether a person is there to read. In a session the daemon refuses whatever they would say.
fn is_attended() -> bool {
    io::stdin().is_terminal()
        && io::stderr().is_terminal()
        && Call::new(&Command::Sessions).is_ok_and(|call| call.daemon_is_visible())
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
