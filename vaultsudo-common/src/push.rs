//! A git push, as far as it decides a verdict.

use serde::{Deserialize, Serialize};

pub const BRANCHES: &str = "refs/heads/";

/// An object's name in lower-case hexadecimal: 40 digits for SHA-1, 64 for SHA-256.
pub type Id = String;

/// The new ids bind every commit and file that the refs will lead to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// The repository's URL, with its path as it was sent.
    pub remote: String,
    pub updates: Vec<Update>,
    /// From `git push -o`. Some servers open or merge a pull request for one.
    pub options: Vec<String>,
    /// Whether it sends more than [`UPLOAD_BYTES`](crate::http::UPLOAD_BYTES).
    pub is_large: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    /// In full, such as `refs/heads/main`.
    pub name: String,
    pub old: Option<Id>,
    pub new: Option<Id>,
    pub change: Change,
    /// Whether the server has confirmed that this session created the branch.
    pub is_own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Create,
    FastForward,
    Force,
    /// Too little of the history could be had to tell. It counts as forced.
    Unproven,
    Delete,
}

impl Push {
    /// The branch, if the push only adds to one and does nothing else.
    pub fn plain_branch(&self) -> Option<&str> {
        let [update] = &self.updates[..] else { return None };
        let adds = matches!(update.change, Change::Create | Change::FastForward);
        let is_plain = adds && self.options.is_empty() && !self.is_large;
        update.name.strip_prefix(BRANCHES).filter(|_| is_plain)
    }

    /// Finishes the sentence "claude wants to …". Not yet safe to print.
    pub fn describe(&self) -> String {
        let options = self.options.iter().map(|option| format!("with the option {option:?}"));
        let parts: Vec<_> = self.updates.iter().map(Update::describe).chain(options).collect();
        format!("push to {}: {}", self.remote, parts.join(", "))
    }
}

impl Update {
    pub fn describe(&self) -> String {
        let name = &self.name;
        let [old, new] = [&self.old, &self.new].map(|id| id.as_deref().unwrap_or_default());
        match self.change {
            Change::Create => format!("create {name} at {new:.12}"),
            Change::FastForward => format!("advance {name} from {old:.12} to {new:.12}"),
            Change::Force => format!("force {name} from {old:.12} to {new:.12}"),
            Change::Unproven => {
                format!("move {name} from {old:.12} to {new:.12}, perhaps by force")
            }
            Change::Delete => format!("delete {name}, now at {old:.12}"),
        }
    }
}
