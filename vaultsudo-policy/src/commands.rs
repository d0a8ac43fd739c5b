//! `run` entries: a program, and words that must be among its arguments.

use std::path::Path;

use vaultsudo_common::{Bytes, Verdict};

use crate::glob::Glob;
use crate::pattern::{Part, Pattern};
use crate::ruling::Rank;
use crate::spelling::{Fit, Speller};
use crate::trie::Trie;

pub(crate) struct Command {
    /// Its `rest` ends with the file name, so only the folder's symlinks are followed:
    /// `/sbin/reboot` leads to `systemctl`, which is another command.
    program: Pattern,
    arguments: Vec<Glob>,
}

impl Command {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let word = words.next().ok_or("a command must start with a program's name")?;
        let path = if word.contains('/') { word.into() } else { format!("**/{word}") };
        let is_folder = path.ends_with('/') || path.ends_with("/**");
        let mut program = Pattern::parse(&if is_folder { path + "/**/*" } else { path })?;
        if program.is_literal() {
            let name = program.prefix.file_name().ok_or("this path names no program")?;
            program.rest.push(Part::Name(name.as_encoded_bytes().into()));
            program.prefix.pop();
        }
        Ok(Self { program, arguments: words.map(Glob::parse).collect::<Result<_, _>>()? })
    }
}

/// Every `run` entry of a policy.
#[derive(Default)]
pub(crate) struct Commands {
    /// The entries for each program, strictest first.
    programs: Trie<Vec<(Rank, Vec<Glob>)>>,
    /// The file names in `ask` and `never` entries.
    watched: Trie<bool>,
}

impl Commands {
    /// Rules must come in order of rank.
    pub fn add(&mut self, rank: Rank, verdict: Verdict, command: &Command, speller: &mut Speller) {
        let fit = Fit::of_target(verdict);
        let rest = &command.program.rest;
        for prefix in speller.prefixes(&command.program, fit) {
            let entries = self.programs.insert(&prefix, rest, fit, |_| ());
            entries.push((rank, command.arguments.clone()));
            if verdict != Verdict::Allow {
                *self.watched.insert(Path::new("/"), &rest[rest.len() - 1..], fit, |_| ()) = true;
            }
        }
    }

    pub fn watches(&self, name: &[u8]) -> bool {
        let nodes = self.watched.step(&self.watched.start(), name);
        nodes.into_iter().any(|id| *self.watched.value(id))
    }

    /// The strictest rule on a program that goes by any of `names`.
    pub fn find<'a>(&self, names: impl Iterator<Item = &'a Bytes>, argv: &[Bytes]) -> Option<Rank> {
        let given = |word: &Glob| argv.iter().skip(1).any(|arg| word.matches_text(&arg.0));
        names
            .flat_map(|name| self.programs.find(name.as_path()))
            .filter_map(|entries| entries.iter().find(|(_, words)| words.iter().all(given)))
            .map(|&(rank, _)| rank)
            .min()
    }
}
