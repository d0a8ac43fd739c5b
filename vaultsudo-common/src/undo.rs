//! What the programs tell each other about undo. The store itself is `vaultsudo-undo`'s.

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Inside a session, opening this for writing with a label after it takes a checkpoint. The
/// supervisor answers with a file that holds an [`Answer`]. Outside there is no such file.
pub const CHECKPOINT_FILE: &str = "/dev/vaultsudo-checkpoint/";

/// Where a session's supervisor keeps what it changes, and how much of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keeping {
    pub store: Bytes,
    pub quota: u64,
    pub keep_seconds: u64,
}

pub type Answer = Result<Taken, String>;

/// A checkpoint.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Taken {
    pub number: u32,
    /// How many files were open for writing, and could not be copied.
    pub missed: usize,
}

/// What a user is about to do with a session's record, as their `vaultsudo undo` says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Deed {
    Restore { checkpoint: u32, changes: u64, forced: bool },
    Forget,
}

impl std::fmt::Display for Deed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Restore { checkpoint, changes, forced } => {
                let how = if *forced { ", by force" } else { "" };
                write!(f, "undo back to checkpoint {checkpoint}{how} (changes: {changes})")
            }
            Self::Forget => f.write_str("what was kept for undo is deleted"),
        }
    }
}
