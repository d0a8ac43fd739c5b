//! The Action Intent Diff on a terminal.

use vaultsudo_common::intent::Line;
pub use vaultsudo_common::intent::{Tone, lines};
use vaultsudo_common::request::Request;

/// The margin that labels stand in. The agent's text never reaches it, so it cannot forge one.
const MARGIN: usize = 9;

/// Each line whole, for a scrolling terminal, a pager or a file.
pub fn text(request: &Request, colour: bool) -> String {
    let whole = |line: &Line| match colour {
        true => row(line.label, &paint(line.tone, &line.text)) + "\n",
        false => row(line.label, &line.text) + "\n",
    };
    lines(request).iter().map(whole).collect()
}

/// Painted rows that fit in `columns`. Each after the first is marked as a continuation.
pub fn rows(line: &Line, columns: usize) -> Vec<String> {
    let pieces = wrap(&line.text, columns.saturating_sub(MARGIN)).into_iter();
    let labels = std::iter::once(line.label).chain(std::iter::repeat("     >"));
    labels.zip(pieces).map(|(label, piece)| row(label, &paint(line.tone, piece))).collect()
}

fn row(label: &str, text: &str) -> String {
    format!("  {label:<width$}{text}", width = MARGIN - 2)
}

pub fn paint(tone: Tone, text: &str) -> String {
    let code = match tone {
        Tone::Plain => return text.into(),
        Tone::Strong => 1,
        Tone::Bar => 7,
        Tone::Removed => 31,
        Tone::Added => 32,
        Tone::Place => 36,
    };
    format!("\x1b[{code}m{text}\x1b[0m")
}

/// Splits `text` into at least one piece, after a space where one is near, and loses nothing.
/// Terminals disagree on widths beyond ASCII, so each such character counts as wide.
pub fn wrap(mut text: &str, columns: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    loop {
        let mut used = 0;
        let overflow = text.char_indices().find(|&(at, c)| {
            used += if c.is_ascii() { 1 } else { 2 };
            at > 0 && used > columns
        });
        let Some((end, _)) = overflow else { break };
        let space = text[..end].rfind(' ').filter(|&at| at >= end * 2 / 3);
        let (piece, rest) = text.split_at(space.map_or(end, |at| at + 1));
        pieces.push(piece);
        text = rest;
    }
    pieces.push(text);
    pieces
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn request(id: &str) -> Request {
        serde_json::from_value(json!({
            "id": id, "summary": format!("sh wants {id}"), "kind": "connect", "session": "s",
            "hash": vaultsudo_common::Digest::of(id.as_bytes()), "uid": 1000,
            "action": {"op": "connect_abstract", "name": id}, "processes": [],
            "rule": {"name": "rule", "reason": ""}, "allows": "One call.", "offer": "More calls.",
            "waiting": 1, "expires_in_ms": 90_000, "diff": null,
        }))
        .unwrap()
    }

    #[test]
    fn wrapping_loses_nothing_and_fits_even_wide_characters() {
        let text = "some words, 日本語のファイル名 and-one-very-long-word-without-a-space";
        for columns in 0..40 {
            let pieces = wrap(text, columns);
            assert_eq!(pieces.concat(), text);
            let width = |piece: &str| piece.chars().map(|c| c.len_utf8().min(2)).sum::<usize>();
            assert!(pieces.iter().all(|piece| width(piece) <= columns.max(2)), "{pieces:?}");
        }
    }

    #[test]
    fn a_diff_is_coloured_and_stays_text_out_of_the_margin() {
        let diff = Some("@@ -1 +1 @@\n-old\n+new\x1b[8m\r\n  rule   forged\n".into());
        let request = Request { diff, ..request("a") };
        let expected =
            "  diff   @@ -1 +1 @@\n         -old\n         +new\\u{1b}[8m\\r\n           rule";
        assert!(text(&request, false).contains(expected));
        assert!(text(&request, true).contains("\x1b[31m-old\x1b[0m\n         \x1b[32m+new"));
    }
}
