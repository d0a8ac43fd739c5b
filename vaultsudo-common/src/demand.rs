//! What a rule can demand of an approval, and who has met it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::grant::Reach;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// Empty for any in the registry.
    pub approvers: Vec<String>,
    pub quorum: usize,
    pub hardware: bool,
}

/// A demand, with the name of the rule that makes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demanded {
    pub rule: String,
    pub demand: Demand,
}

/// A registered approver who said yes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorser {
    pub name: String,
    pub factor: Factor,
    pub administrator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Factor {
    /// By its authenticator's word, at enrolment and at this use, the key cannot be copied.
    Hardware,
    Passkey,
    Ciba,
}

/// An endorsement of a request that is still open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    pub by: Endorser,
    pub reach: Reach,
}

impl Demand {
    pub fn counts(&self, endorser: &Endorser) -> bool {
        (self.approvers.is_empty() || self.approvers.contains(&endorser.name))
            && (!self.hardware || endorser.factor == Factor::Hardware)
    }

    pub fn is_met_by(&self, endorsers: &[Endorser]) -> bool {
        let counted = endorsers.iter().filter(|it| self.counts(it)).map(|it| &it.name);
        counted.collect::<std::collections::BTreeSet<_>>().len() >= self.quorum
    }
}

pub fn are_met(demands: &[Demanded], endorsers: &[Endorser]) -> bool {
    demands.iter().all(|it| it.demand.is_met_by(endorsers))
}

/// Each in words, on one line.
pub fn listed<T: ToString>(all: &[T]) -> String {
    all.iter().map(T::to_string).collect::<Vec<_>>().join("; ")
}

impl Default for Demand {
    fn default() -> Self {
        Self { approvers: Vec::new(), quorum: 1, hardware: false }
    }
}

impl fmt::Display for Demanded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Demand { approvers, quorum, hardware } = &self.demand;
        let who = match (approvers.len(), *quorum) {
            (0, 1) => "a registered approver".into(),
            (0, _) => format!("{quorum} registered approvers"),
            (all, _) if all == *quorum => approvers.join(" and "),
            _ => format!("{quorum} of {}", approvers.join(", ")),
        };
        let how = if *hardware { ", by hardware key" } else { "" };
        f.write_str(&printable(&format!("{who}{how} (rule {})", self.rule)))
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hardware => "hardware key",
            Self::Passkey => "passkey",
            Self::Ciba => "CIBA",
        })
    }
}

impl fmt::Display for Endorser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", printable(&self.name), self.factor)
    }
}

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.by, self.reach)
    }
}
