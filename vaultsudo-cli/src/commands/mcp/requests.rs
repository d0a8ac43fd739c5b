//! From the client to the server. Nothing passes that was not read in full, and a call only with a
//! verdict.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Error, Result, bail};
use vaultsudo_common::tool::{Judgement, Name, Order, Via};
use vaultsudo_tools::mcp::{self, Message};
use vaultsudo_tools::{Json, classify};

use super::answers;
use super::hold::{self, Hold, TICK};
use super::lines::{self, to_client};
use super::proxy::{self, Open, Proxy};

const MOST_PAGES: usize = 256;
/// How many ticks a server has for a page of its tools.
const PAGE_TICKS: usize = 30;

pub fn carry(proxy: &Arc<Proxy>) {
    for line in lines::read(io::stdin().lock()) {
        match line {
            Ok(line) => {
                pass(proxy, &line).unwrap_or_else(|it| lines::refuse(&line, &it.to_string()))
            }
            Err(cause) => lines::refuse(b"", &cause),
        }
    }
    hold::cancel_all(proxy, "the client closed its input while this was held");
    proxy.server.lock().unwrap().take();
}

fn pass(proxy: &Arc<Proxy>, line: &[u8]) -> Result<()> {
    let (message, text) = (Json::parse(line)?, str::from_utf8(line)?);
    let param = |key| message.get("params")?.get(key);
    match mcp::read(&proxy.settings.name, &message).map_err(Error::msg)? {
        Message::Foreign if matches!(message, Json::List(_)) => {
            bail!("it is a batch; send each message on its own line")
        }
        Message::Foreign => bail!("it is not JSON-RPC"),
        Message::Chatter => {
            let method = message.get("method").and_then(Json::text);
            let cancelled =
                param("requestId").filter(|_| method == Some("notifications/cancelled"));
            if !cancelled.is_some_and(|id| hold::cancel(proxy, &id.canonical())) {
                proxy.to_server(text);
            }
        }
        Message::Call { id, name, arguments } => {
            let is_tool = message.get("method").and_then(Json::text) == Some(mcp::CALL);
            let refusal = if is_tool { mcp::failed_call } else { mcp::error };
            let call = Request { name, text: text.into(), refusal };
            if let Err(error) = call.judge(proxy, &id, &arguments, param("_meta")) {
                to_client(&refusal(&id, &format!("it was not allowed: {error:#}")));
            }
        }
    }
    Ok(())
}

struct Request {
    name: Name,
    /// What was judged, and what the server gets.
    text: String,
    refusal: fn(&str, &str) -> String,
}

impl Request {
    fn judge(
        self,
        proxy: &Arc<Proxy>,
        id: &str,
        arguments: &Json,
        meta: Option<&Json>,
    ) -> Result<()> {
        let token = meta.and_then(|meta| meta.get("progressToken")).map(Json::canonical);
        let desk = proxy.desk()?;
        let call = classify(self.name.clone(), arguments, Via::Mcp, &desk.context)?;
        let hold = Hold::begin(proxy, desk, id, token)?;
        let order = Order::Call { call: call.into(), patience_ms: hold.patience_ms() };
        if proxy.registered.load(SeqCst) == proxy.changes.load(SeqCst) {
            hold.decide(&order, |hold, judgement| self.settle(hold, judgement));
            return Ok(());
        }
        let meta = meta.cloned();
        std::thread::spawn(move || match register_again(&hold, meta).transpose() {
            Some(objection) => self.settle(hold, objection),
            None => hold.decide(&order, |hold, judgement| self.settle(hold, judgement)),
        });
        Ok(())
    }

    fn settle(self, hold: Hold, judgement: Result<Judgement>) {
        let proxy = hold.proxy.clone();
        // Locked first, so that no cancellation can reach the server ahead of its call.
        let mut server = proxy.server.lock().unwrap();
        if hold.end(judgement, Some(Open::Running(self.name)), self.refusal).is_some() {
            proxy::send(&mut server, &self.text);
        }
    }
}

/// A client need not list the tools again when they change, and an approval of the old definitions
/// must not serve the new. So the proxy lists them itself. Returns the refusal of any page.
fn register_again(hold: &Hold, meta: Option<Json>) -> Result<Option<Judgement>> {
    let changes = hold.proxy.changes.load(SeqCst);
    let mut params = std::collections::BTreeMap::new();
    // With no handshake, this is where a request names its protocol.
    if let Some(Json::Object(mut meta)) = meta {
        meta.remove("progressToken");
        params.insert("_meta".into(), Json::Object(meta));
    }
    for _ in 0..MOST_PAGES {
        let page = list(hold, &Json::Object(params.clone()))?;
        hold.desk.send(&answers::registration(hold, &page)?)?;
        let judgement = hold.judgement()?;
        if !judgement.may_run() {
            return Ok(Some(judgement));
        }
        match page.get("result").and_then(|result| result.get("nextCursor")) {
            Some(Json::Text(next)) if !next.is_empty() => {
                params.insert("cursor".into(), Json::Text(next.clone()));
            }
            _ => {
                hold.proxy.registered.fetch_max(changes, SeqCst);
                return Ok(None);
            }
        }
    }
    bail!("the server's tool list is over the limit of {MOST_PAGES} pages")
}

fn list(hold: &Hold, params: &Json) -> Result<Json> {
    // The client cannot guess it, and so cannot have another answer taken for this one.
    let id = format!(r#""vaultsudo-{:x}""#, RandomState::new().hash_one(()));
    let (sender, answer) = mpsc::channel();
    hold.proxy.open.lock().unwrap().insert(id.clone(), Open::Own(sender));
    let params = params.canonical();
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list","params":{params}}}"#);
    hold.proxy.to_server(&request);
    for _ in 0..PAGE_TICKS {
        match answer.recv_timeout(TICK) {
            Ok(line) => return Json::parse(&line).context("cannot read the server's tool list"),
            Err(mpsc::RecvTimeoutError::Timeout) => hold.tick()?,
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    bail!("the server's tools may have changed, and it does not list them")
}
