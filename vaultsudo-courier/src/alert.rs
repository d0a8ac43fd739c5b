//! One thing to tell a person, in no service's form yet.

use std::time::SystemTime;

use vaultsudo_common::Digest;
use vaultsudo_common::courier::Topic;
use vaultsudo_common::random;

/// What is kept of an alert's text.
pub const TEXT_BYTES: usize = 8 << 10;
const GAP: &str = " […] ";

#[derive(Clone, Debug)]
pub struct Alert {
    /// The same in each attempt to send it.
    pub id: String,
    /// Such as `request.opened`.
    pub name: &'static str,
    pub topic: Topic,
    pub severity: Severity,
    /// Our own words, never the agent's.
    pub title: String,
    /// Redacted and safe to print, but partly the agent's.
    pub text: String,
    /// Alerts about the same trouble share it.
    pub key: String,
    /// That trouble is over.
    pub closes: bool,
    pub time: SystemTime,
    pub session: Option<String>,
    pub uid: Option<u32>,
    pub request: Option<String>,
    pub hash: Option<Digest>,
    pub rule: Option<String>,
    pub outcome: Option<&'static str>,
    /// The number of the record that raised it.
    pub seq: Option<u64>,
    /// How many later ones like it were folded into it.
    pub more: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Info,
    Warning,
    Error,
    Critical,
}

impl Alert {
    pub fn new(name: &'static str, topic: Topic, severity: Severity, key: String) -> Self {
        Self {
            id: hex::encode(random::bytes::<16>()),
            name,
            topic,
            severity,
            title: String::new(),
            text: String::new(),
            key,
            closes: false,
            time: SystemTime::now(),
            session: None,
            uid: None,
            request: None,
            hash: None,
            rule: None,
            outcome: None,
            seq: None,
            more: 0,
        }
    }

    pub fn test() -> Self {
        let alert = Self::new("test.sent", Topic::Request, Severity::Info, String::new());
        Self {
            key: format!("test/{}", alert.id),
            title: "Test alert".into(),
            text: "Sent by vaultsudo alert test. There is nothing to do.".into(),
            ..alert
        }
    }

    /// RFC 3339.
    pub fn timestamp(&self) -> String {
        humantime::format_rfc3339_micros(self.time).to_string()
    }

    /// The title, with the machine that it comes from.
    pub fn headline(&self, host: &str) -> String {
        match self.more {
            0 => format!("{} on {host}", self.title),
            more => format!("{} on {host}, and {more} more like it", self.title),
        }
    }

    /// It holds no credential, and only opens a view of the page.
    pub fn link(&self, origin: &str) -> String {
        match (self.topic, &self.request, &self.session) {
            (Topic::Request, Some(id), _) if self.more == 0 => format!("{origin}/#/requests/{id}"),
            (Topic::Request, ..) => format!("{origin}/#/requests"),
            (_, _, Some(id)) => format!("{origin}/#/sessions/{id}"),
            (Topic::Threshold, ..) => format!("{origin}/#/usage"),
            _ => format!("{origin}/#/audit"),
        }
    }

    /// The rule and whose it is, for a line of small print.
    pub fn particulars(&self) -> String {
        let parts = [
            self.rule.as_ref().map(|rule| format!("rule {rule}")),
            self.session.as_ref().map(|session| format!("session {session}")),
            self.uid.map(|uid| format!("uid {uid}")),
            self.hash.map(|hash| format!("hash {:.12}", hash.to_string())),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::Critical => "critical",
        }
    }
}

/// At most so many bytes. The middle goes, and visibly, since padding would push the target off
/// the end.
pub fn abridge(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let half = (most - GAP.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    [&text[..start], GAP, &text[end..]].concat()
}
