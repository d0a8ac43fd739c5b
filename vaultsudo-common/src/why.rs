//! What `vaultsudo why` tells: a call that was held or refused, and what to do about it.

use serde::{Deserialize, Serialize};

use crate::rule::Citation;

/// Every text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub session: String,
    /// Absent where a `never` rule refused the call at once.
    pub request: Option<String>,
    /// Finishes the sentence "The agent wanted to …".
    pub target: String,
    pub rule: Citation,
    pub outcome: Fate,
    /// The approver's note, or why nobody could be asked.
    pub note: Option<String>,
    pub next: String,
    pub seconds_ago: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Held,
    /// After the call had failed.
    Approved,
    Denied,
    Expired,
    Cancelled,
    Never,
    Unavailable,
}

impl Fate {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Never => "never",
            Self::Unavailable => "unavailable",
        }
    }
}
