//! The one description of what an agent is about to do. An approval is bound to its hash.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::page::Page;
use crate::rule::{Citation, Layer};
use crate::{Bytes, Digest};

/// Holds everything that decides the effect of a call, and nothing about who made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Open a secret, or list it. Reads are never held, so this is only ever refused.
    Read {
        file: Target,
    },
    /// Open a file for writing. `mode` is set when the call creates it.
    Write {
        file: Target,
        how: Opening,
        mode: Option<u32>,
    },
    /// Make the last of `objects` and `refs`, so that git heeds the hooks and configuration beside
    /// it. `content` is the hash of those.
    MakeRepository {
        file: Target,
        content: Digest,
    },
    /// Put a whole new version in place, which was written to a staging file.
    Replace {
        file: Target,
        content: Digest,
        mode: u32,
    },
    Truncate {
        file: Target,
        length: Number,
    },
    MakeFolder {
        file: Target,
        mode: u32,
    },
    /// A FIFO, a socket or an empty file. `mode` includes the type.
    MakeNode {
        file: Target,
        mode: u32,
    },
    Symlink {
        file: Target,
        points_to: Bytes,
    },
    /// `content` is the hash of the name, type, mode and bytes of each file that arrives.
    Link {
        from: Target,
        to: Target,
        content: Option<Digest>,
    },
    Rename {
        from: Target,
        to: Target,
        exchange: bool,
        content: Option<Digest>,
    },
    Attributes {
        file: Target,
        change: Change,
    },
    Delete {
        file: Target,
    },
    /// Lets one process delete this folder and all that is in it.
    DeleteTree {
        file: Target,
    },
    /// `names` are those that the program goes by: as called, and after symlinks.
    Run {
        program: Target,
        names: Vec<Bytes>,
        argv: Vec<Bytes>,
        cwd: Bytes,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rider: Option<Rider>,
    },
    /// Run a command in a sibling session, with rights that this one lacks.
    Elevate {
        command: Box<crate::elevation::Elevation>,
    },
    /// TCP. An IPv4-mapped address is written as IPv4.
    Connect {
        to: SocketAddr,
    },
    /// TCP to a name, which is in lower case and has no trailing dot. In a rule: `HOST:PORT`.
    ConnectHost {
        host: String,
        port: u16,
    },
    /// One request to a host whose HTTP is judged.
    Http {
        request: Box<crate::http::Request>,
    },
    /// What one message asks of a database.
    Sql {
        statement: Box<crate::sql::Statement>,
    },
    /// A call of a tool, which runs elsewhere.
    Tool {
        call: Box<crate::tool::Call>,
    },
    /// Take a server's word on its tools.
    Tools {
        definitions: Box<crate::tool::Definitions>,
    },
    /// Lets other machines reach the session's TCP listener. In a rule: `listen:PORT`.
    Listen {
        port: u16,
    },
    /// A git push, with what it does to each ref.
    Push {
        push: Box<crate::push::Push>,
    },
    /// Use one of the user's SSH or GPG keys. `content` is the hash of what a signature covers.
    UseKey {
        purpose: Box<crate::keys::Purpose>,
        content: Option<Digest>,
    },
    /// Open a web page in the user's browser, outside the session.
    Browse {
        page: Page,
    },
    ConnectUnix {
        socket: Target,
    },
    ConnectAbstract {
        name: Bytes,
    },
}

/// What approving a command allows besides starting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rider {
    /// It, and what it starts, may connect to the sockets that ask under [the rule on engines](Citation::is_on_engines).
    Engine,
    /// The session may plan the configuration with this hash again.
    Configuration(Digest),
}

impl Citation {
    /// Whether this is the rule on container engines' sockets, whose clients connect several times
    /// for one command. A project cannot put other sockets under it by taking its name.
    pub fn is_on_engines(&self) -> bool {
        self.name == "container-engines" && self.origin.iter().all(|it| it.layer <= Layer::BuiltIn)
    }
}

/// A name in the host's file tree, with the objects that it led to when the call was judged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Absolute, with no symlink, `.` or `..` in it.
    pub path: Bytes,
    /// The folder that holds the name, for a call that changes the name.
    pub folder: Option<Identity>,
    /// What the name leads to, if anything.
    pub object: Option<Identity>,
}

/// One inode. Numbers are used again after a delete, so the birth time is part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub device: Number,
    pub inode: Number,
    /// Nanoseconds since 1970, or zero on a file system that does not say.
    pub born: Number,
}

/// Serialised as a decimal string, because RFC 8785 rounds numbers to 53 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Number(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opening {
    Create,
    Overwrite,
    Append,
    Modify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    Mode(u32),
    Owner {
        uid: Option<u32>,
        gid: Option<u32>,
    },
    /// Each is `now`, `keep`, or seconds and nanoseconds since 1970.
    Times {
        accessed: String,
        modified: String,
    },
    SetXattr {
        name: Bytes,
        value: Digest,
    },
    RemoveXattr {
        name: Bytes,
    },
}

/// The classes that polkit has an action for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Write,
    Delete,
    Run,
    Connect,
}

impl Action {
    /// The SHA-256 of the action's RFC 8785 form.
    pub fn hash(&self) -> Digest {
        Digest::of(&crate::canonical(self).expect("an action is plain data"))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Delete { .. } | Self::DeleteTree { .. } => Kind::Delete,
            Self::Run { .. } | Self::Elevate { .. } => Kind::Run,
            Self::Connect { .. }
            | Self::Browse { .. }
            | Self::ConnectHost { .. }
            | Self::Http { .. }
            | Self::Tool { .. }
            | Self::Tools { .. }
            | Self::Sql { .. }
            | Self::Listen { .. }
            | Self::Push { .. }
            | Self::UseKey { .. }
            | Self::ConnectUnix { .. }
            | Self::ConnectAbstract { .. } => Kind::Connect,
            _ => Kind::Write,
        }
    }

    /// The files that the action changes.
    pub fn changes(&self) -> Vec<&Target> {
        match self {
            Self::Write { file, .. }
            | Self::MakeRepository { file, .. }
            | Self::Replace { file, .. }
            | Self::Truncate { file, .. }
            | Self::MakeFolder { file, .. }
            | Self::MakeNode { file, .. }
            | Self::Symlink { file, .. }
            | Self::Attributes { file, .. }
            | Self::Delete { file }
            | Self::DeleteTree { file } => vec![file],
            Self::Link { from, to, .. } | Self::Rename { from, to, .. } => vec![from, to],
            Self::Read { .. }
            | Self::Run { .. }
            | Self::Tool { .. }
            | Self::Tools { .. }
            | Self::Elevate { .. }
            | Self::Connect { .. }
            | Self::ConnectHost { .. }
            | Self::Http { .. }
            | Self::Sql { .. }
            | Self::Listen { .. }
            | Self::Push { .. }
            | Self::UseKey { .. }
            | Self::ConnectUnix { .. }
            | Self::Browse { .. }
            | Self::ConnectAbstract { .. } => Vec::new(),
        }
    }
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Delete => "delete",
            Self::Run => "run",
            Self::Connect => "connect",
        }
    }
}

impl From<Number> for String {
    fn from(number: Number) -> Self {
        number.0.to_string()
    }
}

impl TryFrom<String> for Number {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delete(inode: u64) -> Action {
        let object = Identity { device: Number(1), inode: Number(inode), born: Number(0) };
        Action::Delete { file: Target { path: "/a".into(), folder: None, object: Some(object) } }
    }

    #[test]
    fn the_hash_is_of_the_canonical_form() {
        let canonical = r#"{"file":{"folder":null,"object":{"born":"0","device":"1","inode":"7"},"path":"/a"},"op":"delete"}"#;
        assert_eq!(delete(7).hash(), Digest::of(canonical.as_bytes()));
    }

    #[test]
    fn inodes_that_differ_past_53_bits_hash_apart() {
        assert_ne!(delete(1 << 60).hash(), delete((1 << 60) + 1).hash());
    }
}
