//! An HTTP request, as far as it decides a verdict.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::action::Number;

/// Stands for the method of a request that turns its connection into another protocol, as a
/// WebSocket's does. Anything can be sent from then on, so it is no read.
pub const UPGRADE: &str = "UPGRADE";
pub const CONNECT: &str = "CONNECT";
/// Stands for the operations of a body that a server might understand, and the gateway does not.
pub const UNREADABLE: &str = "unreadable";
/// A larger body asks, even where a rule allows the request.
pub const UPLOAD_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub method: String,
    /// Other methods that it asks the server to take it for, by a header or in the query.
    pub overrides: Vec<String>,
    pub transport: Transport,
    /// A name as in [`Action::ConnectHost`](crate::Action::ConnectHost), or an address.
    pub host: String,
    pub port: u16,
    /// The path and the query, as sent.
    pub target: String,
    /// What the body asks for, where a rule goes by that. docs/http.md lists the names.
    pub operations: Vec<String>,
    /// The body's length, or as much of that as is known.
    pub size: Number,
    /// The hash of the body, once all of it has been read.
    pub content: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Tls,
    /// Not encrypted, and it stays on this machine.
    Loopback,
    /// Not encrypted, and others can read and answer it.
    Plain,
}

impl Request {
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        [&self.method].into_iter().chain(&self.overrides).map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.size.0 == 0 && self.content.is_some()
    }

    pub fn is_read(&self) -> bool {
        self.is_empty() && self.methods().all(|method| ["GET", "HEAD"].contains(&method))
    }

    /// Whether what follows on its connection goes unjudged.
    pub fn opens_stream(&self) -> bool {
        self.methods().any(|method| [UPGRADE, CONNECT].contains(&method))
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// `https://example.com`, with the port unless it is the usual one.
    pub fn origin(&self) -> String {
        let (scheme, usual) =
            if self.transport == Transport::Tls { ("https", 443) } else { ("http", 80) };
        let port = if self.port == usual { String::new() } else { format!(":{}", self.port) };
        match self.host.contains(':') {
            true => format!("{scheme}://[{}]{port}", self.host),
            false => format!("{scheme}://{}{port}", self.host),
        }
    }

    /// `POST`, `POST as DELETE`, or `POST (mutation.addStar)`.
    pub fn verb(&self) -> String {
        let methods = self.methods().collect::<Vec<_>>().join(" as ");
        match self.operations.is_empty() {
            true => methods,
            false => format!("{methods} ({})", self.operations.join(", ")),
        }
    }

    /// Finishes the sentence "claude wants to …". Not yet safe to print.
    pub fn describe(&self) -> String {
        let body = match self.content {
            _ if self.is_empty() => String::new(),
            Some(_) => format!(" with {} bytes", self.size.0),
            None if self.size.0 == 0 => " with a body".into(),
            None => format!(" with at least {} bytes", self.size.0),
        };
        format!("send {} {}{}{body}", self.verb(), self.origin(), self.target)
    }
}
