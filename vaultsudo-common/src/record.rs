//! What the chain records. `vaultsudo-audit` numbers, links and signs these.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::request::{Decision, Question};
use crate::session::Session;
use crate::warden::Outcome;

/// Every `summary` is a sentence that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    DaemonStarted {
        version: String,
    },
    PolicyLoaded {
        policy: Digest,
        rules: usize,
    },
    PolicyRejected {
        cause: String,
    },
    SessionStarted {
        session: Session,
        /// Its client said that it is a drill of `vaultsudo doctor`.
        #[serde(default)]
        drill: bool,
        walls: Vec<String>,
        policy: Digest,
    },
    SessionEnded {
        killed_by: Option<u32>,
    },
    Asked {
        request: String,
        hash: Digest,
        summary: String,
        question: Question,
    },
    Decided {
        request: String,
        hash: Digest,
        summary: String,
        decision: Decision,
    },
    Finished {
        request: String,
        hash: Digest,
        summary: String,
        outcome: Outcome,
    },
    /// A `never` rule refused an action, so there was no request.
    Never {
        hash: Digest,
        summary: String,
        question: Question,
    },
    /// A process inside a session tried something that only a person outside may do.
    Trespass {
        summary: String,
    },
}

/// An event and whose it is. Both are absent for the daemon's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub session: Option<String>,
    pub uid: Option<u32>,
    pub event: Event,
}
