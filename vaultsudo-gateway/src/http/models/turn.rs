//! Carries one reply to the client, holds its calls for their verdicts, and counts what it took.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use vaultsudo_common::spending::{Cost, Spending, Spent};
use vaultsudo_common::tool::{Name, Via};
use vaultsudo_common::warden::FromGateway;
use vaultsudo_models::{Call, Reply, Step};
use vaultsudo_tools::Json;

use super::script;
use crate::http::Link;
use crate::http::feed::Feed;

/// How long a client hears nothing while its reply is held.
const SILENCE: Duration = Duration::from_secs(2);
/// Stands for a name that cannot be repeated.
const UNNAMED: &str = "?";

pub struct Turn {
    link: Arc<Link>,
    /// As the request's path names it.
    model: Option<String>,
    reply: Reply,
    /// Each call's tool, and whether it was kept from the client.
    calls: Vec<(String, bool)>,
    is_counted: bool,
    next_sign: Instant,
}

impl Turn {
    pub fn new(link: Arc<Link>, model: Option<String>) -> Self {
        let (reply, next_sign) = (Reply::default(), Instant::now() + SILENCE);
        Self { link, model, reply, calls: Vec::new(), is_counted: false, next_sign }
    }

    pub async fn carry(mut self, mut feed: Feed, readable: Result<(), String>) {
        let carried = match readable {
            Ok(()) => self.pump(&mut feed).await,
            unreadable => unreadable,
        };
        self.record(carried.is_err()).await;
        if let Err(cause) = carried {
            feed.withhold(&cause, |reason| self.reply.failure(&format!("vaultsudo: {reason}")))
                .await;
        }
    }

    async fn pump(&mut self, feed: &mut Feed) -> Result<(), String> {
        loop {
            feed.take_room(self.reply.weight())?;
            match self.reply.step()? {
                Step::Send(bytes) => {
                    if self.reply.is_over() {
                        self.record(false).await;
                    }
                    self.send(feed, bytes).await;
                }
                Step::Judge(call) => self.hold(feed, call).await,
                Step::Read => {
                    // Only when the server has spoken, so that the client still sees it stall.
                    if self.reply.is_holding() && self.next_sign <= Instant::now() {
                        self.keep_alive(feed).await;
                    }
                    match feed.read().await {
                        Some(bytes) => self.reply.push(&bytes),
                        None => self.reply.end(),
                    }
                }
                Step::Done => return Ok(()),
            }
        }
    }

    async fn hold(&mut self, feed: &mut Feed, call: Call) {
        let (link, name) = (self.link.clone(), name(&call));
        let (tool, at) = (name.as_ref().map_or(UNNAMED, Name::as_str).into(), self.calls.len());
        self.calls.push((tool, true));
        let mut judging = pin!(judge(&link, name, call));
        self.next_sign = Instant::now() + SILENCE;
        let verdict = loop {
            match timeout_at(self.next_sign, &mut judging).await {
                Ok(verdict) => break verdict,
                Err(_) => self.keep_alive(feed).await,
            }
        };
        self.calls[at].1 = verdict.is_err();
        self.reply.settle(verdict.map_err(|reason| note(&reason)));
    }

    async fn keep_alive(&mut self, feed: &mut Feed) {
        let sign = self.reply.keep_alive();
        self.send(feed, sign).await;
    }

    async fn send(&mut self, feed: &mut Feed, bytes: Vec<u8>) {
        feed.send(bytes).await;
        self.next_sign = Instant::now() + SILENCE;
    }

    /// Comes before the reply's end, since that may be the session's too.
    async fn record(&mut self, is_withheld: bool) {
        if let Some(rows) = self.count(is_withheld) {
            self.link.gateway.gate.supervisor.call(FromGateway::Spent(rows)).await;
        }
    }

    /// `None` the second time.
    fn count(&mut self, is_withheld: bool) -> Option<Spending> {
        if std::mem::replace(&mut self.is_counted, true) {
            return None;
        }
        let usage = &mut self.reply.usage;
        usage.model = usage.model.take().or(self.model.take());
        let cost =
            usage.cost().map(|(microdollars, date)| Cost { microdollars, prices: date.into() });
        let whole = Spent {
            tokens: usage.tokens(),
            model: usage.model.take().unwrap_or(UNNAMED.into()),
            replies: 1,
            withheld: is_withheld.into(),
            cost,
            ..Spent::default()
        };
        Some(Spending::of_reply(whole, std::mem::take(&mut self.calls)))
    }
}

/// A client may leave at any point.
impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(rows) = self.count(false) {
            self.link.gateway.gate.tally.spend(rows);
        }
    }
}

fn name(Call { name, server, .. }: &Call) -> Result<Name, String> {
    server.as_ref().map_or_else(|| Name::parse(name), |server| Name::mcp(server, name))
}

async fn judge(link: &Link, name: Result<Name, String>, call: Call) -> Result<(), String> {
    let name = name?;
    let parsed =
        call.arguments.and_then(|it| Json::parse(it.as_bytes()).map_err(|it| it.to_string()));
    let arguments = parsed.map_err(|cause| format!("cannot call {name}: {cause}"))?;
    let gateway = &link.gateway;
    let is_walled =
        gateway.gate.judge_call(&link.client, name.clone(), &arguments, Via::Model).await?;
    for (tool, shown) in script::calls(&name, &arguments) {
        gateway.gate.judge_call(&link.client, Name::parse(tool)?, &shown, Via::Model).await?;
    }
    // A local tool's result is ordinary work, and an MCP proxy reports its server's.
    if !is_walled && name.namespace() != "mcp" {
        gateway.awaited.add(call.id.into_iter().chain([call.name]).collect(), name);
    }
    Ok(())
}

/// Some frameworks look for a call in a reply's text, so this has no brace or line break that the
/// model's arguments could have put there.
fn note(reason: &str) -> String {
    let reason = reason.replace('{', "(").replace('}', ")").replace('\n', " ");
    format!("vaultsudo: a tool call was taken out of this reply, and did not run. {reason}")
}
