//! Finds what `patterns.toml` describes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::MARK;

/// Markers are long, so the finding with this number takes all the rest of its text.
const MAX_FINDINGS: usize = 256;
/// So does one at this offset, which bounds the time that a search takes. The search goes on a little
/// further, to recognise a secret that begins before it.
const MAX_BYTES: usize = 64 << 10;
const OVERLAP: usize = 4096;

static BOOK: LazyLock<Book> =
    LazyLock::new(|| toml::from_str(include_str!("../patterns.toml")).expect("a test reads it"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Book {
    parts: BTreeMap<String, String>,
    hints: BTreeMap<String, Vec<String>>,
    pattern: Vec<Pattern>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    kind: String,
    hints: Vec<String>,
    find: String,
    unless: Option<String>,
    #[serde(default)]
    luhn: bool,
    /// The hints with the shared ones spelt out, each with its [`alphabet`].
    #[serde(skip)]
    sieve: OnceLock<Vec<(u128, String)>>,
    #[serde(skip)]
    compiled: OnceLock<(Regex, Option<Regex>)>,
}

pub struct Finding {
    pub kind: &'static str,
    pub place: Range<usize>,
}

/// In order, and none overlaps another. With `marks`, the start of a marker is a finding too.
pub fn find(whole: &[u8], marks: bool) -> Vec<Finding> {
    let rest = |start| Finding { kind: "rest", place: start..whole.len() };
    let text = &whole[..whole.len().min(MAX_BYTES + OVERLAP)];
    let lower = String::from_utf8_lossy(text).to_ascii_lowercase();
    let mut all = Vec::from_iter((whole.len() > MAX_BYTES).then(|| rest(MAX_BYTES)));
    let present = alphabet(&lower);
    for pattern in BOOK.pattern.iter().filter(|pattern| pattern.is_hinted_at(&lower, present)) {
        let finding = |place| Finding { kind: &pattern.kind, place };
        all.extend(pattern.places(text).map(finding));
    }
    if marks && lower.contains(MARK) {
        let starts = (0..text.len()).filter(|&at| text[at..].starts_with(MARK.as_bytes()));
        all.extend(starts.map(|at| Finding { kind: "marker", place: at..at + MARK.len() }));
    }
    all.sort_by_key(|finding| finding.place.start);

    let mut merged: Vec<Finding> = Vec::new();
    for next in all {
        let is_last = merged.len() + 1 == MAX_FINDINGS;
        match merged.last_mut() {
            Some(last) if next.place.start < last.place.end => {
                last.place.end = last.place.end.max(next.place.end);
            }
            _ if is_last => merged.push(rest(next.place.start)),
            _ => merged.push(next),
        }
    }
    merged
}

impl Pattern {
    /// Most texts are a word or two, and lack some letter of nearly every hint.
    fn is_hinted_at(&self, lower: &str, present: u128) -> bool {
        let sieve = self.sieve.get_or_init(|| {
            let hints = self.hints.iter().flat_map(|hint| {
                let shared =
                    hint.strip_prefix('<').and_then(|it| BOOK.hints.get(it.strip_suffix('>')?));
                shared.map_or(std::slice::from_ref(hint), Vec::as_slice)
            });
            hints.map(|hint| (alphabet(hint), hint.clone())).collect()
        });
        sieve.iter().any(|(needed, hint)| needed & !present == 0 && lower.contains(hint.as_str()))
    }

    fn places(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let (find, unless) = self.compiled();
        find.captures_iter(text).filter_map(move |groups| {
            let whole = groups.get(0)?;
            let secret = groups.iter().skip(1).flatten().next().unwrap_or(whole);
            let is_excused = unless.as_ref().is_some_and(|it| it.is_match(whole.as_bytes()))
                || self.luhn && !passes_luhn(secret.as_bytes());
            (!is_excused).then(|| secret.range())
        })
    }

    fn compiled(&self) -> &(Regex, Option<Regex>) {
        let compile = |text: &String| {
            let expand = |text: String, (name, part): (&String, &String)| {
                text.replace(&format!("<{name}>"), part)
            };
            let text = BOOK.parts.iter().fold(text.clone(), expand);
            RegexBuilder::new(&text).unicode(false).build().expect("a test compiles each")
        };
        self.compiled.get_or_init(|| (compile(&self.find), self.unless.as_ref().map(compile)))
    }
}

/// A bit for each byte in the text. Those above 127 share the bits of those below.
fn alphabet(text: &str) -> u128 {
    text.bytes().fold(0, |bits, byte| bits | 1 << (byte % 128))
}

fn passes_luhn(number: &[u8]) -> bool {
    let digits = number.iter().rev().filter_map(|&it| char::from(it).to_digit(10));
    let weighed = digits.zip([1, 2].into_iter().cycle()).map(|(digit, weight)| digit * weight);
    weighed.map(|it| it / 10 + it % 10).sum::<u32>() % 10 == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pattern_compiles_and_has_hints_that_can_match() {
        for pattern in &BOOK.pattern {
            pattern.compiled();
            assert!(pattern.hints.iter().all(|hint| *hint == hint.to_lowercase()));
        }
    }
}
