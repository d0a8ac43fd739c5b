//! Tells keys from the rest of a terminal's input: replies, mouse reports and pasted text.

const ESC: char = '\x1b';
const BEL: char = '\x07';
/// No key's sequence is longer.
const LONGEST: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Text(char),
    /// A character of pasted text, which is never a command.
    Pasted(char),
    Enter,
    Backspace,
    Escape,
    Interrupt,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
}

/// It has no timeout, so no part of a slow reply is ever taken for a key.
#[derive(Default)]
pub struct Keys {
    state: State,
    parameters: String,
    pasting: bool,
    /// The first bytes of an unfinished character.
    partial: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    Csi,
    String,
    /// This many bytes are left of an old-style mouse report.
    Mouse(u8),
}

impl Keys {
    pub fn feed(&mut self, input: &[u8]) -> Vec<Key> {
        let mut keys: Vec<_> = input.iter().filter_map(|&byte| self.byte(byte)).collect();
        // This may yet begin a sequence. Escape only ever cancels, so a wrong guess is harmless.
        keys.extend((input == [ESC as u8]).then_some(Key::Escape));
        keys
    }

    fn byte(&mut self, byte: u8) -> Option<Key> {
        if let State::Mouse(left) = self.state {
            self.state = if left > 1 { State::Mouse(left - 1) } else { State::Text };
            return None;
        }
        if byte.is_ascii() {
            self.partial.clear();
        }
        self.partial.push(byte);
        let c = match str::from_utf8(&self.partial) {
            Err(error) if error.error_len().is_none() => return None,
            text => text.ok().and_then(|text| text.chars().next()),
        };
        let c = match (c, &self.partial[..]) {
            (None, &[control @ 0x80..=0x9f]) => Some(control.into()),
            (c, _) => c,
        };
        self.partial.clear();
        self.character(c?)
    }

    fn character(&mut self, c: char) -> Option<Key> {
        let (state, key) = match (self.state, c) {
            (_, '\u{80}'..='\u{9f}') => {
                self.state = State::Escape;
                return self.character(char::from(c as u8 - 0x40));
            }
            (_, ESC) => (State::Escape, None),
            (State::Escape, '[' | 'O') => {
                self.parameters.clear();
                (State::Csi, None)
            }
            (State::Escape, ']' | 'P' | '_' | '^' | 'X') => (State::String, None),
            (State::Escape, '\\') | (State::String, BEL) => (State::Text, None),
            (State::String, c) if !c.is_control() => (State::String, None),
            (State::Csi, ' '..='?') => {
                self.parameters.extend((self.parameters.len() < LONGEST).then_some(c));
                (State::Csi, None)
            }
            (State::Csi, 'M') if self.parameters.is_empty() => (State::Mouse(3), None),
            (State::Csi, '@'..='~') => (State::Text, self.sequence(c)),
            (_, c) => (State::Text, self.plain(c)),
        };
        self.state = state;
        key
    }

    fn sequence(&mut self, last: char) -> Option<Key> {
        match (self.parameters.as_str(), last) {
            ("200", '~') => self.pasting = true,
            ("201", '~') => self.pasting = false,
            _ if self.pasting => {}
            ("", 'A') => return Some(Key::Up),
            ("", 'B') => return Some(Key::Down),
            ("", 'C') => return Some(Key::Right),
            ("", 'D') => return Some(Key::Left),
            ("5", '~') => return Some(Key::PageUp),
            ("6", '~') => return Some(Key::PageDown),
            _ => {}
        }
        None
    }

    fn plain(&self, c: char) -> Option<Key> {
        match c {
            '\x03' => Some(Key::Interrupt),
            c if self.pasting => Some(Key::Pasted(if c.is_control() { ' ' } else { c })),
            '\r' | '\n' => Some(Key::Enter),
            '\x7f' | '\x08' => Some(Key::Backspace),
            c => (!c.is_control()).then_some(Key::Text(c)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    #[test]
    fn no_part_of_a_reply_is_a_key_wherever_it_is_split() {
        let replies = b"\x1b[0n\x1b[?2026;2$y\x1b[?62;22c\x1bP1$r2 q\x1b\\\x1b]11;rgb:da/da/da\x07\
                        \x1b[M yq\x1b[<0;3;4m\x9b1;1R\x90>|say\x9c\xc2\x9d4;dad\xc2\x9c";
        for at in 0..replies.len() {
            let mut keys = Keys::default();
            let mut found = [&replies[..at], &replies[at..], b"x"].map(|it| keys.feed(it)).concat();
            found.retain(|key| *key != Escape);
            assert_eq!(found, [Text('x')], "split at {at}");
        }
    }

    #[test]
    fn keys_are_named_and_a_paste_holds_none() {
        let keys = Keys::default().feed("é\x1b[A\x1bOB\x1b[200~y\r\x1b[201~\x7f\r".as_bytes());
        assert_eq!(keys, [Text('é'), Up, Down, Pasted('y'), Pasted(' '), Backspace, Enter]);
    }
}
