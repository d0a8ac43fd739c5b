//! A policy rule as data. `vaultsudo-policy` checks and applies it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::tool::{Category, Risk};

/// Ordered from the most to the least permissive. Of the rules that match, the strictest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Ask,
    Never,
}

/// One `[[rule]]` table. docs/policy.md gives the syntax of each list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub verdict: Verdict,
    /// Set by the loader, and absent from the rules that no file holds.
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub read: Vec<String>,
    #[serde(default)]
    pub write: Vec<String>,
    /// Folders that may not be deleted or moved as a whole. Says nothing of the files in them.
    #[serde(default)]
    pub remove: Vec<String>,
    #[serde(default)]
    pub run: Vec<String>,
    #[serde(default)]
    pub connect: Vec<String>,
    #[serde(default)]
    pub http: Vec<String>,
    #[serde(default)]
    pub sql: Vec<String>,
    /// Hosts whose replies are read for tool calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub model: Vec<String>,
    /// MCP servers that speak HTTP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp: Vec<String>,
    #[serde(default, skip_serializing_if = "ToolKeys::is_empty")]
    pub tools: ToolKeys,
    /// Paths in the home folder where changes go to the project's own layer, never to the host.
    #[serde(default)]
    pub cache: Vec<String>,
    /// Folders that each session gets empty and for itself.
    #[serde(default)]
    pub private: Vec<String>,
    /// Paths that this rule's `write` list leaves alone, and names that its `read` list lets be read.
    #[serde(default)]
    pub except: Vec<String>,
    #[serde(default)]
    pub guard: Option<Guard>,
    /// For [`Guard::Keys`]: dotted paths, where `*` is any one key. Either each names a key whose
    /// change asks, or each begins with `!` and names one whose change does not.
    #[serde(default)]
    pub keys: Vec<String>,
    /// A `never` that programs meet in ordinary work and shrug off: no message, no record.
    #[serde(default)]
    pub quiet: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<crate::demand::Demand>,
    /// Set if this is no rule, but a file's `[sentinel]` table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sentinel: Option<Box<crate::sentinel::Tuning>>,
}

/// A rule's keys on tools. With `category` or `ask_from`, its verdict says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolKeys {
    pub tool: Vec<String>,
    pub arguments: BTreeMap<String, Vec<String>>,
    pub category: Option<Category>,
    pub ask_from: Option<Risk>,
    /// The `tools` of a `[[scope]]` table, which travels as a rule with nothing else.
    pub scope: Vec<String>,
}

impl ToolKeys {
    pub fn is_empty(&self) -> bool {
        self.tool.is_empty() && self.scope.is_empty()
    }
}

/// Marks an `ask` rule's files as ones that run code outside the session later. Making a folder
/// there is free, and so is deleting a file that is newer than the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guard {
    /// Any content asks.
    Name,
    /// A new version asks only if it changes a key that is not known to be harmless.
    GitConfig,
    /// A new version of a JSON, TOML or `.env` file asks only if it changes one of [`Rule::keys`].
    Keys,
}

/// The rule that decided, as a person is told it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Citation {
    pub name: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// Where a rule was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub layer: Layer,
    pub file: String,
    pub line: usize,
}

/// Who wrote a rule, from the highest authority to the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Admin,
    BuiltIn,
    User,
    Project,
}

impl Citation {
    /// Whether that rule is cited, alone or as in "a and b".
    pub fn names(&self, rule: &str) -> bool {
        format!(" and {} and ", self.name).contains(&format!(" and {rule} and "))
    }
}

impl Rule {
    pub fn layer(&self) -> Layer {
        self.origin.as_ref().map_or(Layer::BuiltIn, |origin| origin.layer)
    }
}
