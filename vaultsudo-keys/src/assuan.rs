//! The commands that `gpg` sends its agent, a line each.

use std::io::{self, BufRead, ErrorKind, Read};

/// Assuan's own limit, with the line's end.
const LINE_BYTES: u64 = 1002;
/// Libgcrypt's numbers for SHA-256, SHA-384, SHA-512 and SHA-224, with the digits of each.
const HASHES: [(&str, usize); 4] = [("8", 64), ("9", 96), ("10", 128), ("11", 56)];

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// Only asks about the agent, or which keys it has.
    Look(&'a str),
    /// Would word or place a passphrase dialog, which is not the session's to do.
    Ignored,
    /// `gpg` tries it on its own, and carries on without.
    Unavailable,
    Reset,
    Key {
        grip: &'a str,
    },
    Hash {
        algorithm: &'a str,
        digits: &'a str,
    },
    Sign,
    Bye,
    /// Finishes the sentence "claude wants to …".
    Other(&'static str),
}

impl<'a> Command<'a> {
    pub fn parse(line: &'a [u8]) -> Self {
        let is_hex = |word: &str| word.bytes().all(|digit| digit.is_ascii_hexdigit());
        let is_grip = |word: &&str| word.len() == 40 && is_hex(word);
        let is_count = |word: &str| word.parse::<u16>().is_ok();
        if line.starts_with(b"SETKEYDESC ") || line.starts_with(b"OPTION ") {
            return Self::Ignored;
        }
        let line = str::from_utf8(line).unwrap_or_default();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["GETINFO", "version" | "s2k_count"] => Self::Look(line),
            ["HAVEKEY" | "KEYINFO", ref grips @ ..] if grips.iter().all(is_grip) => {
                Self::Look(line)
            }
            ["HAVEKEY", list] if list.strip_prefix("--list=").is_some_and(is_count) => {
                Self::Look(line)
            }
            ["GETINFO" | "HAVEKEY" | "KEYINFO", ..]
            | ["SCD", "SERIALNO" | "GETATTR" | "GETINFO" | "KEYINFO", ..] => Self::Unavailable,
            ["NOP"] => Self::Ignored,
            ["RESET"] => Self::Reset,
            ["SIGKEY" | "SETKEY", grip] if is_grip(&grip) => Self::Key { grip },
            ["SETHASH", algorithm, digits]
                if HASHES.contains(&(algorithm, digits.len())) && is_hex(digits) =>
            {
                Self::Hash { algorithm, digits }
            }
            ["SETHASH", ..] => Self::Other("have your GPG key sign what is no SHA-2 hash"),
            ["PKSIGN", ..] => Self::Sign,
            ["BYE"] => Self::Bye,
            ["PKDECRYPT", ..] => Self::Other("decrypt with your GPG key"),
            ["EXPORT_KEY" | "KEYWRAP_KEY", ..] => Self::Other("export or import a private GPG key"),
            ["GET_PASSPHRASE" | "PRESET_PASSPHRASE" | "CLEAR_PASSPHRASE" | "PASSWD", ..] => {
                Self::Other("get or change a passphrase through your GPG agent")
            }
            _ => Self::Other("manage your GPG agent or its keys"),
        }
    }
}

/// One line, without its end.
pub fn read(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(LINE_BYTES).read_until(b'\n', &mut line)?;
    line.pop_if(|byte| *byte == b'\n').ok_or(ErrorKind::UnexpectedEof)?;
    Ok(line)
}
