//! One tool's verbs and flags, as a file in policy/commands/ gives them. docs/run-rules.md
//! describes each key.

use std::collections::BTreeMap;

use serde::Deserialize;
use vaultsudo_common::glob::Glob;

use super::condition::Condition;
use super::statements::Statements;

/// What a command does beyond this machine's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Effect {
    /// Nothing: it reads, or works locally.
    None,
    Change,
    ForcePush,
    /// Of a branch, a tag or a repository.
    DeleteRemote,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Nothing,
    Value,
    AttachedValue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Grammar {
    /// The effect of a verb that is not listed.
    pub unknown: Effect,
    /// Go's flags: `-name` and `--name` are the same, and letters do not bundle.
    #[serde(default)]
    pub single_dash: bool,
    /// A long flag may be cut short.
    #[serde(default)]
    pub prefixes: bool,
    /// Verbs may be in any case.
    #[serde(default)]
    pub any_case: bool,
    /// It works through a container engine's socket, and its question says so.
    #[serde(default)]
    pub engine: bool,
    /// The flag whose value `alias.NAME=WORDS` defines a verb.
    pub alias_flag: Option<String>,
    #[serde(default)]
    pub values: Flags,
    #[serde(default)]
    pub switches: Flags,
    /// Flags that may have a value, but only within the same argument.
    #[serde(default)]
    pub attached: Flags,
    /// Other spellings of each verb. Those of "" are dropped.
    #[serde(default)]
    pub aliases: BTreeMap<String, Vec<Phrase>>,
    pub statements: Option<Statements>,
    #[serde(rename = "verb")]
    pub verbs: Vec<Verb>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Verb {
    pub words: Vec<Phrase>,
    pub effect: Effect,
    #[serde(default)]
    pub values: Flags,
    #[serde(default)]
    pub switches: Flags,
    /// From the first operand on, the arguments may be data or another program's.
    #[serde(default)]
    pub wraps: bool,
    #[serde(default)]
    pub when: BTreeMap<Effect, Vec<Condition>>,
    /// Flags that make this another verb.
    #[serde(default)]
    pub becomes: BTreeMap<String, String>,
    /// Commands that this one starts to do its own work.
    #[serde(default)]
    pub runs: Vec<String>,
    /// It evaluates a Terraform configuration, whose hash its question names.
    #[serde(default)]
    pub plans: bool,
}

impl Grammar {
    /// The flag's usual name, and what it takes. A verb's flags come before the tool's.
    pub fn flag<'g>(&'g self, verb: Option<&'g Verb>, given: &str) -> Option<(&'g str, Takes)> {
        let own = verb.map(|verb| [&verb.values, &verb.switches, &self.attached]);
        let scopes = own.into_iter().chain([[&self.values, &self.switches, &self.attached]]);
        let spellings = |scope: [&'g Flags; 3]| {
            let kinds = [Takes::Value, Takes::Nothing, Takes::AttachedValue];
            scope.into_iter().zip(kinds).flat_map(|(flags, takes)| {
                flags.0.iter().map(move |(spelling, name)| (spelling, (name.as_str(), takes)))
            })
        };
        let exact = scopes.clone().flat_map(spellings).find(|(spelling, _)| *spelling == given);
        if exact.is_some() || !self.prefixes || !given.starts_with("--") {
            return exact.map(|(_, flag)| flag);
        }
        scopes.into_iter().find_map(|scope| {
            let mut longer = spellings(scope).filter(|(spelling, _)| spelling.starts_with(given));
            let (_, first) = longer.next()?;
            Some(longer.all(|(_, other)| other == first).then_some(first))
        })?
    }

    /// The first table that lists these words. `last` says that no word follows.
    pub fn verb(&self, words: &[String], last: bool) -> Option<&Verb> {
        self.verbs.iter().find(|verb| verb.words.iter().any(|phrase| phrase.is(words, last)))
    }

    /// Replaces an alias by the verb that it stands for.
    pub fn respell(&self, words: &mut Vec<String>) {
        let found = self.aliases.iter().find(|(_, all)| all.iter().any(|it| it.is(words, false)));
        let Some((usual, _)) = found else { return };
        let (kept, usual) = match usual.strip_prefix("** ") {
            Some(last) => (words.len().saturating_sub(1), last),
            None => (0, usual.as_str()),
        };
        words.truncate(kept);
        words.extend(usual.split_whitespace().map(String::from));
    }

    /// Whether more words could make a listed verb of these.
    pub fn continues(&self, words: &[String]) -> bool {
        let aliases = self.aliases.values().flatten().filter(|alias| !alias.nested);
        let mut phrases = self.verbs.iter().flat_map(|verb| &verb.words).chain(aliases);
        words.is_empty() || phrases.any(|phrase| phrase.continues(words))
    }

    /// Whether a listed verb has this word in it, other than by a bare `*`.
    pub fn knows(&self, word: &str) -> bool {
        let verbs = self.verbs.iter().flat_map(|verb| &verb.words);
        let mut known = verbs.chain(self.aliases.values().flatten()).flat_map(|it| &it.words);
        known.any(|known| known.is(word) && !known.is(""))
    }
}

/// Each spelling with the flag's usual name, from text such as `-n|--namespace --context`.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct Flags(Vec<(String, String)>);

impl From<String> for Flags {
    fn from(text: String) -> Self {
        let spellings = text.split_whitespace().flat_map(|flag| {
            let name = flag.rsplit('|').next().unwrap_or(flag);
            flag.split('|').map(move |spelling| (spelling.into(), name.into()))
        });
        Self(spellings.collect())
    }
}

/// The words of a verb, such as `pr {list,view}`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Phrase {
    /// It began with `**`: one or more groups come first.
    nested: bool,
    words: Vec<Word>,
    /// It ended with `$`: no word may follow.
    last: bool,
}

impl TryFrom<String> for Phrase {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words = text.trim_start_matches("** ").trim_end_matches('$').split_whitespace();
        let words = words.map(Word::parse).collect::<Result<_, _>>()?;
        Ok(Self { nested: text.starts_with("** "), words, last: text.ends_with('$') })
    }
}

impl Phrase {
    fn is(&self, words: &[String], last: bool) -> bool {
        let Some(groups) = words.len().checked_sub(self.words.len()) else { return false };
        self.nested == (groups > 0) && (last || !self.last) && self.begins(&words[groups..])
    }

    fn continues(&self, words: &[String]) -> bool {
        /// No tool nests its verbs deeper.
        const DEPTH: usize = 8;
        match self.nested {
            true => words.len() < DEPTH,
            false => words.len() < self.words.len() + usize::from(self.last) && self.begins(words),
        }
    }

    fn begins(&self, words: &[String]) -> bool {
        self.words.iter().zip(words).all(|(known, word)| known.is(word))
    }
}

enum Word {
    /// Most are plain lists, which are much quicker to compare than to match as globs.
    OneOf(Vec<String>),
    Like(Glob),
}

impl Word {
    fn parse(text: &str) -> Result<Self, String> {
        let list = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text);
        if list.contains(['*', '?', '[', '{', '}']) {
            return Glob::parse(text).map(Self::Like);
        }
        Ok(Self::OneOf(list.split(',').map(String::from).collect()))
    }

    fn is(&self, word: &str) -> bool {
        match self {
            Self::OneOf(list) => list.iter().any(|listed| listed == word),
            Self::Like(glob) => glob.matches_text(word.as_bytes()),
        }
    }
}
