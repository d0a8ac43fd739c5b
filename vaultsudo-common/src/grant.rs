//! An approval that reaches further than one call.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Bytes;
use crate::action::Rider;
use crate::request::Approver;
use crate::text::{command_line, printable, short_path};
use crate::time::BootTime;

/// How far an approval reaches. All but `Once` make a grant of the request's `offer`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    #[default]
    Once,
    /// This many milliseconds, in the request's session.
    For(u64),
    Session,
    /// Every session of this user in this workspace, until revoked.
    Always,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// That of the request that it was made for.
    pub id: String,
    /// Whose sessions it serves. Someone else may have approved it.
    pub uid: u32,
    /// It answers only questions under the rule of this name.
    pub rule: String,
    /// Of what the rules of that name said when it was made. None if they were all built in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule_hash: Option<crate::Digest>,
    pub scope: Scope,
    pub term: Term,
    pub by: Approver,
    /// RFC 3339.
    pub made: String,
}

/// Where a grant holds, and until when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reach", rename_all = "snake_case")]
pub enum Term {
    For { session: String, until: BootTime },
    Session { session: String },
    Always { workspace: Bytes },
}

/// What a grant covers. Paths and words are literal: nothing here is a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Scope {
    WriteIn(Bytes),
    /// One path, or both ends of a move or a link.
    Write(Vec<Bytes>),
    DeleteIn(Bytes),
    Delete(Bytes),
    /// With just these arguments.
    Run {
        program: Bytes,
        arguments: Vec<Bytes>,
        folder: Bytes,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rider: Option<Rider>,
    },
    /// Just this elevated command, with these files.
    Elevate(Box<crate::elevation::Elevation>),
    /// Every read with this tool's credential, by just this program.
    CredentialReads {
        tool: String,
        program: Bytes,
        content: crate::Digest,
    },
    /// `HOST:PORT` or `ADDRESS:PORT`.
    Connect(String),
    /// With any query and body. `url` has no query.
    Http {
        method: String,
        url: String,
    },
    /// Every read of this origin, which is `http://HOST` or `http://HOST:PORT`.
    PlainReads(String),
    /// Every statement that changes only rows.
    Rows(crate::sql::Database),
    /// With any arguments that are not flagged, up to this risk.
    Tool {
        name: crate::tool::Name,
        risk: crate::tool::Risk,
    },
    Definitions {
        server: String,
        content: crate::Digest,
    },
    Listen(u16),
    /// Pushes that only add to this branch.
    Push {
        remote: String,
        branch: String,
    },
    /// Whatever is signed.
    UseKey(crate::keys::Purpose),
    Socket(Bytes),
    AbstractSocket(Bytes),
}

impl Scope {
    /// Finishes the sentence "The agent may …". Safe to print, and never cut short.
    pub fn describe(&self, home: &Path) -> String {
        let name = |path: &Bytes| short_path(path, home);
        match self {
            Self::WriteIn(folder) => format!("create, change and move files in {}", name(folder)),
            Self::Write(paths) => {
                format!("change {}", paths.iter().map(name).collect::<Vec<_>>().join(" and "))
            }
            Self::DeleteIn(folder) => format!("delete {} or anything in it", name(folder)),
            Self::Delete(path) => format!("delete {}", name(path)),
            Self::Run { program, arguments, folder, rider } => {
                let words = [std::slice::from_ref(program), arguments].concat();
                let rider = rider.map(Rider::describe).unwrap_or_default();
                format!("run exactly {} in {}{rider}", command_line(&words), name(folder))
            }
            Self::Elevate(command) => format!("run exactly {}", command.describe(home)),
            Self::CredentialReads { tool, program, .. } => format!(
                "run any command of {} that only reads, with your {} credential",
                name(program),
                printable(tool)
            ),
            Self::Connect(to) => format!("connect to {}", printable(to)),
            Self::Http { method, url } => {
                printable(&format!("send {method} {url} with any query and body"))
            }
            Self::PlainReads(origin) => format!("read from {} unencrypted", printable(origin)),
            Self::Rows(database) => {
                printable(&format!("add, change and delete rows in {database}"))
            }
            Self::Tool { name, risk } => {
                format!("call {name} with any arguments, up to {} risk", risk.as_str())
            }
            Self::Definitions { server, content } => {
                printable(&format!("use the tool definitions {content} of {server:?}"))
            }
            Self::Listen(port) => format!("let other machines connect to its port {port}"),
            Self::Push { remote, branch } => {
                printable(&format!("push new commits to the branch {branch} of {remote}"))
            }
            Self::UseKey(purpose) => printable(&purpose.describe()),
            Self::Socket(path) => format!("connect to the socket {}", name(path)),
            Self::AbstractSocket(name) => format!("connect to the socket @{name}"),
        }
    }
}

impl Reach {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::For(_) => "for",
            Self::Session => "session",
            Self::Always => "always",
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Once => f.write_str("once"),
            Self::For(ms) => {
                let time = humantime::format_duration(Duration::from_millis(*ms));
                write!(f, "for {time} in this session")
            }
            Self::Session => f.write_str("for the rest of this session"),
            Self::Always => f.write_str("always in this workspace"),
        }
    }
}

impl Term {
    pub fn session(&self) -> Option<&str> {
        match self {
            Self::For { session, .. } | Self::Session { session } => Some(session),
            Self::Always { .. } => None,
        }
    }

    /// How long a grant for a time has left.
    pub fn remaining(&self) -> Option<Duration> {
        match self {
            Self::For { until, .. } => Some(until.remaining()),
            Self::Session { .. } | Self::Always { .. } => None,
        }
    }
}

impl Grant {
    /// What it covers and where, with paths in full. Safe to print.
    pub fn summary(&self) -> String {
        let place = match &self.term {
            Term::For { session, .. } => format!("for a time in session {session}"),
            Term::Session { session } => format!("in session {session}"),
            Term::Always { workspace } => format!("always in the workspace {workspace}"),
        };
        printable(&format!("may {}, {place}", self.scope.describe(Path::new("/"))))
    }
}
