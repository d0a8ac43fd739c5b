//! A command that runs with rights that its session lacks. docs/elevation.md is the manual.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::action::Number;
use crate::request::Process;
use crate::session::Account;
use crate::text::{command_line, printable, short_path};
use crate::{Bytes, Digest};

pub const SUDO: &str = "sudo";
/// The tools that policy/elevation.toml gives a credential.
pub const TOOLS: [&str; 8] =
    ["aws", "az", "docker", "gcloud", "gh", "helm", "kubectl", "terraform"];
/// Where a session has a link to `vaultsudo` under each of those names. It is no longer than any
/// folder of programs, so the supervisor can write it over the path of an `execve`.
pub const DOORS: &str = "/dev";
/// Begins the name of an empty file in memory that the program behind a door inherits. The rest
/// is the path that was overwritten.
pub const DIVERTED: &str = "vaultsudo-diverted:";
/// A credential tool's own temporary folder, in [`Layout::trust`](crate::layout::Layout::trust).
pub const TMPDIR: &str = "tmp";

/// The file in [`Layout::wardens`](crate::layout::Layout::wardens) that lists the paths which this
/// user's sessions must leave alone, because an elevated command names them, by its session's id.
pub fn held_file(uid: u32) -> String {
    format!("held-{uid}")
}

/// Beside those, one byte that supervisors map: 0 only if no user has any path held.
pub const ANY_HELD: &str = "any-held";

/// What the agent asks for. None of it is believed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wish {
    /// A name, or `#` and a number. With none, `argv` starts a credential tool.
    pub user: Option<String>,
    pub argv: Vec<Bytes>,
    pub cwd: Bytes,
    /// Each is `NAME=VALUE`.
    pub env: Vec<Bytes>,
    /// False for `sudo -n`.
    pub may_ask: bool,
    pub processes: Vec<Process>,
}

/// What a sibling session has that its parent lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Rights {
    /// `system_secrets` is for root's package managers and account tools.
    User {
        name: String,
        uid: u32,
        system_secrets: bool,
    },
    Credential {
        tool: String,
    },
}

/// All that an approval binds, as the daemon found it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Elevation {
    pub rights: Rights,
    /// Where `argv[0]`, which is absolute, leads.
    pub program: Bytes,
    pub content: Digest,
    pub argv: Vec<Bytes>,
    pub cwd: Bytes,
    /// The variables that the agent chose, each as `NAME=VALUE`.
    pub env: Vec<Bytes>,
    /// What the words above name, where a session could have changed it.
    pub named: Vec<Named>,
    /// It only reads, and can neither give the credential away nor load the agent's code.
    pub is_read: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub path: Bytes,
    pub is: Found,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    File(Digest),
    Symlink(Bytes),
    /// A folder, a socket, or a file that the user can neither read nor write.
    Inode(Number),
}

/// What a sibling's init runs, whatever its client says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approved {
    pub account: Account,
    pub argv: Vec<Bytes>,
    pub env: Vec<(Bytes, Bytes)>,
    pub cwd: Bytes,
}

/// How an elevated command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

/// The name and the value of `NAME=VALUE`.
pub fn variable(entry: &Bytes) -> Option<(&str, &[u8])> {
    let (name, value) = entry.0.split_at(entry.0.iter().position(|&byte| byte == b'=')?);
    Some((str::from_utf8(name).ok().filter(|name| crate::broker::is_name(name))?, &value[1..]))
}

impl Rights {
    /// Whether only an administrator may lend these.
    pub fn are_anothers(&self) -> bool {
        matches!(self, Self::User { .. })
    }

    pub fn are_roots(&self) -> bool {
        matches!(self, Self::User { uid: 0, .. })
    }

    /// Follows a command. Safe to print.
    pub fn describe(&self) -> String {
        printable(&match self {
            Self::User { name, system_secrets: false, .. } => format!("as {name}"),
            Self::User { name, .. } => format!("as {name}, with the password files and host keys,"),
            Self::Credential { tool } => format!("with your {tool} credential"),
        })
    }
}

impl Elevation {
    /// Follows "run". Safe to print, and never cut short.
    pub fn describe(&self, home: &Path) -> String {
        let (line, folder) = (command_line(&self.argv), short_path(&self.cwd, home));
        let mut text = format!("{line} {} in {folder}", self.rights.describe());
        if !self.env.is_empty() {
            text += &format!(", with {}", command_line(&self.env));
        }
        for Named { path, is } in &self.named {
            let path = short_path(path, home);
            match is {
                Found::File(hash) => text += &format!(", on {path} ({:.12})", hash.to_string()),
                Found::Symlink(target) => text += &format!(", where {path} leads to {target}"),
                Found::Inode(_) => {}
            }
        }
        text
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}
