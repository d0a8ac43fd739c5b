//! Standard output, as text or as JSON.

use std::fmt::{self, Write as _};
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use vaultsudo_common::text::printable;

use super::Format;

/// The reader has had enough, as `head` does. That is no failure.
#[derive(Debug)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::Error::msg(Closed)),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints items as they come: as a JSON array with one to a line, or each as `text` has it.
/// `empty` stands for a text listing of nothing.
pub fn list<T: Serialize>(
    format: Format,
    items: impl Iterator<Item = Result<T>>,
    text: impl Fn(&T) -> String,
    empty: &str,
) -> Result<()> {
    let mut first = true;
    for item in items {
        let (item, opening) = (item?, if first { '[' } else { ',' });
        print(&if format.json { format!("{opening}\n{}", json(&item)?) } else { text(&item) })?;
        first = false;
    }
    match (format.json, first) {
        (true, true) => print("[]\n"),
        (true, false) => print("\n]\n"),
        (false, true) => print(&format!("{empty}\n")),
        (false, false) => Ok(()),
    }
}

pub fn is_coloured() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
}

/// JSON on one line that is safe on a terminal. `serde_json` itself escapes only the C0 controls.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut out = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if matches!(c, ' '..='~') || printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            out.push(c);
        } else {
            c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        }
    }
    Ok(out)
}

/// Asks the person at the terminal that is standard input. Only a yes is one.
pub fn agrees(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_escapes_what_could_deceive_and_keeps_its_meaning() {
        let text = "é\x1b\x7f\u{9b}\u{202e}\u{e0041}\\";
        let written = json(&text).unwrap();
        assert_eq!(written, r#""é\u001b\u007f\u009b\u202e\udb40\udc41\\""#);
        assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
    }
}
