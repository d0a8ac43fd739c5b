//! Which `SET` statements bear only on their own connection.

use vaultsudo_common::sql::{Dialect, Effect};

use crate::calls;
use crate::lexer::{Kind, Token};
use crate::words::Words;

/// Whether a PostgreSQL client may give this setting any value.
pub fn is_harmless_setting(name: &str) -> bool {
    Words::of(Dialect::Postgres).settings.has(name)
}

/// `tokens` follow `SET` or `RESET`. PostgreSQL takes no expression there.
pub fn in_postgres(tokens: &[Token]) -> bool {
    // These change how the next statement is read, so only the usual values pass.
    let is_usual = |name: &Token, value: &Token| {
        let value = value.inside().to_ascii_lowercase();
        name.is_any(&["client_encoding", "names"])
            && ["utf8", "utf-8", "unicode"].contains(&&*value)
            || name.is("standard_conforming_strings") && ["on", "true"].contains(&&*value)
    };
    match tokens {
        [scope, rest @ ..] if scope.is_any(&["session", "local"]) && !starts_dotted(rest) => {
            rest.first().is_some_and(|it| !it.is_any(&["session", "local"])) && in_postgres(rest)
        }
        [name, value] | [name, _, value] if is_usual(name, value) => true,
        [name, value] if name.is("authorization") => value.is("default"),
        [space, dot, name, ..] if dot.is(".") => {
            is_harmless_setting(&format!("{}.{}", space.inside(), name.inside()))
        }
        [name, ..] => {
            name.is_any(&["transaction", "characteristics", "constraints", "time", "schema", "all"])
                || is_harmless_setting(name.inside())
        }
        [] => false,
    }
}

fn starts_dotted(tokens: &[Token]) -> bool {
    tokens.first().is_some_and(|it| it.is("."))
}

/// `tokens` follow `SET`.
pub fn in_mysql(tokens: &[Token]) -> bool {
    if unscoped(tokens).first().is_some_and(|it| it.is("transaction")) {
        return tokens.iter().all(|it| it.kind == Kind::Word || it.is(","));
    }
    let mut depth = 0_isize;
    let mut assignments = tokens.split(|token| {
        depth += isize::from(token.is("(")) - isize::from(token.is(")"));
        depth == 0 && token.is(",")
    });
    let is_harmless = |assignment: &[Token]| match unscoped(assignment) {
        [at, variable, ..] if at.is("@") => !variable.is("@"),
        [name, next, ..] => !next.is(".") && Words::of(Dialect::Mysql).settings.has(name.inside()),
        _ => false,
    };
    assignments.all(is_harmless)
        && !tokens.iter().any(|it| it.is_any(&["select", "table"]))
        && calls::effect(tokens, Dialect::Mysql) == Effect::Read
}

/// Without `SESSION`, `@@SESSION.` or `@@`.
fn unscoped<'a>(tokens: &'a [Token<'a>]) -> &'a [Token<'a>] {
    let is_own = |scope: &Token| scope.is_any(&["session", "local"]);
    match tokens {
        [a, b, scope, dot, rest @ ..] if a.is("@") && b.is("@") && is_own(scope) && dot.is(".") => {
            rest
        }
        [a, b, rest @ ..] if a.is("@") && b.is("@") => rest,
        [scope, rest @ ..] if is_own(scope) => rest,
        _ => tokens,
    }
}
