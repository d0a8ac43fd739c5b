//! Keeps secrets and personal data out of what is recorded. docs/records.md is the manual.
//!
//! `patterns.toml` says what they look like. A [`Redactor`] puts `[redacted:KIND:COMMITMENT]` in the
//! place of each, and [`conceal`] puts `[redacted:KIND]`, for text that nobody will have to prove.

#![forbid(unsafe_code)]

mod key;
mod patterns;
mod records;
mod tools;

use vaultsudo_common::{Bytes, Digest};

pub use self::key::Key;
use self::patterns::{Finding, find};

/// How each marker begins.
pub const MARK: &str = "[redacted:";

/// Commits to the secrets of one session.
pub struct Redactor<'a> {
    key: &'a Key,
    session: &'a str,
}

impl<'a> Redactor<'a> {
    pub fn new(key: &'a Key, session: &'a str) -> Self {
        Self { key, session }
    }

    /// Each secret has a salt of its own, so handing one to an auditor exposes no other.
    pub fn salt(&self, secret: &[u8]) -> Digest {
        self.key.derive(Digest::of(&[self.session.as_bytes(), b"\0", secret].concat()))
    }

    pub fn commitment(&self, secret: &[u8]) -> Digest {
        Digest::of(&[&self.salt(secret).0, secret].concat())
    }

    pub fn marker(&self, kind: &str, secret: &[u8]) -> String {
        format!("{MARK}{kind}:{}]", self.commitment(secret))
    }

    /// Texts that differ still differ afterwards, because what looks like a marker is redacted too.
    /// So apply this once only.
    pub fn text(&self, text: &mut Bytes) {
        let found = find(&text.0, true);
        if !found.is_empty() {
            text.0 = replace(&text.0, found, |kind, secret| self.marker(kind, secret));
        }
    }

    /// As [`Self::text`], where one argument can make a secret of the next.
    pub fn command(&self, argv: &mut Vec<Bytes>) {
        let mut line = Bytes::default();
        for argument in argv.iter() {
            line.0.push(0);
            line.0.extend(&argument.0);
        }
        self.text(&mut line);
        *argv = line.0.split(|&byte| byte == 0).skip(1).map(Bytes::from).collect();
    }
}

/// The kind of each finding, as `patterns.toml` names them.
pub fn kinds(text: &[u8]) -> impl Iterator<Item = &'static str> {
    find(text, false).into_iter().map(|finding| finding.kind)
}

/// For prose. Markers that are there already stay, and lose their commitments.
pub fn conceal(text: &str) -> String {
    let mut pieces = text.split(MARK);
    let mut brief = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let marker = piece.split_once(']').and_then(|(inside, rest)| {
            let (kind, commitment) = inside.split_once(':')?;
            commitment.parse::<Digest>().is_ok().then_some([MARK, kind, "]", rest])
        });
        brief.extend(marker.unwrap_or([MARK, piece, "", ""]));
    }
    let mut found = find(brief.as_bytes(), false);
    found.retain(|it| !is_bare_marker(&brief.as_bytes()[it.place.clone()]));
    let concealed = replace(brief.as_bytes(), found, |kind, _| format!("{MARK}{kind}]"));
    String::from_utf8_lossy(&concealed).into()
}

/// With any quote that closes the argument which it ends.
fn is_bare_marker(text: &[u8]) -> bool {
    let rest = text.strip_prefix(MARK.as_bytes());
    let kind = rest.and_then(|rest| rest.strip_suffix(b"]'").or(rest.strip_suffix(b"]")));
    kind.is_some_and(|kind| kind.iter().all(|&it| it.is_ascii_lowercase() || it == b'-'))
}

fn replace(text: &[u8], found: Vec<Finding>, marker: impl Fn(&str, &[u8]) -> String) -> Vec<u8> {
    let (mut out, mut done) = (Vec::new(), 0);
    for Finding { kind, place } in found {
        out.extend(&text[done..place.start]);
        done = place.end;
        out.extend(marker(kind, &text[place]).bytes());
    }
    out.extend(&text[done..]);
    out
}
