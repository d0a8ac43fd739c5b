//! Tool calls in plain words.

use std::fmt;

use super::{Call, Definitions, Field, Flag};
use crate::text::printable;

/// How much of the arguments a sentence holds.
const BRIEF_BYTES: usize = 400;

impl Call {
    /// Finishes the sentence "claude wants to …". Safe to print. What it leaves out, it counts.
    pub fn describe(&self) -> String {
        let flags: String = self.flags.iter().map(|flag| format!(", {flag}")).collect();
        let mut text = format!("call {} ({} risk{flags})", self.name, self.risk().as_str());
        let brief = self.brief();
        if !brief.is_empty() {
            text += &format!(" with {}", brief.join(", "));
        }
        match self.fields.len() - brief.len() + self.omitted as usize {
            0 => text,
            more => format!("{text} and {more} more argument(s)"),
        }
    }

    /// Every argument on a line of its own, unless [`Self::describe`] has them all. Safe to print.
    pub fn in_full(&self) -> Option<String> {
        (self.brief().len() < self.fields.len() || self.omitted > 0).then(|| {
            let lines: String = self.fields.iter().map(|field| format!("{field}\n")).collect();
            match self.omitted {
                0 => lines,
                more => format!("[{more} more argument(s) are too many to show]\n{lines}"),
            }
        })
    }

    /// A long argument takes no room from the short ones after it.
    fn brief(&self) -> Vec<String> {
        let mut room = BRIEF_BYTES;
        let fit = |field: &Field| {
            let text = (field.value.len() < room).then(|| field.to_string())?;
            room = room.checked_sub(text.len())?;
            Some(text)
        };
        self.fields.iter().filter_map(fit).collect()
    }
}

impl Definitions {
    /// As [`Call::describe`].
    pub fn describe(&self) -> String {
        let hash = self.content.to_string();
        let text = format!("use the tool definitions {hash:.12} of {:?}", self.server);
        printable(&match self.read_only.is_empty() {
            true => text,
            false => format!("{text}, by which these only read: {:?}", self.read_only),
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, value, is_text, cut } = self;
        let value = if *is_text { format!("{value:?}") } else { value.clone() };
        let equals = if path.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}", printable(path), printable(&value))?;
        if *cut > 0 { write!(f, " [and {cut} bytes not shown]") } else { Ok(()) }
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Injection => "injected instructions",
            Self::HiddenText => "hidden text",
            Self::Traversal => "path traversal",
            Self::Secret => "a secret",
            Self::Bulk => "bulk upload",
            Self::PersonalData => "personal data",
        })
    }
}
