//! Messages of the wardens: a session's supervisor and its gateway.

use serde::{Deserialize, Serialize};

use crate::request::{Decision, Process, Question};
use crate::rule::Rule;
use crate::time::BootTime;
use crate::{Action, Digest};

/// The first message on a connection to the daemon's warden socket. Each errand has a connection
/// of its own, so a restarted daemon needs no handshake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub session: String,
    pub token: String,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The daemon sends one [`Answer`]. Hanging up before that cancels the request. After an
    /// approval the warden sends one [`Outcome`].
    Ask(Question),
    /// A `never` rule refused this. The daemon records it and sends `()`.
    Refused(Question),
    /// The daemon sends a [`Policy`] now and at each change.
    Follow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub decision: Decision,
    /// The hash of the action that was decided.
    pub hash: Digest,
    /// When an approval lapses unused.
    pub expires: BootTime,
}

/// What became of an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The kernel refused, as it would have without VaultSudo.
    Failed {
        error: String,
    },
    /// The call no longer meant what was approved, and was not performed.
    Changed,
    /// The caller was gone, or the approval had lapsed.
    Unused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub rules: Vec<Rule>,
}

/// From the gateway to the supervisor. A connection is known by its socket's `SO_COOKIE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromGateway {
    /// Sent once, first: the hooks now send the session's traffic to the gateway.
    Ready,
    /// The supervisor answers with a [`Caller`].
    WhoConnected { cookie: u64 },
    /// Tells the process that connected why it was refused. The supervisor answers with a
    /// [`Caller`] once it has.
    Tell { cookie: u64, action: Box<Action>, decision: Decision },
}

/// Empty if the supervisor did not see the connect, or the process has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    pub processes: Vec<Process>,
}
