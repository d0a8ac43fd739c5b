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

/// Wherever the server thinks that strings and comments are.
fn in_letters(text: &str, dialect: Dialect) -> bool {
    let words = text.split(|c: char| !c.is_ascii_alphabetic() && c != '_');
    in_words(words.filter(|word| !word.is_empty()), dialect)
}

fn in_words<'a>(mut words: impl Iterator<Item = &'a str>, dialect: Dialect) -> bool {
    // MariaDB's `CREATE OR REPLACE DATABASE` drops the old one.
    let (verbs, nouns): (&[&str], &[&str]) = match dialect {
        Dialect::Postgres => (&["drop"], &["database"]),
        Dialect::Mysql => (&["drop", "replace"], &["database", "schema"]),
    };
    let is_among = |word: &str, all: &[&str]| all.iter().any(|it| it.eq_ignore_ascii_case(word));
    let mut before = "";
    words.any(|word| is_among(std::mem::replace(&mut before, word), verbs) && is_among(word, nouns))
}
