//! A policy file that is about to be saved, and what that takes. docs/editor.md gives the reasons.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bytes, Digest};

/// What a change does to the rules, judged by their text alone. Doubt goes to the later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// No verdict can change.
    Nothing,
    Tightens,
    /// It may allow what an approval could allow too.
    Loosens,
    /// It may allow what no plain approval can, as by taking away a `never` or a demand.
    Lifts,
}

/// What a save on the page takes besides the owner's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Nothing,
    Password,
    Terminal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saving {
    pub file: Bytes,
    /// None for a new file.
    pub previous: Option<Digest>,
    pub hash: Digest,
    pub effect: Effect,
    /// The order came with a token, whose holder may not be at this machine.
    pub by_token: bool,
}

impl Effect {
    /// `has_password` says whether polkit would ask this user for one.
    pub fn needs(self, has_password: bool) -> Need {
        match self {
            Self::Nothing | Self::Tightens => Need::Nothing,
            Self::Loosens | Self::Lifts if has_password => Need::Password,
            Self::Loosens | Self::Lifts => Need::Terminal,
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "changes no verdict",
            Self::Tightens => "only tightens",
            Self::Loosens => "may loosen",
            Self::Lifts => "may lift a `never`, a demand or a check",
        })
    }
}

impl fmt::Display for Saving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, hash, effect, .. } = self;
        write!(f, "version {:.12} of {file}, which {effect}", hash.to_string())
    }
}
