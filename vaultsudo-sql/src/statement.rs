//! The class of one statement, by its first words.

use vaultsudo_common::sql::{Dialect, Effect};

use crate::grammar::Grammar;
use crate::lexer::{Kind, Token};
use crate::words::Words;
use crate::{Class, Reading, Role, calls, settings};

const ON_DATA: [&str; 9] =
    ["select", "with", "values", "(", "insert", "update", "delete", "merge", "replace"];
const EXPLAIN_OPTIONS: [&str; 10] = [
    "analyze",
    "analyse",
    "verbose",
    "extended",
    "partitions",
    "format",
    "=",
    "json",
    "tree",
    "traditional",
];

/// `tokens` is not empty.
pub fn classify(tokens: &[Token], reading: Reading, grammar: &mut Grammar) -> Class {
    // Pools send this among the other statements that reset a connection.
    let unlock = ["select", "pg_advisory_unlock_all", "(", ")"];
    if reading.dialect == Dialect::Postgres
        && tokens.len() == unlock.len()
        && tokens.iter().zip(unlock).all(|(it, word)| it.is(word))
    {
        return Class { effect: Effect::Read, role: Role::Plain };
    }
    if reading.dialect == Dialect::Postgres && restricts_relations(tokens) {
        return Class { effect: Effect::Read, role: Role::Query };
    }
    if tokens[0].is_any(&ON_DATA) {
        let effect = on_data(tokens, reading, grammar);
        let is_inert = reading.dialect == Dialect::Mysql && !has(tokens, &["from", "table"]);
        let role = if is_inert && effect == Effect::Read { inert(tokens) } else { Role::Query };
        return Class { effect, role };
    }
    let (verb, rest) = (tokens[0].text.to_ascii_lowercase(), &tokens[1..]);
    let class = transaction(&verb, rest, reading.dialect).or_else(|| match reading.dialect {
        Dialect::Postgres => postgres(&verb, rest, reading, grammar),
        Dialect::Mysql => mysql(&verb, rest, reading, grammar),
    });
    class.unwrap_or(Class::OTHER)
}

/// How pg_dump keeps views from running, on the servers that have the setting.
fn restricts_relations(tokens: &[Token]) -> bool {
    let form = "select set_config ( name , ? , false ) from pg_settings where name = ?".split(' ');
    let fits = |(it, word): (&Token, &str)| match word {
        "?" => it.kind == Kind::String,
        word => it.is(word),
    };
    tokens.last().is_some_and(|it| it.text == "'restrict_nonsystem_relation_kind'")
        && tokens.len() == form.clone().count()
        && tokens.iter().zip(form).all(fits)
}

/// Whether the tokens are only names of tables, and then these words.
fn names_then(tokens: &[Token], end: &[&str]) -> bool {
    let Some(length) = tokens.len().checked_sub(end.len()) else { return false };
    let (names, last) = tokens.split_at(length);
    names.iter().all(|it| it.is_name() || it.is_any(&[".", ","]))
        && last.iter().zip(end).all(|(it, word)| it.is(word))
}

fn has(tokens: &[Token], words: &[&str]) -> bool {
    tokens.iter().any(|token| token.is_any(words))
}

fn read(role: Role) -> Option<Class> {
    Some(Class { effect: Effect::Read, role })
}

/// Drivers ask whether the connection is read-only before they write, and must hear of their own
/// setting and not of the guard.
fn inert(tokens: &[Token]) -> Role {
    let asks =
        |it: &Token| it.is("variables") || it.inside().to_ascii_lowercase().ends_with("_read_only");
    if tokens.iter().any(asks) { Role::Plain } else { Role::Inert }
}

fn on_data(tokens: &[Token], reading: Reading, grammar: &mut Grammar) -> Effect {
    let effect = match calls::effect(tokens, reading.dialect) {
        Effect::Other => Effect::Other,
        inner => inner.max(grammar.effect(tokens, reading.dialect)),
    };
    let strays = || match reading.dialect {
        Dialect::Postgres => names_catalog(tokens),
        Dialect::Mysql => !stays_in(reading.database, tokens),
    };
    if effect == Effect::Rows && strays() { Effect::Other } else { effect }
}

/// A superuser can drop a database by deleting its row.
fn names_catalog(tokens: &[Token]) -> bool {
    let catalogs = &Words::of(Dialect::Postgres).catalogs;
    tokens.iter().any(|it| it.is_name() && catalogs.has(it.inside()))
}

/// Whether the tables that a MySQL statement changes are all in this database.
fn stays_in(database: &str, tokens: &[Token]) -> bool {
    let ends: &[&str] = match &tokens[0] {
        verb if verb.is("select") => return true,
        verb if verb.is("update") => &["set"],
        verb if verb.is("delete") => &["where"],
        verb if verb.is_any(&["insert", "replace"]) => &["(", "values", "select", "set"],
        _ => return false,
    };
    let mut depth = 0_isize;
    for pair in tokens.windows(2) {
        let (before, token) = (&pair[0], &pair[1]);
        if depth == 0 && token.is_any(ends) && !before.is_any(&[".", "@"]) {
            break;
        }
        depth += isize::from(token.is("(")) - isize::from(token.is(")"));
        if token.text.starts_with('.') && before.inside() != database {
            return false;
        }
    }
    true
}

fn transaction(verb: &str, rest: &[Token], dialect: Dialect) -> Option<Class> {
    let (is_postgres, next) = (dialect == Dialect::Postgres, rest.first());
    if !rest.iter().all(|it| it.is_name() || it.is(",")) {
        return None;
    }
    match verb {
        "savepoint" | "release" if !is_postgres => read(Role::Savepoint),
        "rollback" if !is_postgres && has(rest, &["to"]) => read(Role::Savepoint),
        // MariaDB also begins a block of statements so.
        "begin" if is_postgres || rest.iter().all(|it| it.is("work")) => read(Role::Begin),
        "start" if next?.is("transaction") => read(Role::Begin),
        "end" | "abort" if !is_postgres => None,
        // It would end another connection's transaction.
        "commit" | "rollback" if next.is_some_and(|it| it.is("prepared")) => None,
        "commit" | "end" | "rollback" | "abort" => {
            let goes_on = has(rest, &["to"]) || has(rest, &["chain"]) && !has(rest, &["no"]);
            read(if goes_on { Role::Plain } else { Role::End })
        }
        "savepoint" | "release" => read(Role::Plain),
        _ => None,
    }
}

fn postgres(verb: &str, rest: &[Token], reading: Reading, grammar: &mut Grammar) -> Option<Class> {
    match verb {
        "set" | "reset" if settings::in_postgres(rest) => read(Role::Plain),
        "discard" if has(rest, &["all"]) => read(Role::Deallocate(None)),
        "show" | "discard" | "close" | "listen" | "unlisten" => read(Role::Plain),
        "deallocate" => read(Role::Deallocate(match rest.last()? {
            all if all.is("all") => None,
            name if name.kind == Kind::Word => Some(name.text.to_ascii_lowercase()),
            name => Some(name.inside().into()),
        })),
        "fetch" | "move" => read(Role::Query),
        "table" if rest.iter().all(|it| it.is_name() || it.is(".")) && rest.len() <= 3 => {
            read(Role::Query)
        }
        "declare" => {
            let (head, query) = rest.split_at(rest.iter().position(|it| it.is("for"))?);
            let is_held = head.windows(2).any(|it| it[0].is("with") && it[1].is("hold"));
            let effect = on_data(&query[1..], reading, grammar);
            Some(Class { effect, role: Role::Cursor { is_held } })
        }
        "explain" => explain(rest, reading, grammar),
        // pg_dump takes it on each table. It is the lock that a query takes.
        "lock" if names_then(rest, &["in", "access", "share", "mode"]) => read(Role::Plain),
        "copy" => {
            let from = rest.iter().position(|it| it.is("from")).filter(|_| !rest[0].is("("));
            let source = from.and_then(|at| rest.get(at + 1));
            let loads = source.is_some_and(|it| it.is("stdin"))
                && !has(rest, &["where"])
                && !names_catalog(rest);
            Some(Class {
                effect: if loads { Effect::Rows } else { Effect::Other },
                role: Role::Copy,
            })
        }
        _ => None,
    }
}

fn mysql(verb: &str, rest: &[Token], reading: Reading, grammar: &mut Grammar) -> Option<Class> {
    match (verb, rest) {
        ("set", _) if settings::in_mysql(rest) => read(Role::Plain),
        ("use", [_]) => read(Role::Plain),
        ("deallocate" | "drop", [word, name]) if word.is("prepare") && name.is_name() => {
            read(Role::Deallocate(Some(name.inside().into())))
        }
        ("lock" | "unlock", [word, ..]) if word.is_any(&["table", "tables"]) => {
            Some(Class { effect: Effect::Other, role: Role::Locks { are_held: verb == "lock" } })
        }
        ("show", _) if calls::effect(rest, Dialect::Mysql) == Effect::Read => {
            read(if has(rest, &["select"]) { Role::Query } else { inert(rest) })
        }
        ("explain" | "describe" | "desc", [_]) => read(Role::Inert),
        ("explain" | "describe" | "desc", [_, dot, _]) if dot.is(".") => read(Role::Inert),
        ("explain" | "describe" | "desc", _) => explain(rest, reading, grammar),
        _ => None,
    }
}

fn explain(rest: &[Token], reading: Reading, grammar: &mut Grammar) -> Option<Class> {
    let length = match rest {
        [open, first, ..] if open.is("(") && !first.is_any(&ON_DATA) => {
            rest.iter().position(|it| it.is(")"))? + 1
        }
        _ => rest.iter().take_while(|it| it.is_any(&EXPLAIN_OPTIONS)).count(),
    };
    let (options, inner) = rest.split_at(length);
    // MySQL's read-only transactions refuse even to plan a write.
    let may_run = reading.dialect == Dialect::Mysql
        || options
            .iter()
            .any(|it| it.is_any(&["analyze", "analyse"]) || it.kind == Kind::QuotedName);
    let effect = match on_data(inner, reading, grammar) {
        Effect::Rows if !may_run => Effect::Read,
        effect => effect,
    };
    Some(Class { effect, role: Role::Query })
}
