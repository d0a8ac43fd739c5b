//! A terminal acts for whoever prints to it, so the session's output passes this filter first.
//!
//! Terminals disagree on malformed input. The filter therefore writes only what they agree on:
//! valid UTF-8 with no C1 controls, and whole, well-formed, 7-bit sequences that [`allowed`] lists.

mod allowed;
#[cfg(test)]
mod tests;

const ESC: char = '\x1b';
const BEL: char = '\x07';
/// Makes a terminal type its answerback text, which nothing tells from keys.
const ENQ: char = '\x05';
/// CAN and SUB, which abandon a sequence.
const CANCEL: [char; 2] = ['\x18', '\x1a'];
/// DCS, SOS, CSI, ST, OSC, PM and APC as single bytes. Any other stray byte is just bad UTF-8.
const EIGHT_BIT: [u8; 7] = [0x90, 0x98, 0x9b, 0x9c, 0x9d, 0x9e, 0x9f];
/// A longer sequence is dropped. It fits a hyperlink to any path.
pub const LONGEST: usize = 8 << 10;

/// Its output does not depend on where the input is split, and never ends inside a sequence.
#[derive(Default)]
pub struct Filter {
    state: State,
    /// The unfinished sequence, after its ESC. It stops growing once past [`LONGEST`].
    sequence: String,
    /// The first bytes of an unfinished character.
    partial: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    Csi,
    /// In an OSC, DCS, APC, PM or SOS, or in screen's `ESC k` title.
    String,
    /// After an ESC in a string, where a backslash ends it.
    StringEscape,
}

impl Filter {
    /// Appends to `out` what the terminal may have of `input`.
    pub fn feed(&mut self, input: &[u8], out: &mut Vec<u8>) {
        if !self.partial.is_empty() {
            let mut joined = std::mem::take(&mut self.partial);
            joined.extend_from_slice(input);
            return self.feed(&joined, out);
        }
        let mut chunks = input.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.text(chunk.valid(), out);
            match chunk.invalid() {
                [] => {}
                start @ [0xc2..=0xf4, ..] if chunks.peek().is_none() => self.partial = start.into(),
                &[byte] if EIGHT_BIT.contains(&byte) => self.character(byte.into(), out),
                _ => self.character(char::REPLACEMENT_CHARACTER, out),
            }
        }
    }

    fn text(&mut self, mut text: &str, out: &mut Vec<u8>) {
        loop {
            if self.state == State::Text {
                // Every C1 control begins with 0xc2, so all before one of these is plain text.
                let special = text
                    .bytes()
                    .position(|byte| byte == ESC as u8 || byte == ENQ as u8 || byte == 0xc2);
                let (plain, rest) = text.split_at(special.unwrap_or(text.len()));
                out.extend_from_slice(plain.as_bytes());
                text = rest;
            }
            let mut characters = text.chars();
            let Some(c) = characters.next() else { return };
            self.character(c, out);
            text = characters.as_str();
        }
    }

    fn character(&mut self, c: char, out: &mut Vec<u8>) {
        match (self.state, c) {
            (_, ENQ) => {}
            (_, '\u{80}'..='\u{9f}') => {
                self.character(ESC, out);
                self.character(char::from(c as u8 - 0x40), out);
            }

            (State::String, ESC) => self.state = State::StringEscape,
            (State::String, BEL) if self.sequence.starts_with(']') => self.finish("\x07", out),
            (State::String, c) if !c.is_control() => self.keep(c),
            (State::StringEscape, '\\') => self.finish("\x1b\\", out),
            (State::StringEscape, c) => {
                self.begin();
                self.character(c, out);
            }

            (_, ESC) => self.begin(),
            (State::Escape, '[') if self.sequence.is_empty() => self.enter(State::Csi, c),
            (State::Escape, ']' | 'P' | '_' | '^' | 'X' | 'k') if self.sequence.is_empty() => {
                self.enter(State::String, c);
            }
            (State::Escape, ' '..='/') | (State::Csi, ' '..='?') => self.keep(c),
            (State::Escape | State::Csi, '0'..='~') => {
                self.keep(c);
                self.finish("", out);
            }
            // A control in the middle of a sequence takes effect at once, and the sequence goes on.
            (State::Escape | State::Csi, c) if c.is_control() && !CANCEL.contains(&c) => {
                out.push(c as u8);
            }

            // Anything else abandons the sequence, so an unended string hides one line at most.
            (_, c) => {
                self.state = State::Text;
                out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }

    fn begin(&mut self) {
        self.state = State::Escape;
        self.sequence.clear();
    }

    fn enter(&mut self, state: State, introducer: char) {
        self.state = state;
        self.keep(introducer);
    }

    fn keep(&mut self, c: char) {
        if self.sequence.len() <= LONGEST {
            self.sequence.push(c);
        }
    }

    fn finish(&mut self, terminator: &str, out: &mut Vec<u8>) {
        self.state = State::Text;
        if self.sequence.len() <= LONGEST && allowed::sequence(&self.sequence) {
            out.push(ESC as u8);
            out.extend_from_slice(self.sequence.as_bytes());
            out.extend_from_slice(terminator.as_bytes());
        }
    }
}
