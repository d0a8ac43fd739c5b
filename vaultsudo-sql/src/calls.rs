//! What the functions and inner clauses of a statement can do. This reads tokens and not the tree,
//! so it misses no corner of the grammar: any name before a parenthesis is a call, unless its place
//! shows otherwise.

use vaultsudo_common::sql::{Dialect, Effect};

use crate::lexer::{Kind, Token};
use crate::settings;
use crate::words::Words;

const BEFORE_INTO: [&str; 7] =
    ["insert", "merge", "replace", "ignore", "delayed", "low_priority", "high_priority"];

struct Scan<'a> {
    tokens: &'a [Token<'a>],
    /// For each parenthesis, where its other half is.
    partners: Vec<usize>,
    dialect: Dialect,
}

pub fn effect(tokens: &[Token], dialect: Dialect) -> Effect {
    let Some(partners) = partners(tokens) else { return Effect::Other };
    let scan = Scan { tokens, partners, dialect };
    (0..tokens.len()).map(|at| scan.clause(at).max(scan.call(at))).max().unwrap_or(Effect::Read)
}

fn partners(tokens: &[Token]) -> Option<Vec<usize>> {
    let (mut partners, mut open) = (vec![0; tokens.len()], Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        if token.is("(") {
            open.push(at);
        } else if token.is(")") {
            let start = open.pop()?;
            (partners[start], partners[at]) = (at, start);
        }
    }
    open.is_empty().then_some(partners)
}

impl Scan<'_> {
    /// Whether the token `offset` places from `at` is one of these.
    fn has(&self, at: usize, offset: isize, words: &[&str]) -> bool {
        let token = at.checked_add_signed(offset).and_then(|at| self.tokens.get(at));
        token.is_some_and(|token| token.is_any(words))
    }

    fn clause(&self, at: usize) -> Effect {
        let has = |offset, words| self.has(at, offset, words);
        if self.tokens[at].kind != Kind::Word {
            Effect::Read
        } else if has(0, &["into"]) {
            // Any other makes a table or a file.
            let is_target = has(-1, &BEFORE_INTO) && !self.tokens[0].is("select");
            let is_file = has(1, &["outfile", "dumpfile"]);
            if is_target && !is_file { Effect::Rows } else { Effect::Other }
        } else if has(-1, &["."]) {
            Effect::Read
        } else if has(0, &["update", "delete"]) && !has(-1, &["as"])
            || has(0, &["share"]) && has(-1, &["for", "key", "in"])
        {
            Effect::Rows
        } else if has(0, &["next"]) && has(1, &["value"]) {
            Effect::Other
        } else {
            Effect::Read
        }
    }

    fn call(&self, at: usize) -> Effect {
        let (token, words) = (&self.tokens[at], Words::of(self.dialect));
        // Under MySQL's ANSI_QUOTES this string is a name.
        if !token.is_name() && !token.text.starts_with('"') {
            return Effect::Read;
        }
        let (name, is_qualified) = (token.inside(), self.has(at, -1, &["."]));
        if !self.has(at, 1, &["("]) {
            let is_call = is_qualified && words.dotted.has(name);
            return if is_call { Effect::Other } else { Effect::Read };
        }
        if token.kind == Kind::Word && !is_qualified && words.syntax.has(name)
            || self.names_columns(at)
        {
            return Effect::Read;
        }
        let is_built_in = match self.dialect {
            Dialect::Postgres if is_qualified => {
                at > 1
                    && ["pg_catalog", "information_schema"].contains(&self.tokens[at - 2].inside())
            }
            Dialect::Postgres => true,
            Dialect::Mysql => !is_qualified && token.kind == Kind::Word,
        };
        if !is_built_in {
            Effect::Other
        } else if words.reads.has(name) || self.sets_harmlessly(at) {
            Effect::Read
        } else if words.rows.has(name) {
            Effect::Rows
        } else {
            Effect::Other
        }
    }

    /// Whether the parenthesis after this name holds a table's columns, or a type's size.
    fn names_columns(&self, at: usize) -> bool {
        let mut start = at;
        while start > 1 && self.has(start, -1, &["."]) && self.tokens[start - 2].is_name() {
            start -= 2;
        }
        let is_alias = self.has(start, -1, &[")"])
            && !self.has(self.partners[start - 1], -1, &["on", "operator"]);
        let is_type = self.has(start, -1, &[":"]) && self.has(start, -2, &[":"]);
        is_alias
            || is_type
            || self.has(start, -1, &["as", "into", "ordinality"])
            || self.defines_query(self.partners[at + 1] + 1)
    }

    /// `AS (SELECT`, as after `WITH name (columns)`. A call can have `AS (column type)` after it,
    /// or `AS materialized (column)`, where that word is an alias.
    fn defines_query(&self, at: usize) -> bool {
        let has = |offset, words| self.has(at, offset, words);
        let open = 1 + isize::from(has(1, &["materialized"]));
        let opens_query = has(open + 1, &["select", "with", "("])
            || has(open + 1, &["values"]) && has(open + 2, &["("]);
        has(0, &["as"]) && has(open, &["("]) && opens_query
    }

    /// `set_config('name', …)`.
    fn sets_harmlessly(&self, at: usize) -> bool {
        let [function, _, name, comma, ..] = &self.tokens[at..] else { return false };
        self.dialect == Dialect::Postgres
            && function.is("set_config")
            && name.kind == Kind::String
            && comma.is(",")
            && settings::is_harmless_setting(name.inside())
    }
}
