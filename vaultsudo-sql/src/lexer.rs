//! Splits a text as its server would. The parser's own lexer serves many dialects, and a string or
//! a comment that ends elsewhere than the server thinks can hide a statement.

use vaultsudo_common::sql::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedName,
    String,
    Number,
    Parameter,
    /// One character of punctuation, or of an operator.
    Mark,
    /// Servers differ in how they read this, or it has no end.
    Doubt,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// As written, with any quotes.
    pub text: &'a str,
    /// Whether a space or a comment comes before it.
    pub is_spaced: bool,
}

pub struct Lexer<'a> {
    rest: &'a str,
    is_mysql: bool,
    follows_string: bool,
}

impl<'a> Token<'a> {
    /// Whether it is this keyword or mark.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Mark) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    /// Without its quotes. Escapes stay as they are.
    pub fn inside(&self) -> &'a str {
        let text = self.text;
        match self.kind {
            Kind::String if text.starts_with('$') => {
                let tag = text[1..].find('$').map_or(0, |at| at + 2);
                &text[tag..text.len() - tag]
            }
            Kind::String | Kind::QuotedName => {
                let text = text.trim_start_matches(['e', 'E']);
                &text[1..text.len() - 1]
            }
            _ => text,
        }
    }
}

/// The tokens as one line, with these in place of strings and numbers.
pub fn shape<'a>(tokens: impl Iterator<Item = Token<'a>>, string: &str, number: &str) -> String {
    let mut shape = String::with_capacity(128);
    for token in tokens {
        if token.is_spaced && !shape.is_empty() {
            shape.push(' ');
        }
        shape.push_str(match token.kind {
            Kind::String => string,
            Kind::Number => number,
            // It may be a string with no end.
            Kind::Doubt if !token.text.starts_with('/') || token.text.len() > 4 => string,
            _ => token.text,
        });
    }
    shape
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { rest: text, is_mysql: dialect == Dialect::Mysql, follows_string: false }
    }

    /// The length of the space or comment that comes next.
    fn gap(&self) -> Option<usize> {
        let (bytes, mysql) = (self.rest.as_bytes(), self.is_mysql);
        let line = |ends: &[u8]| Some(span(bytes, |byte| !ends.contains(&byte)));
        match bytes {
            [b' ' | b'\t'..=b'\r', ..] => Some(1),
            [b'-', b'-', ..] if !mysql => line(b"\n\r"),
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7f, ..] if mysql => line(b"\n\0"),
            _ if mysql && is_executable(bytes) => None,
            [b'/', b'*', ..] if mysql => self.rest[2..].find("*/").map(|at| at + 4),
            [b'/', b'*', ..] => nested_comment(bytes),
            _ => None,
        }
    }

    fn token(&self) -> Option<(Kind, usize)> {
        let (bytes, mysql) = (self.rest.as_bytes(), self.is_mysql);
        let endless = (Kind::Doubt, bytes.len());
        let closed = |kind, length: Option<usize>| length.map_or(endless, |it| (kind, it));
        Some(match bytes {
            [] => return None,
            // PostgreSQL continues the string before, with that one's rule for backslashes.
            [b'\'', ..] if self.follows_string && !mysql => match quoted(bytes, false) {
                Some(length) if bytes[..length].contains(&b'\\') => (Kind::Doubt, length),
                length => closed(Kind::String, length),
            },
            [b'\'', ..] => closed(Kind::String, quoted(bytes, mysql)),
            [b'"', ..] if mysql => closed(Kind::String, quoted(bytes, true)),
            [b'"', ..] => closed(Kind::QuotedName, quoted(bytes, false)),
            [b'`', ..] if mysql => closed(Kind::QuotedName, quoted(bytes, false)),
            [b'e' | b'E', b'\'', ..] if !mysql => {
                closed(Kind::String, quoted(&bytes[1..], true).map(|length| length + 1))
            }
            // Escapes could spell any name.
            [b'u' | b'U', b'&', b'"', ..] if !mysql => (Kind::Doubt, 2),
            [b'$', b'0'..=b'9', ..] if !mysql => {
                apart(Kind::Parameter, bytes, 1 + digits(bytes, 1))
            }
            [b'$', ..] if !mysql => closed(Kind::String, dollar_quoted(self.rest)),
            [b'0', b'x', ..] if mysql => {
                apart(Kind::Number, bytes, 2 + span(&bytes[2..], |it| it.is_ascii_hexdigit()))
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                apart(Kind::Number, bytes, number(bytes))
            }
            [b'$' | b'[', ..] if mysql => (Kind::Doubt, 1),
            [first, ..] if is_in_word(*first) => (Kind::Word, span(bytes, is_in_word)),
            _ if mysql && is_executable(bytes) => (Kind::Doubt, 3 + usize::from(bytes[2] == b'M')),
            [b'/', b'*', ..] => endless,
            [b'\\' | 0..b' ' | 0x7f, ..] => (Kind::Doubt, 1),
            _ => (Kind::Mark, 1),
        })
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let mut is_spaced = false;
        while let Some(length) = self.gap() {
            (self.rest, is_spaced) = (&self.rest[length..], true);
        }
        let (kind, length) = self.token()?;
        let (text, rest) = self.rest.split_at(length);
        (self.rest, self.follows_string) = (rest, kind == Kind::String);
        Some(Token { kind, text, is_spaced })
    }
}

/// A comment whose content MySQL or MariaDB acts on.
fn is_executable(bytes: &[u8]) -> bool {
    matches!(bytes, [b'/', b'*', b'!' | b'+', ..] | [b'/', b'*', b'M', b'!', ..])
}

fn span(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| belongs(byte)).count()
}

fn digits(bytes: &[u8], from: usize) -> usize {
    span(&bytes[from..], |byte| byte.is_ascii_digit())
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Some servers take `1into` for a name, and some for a number and a keyword.
fn apart(kind: Kind, bytes: &[u8], length: usize) -> (Kind, usize) {
    let is_joined = bytes.get(length).is_some_and(|&next| is_in_word(next));
    (if is_joined { Kind::Doubt } else { kind }, length)
}

fn number(bytes: &[u8]) -> usize {
    let mut end = digits(bytes, 0);
    if bytes.get(end) == Some(&b'.') {
        end += 1 + digits(bytes, end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            end + 2 + digits(bytes, end + 2)
        }
        _ => end,
    }
}

/// The first byte is the quote, which stands for itself when doubled.
fn quoted(bytes: &[u8], backslash_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[0], 1);
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslash_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn dollar_quoted(text: &str) -> Option<usize> {
    let name = span(&text.as_bytes()[1..], |byte| byte != b'$' && is_in_word(byte));
    let tag = text.get(..name + 2).filter(|tag| tag.ends_with('$'))?;
    text[tag.len()..].find(tag).map(|at| at + 2 * tag.len())
}

fn nested_comment(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1_usize, 2);
    while depth > 0 {
        (depth, at) = match bytes.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}
