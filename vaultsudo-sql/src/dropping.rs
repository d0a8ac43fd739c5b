//! Finds `DROP DATABASE` in a text that need not parse.

use vaultsudo_common::sql::Dialect;

use crate::lexer::{Kind, Lexer};

/// With one of these, a string may be a statement.
const RUNS_STRINGS: [&str; 6] = ["do", "execute", "prepare", "program", "dblink", "dblink_exec"];
const STRINGS_IN_STRINGS: u8 = 3;

pub fn shows(text: &str, dialect: Dialect, is_doubtful: bool) -> bool {
    in_tokens(text, dialect, STRINGS_IN_STRINGS) || is_doubtful && in_letters(text, dialect)
}

fn in_tokens(text: &str, dialect: Dialect, depth: u8) -> bool {
    let tokens = || Lexer::new(text, dialect);
    let mut strings = tokens().filter(|it| it.kind == Kind::String).map(|it| it.inside());
    in_words(tokens().filter(|it| it.is_name()).map(|it| it.text), dialect)
        || depth > 0
            && tokens().any(|it| it.is_any(&RUNS_STRINGS))
            && strings.any(|it| in_letters(it, dialect) || in_tokens(it, dialect, depth - 1))
}

/// Wherever the server thinks that strings and comments are. So any words may come between the two,
/// if a comment could begin after the first and end before the second.
fn in_letters(mut text: &str, dialect: Dialect) -> bool {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_';
    let (mut follows_verb, mut may_be_comment) = (false, false);
    while let Some(start) = text.find(is_letter) {
        let (gap, rest) = text.split_at(start);
        let (word, rest) = rest.split_at(rest.find(|c| !is_letter(c)).unwrap_or(rest.len()));
        may_be_comment |= follows_verb && ["/*", "*/", "--", "#"].iter().any(|it| gap.contains(it));
        let may_follow = follows_verb || may_be_comment && gap.contains(['*', '!', '\n', '\r']);
        if may_follow && is_noun(word, dialect) {
            return true;
        }
        (follows_verb, text) = (is_verb(word, dialect), rest);
    }
    false
}

fn in_words<'a>(mut words: impl Iterator<Item = &'a str>, dialect: Dialect) -> bool {
    let mut before = "";
    words.any(|it| is_verb(std::mem::replace(&mut before, it), dialect) && is_noun(it, dialect))
}

/// MariaDB's `CREATE OR REPLACE DATABASE` drops the old one.
fn is_verb(word: &str, dialect: Dialect) -> bool {
    word.eq_ignore_ascii_case("drop")
        || dialect == Dialect::Mysql && word.eq_ignore_ascii_case("replace")
}

fn is_noun(word: &str, dialect: Dialect) -> bool {
    word.eq_ignore_ascii_case("database")
        || dialect == Dialect::Mysql && word.eq_ignore_ascii_case("schema")
}
