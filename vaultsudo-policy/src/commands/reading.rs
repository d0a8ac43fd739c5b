//! A command line taken apart as its tool would: into the verb, the flags and the operands.

use std::collections::VecDeque;

use vaultsudo_common::Action;

use super::grammar::{Effect, Grammar, Takes, Verb};
use super::tools::Named;

/// How many ways to read one command line are tried.
const MAX_READINGS: usize = 32;
/// How many aliases from the command line are followed.
const MAX_ALIASES: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub struct Flag {
    /// The usual spelling.
    pub name: String,
    pub value: Option<String>,
    /// False if this may be an unknown flag's value, or meant for another program.
    sure: bool,
}

impl Flag {
    pub fn is_on(&self) -> bool {
        let off = ["false", "f", "0", "no", "null"];
        let is_off = |value: &str| off.iter().any(|off| off.eq_ignore_ascii_case(value));
        self.sure && !self.value.as_deref().is_some_and(is_off)
    }
}

pub struct Reading {
    pub(super) named: Named,
    /// In the usual spelling, such as `["pr", "merge"]`.
    pub verb: Vec<String>,
    pub flags: Vec<Flag>,
    pub operands: Vec<String>,
    /// The grammar's table for the verb, if it has one.
    pub(super) table: Option<&'static Verb>,
    /// There were too many ways to read the command line to try them all.
    pub unclear: bool,
}

impl Reading {
    /// `None` unless the action runs a known tool, which can read its arguments in just one way.
    pub fn sole(run: &Action) -> Option<Self> {
        <[Self; 1]>::try_from(super::intent::of(run)).ok().map(|[only]| only)
    }

    pub fn tool(&self) -> &'static str {
        self.named.tool().name
    }

    /// One for each use of the flag, which is empty if that has none.
    pub fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        let flags = self.flags.iter().filter(move |it| it.name == flag);
        flags.map(|it| it.value.as_deref().unwrap_or_default())
    }

    /// An unknown flag before the verb may or may not take the next word, so that the verb is in
    /// doubt. This gives a reading for each case, starting with the one where no flag does.
    pub(super) fn all(named: Named, arguments: &[String]) -> Vec<Self> {
        let mut readings: Vec<Self> = Vec::new();
        let mut untried = vec![Vec::new()];
        while let Some(guesses) = untried.pop() {
            if readings.len() == MAX_READINGS {
                readings[0].unclear = true;
                break;
            }
            let mut parser = Parser::read(named, arguments, &guesses, None);
            if parser.early_flag && parser.reading.table.is_some() {
                // Many tools take a verb's own flags before it too.
                parser = Parser::read(named, arguments, &guesses, parser.reading.table);
            }
            for doubt in (guesses.len()..parser.doubts).take(MAX_READINGS) {
                let mut other = guesses.clone();
                other.resize(doubt, false);
                other.push(true);
                untried.push(other);
            }
            readings.push(parser.reading);
        }
        readings
    }

    pub(super) fn grammar(&self) -> &'static Grammar {
        self.named.tool().grammar()
    }

    pub fn asks_for_help(&self) -> bool {
        let mut flags = self.flags.iter().filter(|it| it.name.trim_start_matches('-') == "help");
        flags.next_back().is_some_and(Flag::is_on)
    }

    /// A force push and a remote delete are changes too.
    pub(super) fn has(&self, effect: Effect) -> bool {
        let grammar = self.grammar();
        let counts = |found| found == effect || (effect == Effect::Change && found != Effect::None);
        if self.unclear && effect == Effect::Change {
            return true;
        }
        let Some(table) = self.table else {
            return counts(grammar.unknown) && !self.asks_for_help();
        };
        let holds = |case| {
            let mut conditions = table.when.get(&case).into_iter().flatten();
            conditions.any(|it| it.holds(self, grammar.statements.as_ref(), case == Effect::None))
        };
        (counts(table.effect) || table.when.keys().any(|&case| counts(case) && holds(case)))
            && !self.asks_for_help()
            && !holds(Effect::None)
    }
}

struct Parser<'a> {
    grammar: &'static Grammar,
    rest: VecDeque<String>,
    reading: Reading,
    /// The table whose flags apply until the verb is found.
    expected: Option<&'static Verb>,
    in_verb: bool,
    in_flags: bool,
    /// For each doubt in turn, whether the flag takes the word. It does not if the list has ended.
    guesses: &'a [bool],
    doubts: usize,
    aliases: usize,
    after_unknown: bool,
    /// An unknown flag came before the verb.
    early_flag: bool,
}

impl<'a> Parser<'a> {
    fn read(
        named: Named,
        arguments: &[String],
        guesses: &'a [bool],
        expected: Option<&'static Verb>,
    ) -> Self {
        let grammar = named.tool().grammar();
        let table = grammar.verb(&[], false);
        let (verb, flags, operands) = Default::default();
        let mut parser = Self {
            grammar,
            rest: named.verb.map(String::from).into_iter().chain(arguments.to_vec()).collect(),
            reading: Reading { named, verb, flags, operands, table, unclear: false },
            expected,
            in_verb: table.is_none(),
            in_flags: true,
            guesses,
            doubts: 0,
            aliases: 0,
            after_unknown: false,
            early_flag: false,
        };
        while let Some(argument) = parser.rest.pop_front() {
            parser.argument(argument);
        }
        parser.finish();
        parser
    }

    fn argument(&mut self, argument: String) {
        let wraps = self.reading.table.is_some_and(|table| table.wraps);
        let sure = !std::mem::take(&mut self.after_unknown)
            && (!wraps || self.reading.operands.is_empty());
        if !self.in_flags || !is_flag(&argument) {
            self.word(argument);
        } else if argument == "--" {
            self.in_flags = false;
        } else if self.grammar.single_dash || argument.starts_with("--") {
            let doubled = self.grammar.single_dash && argument.starts_with("--");
            let flag = &argument[usize::from(doubled)..];
            let (name, value) = flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)));
            self.flag(name, value, sure);
        } else {
            self.bundle(&argument[1..], sure);
        }
    }

    /// `-uf`, `-nprod` or `-n=prod`.
    fn bundle(&mut self, letters: &str, mut sure: bool) {
        for (at, letter) in letters.char_indices() {
            let (name, rest) = (format!("-{letter}"), &letters[at + letter.len_utf8()..]);
            let known = self.lookup(&name);
            if rest.is_empty() {
                return self.flag(&name, None, sure);
            } else if rest.starts_with('=') || known.is_some_and(|it| it.1 != Takes::Nothing) {
                return self.flag(&name, Some(rest.strip_prefix('=').unwrap_or(rest)), sure);
            }
            let name = known.map_or(name, |(usual, _)| usual.into());
            self.reading.flags.push(Flag { name, value: None, sure });
            self.early_flag |= known.is_none() && self.in_verb;
            sure &= known.is_some();
        }
    }

    fn flag(&mut self, name: &str, value: Option<&str>, sure: bool) {
        let known = self.lookup(name);
        let negated = name.strip_prefix("--no-").filter(|_| known.is_none());
        if let Some((name, Takes::Nothing)) =
            negated.and_then(|name| self.lookup(&format!("--{name}")))
        {
            // If this may be a value, the flag may still be on.
            self.reading.flags.retain(|flag| flag.name != name || !sure);
            self.reading.flags.iter_mut().for_each(|flag| flag.sure &= flag.name != name);
            return;
        }
        let next = self.rest.front().filter(|next| !is_flag(next));
        let boolean = next.is_some_and(|next| next == "true" || next == "false");
        let takes_next = match known {
            _ if value.is_some() => false,
            Some((_, Takes::Value)) => true,
            Some((_, Takes::AttachedValue)) => false,
            // Node's tools take `--dry-run false`. To git that is a remote, and no harm is done.
            Some((_, Takes::Nothing)) => boolean,
            None if self.in_verb && next.is_some() => {
                self.doubts += 1;
                self.guesses.get(self.doubts - 1) == Some(&true)
            }
            None => false,
        };
        let value = if takes_next { self.rest.pop_front() } else { value.map(String::from) };
        self.early_flag |= known.is_none() && self.in_verb;
        self.after_unknown = known.is_none() && value.is_none();
        let name = known.map_or(name, |(usual, _)| usual).into();
        self.reading.flags.push(Flag { name, value, sure });
    }

    fn lookup(&self, name: &str) -> Option<(&'static str, Takes)> {
        self.grammar.flag(if self.in_verb { self.expected } else { self.reading.table }, name)
    }

    fn word(&mut self, word: String) {
        let Reading { verb, operands, table, .. } = &mut self.reading;
        if !self.in_verb {
            return operands.push(word);
        }
        verb.push(if self.grammar.any_case { word.to_lowercase() } else { word });
        self.grammar.respell(verb);
        *table = self.grammar.verb(verb, false);
        self.in_verb = table.is_none() && self.grammar.continues(verb);
        // No alias hides a built-in verb.
        if let (None, Some(words)) = (self.reading.table, self.defined_alias()) {
            words.into_iter().rev().for_each(|word| self.rest.push_front(word));
            self.reading.verb.clear();
            self.in_verb = true;
            self.aliases += 1;
        }
    }

    /// What `-c alias.NAME=WORDS` makes of the verb. One that starts a shell is judged by what the
    /// shell runs.
    fn defined_alias(&self) -> Option<Vec<String>> {
        let [verb] = &self.reading.verb[..] else { return None };
        let (flag, key) = (self.grammar.alias_flag.as_ref()?, format!("alias.{verb}"));
        let given = self.reading.flags.iter().rev().filter(|it| it.name == *flag);
        let mut settings = given.filter_map(|it| it.value.as_ref()?.split_once('='));
        let (_, words) = settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(&key))?;
        // Quotes are git's, and brackets and commas are those of cargo's TOML.
        let words = words.replace(['"', '\'', '\\'], "").replace(['[', ']', ','], " ");
        (self.aliases < MAX_ALIASES).then(|| words.split_whitespace().map(String::from).collect())
    }

    fn finish(&mut self) {
        let Reading { verb, flags, table, .. } = &mut self.reading;
        if self.in_verb {
            *table = self.grammar.verb(verb, true);
        }
        let mut others = table.iter().flat_map(|table| &table.becomes);
        let given = |name: &String| flags.iter().any(|flag| flag.name == *name && flag.is_on());
        if let Some((_, other)) = others.find(|(flag, _)| given(flag)) {
            *verb = vec![other.clone()];
        }
    }
}

fn is_flag(argument: &str) -> bool {
    argument.len() > 1 && argument.starts_with('-')
}
