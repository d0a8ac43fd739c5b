//! From the server to the client. A list of tools is registered and filtered by the scope, and a
//! call's result is reported.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use vaultsudo_common::tool::{Name, Order};
use vaultsudo_tools::{Json, listing, mcp, report};

use super::hold::Hold;
use super::lines::{self, Sender, tell, to_client};
use super::proxy::{Open, Proxy};

/// A result is only looked into, so it may be larger and odder than [`Json`] allows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    #[serde(rename = "jsonrpc")]
    _version: IgnoredAny,
    #[serde(rename = "params")]
    _params: Option<IgnoredAny>,
    id: Option<Value>,
    method: Option<String>,
    result: Option<BTreeMap<String, IgnoredAny>>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Answered {
    result: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(rename = "isError")]
    is_error: bool,
}

pub fn carry(proxy: &Arc<Proxy>, output: impl BufRead) {
    for line in lines::read(output) {
        match line {
            // Servers do log here by mistake.
            Ok(line) if !line.starts_with(b"{") => {
                tell(&format!("the server printed: {:.1000}", String::from_utf8_lossy(&line)));
            }
            Ok(line) => {
                pass(proxy, &line).unwrap_or_else(|it| withhold(proxy, &line, &format!("{it:#}")))
            }
            Err(cause) => withhold(proxy, b"", &cause),
        }
    }
}

fn pass(proxy: &Arc<Proxy>, line: &[u8]) -> Result<()> {
    let text = str::from_utf8(line).context("it is not UTF-8")?;
    let Envelope { id, method, result, error, .. } = serde_json::from_str(text)?;
    if let Some(method) = method {
        ensure!(result.is_none(), "it is both a request and an answer");
        if method == "notifications/tools/list_changed" {
            proxy.changes.fetch_add(1, SeqCst);
        }
        to_client(text);
        return Ok(());
    }
    let (id, keys) = (id.unwrap_or_default().to_string(), result.unwrap_or_default());
    match take(proxy, &id) {
        Some(Open::Own(asker)) => drop(asker.send(line.into())),
        Some(Open::Running(name)) => {
            let says_so = serde_json::from_str(text).is_ok_and(|it: Answered| it.result.is_error);
            // First, so that the daemon hears of it before the call that it may provoke.
            note(proxy, name, says_so || error.is_some(), line);
            to_client(text);
        }
        _ if keys.keys().any(|key| mcp::is_misspelt(key, &["tools"])) => {
            bail!("a key of its result could be taken for another")
        }
        // Whatever its id, since clients differ on which ids are equal.
        _ if keys.contains_key("tools") => register(proxy, &id, text)?,
        _ => to_client(text),
    }
    Ok(())
}

/// The request that the server has with this id.
fn take(proxy: &Proxy, id: &str) -> Option<Open> {
    let mut open = proxy.open.lock().unwrap();
    if matches!(open.get(id), Some(Open::Held(_))) { None } else { open.remove(id) }
}

/// The call has run, so its result passes even if the daemon is gone.
fn note(proxy: &Proxy, name: Name, failed: bool, result: &[u8]) {
    if let Err(error) = proxy.report(report(name, failed, result)) {
        tell(&format!("cannot report a tool's result: {error:#}"));
    }
}

fn register(proxy: &Arc<Proxy>, id: &str, text: &str) -> Result<()> {
    let (answer, text) = (Json::parse(text.as_bytes())?, text.to_owned());
    let hold = Hold::begin(proxy, proxy.desk()?, id, None)?;
    let order = match registration(&hold, &answer) {
        Ok(order) => order,
        Err(error) => {
            let _ = hold.end(Err(error), None, mcp::error);
            return Ok(());
        }
    };
    hold.decide(&order, move |hold, judgement| match hold.end(judgement, None, mcp::error) {
        Some(judgement) if judgement.hidden.is_empty() => to_client(&text),
        Some(judgement) => to_client(&without(answer, &judgement.hidden).canonical()),
        None => {}
    });
    Ok(())
}

pub fn registration(hold: &Hold, answer: &Json) -> Result<Order> {
    let Some(Json::List(tools)) = answer.get("result").and_then(|result| result.get("tools"))
    else {
        bail!("the server gave no list of its tools");
    };
    let listing = listing(&hold.proxy.settings.name, tools)?;
    Ok(Order::Register { listing, patience_ms: hold.patience_ms() })
}

fn without(mut answer: Json, hidden: &[usize]) -> Json {
    if let Json::Object(answer) = &mut answer
        && let Some(Json::Object(result)) = answer.get_mut("result")
        && let Some(Json::List(tools)) = result.get_mut("tools")
    {
        let mut places = 0..;
        tools.retain(|_| places.next().is_some_and(|place| !hidden.contains(&place)));
    }
    answer
}

/// Fails the request that waits for this line. If it has no id, that may be any running call.
fn withhold(proxy: &Proxy, line: &[u8], cause: &str) {
    let reason = format!("the server's message was withheld: {cause:.300}");
    tell(&reason);
    let sender = Sender::of(line);
    let ids = match sender.id() {
        _ if sender.method.is_some() => Vec::new(),
        Some(id) => vec![id],
        None if serde_json::from_slice::<IgnoredAny>(line).is_ok() => Vec::new(),
        None => {
            let open = proxy.open.lock().unwrap();
            let running = open.iter().filter(|it| matches!(it.1, Open::Running(_)));
            running.map(|it| it.0.clone()).collect()
        }
    };
    for id in ids {
        match take(proxy, &id) {
            Some(Open::Own(_)) => {}
            Some(Open::Running(name)) => {
                note(proxy, name, true, b"");
                to_client(&mcp::failed_call(&id, &format!("the call may have run, but {reason}")));
            }
            _ => to_client(&mcp::error(&id, &reason)),
        }
    }
}
