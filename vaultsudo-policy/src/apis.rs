//! `model` and `mcp` entries: the hosts whose traffic carries tool calls, and what a request to one is
//! for.

use percent_encoding::percent_decode_str;
use vaultsudo_common::Verdict;
use vaultsudo_common::glob::Glob;
use vaultsudo_common::http::{Request, UPGRADE};
use vaultsudo_common::rule::Rule;

use crate::endpoint::{Endpoint, Endpoints};
use crate::ruling::Rank;
use crate::{Policy, http};

/// The last name of a path that answers with a model's turn. Clouds and proxies differ before it.
const TURNS: [&str; 12] = [
    "messages",
    "completions",
    "chat",
    "responses",
    "generatecontent",
    "streamgeneratecontent",
    "rawpredict",
    "streamrawpredict",
    "converse",
    "converse-stream",
    "invoke",
    "invoke-with-response-stream",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelApi {
    /// With the model, where the path names it.
    Turn(Option<String>),
    /// OpenAI's responses over a WebSocket, for which a client can fall back on HTTP.
    TurnsOverWebSocket,
    /// It carries tool calls in a form that the gateway does not read.
    Unread,
    Other,
}

pub(crate) enum Host {
    Plain(Endpoint),
    /// On any port.
    Wild(Glob),
}

/// An `mcp` entry.
pub(crate) struct Server {
    host: Host,
    /// If it has a path: every request that a server might take for one to that path.
    endpoint: Option<http::Entry>,
}

#[derive(Default)]
pub(crate) struct Apis {
    models: Hosts,
    servers: Hosts,
    endpoints: http::Entries,
}

#[derive(Default)]
struct Hosts {
    plain: Endpoints,
    wild: Vec<Glob>,
}

impl Host {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            _ if text.contains('/') => {
                Err("write HOST or HOST:PORT, with no scheme or path".into())
            }
            _ if text.contains('*') && !text.contains(':') => {
                Ok(Self::Wild(Glob::parse(text)?.to_lowercase()))
            }
            _ => Endpoint::parse_with_any_port(text).map(Self::Plain),
        }
    }
}

impl Server {
    /// An entry with a path also adds to `allowed`, since the gateway judges each message sent there.
    pub fn parse(text: &str, allowed: &mut Vec<http::Entry>) -> Result<Self, String> {
        let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
        let Some((host, _)) = bare.split_once('/') else {
            return Ok(Self { host: Host::parse(bare)?, endpoint: None });
        };
        if text.contains(char::is_whitespace) {
            return Err("write one URL, as in `mcp.example.com/mcp`".into());
        }
        allowed.push(http::Entry::parse(&format!("GET,POST,DELETE {text}"), Verdict::Allow)?);
        let endpoint = Some(http::Entry::parse(&format!("* {bare}"), Verdict::Ask)?);
        Ok(Self { host: Host::parse(host)?, endpoint })
    }
}

impl Hosts {
    fn add(&mut self, rank: Rank, host: Host) {
        match host {
            Host::Plain(endpoint) => self.plain.add(rank, endpoint),
            Host::Wild(glob) => self.wild.push(glob),
        }
    }

    fn has(&self, host: &str, port: u16) -> bool {
        !self.plain.all(host, port).is_empty()
            || self.wild.iter().any(|glob| glob.matches_name(host.as_bytes()))
    }
}

impl Apis {
    /// Call in order of rank.
    pub fn add(&mut self, rank: Rank, models: Vec<Host>, servers: Vec<Server>) {
        models.into_iter().for_each(|host| self.models.add(rank, host));
        for Server { host, endpoint } in servers {
            self.servers.add(rank, host);
            endpoint.into_iter().for_each(|entry| self.endpoints.add(rank, Verdict::Ask, entry));
        }
    }
}

impl Policy {
    /// Whether tool calls pass through this host, so that its TLS must be ended.
    pub fn carries_calls(&self, host: &str, port: u16) -> bool {
        self.apis.models.has(host, port) || self.apis.servers.has(host, port)
    }

    /// The name of the rule whose `mcp` entry has this request's path.
    pub fn mcp_server(&self, request: &Request) -> Option<&str> {
        self.apis.endpoints.first(request).map(|rank| &*self.rules[rank].name)
    }

    pub fn model_api(&self, request: &Request) -> ModelApi {
        if !self.apis.models.has(&request.host, request.port) {
            return ModelApi::Other;
        }
        let path = percent_decode_str(request.path()).decode_utf8_lossy().to_ascii_lowercase();
        let names: Vec<_> = path.split(['/', ':']).filter(|name| !name.is_empty()).collect();
        let has = |name: &str| names.contains(&name);
        let is_unread = has("threads") && has("runs")
            || has("interactions")
            || has("invoke-with-bidirectional-stream")
            // OpenAI's only store items, which come back through `responses`.
            || path.starts_with("/v1/conversations") && !request.host.ends_with("api.openai.com");
        let is_live = has("realtime") || path.contains("bidigeneratecontent");
        match (&*request.method, &names[..]) {
            ("POST", [.., last]) if TURNS.contains(last) && !is_unread => {
                ModelApi::Turn(model(&path))
            }
            ("POST" | UPGRADE, _) if is_unread => ModelApi::Unread,
            (UPGRADE, _) if is_live => ModelApi::Unread,
            (UPGRADE, [.., last]) if TURNS.contains(last) => ModelApi::TurnsOverWebSocket,
            // A stored turn, or one that runs in the background.
            ("GET", [.., "responses" | "completions", _])
            | ("POST", [.., "responses", _, "cancel"]) => ModelApi::Turn(None),
            _ => ModelApi::Other,
        }
    }
}

/// Bedrock's `/model/NAME/converse`, or Google's `/models/NAME:generateContent`.
fn model(path: &str) -> Option<String> {
    let bedrock = || path.split_once("/model/")?.1.rsplit_once('/');
    let google = || path.rsplit_once("/models/")?.1.rsplit_once(':');
    bedrock().or_else(google).map(|(name, _)| name.into())
}

/// The rule for the hosts that a caller's variables name, as `HOST:PORT`.
pub fn rule_for_models(hosts: &[String]) -> Rule {
    let model = hosts.iter().filter(|host| Host::parse(host).is_ok()).cloned().collect();
    let rule = crate::fixed::rule("model-variables", Verdict::Allow, "");
    Rule { model, ..rule }
}
