//! Text that the agent wrote: kept byte for byte, and shown so that it stays text.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path or an argument. Linux allows any bytes there, and JSON does not, so the serialised form
/// writes a backslash as `\\` and a byte that is not UTF-8 as `\xNN`. `Display` is safe to print.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(self.as_os_str())
    }

    fn encode(&self, out: &mut impl Write, hide: fn(char) -> bool) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '\\' => out.write_str("\\\\")?,
                    c if hide(c) => write!(out, "{}", c.escape_default())?,
                    c => out.write_char(c)?,
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))?;
        }
        Ok(())
    }
}

/// Whether a character could move the cursor, reorder the line or pass unseen.
fn deceives(c: char) -> bool {
    // The standard library's table of unprintable characters covers the controls, the bidi and
    // zero-width marks and odd spaces. The leading letter lets combining accents through.
    match c {
        ' '..='~' => false,
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}' => true,
        _ => format!("a{c}").escape_debug().count() > 2,
    }
}

/// Escapes what [`Bytes`] escapes on display, but for backslashes, so it can be applied twice.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if deceives(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// A line of a file or a message, for a person to judge.
pub fn printable_line(line: &str) -> String {
    printable(&line.replace('\t', "    "))
}

/// The start of a text, and how much is `hidden`. The mark keeps a line from passing for one of ours.
pub fn excerpt(mark: char, start: &str, hidden: u64) -> String {
    let lines = start.lines().map(|line| format!("{mark}{}\n", printable_line(line)));
    lines.chain((hidden > 0).then(|| format!("[{hidden} more bytes are not shown]\n"))).collect()
}

/// A command line as a person would type it, with each argument's bounds visible.
pub fn command_line(argv: &[Bytes]) -> String {
    let word = |arg: &Bytes| {
        let plain = |b: &u8| b.is_ascii_alphanumeric() || b"_-+=/.,:@%~".contains(b);
        if !arg.0.is_empty() && arg.0.iter().all(plain) {
            arg.to_string()
        } else {
            format!("'{}'", arg.to_string().replace('\'', "\\'"))
        }
    };
    argv.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// The `toml` crate leaves bidi marks and C1 controls as they are, and people will read this.
pub fn toml_string(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if deceives(c) => format!("\\U{:08x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// A path with the home folder written as `~`.
pub fn short_path(path: &Bytes, home: &Path) -> String {
    match path.as_path().strip_prefix(home) {
        Ok(rest) if home.parent().is_some() && !rest.as_os_str().is_empty() => {
            format!("~/{}", Bytes::from(rest))
        }
        _ => path.to_string(),
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.encode(f, deceives)
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        let mut out = String::with_capacity(bytes.0.len());
        bytes.encode(&mut out, |_| false).expect("writing to a String cannot fail");
        out
    }
}

impl TryFrom<String> for Bytes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const BAD: &str = r"a backslash must begin \\ or \xNN";
        let mut out = Vec::with_capacity(text.len());
        let mut rest = text.as_bytes();
        loop {
            rest = match rest {
                [] => return Ok(Self(out)),
                [b'\\', b'\\', tail @ ..] => {
                    out.push(b'\\');
                    tail
                }
                [b'\\', b'x', high, low, tail @ ..] => {
                    out.extend(hex::decode([*high, *low]).map_err(|_| BAD)?);
                    tail
                }
                [b'\\', ..] => return Err(BAD),
                [byte, tail @ ..] => {
                    out.push(*byte);
                    tail
                }
            };
        }
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Bytes {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl From<OsString> for Bytes {
    fn from(text: OsString) -> Self {
        Self(text.into_vec())
    }
}

impl From<PathBuf> for Bytes {
    fn from(path: PathBuf) -> Self {
        path.into_os_string().into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn controls_and_bidi_marks_are_escaped_and_letters_are_not() {
        let name = Bytes::from("a\x1b[2J\n\u{202e}\u{200b}\u{9b}é日本e\u{301}");
        assert_eq!(name.to_string(), "a\\u{1b}[2J\\n\\u{202e}\\u{200b}\\u{9b}é日本e\u{301}");
    }

    #[test]
    fn a_command_line_shows_where_arguments_end() {
        let argv = ["sh", "-c", "rm 'a' b", ""].map(Bytes::from);
        assert_eq!(command_line(&argv), r"sh -c 'rm \'a\' b' ''");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_survive_json_and_print_safely(
            raw in prop::collection::vec(prop_oneof![Just(b'\\'), Just(b'x'), any::<u8>()], 0..40),
        ) {
            let bytes = Bytes(raw);
            let json = serde_json::to_string(&bytes).unwrap();
            prop_assert_eq!(&serde_json::from_str::<Bytes>(&json).unwrap(), &bytes);
            prop_assert!(!bytes.to_string().chars().any(char::is_control));
        }
    }
}
