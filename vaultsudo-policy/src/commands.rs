//! `run` entries: a program, and words that its command line must have. A known tool's arguments
//! are parsed by its grammar first. docs/run-rules.md is the manual.

mod condition;
mod entries;
mod grammar;
mod intent;
pub(crate) mod lending;
mod reading;
pub mod rider;
mod statements;
mod tools;
mod words;

use std::path::Path;
use std::sync::Arc;

use vaultsudo_common::{Bytes, Verdict};

use self::entries::Entries;
pub use self::intent::carries_out;
pub use self::reading::{Flag, Reading};
use self::tools::{Named, interpreter, recognise};
use self::words::Words;
use crate::pattern::{Part, Pattern};
use crate::ruling::Rank;
use crate::spelling::{Fit, Speller};
use crate::trie::Trie;

pub(crate) struct Command {
    /// Its `rest` ends with the file name, so only the folder's symlinks are followed:
    /// `/sbin/reboot` leads to `systemctl`, which is another command. `None` for a known tool's
    /// bare name, which stands for all its names.
    program: Option<Pattern>,
    words: Arc<Words>,
}

impl Command {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let word = words.next().ok_or("a command must start with a program's name")?;
        let words = Arc::new(Words::parse(Named::at(word.as_bytes()), words)?);
        if words.named.is_some() && !word.contains('/') {
            return Ok(Self { program: None, words });
        }
        let path = if word.contains('/') { word.into() } else { ["**/", word].concat() };
        let is_folder = path.ends_with('/') || path.ends_with("/**");
        let mut program = Pattern::parse(&if is_folder { path + "/**/*" } else { path })?;
        if program.is_literal() {
            let name = program.prefix.file_name().ok_or("this path names no program")?;
            program.rest.push(Part::Name(name.as_encoded_bytes().into()));
            program.prefix.pop();
        }
        Ok(Self { program: Some(program), words })
    }
}

/// Every `run` entry of a policy.
#[derive(Default)]
pub(crate) struct Commands {
    programs: Trie<Entries>,
    /// By [`Named::index`].
    tools: Vec<Entries>,
    /// The file names in the `ask` and `never` entries of `programs`.
    watched: Trie<bool>,
}

impl Commands {
    /// Rules must come in order of rank.
    pub fn add(&mut self, rank: Rank, verdict: Verdict, command: &Command, speller: &mut Speller) {
        let words = || command.words.clone();
        if let Some(program) = &command.program {
            let (fit, rest) = (Fit::of_target(verdict), &program.rest);
            for prefix in speller.prefixes(program, fit) {
                self.programs.insert(&prefix, rest, fit, |_| ()).push(rank, verdict, words());
                if verdict != Verdict::Allow {
                    let name = &rest[rest.len() - 1..];
                    *self.watched.insert(Path::new("/"), name, fit, |_| ()) = true;
                }
            }
        } else if let Some(Named { index, .. }) = command.words.named {
            self.tools.resize_with(self.tools.len().max(index + 1), Entries::default);
            self.tools[index].push(rank, verdict, words());
        }
    }

    pub fn watches(&self, name: &[u8]) -> bool {
        let stops = Entries::can_stop;
        let nodes = self.watched.step(&self.watched.start(), name);
        nodes.into_iter().any(|id| *self.watched.value(id))
            || Named::by_file_name(name).any(|(it, _)| self.tools.get(it.index).is_some_and(stops))
            || (interpreter(name).is_some() && self.tools.iter().any(stops))
    }

    /// The strictest rule on a program that goes by any of `names`.
    pub fn find<'a>(
        &self,
        names: impl Iterator<Item = &'a Bytes> + Clone,
        argv: &[Bytes],
    ) -> Option<Rank> {
        let readings = readings(names.clone(), argv);
        let tools = readings.chunk_by(|a, b| a.named == b.named);
        let tools = tools.filter_map(|readings| self.tools.get(readings[0].named.index));
        names
            .flat_map(|name| self.programs.find(name.as_path()))
            .chain(tools)
            .filter_map(|entries| entries.find(argv, &readings))
            .min()
    }
}

/// Each way in which a known tool that goes by one of `names` could read `argv`.
fn readings<'a>(names: impl Iterator<Item = &'a Bytes>, argv: &[Bytes]) -> Vec<Reading> {
    let mut found: Vec<(Named, &[Bytes])> = Vec::new();
    for tool in names.filter_map(|name| recognise(&name.0, argv)) {
        if !found.contains(&tool) {
            found.push(tool);
        }
    }
    let read = |(named, arguments): (Named, &[Bytes])| {
        let text = |argument: &Bytes| String::from_utf8_lossy(&argument.0).into_owned();
        Reading::all(named, &arguments.iter().map(text).collect::<Vec<_>>())
    };
    found.into_iter().flat_map(read).collect()
}
