//! Takes Ctrl-] out of the keys that go to the session, however the terminal writes it.

use std::time::{Duration, Instant};

const ESC: u8 = 0x1b;
const CTRL_BRACKET: u8 = 0x1d;
/// No spelling of the key is longer.
const LONGEST: usize = 32;
/// How long the start of a sequence is kept back. It may be the Escape key.
const PATIENCE: Duration = Duration::from_millis(20);
/// A paste is over after this much silence. An agent that turns bracketed paste off in the middle of
/// one keeps its end from coming, and would get the key from then on.
const PASTE_GAP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Hotkey {
    /// The unfinished sequence, and how much of it has gone on already.
    sequence: Vec<u8>,
    passed: usize,
    last_input: Option<Instant>,
    pasting: bool,
}

impl Hotkey {
    /// Appends to `out` what the session may have, and says whether the key was pressed. Whatever
    /// follows the key is dropped.
    pub fn feed(&mut self, input: &[u8], now: Instant, out: &mut Vec<u8>) -> bool {
        self.pasting &= self.last_input.replace(now).is_some_and(|last| now < last + PASTE_GAP);
        input.iter().any(|&byte| self.byte(byte, out))
    }

    /// When to call [`Self::release`].
    pub fn due(&self) -> Option<Instant> {
        self.last_input.filter(|_| self.passed < self.sequence.len()).map(|last| last + PATIENCE)
    }

    /// Passes on what was kept back, and still follows the sequence to its end.
    pub fn release(&mut self, out: &mut Vec<u8>) {
        out.extend(&self.sequence[self.passed..]);
        self.passed = self.sequence.len();
    }

    fn byte(&mut self, byte: u8, out: &mut Vec<u8>) -> bool {
        match (self.sequence.len(), byte) {
            (1, b'[') | (2..LONGEST, b'0'..=b';') => self.sequence.push(byte),
            (2.., b'u' | b'~') => return self.finish(byte, out),
            _ => {
                self.end(out);
                match byte {
                    ESC => self.sequence.push(byte),
                    CTRL_BRACKET if !self.pasting => return true,
                    _ => out.push(byte),
                }
            }
        }
        false
    }

    fn finish(&mut self, last: u8, out: &mut Vec<u8>) -> bool {
        self.sequence.push(last);
        let body = str::from_utf8(&self.sequence[2..]).unwrap_or_default();
        let event = event(body).filter(|_| !self.pasting);
        self.pasting = body == "200~" || (self.pasting && body != "201~");
        if event.is_some() {
            self.passed = self.sequence.len();
        }
        self.end(out);
        event.is_some_and(|event| event != RELEASED)
    }

    fn end(&mut self, out: &mut Vec<u8>) {
        self.release(out);
        self.sequence.clear();
        self.passed = 0;
    }
}

/// In kitty's protocol.
const PRESSED: u32 = 1;
const RELEASED: u32 = 3;

/// What happened to Ctrl-], if that is the key that a CSI with this body reports.
fn event(body: &str) -> Option<u32> {
    const CTRL: u32 = 4;
    const LOCKS: u32 = 64 | 128;
    let (parameters, last) = body.split_at(body.len() - 1);
    let (codes, modifiers) = match (&parameters.split(';').collect::<Vec<_>>()[..], last) {
        // kitty's, and xterm's modifyOtherKeys.
        (&[codes, modifiers, ..], "u") | (&["27", modifiers, codes], "~") => (codes, modifiers),
        _ => return None,
    };
    let (modifiers, event) = modifiers.split_once(':').unwrap_or((modifiers, ""));
    let held = modifiers.parse::<u32>().ok()?.checked_sub(1)? & !LOCKS;
    // The third code is the key's on a US layout.
    let is_bracket = codes.split(':').step_by(2).any(|code| code == "93");
    (is_bracket && held == CTRL).then(|| event.parse().unwrap_or(PRESSED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_at_every_split(input: &str, expected: &str, pressed: bool) {
        for at in 0..=input.len() {
            let (mut hotkey, mut out) = (Hotkey::default(), Vec::new());
            let (head, tail) = input.as_bytes().split_at(at);
            let now = Instant::now();
            let found = hotkey.feed(head, now, &mut out) || hotkey.feed(tail, now, &mut out);
            hotkey.release(&mut out);
            assert_eq!((str::from_utf8(&out).unwrap(), found), (expected, pressed), "{input:?}");
        }
    }

    #[test]
    fn the_key_is_found_in_each_spelling_and_never_passed_on() {
        for csi in ["93;5u", "93;5:1u", "93;5:2u", "93;197u", "1098::93;5u", "27;5;93~"] {
            assert_at_every_split(&format!("a\x1b[{csi}b"), "a", true);
        }
        assert_at_every_split("a\x1b[1\x1db", "a\x1b[1", true);
        assert_at_every_split("a\x1b[93;5:3ub", "ab", false);
    }

    #[test]
    fn other_keys_and_pastes_pass_unchanged() {
        let paste = "\x1b[200~\x1d\x1b[93;5u\x1b[201~";
        for text in ["]\x1b", "\x1b\x1b[A", "\x1b[93u\x1b[93;7u\x1b[193;5u\x1b[93;0u\x1b[~", paste]
        {
            assert_at_every_split(text, text, false);
        }
        assert_at_every_split(&format!("{paste}\x1d"), paste, true);
    }

    #[test]
    fn a_paste_ends_even_if_its_mark_comes_slowly_or_never() {
        let (mut hotkey, mut out) = (Hotkey::default(), Vec::new());
        let now = Instant::now();
        hotkey.feed(b"\x1b[200~a\x1b[2", now, &mut out);
        hotkey.release(&mut out);
        assert!(hotkey.feed(b"01~\x1d", now, &mut out));
        assert_eq!(out, b"\x1b[200~a\x1b[201~");
        assert!(!hotkey.feed(b"\x1b[200~\x1d", now, &mut out));
        assert!(hotkey.feed(b"\x1d", now + PASTE_GAP, &mut out));
    }
}
