//! Tells what an SQL statement can do. Doubt is not a read.
//!
//! [`lexer`] finds strings and comments where the server would. [`statement`] goes by the first
//! words. A query or a change of rows must then pass both [`grammar`] and [`calls`].

mod calls;
mod dropping;
mod grammar;
mod indirect;
mod lexer;
mod metered;
mod settings;
mod statement;
mod words;

use vaultsudo_common::sql::{Dialect, Effect};

use crate::grammar::Grammar;
pub use crate::indirect::{Indirect, may_prepare};
use crate::lexer::{Kind, Lexer, Token};
pub use crate::settings::is_harmless_setting;

/// A text with more is in doubt. This bounds the parser's time and memory.
pub const MAX_TOKENS: usize = 200_000;
const USUAL_TOKENS: usize = 32;
const OUTLINE_CHARS: usize = 300;

/// What decides how a server reads a text.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub dialect: Dialect,
    /// The server may not treat a backslash as its dialect does by default.
    pub odd_backslashes: bool,
    /// A byte beyond ASCII may be a space, or swallow the byte after it.
    pub odd_encoding: bool,
    /// The current one. A MySQL statement can name others.
    pub database: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub effect: Effect,
    pub role: Role,
}

/// What a statement means for its connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It can run the database's own code, such as a view's.
    Query,
    /// A query that makes a cursor. One that is held runs when its transaction commits.
    Cursor {
        is_held: bool,
    },
    /// It is empty, or a MySQL read of no table, which may ask about the statement before it.
    Inert,
    Begin,
    /// `COMMIT` or `ROLLBACK`, after which no transaction is open.
    End,
    /// Drops one prepared statement, or all.
    Deallocate(Option<String>),
    Copy,
    /// In MySQL, it sets or releases a savepoint, or rolls back to one.
    Savepoint,
    /// MySQL's `LOCK TABLES` or `UNLOCK TABLES`.
    Locks {
        are_held: bool,
    },
    Plain,
}

/// Remembers which shapes of statement parse, within a fixed size.
#[derive(Default)]
pub struct Classifier {
    grammar: Grammar,
}

impl Class {
    pub const OTHER: Self = Self { effect: Effect::Other, role: Role::Plain };

    /// Whether a server should be told to refuse any write that it hides.
    pub fn needs_guard(&self) -> bool {
        self.effect == Effect::Read && matches!(self.role, Role::Query | Role::Cursor { .. })
    }
}

impl Classifier {
    pub fn classify(&mut self, text: &[u8], reading: Reading) -> Class {
        // This keeps every ASCII byte.
        let text = String::from_utf8_lossy(text);
        let mut tokens = Vec::with_capacity(USUAL_TOKENS);
        tokens.extend(Lexer::new(&text, reading.dialect).take(MAX_TOKENS + 1));
        let is_doubtful = is_doubtful(&text, &tokens, reading);
        let mut class = self.all(&tokens[..tokens.len().min(MAX_TOKENS)], reading);
        if is_doubtful {
            class.effect = Effect::Other;
            if class.role == Role::Inert {
                class.role = Role::Plain;
            }
        }
        if class.effect == Effect::Other && dropping::shows(&text, reading.dialect, is_doubtful) {
            class.effect = Effect::DropDatabase;
        }
        class
    }

    fn all(&mut self, tokens: &[Token], reading: Reading) -> Class {
        let statements = tokens.split(|token| token.is(";")).filter(|it| !it.is_empty());
        let mut classes = statements.map(|it| statement::classify(it, reading, &mut self.grammar));
        let classes: Vec<_> = match [classes.next(), classes.next()] {
            [None, _] => return Class { effect: Effect::Read, role: Role::Inert },
            [Some(only), None] => return only,
            two => two.into_iter().flatten().chain(classes).collect(),
        };
        let effect = match classes.iter().map(|it| it.effect).max().unwrap_or(Effect::Read) {
            // Drivers send their settings in one go. A query among them could not be guarded.
            Effect::Read if classes.iter().any(Class::needs_guard) => Effect::Other,
            // It could not be set again, if the gateway begins the transaction anew.
            Effect::Read if classes.iter().any(|it| it.role == Role::Savepoint) => Effect::Other,
            // One of them may be a `USE`.
            Effect::Rows if reading.dialect == Dialect::Mysql => Effect::Other,
            most => most,
        };
        Class { effect, role: Role::Plain }
    }
}

/// Whether the server could find other tokens in the text than these.
fn is_doubtful(text: &str, tokens: &[Token], reading: Reading) -> bool {
    // MySQL reads each statement only when it has run the one before, which may set a mode.
    let may_change =
        reading.dialect == Dialect::Mysql && tokens.iter().rev().skip(1).any(|it| it.is(";"));
    tokens.len() > MAX_TOKENS
        || tokens.iter().any(|token| token.kind == Kind::Doubt)
        || (reading.odd_backslashes || may_change) && text.contains('\\')
        || (reading.odd_encoding || may_change) && !text.is_ascii()
}

/// The start of a text, with no comments, and `?` for each value.
pub fn outline(text: &[u8], dialect: Dialect) -> String {
    let text = String::from_utf8_lossy(text);
    let shape = lexer::shape(Lexer::new(&text, dialect).take(OUTLINE_CHARS + 1), "?", "?");
    match shape.char_indices().nth(OUTLINE_CHARS) {
        Some((end, _)) => format!("{}…", &shape[..end]),
        None => shape,
    }
}
