//! What one use of a credential tool needs, and what it could do with it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::elevation::variable;
use vaultsudo_common::glob::Glob;

use super::grammar::Effect;
use super::reading::{Flag, Reading};
use super::readings;
use super::words::Words;

/// Names, each of which may have wildcards, from text such as `LANG LC_*`.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Names(Vec<Glob>);

impl TryFrom<String> for Names {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.split_whitespace().map(Glob::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Names {
    pub fn has(&self, name: impl AsRef<[u8]>) -> bool {
        self.0.iter().any(|glob| glob.matches_text(name.as_ref()))
    }
}

/// One `[tool.NAME]` table of policy/elevation.toml.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tool {
    pub(crate) credential: Vec<String>,
    pub(crate) state: Vec<String>,
    pub(crate) sockets: Vec<String>,
    pub(crate) set: BTreeMap<String, String>,
    pub reads_in_folder: bool,
    own: Names,
    variables: Names,
    harmless: Names,
    dropped: Names,
    local: Vec<String>,
    flags: Names,
    addresses: Names,
    exposes: Vec<String>,
    configuration: BTreeMap<String, Names>,
    mounts: Names,
    root: Vec<String>,
}

/// A command line, read in each way that its tool might.
pub struct Use<'a> {
    tool: &'static Tool,
    argv: &'a [Bytes],
    readings: Vec<Reading>,
}

impl Tool {
    /// Whether the user has the credential at all. A launch makes some of these folders, empty.
    pub fn is_set_up(&self, home: &Path, disk: &impl Disk) -> bool {
        self.credential.iter().chain(&self.sockets).any(|path| {
            match disk.list(&expand(path, home)) {
                Ok(names) => !names.is_empty(),
                Err(error) => error.kind() != ErrorKind::NotFound,
            }
        })
    }

    /// Whether the session has a credential of its own in its environment, real or brokered.
    pub fn is_served_by(&self, env: &[Bytes]) -> bool {
        env.iter().filter_map(variable).any(|(name, value)| !value.is_empty() && self.own.has(name))
    }

    pub(crate) fn takes(&self, name: &str) -> bool {
        self.variables.has(name) && !self.dropped.has(name)
    }

    /// The folders and files that its sibling may read and write, and the session may not.
    pub fn places(&self, home: &Path) -> Vec<PathBuf> {
        self.credential.iter().chain(&self.state).map(|path| expand(path, home)).collect()
    }

    pub fn read<'a>(&'static self, argv: &'a [Bytes]) -> Use<'a> {
        Use { tool: self, argv, readings: readings(argv.iter().take(1), argv) }
    }
}

fn expand(path: &str, home: &Path) -> PathBuf {
    home.join(path.strip_prefix("~/").unwrap_or(path))
}

fn is_idle(reading: &Reading) -> bool {
    reading.asks_for_help() || reading.verb.is_empty()
}

impl Use<'_> {
    /// A mistake here only leaves a command without the credential.
    pub fn needs_credential(&self) -> bool {
        !self.readings.iter().all(is_idle)
            && !self.tool.local.iter().any(|entry| self.fits(entry, true))
    }

    /// Whether the verb is one that only reads. No `--dry-run` makes it so. Nor is a use that may
    /// need no credential a read: the agent can ask for one anyway, and `helm template` runs its code.
    pub fn only_reads(&self) -> bool {
        let reads = |it: &Reading| {
            it.table.is_some_and(|verb| verb.effect == Effect::None)
                && !it.has(Effect::Change)
                && !is_idle(it)
        };
        !self.readings.is_empty()
            && self.readings.iter().all(reads)
            && !self.tool.local.iter().any(|entry| self.fits(entry, false))
    }

    /// What in the command line or `env` can print the credential, send it elsewhere, or have other
    /// code run with it.
    pub fn exposure(&self, env: &[Bytes]) -> Option<String> {
        let Tool { variables, harmless, flags, addresses, exposes, .. } = self.tool;
        // A value such as a region becomes part of a host's name.
        let is_plain = |value: &[u8]| {
            value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_/".contains(byte))
                && !value.starts_with(b"/")
        };
        let mut own = env.iter().filter_map(variable).filter(|(name, _)| variables.has(name));
        if let Some((name, _)) = own.find(|(name, value)| !harmless.has(name) || !is_plain(value)) {
            return Some(name.into());
        }
        if let Some(flag) = self.possible_flags().into_iter().find(|it| flags.has(&it.name)) {
            return Some(flag.name);
        }
        let lower: Vec<_> = self.argv.iter().map(|it| Bytes(it.0.to_ascii_lowercase())).collect();
        // The sibling may connect anywhere, so a read must not choose where.
        let is_address = |Bytes(word): &Bytes| {
            addresses.has(word)
                || [&b"http://"[..], b"https://"]
                    .iter()
                    .any(|scheme| word.windows(scheme.len()).any(|it| it == *scheme))
        };
        if self.only_reads() && lower.iter().skip(1).any(is_address) {
            return Some("the address in it".into());
        }
        let lower = self.tool.read(&lower);
        let fits = |entry: &String| self.fits(entry, false) || lower.fits(entry, false);
        exposes.iter().any(fits).then(|| "this use".into())
    }

    /// The flag that gives a container the run of the host, if there is one.
    pub fn root_flag(&self) -> Option<String> {
        let given = |flag: &Flag| {
            let with_value = format!("{}={}", flag.name, flag.value.as_deref().unwrap_or_default());
            let is = |entry: &&String| {
                let fits = |glob: Glob| glob.matches_text(with_value.as_bytes());
                **entry == flag.name || Glob::parse(entry).is_ok_and(fits)
            };
            self.tool.root.iter().find(is).map(|_| flag.name.clone())
        };
        self.possible_flags().iter().find_map(given)
    }

    /// The host's paths that a container would have mounted. A bare name is a volume's.
    pub fn mounts(&self) -> Vec<PathBuf> {
        let sources = |value: String| -> Vec<PathBuf> {
            let fields = value.split(',').filter_map(|it| it.trim_matches('"').split_once('='));
            let is_source = |key: &str| ["source", "src"].contains(&&*key.to_lowercase());
            let named = fields.filter(|(key, _)| is_source(key)).map(|(_, source)| source);
            let all = named.chain(value.split_once(':').map(|(source, _)| source));
            all.filter(|source| source.starts_with(['/', '.'])).map(PathBuf::from).collect()
        };
        let flags = self.possible_flags().into_iter().filter(|it| self.tool.mounts.has(&it.name));
        flags.filter_map(|flag| flag.value).flat_map(sources).collect()
    }

    /// The names of the files that it loads unbidden, and their folder, from the working one.
    pub fn configuration(&self) -> Option<(&'static Names, PathBuf)> {
        let (_, names) = self.tool.configuration.iter().find(|(verb, _)| self.fits(verb, false))?;
        let flags = self.readings.iter().flat_map(|reading| &reading.flags);
        let mut moves = flags.filter(|it| ["-chdir", "--project-directory"].contains(&&*it.name));
        Some((names, moves.next_back().and_then(|it| it.value.as_deref()).unwrap_or(".").into()))
    }

    /// Each word as if it were a flag. A grammar does not know every flag that takes a value, so in
    /// `--template -n --server=x` a reading takes the last word for the namespace.
    fn possible_flags(&self) -> Vec<Flag> {
        let Some(Reading { named, verb, .. }) = self.readings.first() else { return Vec::new() };
        let text = |word: &Bytes| String::from_utf8_lossy(&word.0).into_owned();
        let mut flags = Vec::new();
        for (at, word) in self.argv.iter().enumerate().filter(|(_, it)| it.0.starts_with(b"-")) {
            let word = text(word);
            // kubectl and helm take `_` for `-` in a flag's name.
            let (name, value) = word.split_at(word.find('=').unwrap_or(word.len()));
            let name = if name.starts_with("--") { name.replace('_', "-") } else { name.into() };
            let words = [name + value].into_iter().chain(self.argv.get(at + 1).map(text));
            let line: Vec<_> = verb.iter().cloned().chain(words).collect();
            flags.extend(Reading::all(*named, &line).into_iter().flat_map(|it| it.flags));
        }
        flags
    }

    /// `entry` is as a `run` entry is after its program.
    fn fits(&self, entry: &str, surely: bool) -> bool {
        let named = self.readings.first().map(|reading| reading.named);
        let words = Words::parse(named, entry.split_whitespace());
        words.expect("the built-in entries are sound").fit(self.argv, &self.readings, surely)
    }
}
