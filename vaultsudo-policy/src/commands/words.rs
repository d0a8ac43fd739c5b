//! What follows the program in a `run` entry, and whether a command line fits it.

use std::sync::OnceLock;

use smallvec::SmallVec;
use vaultsudo_common::Bytes;
use vaultsudo_common::glob::{Glob, Text};

use super::grammar::Effect;
use super::reading::{Flag, Reading};
use super::tools::Named;

const EFFECTS: [(&str, Effect); 3] = [
    ("<change>", Effect::Change),
    ("<force-push>", Effect::ForcePush),
    ("<delete-remote>", Effect::DeleteRemote),
];

pub(super) struct Words {
    /// The program, if its grammar is known.
    pub named: Option<Named>,
    effects: Vec<Effect>,
    /// Kept only for a known tool.
    texts: Vec<String>,
    globs: SmallVec<[Glob; 1]>,
    /// `None` if the words are no longer globs once taken apart.
    parsed: OnceLock<Option<Box<Parsed>>>,
}

struct Parsed {
    /// With whether the grammar knows the word as a verb.
    verb: Vec<(Glob, bool)>,
    flags: Vec<(Glob, Option<Glob>)>,
    operands: Vec<Glob>,
    help: bool,
}

impl Words {
    pub fn parse<'a>(
        named: Option<Named>,
        words: impl Iterator<Item = &'a str>,
    ) -> Result<Self, String> {
        let (effects, texts, globs, parsed) = Default::default();
        let mut all = Self { named, effects, texts, globs, parsed };
        for word in words {
            if !(word.starts_with('<') && word.ends_with('>')) {
                all.globs.push(Glob::parse(word)?);
                all.texts.extend(named.map(|_| word.into()));
            } else if named.is_none() {
                return Err(format!("`{word}` needs a known tool; list this program's verbs"));
            } else if let Some(&(_, effect)) = EFFECTS.iter().find(|(name, _)| *name == word) {
                all.effects.push(effect);
            } else {
                let known = EFFECTS.map(|(name, _)| name).join("`, `");
                return Err(format!("unknown effect `{word}`; use one of `{known}`"));
            }
        }
        Ok(all)
    }

    /// An entry that `allows` must fit every reading, and any other only one.
    pub fn fit(&self, argv: &[Bytes], readings: &[Reading], allows: bool) -> bool {
        let given = |word: &Glob| argv.iter().skip(1).any(|arg| word.matches_text(&arg.0));
        let as_typed = || self.globs.iter().all(given);
        let Some(named) = self.named else { return as_typed() };
        let fits = |reading: &Reading| {
            reading.named.index == named.index
                && self.effects.iter().all(|&effect| reading.has(effect))
                && match self.parsed(named) {
                    _ if self.texts.is_empty() && named.verb.is_none() => true,
                    Some(parsed) if !reading.unclear => parsed.fits(reading, allows),
                    _ => !allows && as_typed(),
                }
        };
        if allows {
            !readings.is_empty() && readings.iter().all(fits)
        } else {
            readings.iter().any(fits)
        }
    }

    /// A command line that is not unclear fits only if each of these begins one of its arguments,
    /// or a word, flag or value in one of its readings.
    pub fn needs(&self) -> Vec<Text> {
        let start = |glob: &Glob| glob.start().0;
        let Some(Parsed { verb, flags, operands, .. }) = self.named.and_then(|it| self.parsed(it))
        else {
            return self.globs.iter().map(start).collect();
        };
        let flags = flags.iter().flat_map(|(name, value)| [name].into_iter().chain(value));
        operands.iter().chain(flags).chain(verb.iter().map(|(glob, _)| glob)).map(start).collect()
    }

    /// The entry is read as a command line is, so that `-f` there also stands for `--force`.
    fn parsed(&self, named: Named) -> Option<&Parsed> {
        let parse = || {
            let reading = Reading::all(named, &self.texts).into_iter().next()?;
            let glob = |text: &String| Glob::parse(text).ok();
            let verb = |word| Some((glob(word)?, reading.grammar().knows(word)));
            let flag = |flag: &Flag| match &flag.value {
                Some(value) => Some((glob(&flag.name)?, Some(glob(value)?))),
                None => Some((glob(&flag.name)?, None)),
            };
            Some(Parsed {
                verb: reading.verb.iter().map(verb).collect::<Option<_>>()?,
                flags: reading.flags.iter().map(flag).collect::<Option<_>>()?,
                operands: reading.operands.iter().map(glob).collect::<Option<_>>()?,
                help: reading.asks_for_help(),
            })
        };
        self.parsed.get_or_init(|| parse().map(Box::new)).as_deref()
    }
}

impl Parsed {
    fn fits(&self, reading: &Reading, allows: bool) -> bool {
        let is = |glob: &Glob, text: &String| glob.matches_text(text.as_bytes());
        let words = || reading.verb.iter().chain(&reading.operands);
        let values = || reading.flags.iter().filter_map(|flag| flag.value.as_ref());
        let anywhere = |glob: &Glob| words().chain(values()).any(|text| is(glob, text));
        let verb = |(at, (glob, known)): (usize, &(Glob, bool))| match (allows, known) {
            (true, _) => words().nth(at).is_some_and(|word| is(glob, word)),
            (false, true) => reading.verb.iter().any(|word| is(glob, word)),
            // It may be no verb at all, as in `kubectl *prod*`.
            (false, false) => anywhere(glob),
        };
        let flag = |(name, value): &(Glob, Option<Glob>)| {
            reading.flags.iter().any(|flag| match (value, &flag.value) {
                (None, None) => is(name, &flag.name),
                (None, Some(given)) => {
                    is(name, &flag.name) || is(name, &format!("{}={given}", flag.name))
                }
                (Some(value), Some(given)) => is(name, &flag.name) && is(value, given),
                // The value of an unknown flag was taken for an operand.
                (Some(value), None) => is(name, &flag.name) && words().any(|it| is(value, it)),
            })
        };
        (allows || self.help || !reading.asks_for_help())
            && self.verb.iter().enumerate().all(verb)
            && self.flags.iter().all(flag)
            && self.operands.iter().all(anywhere)
    }
}
