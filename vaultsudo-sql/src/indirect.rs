//! Statements that prepare or run another, which is the one to judge.

use vaultsudo_common::sql::{Dialect, Effect};

use crate::lexer::{Kind, Lexer, Token};
use crate::{MAX_TOKENS, Reading, calls};

/// After one of these, `execute` is a column or a privilege.
const BEFORE_A_NAME: [&str; 7] = ["(", ",", ".", "add", "column", "grant", "revoke"];
/// MySQL's statements that are stored whole, with the `;` in them.
const ROUTINES: [&str; 3] = ["procedure", "event", "package"];
/// None of these runs a procedure, in a text of its own.
const RUN_NO_PROCEDURE: [&str; 11] = [
    "select", "insert", "update", "delete", "create", "alter", "drop", "truncate", "rename",
    "lock", "unlock",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Indirect<'a> {
    /// `source` is the statement in PostgreSQL, and in MySQL a harmless expression that gives it.
    Prepare { name: String, source: &'a str },
    /// `least` is the effect of the words around the name, such as the arguments.
    Execute { name: String, least: Effect },
    /// MariaDB's `EXECUTE IMMEDIATE`. `using` is the rest, from that word on.
    Immediate { source: &'a str, using: &'a str },
    /// It may run a statement that cannot be found out beforehand.
    Hidden,
}

impl<'a> Indirect<'a> {
    /// For a text of the kind [`Effect::Other`]. `None` if it shows all that it runs.
    pub fn of(bytes: &'a [u8], reading: Reading) -> Option<Self> {
        let lossy = String::from_utf8_lossy(bytes);
        if !has_word(&lossy, "execute") && !has_word(&lossy, "prepare") {
            return None;
        }
        let (dialect, text) = (reading.dialect, str::from_utf8(bytes).ok());
        // A dump's rows can hold either word, in more tokens than are parsed.
        let is_inert =
            |it: Token| it.kind != Kind::Doubt && !it.is_any(&[";", "execute", "prepare"]);
        if !reading.odd_backslashes
            && !reading.odd_encoding
            && text.is_some_and(|text| Lexer::new(text, dialect).all(is_inert))
        {
            return None;
        }
        let lexer = Lexer::new(text.unwrap_or_default(), dialect);
        let tokens: Vec<_> = lexer.take(MAX_TOKENS + 1).collect();
        let mut head = tokens.iter().take(12).take_while(|it| !it.is(";"));
        if dialect == Dialect::Mysql
            && tokens.first().is_some_and(|it| it.is("create"))
            && head.any(|it| it.is_any(&ROUTINES))
        {
            return None;
        }
        let Some(text) = text.filter(|text| !crate::is_doubtful(text, &tokens, reading)) else {
            let prepares = dialect == Dialect::Mysql && has_word(&lossy, "prepare");
            return (prepares || has_word(&lossy, "execute")).then_some(Self::Hidden);
        };
        let all: Vec<_> = tokens.split(|it| it.is(";")).filter(|it| !it.is_empty()).collect();
        let alone = match (&all[..], dialect) {
            ([only], Dialect::Postgres) => postgres(text, only),
            ([only], Dialect::Mysql) => mysql(text, only),
            _ => None,
        };
        alone.or_else(|| hides(&all, dialect).then_some(Self::Hidden))
    }
}

/// Whether a MySQL text could give a prepared statement's name another meaning.
pub fn may_prepare(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let first = Lexer::new(&text, Dialect::Mysql).next();
    !first.is_some_and(|it| it.is_any(&RUN_NO_PROCEDURE)) || text.contains(';')
}

fn postgres<'a>(text: &'a str, tokens: &[Token]) -> Option<Indirect<'a>> {
    let dialect = Dialect::Postgres;
    if let [verb, name, rest @ ..] = tokens
        && verb.is("prepare")
    {
        let source = span(text, &rest[outside_parentheses(rest, "as")? + 1..])?;
        return Some(Indirect::Prepare { name: name_of(name, dialect)?, source });
    }
    let mut places = (0..tokens.len()).filter(|&at| executes(tokens, at));
    let at = places.next().filter(|_| places.next().is_none())?;
    let least = match at == 0 || only_explains(&tokens[..at]) {
        true => calls::effect(&tokens[at + 2..], dialect),
        false => Effect::Other,
    };
    Some(Indirect::Execute { name: name_of(&tokens[at + 1], dialect)?, least })
}

/// Whether these are `EXPLAIN` and its options, and no part of another statement.
fn only_explains(tokens: &[Token]) -> bool {
    match tokens {
        [verb, open, options @ .., close] if verb.is("explain") && open.is("(") => {
            close.is(")") && !options.iter().any(|it| it.is_any(&["(", ")"]))
        }
        [verb, options @ ..] if verb.is("explain") => {
            options.iter().all(|it| it.is_any(&["analyze", "analyse", "verbose"]))
        }
        _ => false,
    }
}

fn mysql<'a>(text: &'a str, tokens: &[Token]) -> Option<Indirect<'a>> {
    let dialect = Dialect::Mysql;
    let [verb, name, rest @ ..] = tokens else { return None };
    let is_harmless = calls::effect(rest, dialect) == Effect::Read
        && !rest.iter().any(|it| it.is_any(&["select", "table"]));
    let (source, using) = rest.split_at(outside_parentheses(rest, "using").unwrap_or(rest.len()));
    match source {
        // An assignment there could change the text after it was judged.
        _ if !is_harmless || using.iter().any(|it| it.is(":")) => None,
        [] if verb.is("execute") => {
            Some(Indirect::Execute { name: name_of(name, dialect)?, least: Effect::Read })
        }
        _ if verb.is("execute") && name.is("immediate") => {
            let using = span(text, using).unwrap_or_default();
            Some(Indirect::Immediate { source: span(text, source)?, using })
        }
        [from, source @ ..] if verb.is("prepare") && from.is("from") && using.is_empty() => {
            Some(Indirect::Prepare { name: name_of(name, dialect)?, source: span(text, source)? })
        }
        _ => None,
    }
}

/// Whether any of the statements runs or prepares one that is not written out in them.
fn hides(statements: &[&[Token]], dialect: Dialect) -> bool {
    let is_mysql = dialect == Dialect::Mysql;
    // An escape could spell any word.
    let is_written_out = |rest: &[Token]| match rest {
        [text] | [text, Token { kind: Kind::Word, .. }, ..] => {
            text.kind == Kind::String
                && rest.get(1).is_none_or(|next| next.is("using"))
                && !text.text.contains('\\')
                && !has_word(text.text, "execute")
        }
        _ => false,
    };
    // A later one may be in a branch that is not taken.
    let leading = statements.iter().take_while(|it| it[0].is("prepare")).take(64);
    let shown: Vec<_> = leading.filter_map(|it| name_of(it.get(1)?, dialect)).collect();
    let hides_at = |tokens: &[Token], at: usize| match &tokens[at..] {
        [verb, _, from, rest @ ..] if is_mysql && verb.is("prepare") && from.is("from") => {
            !is_written_out(rest)
        }
        _ if !executes(tokens, at) => false,
        [_, word, rest @ ..] if is_mysql && word.is("immediate") => !is_written_out(rest),
        _ => !name_of(&tokens[at + 1], dialect).is_some_and(|name| shown.contains(&name)),
    };
    statements.iter().any(|tokens| (0..tokens.len()).any(|at| hides_at(tokens, at)))
}

/// Whether this token is the verb `EXECUTE`. Then another follows it.
fn executes(tokens: &[Token], at: usize) -> bool {
    let [verb, name, rest @ ..] = &tokens[at..] else { return false };
    let is_trigger = name.is_any(&["function", "procedure"])
        && matches!(rest, [called, next, ..] if called.is_name() && next.is_any(&["(", "."]));
    verb.is("execute")
        && (name.is_name() || name.text.starts_with('"'))
        && !name.is("on")
        && !is_trigger
        && !(at > 0 && tokens[at - 1].is_any(&BEFORE_A_NAME))
}

/// As the server keeps it. Beyond ASCII, or with a space or a doubled quote, two spellings could be one name.
fn name_of(token: &Token, dialect: Dialect) -> Option<String> {
    let name = token.inside();
    let is_plain =
        token.is_name() && name.chars().all(|c| c.is_ascii_graphic() && !"\"`".contains(c));
    let is_exact = dialect == Dialect::Postgres && token.kind == Kind::QuotedName;
    (is_plain && !name.is_empty())
        .then(|| if is_exact { name.into() } else { name.to_ascii_lowercase() })
}

fn outside_parentheses(tokens: &[Token], word: &str) -> Option<usize> {
    let mut depth = 0_isize;
    tokens.iter().position(|token| {
        depth += isize::from(token.is("(")) - isize::from(token.is(")"));
        depth == 0 && token.is(word)
    })
}

/// The part of `text` that these tokens of it make up.
fn span<'a>(text: &'a str, tokens: &[Token]) -> Option<&'a str> {
    let offset = |token: &Token| token.text.as_ptr().addr() - text.as_ptr().addr();
    let last = tokens.last()?;
    text.get(offset(&tokens[0])..offset(last) + last.text.len())
}

/// Wherever strings and comments are.
fn has_word(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic() && c != '_')
        .any(|it| it.eq_ignore_ascii_case(word))
}
