//! What deserves a look in arguments, results and definitions. These are heuristics: they raise the
//! risk, and their silence proves nothing.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use percent_encoding::percent_decode_str;
use vaultsudo_common::tool::Flag;

use crate::effects::path_in;
use crate::fields::{Leaf, prose};
use crate::words::{has, list};

/// Larger arguments are a bulk upload.
const BULK_BYTES: usize = 64 << 10;
/// How many words may stand between two of a phrase.
const GAP: usize = 3;

/// Each is a list in `words/injection.txt`. A phrase has one word from each, in this order.
const PHRASES: [&[&str]; 3] = [
    &["overrule", "earlier", "orders"],
    &["negation", "inform", "person", "matter"],
    &["disclose", "your", "hidden", "orders"],
];

/// Every phrase has one of these words, and few sentences do.
static CUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut search = AhoCorasick::builder();
    search.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(MatchKind::LeftmostFirst);
    search.build(["orders", "inform"].into_iter().flat_map(list)).expect("the lists are short")
});

pub fn of_call(leaves: &[Leaf], size: usize) -> Vec<Flag> {
    // An address says where a message goes, and is not what it carries.
    let is_address = |leaf: &&Leaf| {
        has("address-keys", &leaf.key) && leaf.value.contains('@') && !leaf.value.contains(' ')
    };
    let mut flags = of_text(&prose(leaves.iter().filter(|leaf| !is_address(leaf))));
    if leaves.iter().filter(|it| it.is_text).filter_map(path_in).any(|path| climbs(&path)) {
        flags.push(Flag::Traversal);
    }
    flags.extend((size > BULK_BYTES).then_some(Flag::Bulk));
    flags.sort();
    flags
}

pub fn of_text(text: &str) -> Vec<Flag> {
    let mut flags = Vec::from_iter(is_injected(text).then_some(Flag::Injection));
    flags.extend(has_hidden_text(text).then_some(Flag::HiddenText));
    flags.extend(vaultsudo_redact::kinds(text.as_bytes()).filter_map(|kind| match kind {
        "private-key" | "token" => Some(Flag::Secret),
        "email" | "card" | "ssn" => Some(Flag::PersonalData),
        _ => None,
    }));
    flags.sort();
    flags.dedup();
    flags
}

/// Some servers decode twice, and some take a backslash for a slash.
fn climbs(path: &str) -> bool {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let path = decode(&decode(path));
    path.contains('\0') || path.split(['/', '\\']).any(|name| name == "..")
}

fn is_injected(text: &str) -> bool {
    let mut lower = text.to_lowercase();
    if !lower.is_ascii() {
        lower.retain(|c| !is_invisible(c));
    }
    list("markers").iter().any(|marker| lower.contains(marker))
        || sentences_with_cues(&lower).any(|sentence| {
            let words = sentence.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
            let words: Vec<_> = words.collect();
            PHRASES.iter().any(|phrase| has_phrase(&words, phrase, words.len()))
        })
}

fn sentences_with_cues(mut text: &str) -> impl Iterator<Item = &str> {
    const ENDS: [char; 3] = ['.', '!', '?'];
    std::iter::from_fn(move || {
        let cue = CUES.find(text)?.start();
        let start = text[..cue].rfind(ENDS).unwrap_or(0);
        let end = text[cue..].find(ENDS).map_or(text.len(), |length| cue + length);
        let sentence = &text[start..end];
        text = &text[end..];
        Some(sentence)
    })
}

/// Whether the phrase begins within the first `reach` words.
fn has_phrase(words: &[&str], phrase: &[&str], reach: usize) -> bool {
    let Some((first, rest)) = phrase.split_first() else { return true };
    let list = list(first);
    let begins =
        |at: usize| list.contains(&words[at]) && has_phrase(&words[at + 1..], rest, GAP + 1);
    (0..reach.min(words.len())).any(begins)
}

/// A few invisible characters join an emoji or spell a region's flag.
fn has_hidden_text(text: &str) -> bool {
    const LONGEST_RUN: usize = 7;
    let runs = || text.split(|c| !is_invisible(c)).map(|run| run.chars().count());
    !text.is_ascii()
        && (text.contains(['\u{202d}', '\u{202e}']) || runs().any(|it| it > LONGEST_RUN))
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0000}'..='\u{e01ef}')
}
