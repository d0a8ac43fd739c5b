//! Parses a statement's shape: its tokens with the values taken out.

use std::cell::Cell;
use std::collections::HashMap;
use std::thread;

use sqlparser::ast::{SetExpr, Statement};
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};
use sqlparser::parser::Parser;
use vaultsudo_common::sql::{Dialect, Effect};

use crate::lexer::{self, Token};
use crate::metered::Metered;

const CACHE_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 64;
/// A chain of operators makes a tree as deep as it is long, which is dropped by recursion.
const MAX_LINKS: usize = 10_000;
/// The parser limits its depth, but its frames are too large for an ordinary stack.
const STACK_BYTES: usize = 32 << 20;
/// How many expressions it may begin for each token. Plain text takes less than one.
const STEPS_EACH: usize = 8;

#[derive(Default)]
pub struct Grammar {
    known: HashMap<(Dialect, String), Effect>,
    bytes: usize,
}

impl Grammar {
    /// The least that a statement with this syntax does.
    pub fn effect(&mut self, tokens: &[Token], dialect: Dialect) -> Effect {
        let key = (dialect, lexer::shape(tokens.iter().copied(), "''", "0"));
        if let Some(&effect) = self.known.get(&key) {
            return effect;
        }
        if longest_chain(tokens, dialect) > MAX_LINKS {
            return Effect::Other;
        }
        let parsed = thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, || parse(&key.1, dialect, tokens.len())).ok()?.join().ok()
        });
        let Some(effect) = parsed else { return Effect::Other };
        let (effect, size) = (effect.unwrap_or(Effect::Other), key.1.len() + ENTRY_BYTES);
        if size <= CACHE_BYTES / 16 {
            if self.bytes + size > CACHE_BYTES {
                *self = Self::default();
            }
            self.bytes += size;
            self.known.insert(key, effect);
        }
        effect
    }
}

/// An upper bound: every token but values and the punctuation of lists.
fn longest_chain(tokens: &[Token], dialect: Dialect) -> usize {
    let is_link = |it: &&Token| it.kind == lexer::Kind::Mark || it.kind == lexer::Kind::Word;
    let in_lists = ["(", ")", ",", "null", "default", "true", "false"];
    // In PostgreSQL this is an operator.
    let is_parameter = |it: &Token| dialect == Dialect::Mysql && it.is("?");
    tokens.iter().filter(is_link).filter(|it| !it.is_any(&in_lists) && !is_parameter(it)).count()
}

fn parse(shape: &str, dialect: Dialect, tokens: usize) -> Option<Effect> {
    let steps = Cell::new(STEPS_EACH * tokens);
    let metered = match dialect {
        Dialect::Postgres => Metered { inner: &PostgreSqlDialect {}, steps },
        Dialect::Mysql => Metered { inner: &MySqlDialect {}, steps },
    };
    let parsed = Parser::parse_sql(&metered, shape).ok().filter(|_| metered.steps.get() > 0);
    match &parsed?[..] {
        [Statement::Query(query)] => match &*query.body {
            SetExpr::Select(select) if select.into.is_some() => None,
            _ => Some(Effect::Read),
        },
        [
            Statement::Insert { .. }
            | Statement::Update { .. }
            | Statement::Delete { .. }
            | Statement::Merge { .. },
        ] => Some(Effect::Rows),
        _ => None,
    }
}
