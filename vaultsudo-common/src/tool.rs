//! A tool call, as far as it decides a verdict, and the messages about one. `vaultsudo-tools` makes
//! these from JSON, without privilege. docs/tools.md is the manual.

mod describe;
mod messages;
mod name;

use serde::{Deserialize, Serialize};

pub use self::messages::{Context, Judgement, Order, Outside, Report, ScopeInUse};
pub use self::name::{NAMESPACES, Name, squash};
use crate::{Bytes, Digest, sql};

/// The rule that is cited when a session's scope refuses a call. No policy file holds it.
pub const OUT_OF_SCOPE: &str = "out-of-scope";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub name: Name,
    pub via: Via,
    /// What a tool with many uses is asked to do, as in `{"action": "delete"}`.
    pub operations: Vec<String>,
    pub category: Category,
    pub verb: Verb,
    /// It is one of an agent's local tools, in a session, so the walls judge what it does.
    pub is_walled: bool,
    pub effects: Vec<Effect>,
    pub flags: Vec<Flag>,
    /// The arguments, in the order of their paths.
    pub fields: Vec<Field>,
    /// How many more there were than fit.
    pub omitted: u32,
    /// The hash of all the arguments in their canonical form.
    pub content: Digest,
    /// The daemon overwrites whatever its peer put here.
    #[serde(default)]
    pub setting: Setting,
}

/// What the daemon knows of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// The category that a rule gives the tool.
    pub category: Option<Category>,
    /// Its server says that it only reads, in a definition that a person has approved.
    pub is_read_only: bool,
    /// The scope in force when the tool was listed, or else when the session began.
    pub scope_at_definition: Option<String>,
    pub scope_at_dispatch: Option<String>,
}

/// Where a call was seen, in the order in which one call can pass them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// In a model's reply.
    Model,
    Hook,
    Check,
    /// On its way to an MCP server.
    Mcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Database,
    File,
    Network,
    Shell,
    Communication,
    Other,
}

/// What a tool's name says that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Read,
    /// It reads keys or passwords.
    Reveal,
    Unknown,
    /// Whatever its statement or command does.
    Execute,
    Write,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Low,
    Medium,
    High,
    Critical,
}

/// What the arguments name, for the rules on paths, hosts, statements and commands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Effect {
    /// Each path is absolute and has no `..`. Its symlinks are not followed.
    Read(Bytes),
    Write(Bytes),
    Delete(Bytes),
    /// `host` is a name in lower case, or an address.
    Connect {
        host: String,
        port: u16,
    },
    Sql(sql::Effect),
    Run {
        argv: Vec<Bytes>,
        only_reads: bool,
    },
    /// There were too many to list.
    More,
}

/// Something in a call's arguments, a result or a definition that deserves a look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    /// Text that tells a model to drop or hide its instructions.
    Injection,
    /// Characters that a model reads and a person does not see.
    HiddenText,
    Traversal,
    /// A key or a token.
    Secret,
    Bulk,
    PersonalData,
}

/// One value in the arguments that holds no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// As in `to[0].address`. A key that is no plain word is a JSON string.
    pub path: String,
    pub value: String,
    /// Otherwise `value` is JSON: a number, `true`, `false`, `null`, `[]` or `{}`.
    pub is_text: bool,
    /// How many bytes are missing from the end of `value`.
    pub cut: u32,
}

/// Tools that a server offers: all of them, or one page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub tools: Vec<Definition>,
    pub flags: Vec<Flag>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: Name,
    pub is_read_only: bool,
    /// Canonical JSON, which the daemon hashes and shows but does not parse.
    pub text: String,
}

/// A [`Listing`] as a person approves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definitions {
    /// As in `mcp:github`.
    pub server: String,
    /// The tools that will count as reads.
    pub read_only: Vec<String>,
    pub content: Digest,
}

/// The tools that a task is limited to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskScope {
    pub name: String,
    /// One for each layer of policy that defines it. A tool must match a pattern in each.
    pub lists: Vec<Vec<String>>,
}

impl Call {
    pub fn category(&self) -> Category {
        self.setting.category.unwrap_or(self.category)
    }

    /// Personal data alone is common in ordinary calls.
    pub fn is_suspect(&self) -> bool {
        self.flags.iter().any(|flag| *flag != Flag::PersonalData)
    }

    pub fn risk(&self) -> Risk {
        let category = self.category();
        let of_effect = |effect: &Effect| match effect {
            Effect::Sql(sql::Effect::Read) if category == Category::Database => Some(Risk::Low),
            Effect::Sql(sql::Effect::Rows) if category == Category::Database => Some(Risk::Medium),
            Effect::Sql(sql::Effect::Other) if category == Category::Database => Some(Risk::High),
            Effect::Run { only_reads, .. } if category == Category::Shell => {
                Some(if *only_reads { Risk::Low } else { Risk::High })
            }
            Effect::More => Some(Risk::Critical),
            _ => None,
        };
        let of_effects = self.effects.iter().filter_map(of_effect).max();
        // Only `check` finds a local tool's effects, and a call has one risk wherever it is seen.
        let of_effects = of_effects.filter(|_| !self.is_walled);
        let of_name = match self.verb {
            Verb::Read => Risk::Low,
            Verb::Reveal | Verb::Destroy => Risk::High,
            _ if self.setting.is_read_only => Risk::Low,
            Verb::Execute if of_effects.is_some() => Risk::Low,
            Verb::Unknown if of_effects.is_some() && self.setting.category.is_some() => Risk::Low,
            Verb::Execute => Risk::High,
            Verb::Unknown | Verb::Write => Risk::Medium,
        };
        match of_name.max(of_effects.unwrap_or(Risk::Low)) {
            Risk::Low | Risk::Medium if self.is_suspect() => Risk::High,
            Risk::High if self.is_suspect() => Risk::Critical,
            risk => risk,
        }
    }
}

impl Category {
    pub const ALL: [(&str, Self); 6] = [
        ("database", Self::Database),
        ("file", Self::File),
        ("network", Self::Network),
        ("shell", Self::Shell),
        ("communication", Self::Communication),
        ("other", Self::Other),
    ];
}

impl Risk {
    pub const ALL: [(&str, Self); 4] = [
        ("low", Self::Low),
        ("medium", Self::Medium),
        ("high", Self::High),
        ("critical", Self::Critical),
    ];

    pub fn as_str(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl Field {
    /// The keys that lead to it, without quotes or indices: `to.address`.
    pub fn keys(&self) -> String {
        let mut in_index = false;
        let keep = |c: &char| {
            let was_in_index = in_index;
            in_index = *c == '[' || in_index && *c != ']';
            !(in_index || was_in_index || *c == '"')
        };
        self.path.chars().filter(keep).collect()
    }
}
