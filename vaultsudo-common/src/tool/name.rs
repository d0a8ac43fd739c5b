//! A tool's name, in one spelling whichever agent wrote it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::printable;

pub const NAMESPACES: [&str; 5] = ["builtin", "skill", "mcp", "acp", "a2a"];
const LONGEST: usize = 256;

/// `builtin:NAME` or `skill:NAME`, or `mcp:SERVER/NAME` and likewise for `acp` and `a2a`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Name(String);

impl Name {
    /// Also takes `mcp__SERVER__NAME`, Gemini CLI's `mcp_SERVER_NAME`, and a bare name.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a tool's name is over the limit of {LONGEST} bytes"));
        }
        let split = |prefix, mark| text.strip_prefix(prefix)?.split_once(mark);
        let is_whole = |(server, tool): &(&str, &str)| !server.is_empty() && !tool.is_empty();
        match split("mcp__", "__").or_else(|| split("mcp_", "_")).filter(is_whole) {
            Some((server, tool)) => Self::mcp(server, tool),
            None if text.split_once(':').is_some_and(|it| NAMESPACES.contains(&it.0)) => {
                text.to_owned().try_into()
            }
            None => format!("builtin:{text}").try_into(),
        }
    }

    pub fn mcp(server: &str, tool: &str) -> Result<Self, String> {
        format!("mcp:{}/{tool}", server.replace('/', "_")).try_into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    /// Empty if the name has none.
    pub fn server(&self) -> &str {
        self.parts().1
    }

    pub fn leaf(&self) -> &str {
        self.parts().2
    }

    fn parts(&self) -> (&str, &str, &str) {
        let (namespace, rest) = self.0.split_once(':').unwrap_or_default();
        match rest.split_once('/').filter(|_| NAMESPACES[2..].contains(&namespace)) {
            Some((server, leaf)) => (namespace, server, leaf),
            None => (namespace, "", rest),
        }
    }
}

/// What is left of a name without its case and separators: `Delete-Repo` gives `deleterepo`.
pub fn squash(text: &str) -> String {
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        c => c,
    };
    text.chars().map(narrow).flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric()).collect()
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = Self(text);
        // There is room for a namespace and a server, and for markers in a record.
        if name.0.len() > 16 * LONGEST {
            Err("a tool's name is too long".into())
        } else if !NAMESPACES.contains(&name.namespace()) {
            Err("a tool's name has no namespace".into())
        } else if name.leaf().trim().is_empty() {
            Err("a tool's name is empty".into())
        } else {
            Ok(name)
        }
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.0
    }
}

/// Safe to print. A name that could pass for more of the sentence is quoted.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/@".contains(c)) {
            true => f.write_str(&self.0),
            false => f.write_str(&printable(&format!("{:?}", self.0))),
        }
    }
}
