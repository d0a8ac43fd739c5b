//! What a server sends back. A list of tools is registered and filtered by the scope, also on a resumed
//! stream, and a call's result is reported.

use std::sync::Arc;

use serde_json::Value;
use vaultsudo_common::tool::{Name, Order};
use vaultsudo_models::framing::{Cutter, Frame, Payload};
use vaultsudo_models::json;
use vaultsudo_tools::mcp::{self, Message};
use vaultsudo_tools::{Json, listing, report};

use crate::http::Link;
use crate::http::feed::Feed;

pub struct Answers {
    link: Arc<Link>,
    server: String,
    /// That of the request, as JSON.
    id: String,
    /// The tool whose result this carries, if it answers a call.
    called: Option<Name>,
}

impl Answers {
    pub fn new(link: Arc<Link>, server: String, id: String, message: Message) -> Self {
        let called = if let Message::Call { name, .. } = message { Some(name) } else { None };
        Self { link, server, id, called }
    }

    pub async fn carry(self, mut feed: Feed, readable: Result<(), String>) {
        let mut cutter = Cutter::default();
        let carried = match readable {
            Ok(()) => self.pump(&mut feed, &mut cutter).await,
            unreadable => unreadable,
        };
        if let Err(cause) = carried {
            // A client would skip anything but an answer to its request, and go on waiting.
            let ending = |reason: &str| cutter.framing().carrying(mcp::error(&self.id, reason));
            feed.withhold(&cause, ending).await;
        }
    }

    async fn pump(&self, feed: &mut Feed, cutter: &mut Cutter) -> Result<(), String> {
        loop {
            feed.take_room(cutter.weight())?;
            match cutter.cut()? {
                Some(frame) => feed.send(self.pass(frame).await?).await,
                None if cutter.has_ended() => return Ok(()),
                None => match feed.read().await {
                    Some(bytes) => cutter.push(&bytes),
                    None => cutter.end(),
                },
            }
        }
    }

    async fn pass(&self, frame: Frame) -> Result<Vec<u8>, String> {
        let Some(payload) = frame.open()?.filter(Payload::has_object) else { return Ok(frame.raw) };
        let old = json::parse_mended(&payload.text)?;
        // A client takes the answer to any of its requests from any stream.
        let id = old["id"].to_string();
        if let Some(name) = self.called.as_ref().filter(|_| id == self.id) {
            if old.get("method").is_none() {
                let failed = old.get("error").is_some() || old["result"]["isError"] == true;
                // First, since the session may end on this result.
                let report = report(name.clone(), failed, &payload.text);
                self.link.gateway.gate.report_result(report).await;
            }
        } else if old["result"]["tools"].is_array() {
            let mut new = old.clone();
            match (self.register(&payload.text).await, &mut new["result"]["tools"]) {
                (Ok(hidden), Value::Array(tools)) => {
                    let mut places = 0..;
                    tools.retain(|_| places.next().is_some_and(|place| !hidden.contains(&place)));
                }
                (refusal, _) => {
                    let reason = refusal.err().unwrap_or_default();
                    new = json::parse(mcp::error(&id, &reason).as_bytes())?;
                }
            }
            return Ok(frame.edited(&payload, &old, &[new]));
        }
        Ok(frame.raw)
    }

    /// The places of the tools that the scope leaves out.
    async fn register(&self, answer: &[u8]) -> Result<Vec<usize>, String> {
        let Link { gateway, client, .. } = &*self.link;
        let listing = Json::parse(answer).and_then(|answer| {
            let tools = answer.get("result").and_then(|result| result.get("tools"));
            listing(&self.server, tools.map_or(&[], Json::items))
        });
        let listing =
            listing.map_err(|cause| format!("cannot list the server's tools: {cause}"))?;
        let order = Order::Register { listing, patience_ms: None };
        Ok(gateway.gate.order(client, order, "list a server's tools").await?.hidden)
    }
}
