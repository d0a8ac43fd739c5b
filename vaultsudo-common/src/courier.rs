//! What the daemon and `vaultsudo-courier` say to each other. The courier makes every outgoing
//! request, so that root reads no byte from the network.

mod endpoint;
mod settings;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::endpoint::{Endpoint, Token};
pub use self::settings::{Export, Kind, Measure, Per, Receiver, Settings, Threshold, Topic};
use crate::ciba;

/// The rule that [`Settings::policy`] makes.
pub const RULE: &str = "vaultsudo-courier";
/// The most that a [`Return`] may take.
pub const RETURN_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToCourier {
    /// Comes first, and again with each change.
    Brief(Box<Brief>),
    Errand {
        id: u64,
        errand: Errand,
    },
}

/// All that the courier needs from files that it cannot read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub settings: Settings,
    /// The contents of `ca_file`.
    pub roots: String,
    /// Where links lead: the web page's public origin, or else its local one.
    pub origin: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    /// Answered by [`Answer::States`].
    Status,
    /// Sends a test to one receiver or to all, with no retry. Answered by [`Answer::States`].
    Test { receiver: Option<String> },
    /// The chain's next lines. Answered once the alerts that they raise are queued.
    Observe { lines: Vec<String> },
    /// Lines for the thresholds to sum. With `is_start` they go back as far as any window does.
    Count { lines: Vec<String>, is_start: bool },
    /// One attempt to deliver lines of the chain, and perhaps its signed head, by OTLP.
    Export { receiver: String, lines: Vec<String>, head: Option<String> },
    /// Answered by [`Answer::Ciba`].
    Ciba(ciba::Errand),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The errand is to be sent again after this long.
    Later(Duration),
    /// A threshold has missed some lines, so counting is to start again.
    Rewind,
    States(Vec<State>),
    Ciba(ciba::Answer),
}

/// How a receiver is doing.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub receiver: String,
    pub summary: String,
    /// Why the last attempt failed. It may quote the receiver, and so a secret.
    pub fault: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Return {
    pub id: u64,
    pub answer: Result<Answer, String>,
}
