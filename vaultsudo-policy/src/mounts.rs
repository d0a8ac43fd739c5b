//! What rules ask of a session's mounts besides zones and masks: caches, private folders, and the
//! names that a mask lets through. None of these gives a verdict.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use vaultsudo_common::Bytes;
use vaultsudo_common::glob::name_matches;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Unmasked;

use crate::Policy;
use crate::pattern::{Base, Pattern};
use crate::ruling::Rank;
use crate::spelling::{Fit, Speller};
use crate::targets::Targets;

#[derive(Default)]
pub(crate) struct Mounts {
    caches: Vec<PathBuf>,
    private: Vec<PathBuf>,
    /// A rule, the spellings of a folder that it hides, and a pattern for names in that folder.
    unmasked: Vec<(Rank, Vec<PathBuf>, String)>,
    hidden: Vec<(Rank, PathBuf)>,
}

impl Mounts {
    pub fn add(&mut self, rank: Rank, targets: &Targets, speller: &mut Speller) {
        for pattern in &targets.caches {
            self.caches.extend(speller.prefixes(pattern, Fit::Exact));
        }
        // It keeps something from the session, so it goes where its symlinks lead.
        for pattern in &targets.private {
            self.private.extend(speller.prefixes(pattern, Fit::Loose).pop());
        }
        for (folder, name) in &targets.unmasked {
            self.unmasked.push((
                rank,
                speller.prefixes(folder, Fit::Loose).into_vec(),
                name.clone(),
            ));
        }
    }

    pub fn hide(&mut self, rank: Rank, paths: &[PathBuf]) {
        self.hidden.extend(paths.iter().map(|path| (rank, path.clone())));
    }
}

impl Policy {
    /// The paths that get the project's overlay. None is beneath another, and none holds what an
    /// overlay would cut off from the host: a secret, a zone or a private folder.
    pub fn caches(&self) -> Vec<Bytes> {
        let Self { files, mounts, .. } = self;
        let others = files.unreadable.iter().chain(&files.writable).chain(&mounts.private);
        let above: HashSet<&OsStr> =
            others.flat_map(|other| other.ancestors()).map(Path::as_os_str).collect();
        let apart = |cache: &&PathBuf| {
            !above.contains(cache.as_os_str()) && !self.cursor(cache).is_hidden()
        };
        outermost(mounts.caches.iter().filter(apart))
    }

    /// The folders that start empty in each session. None is beneath another.
    pub fn private_folders(&self) -> Vec<Bytes> {
        outermost(self.mounts.private.iter().filter(|path| !self.cursor(path).is_hidden()))
    }

    /// An exception holds only against its own rule, so it lapses if another hides the folder too.
    /// It also lapses where it would show the host's version of a private folder.
    pub fn unmasked(&self) -> Vec<Unmasked> {
        let Mounts { unmasked, hidden, private, .. } = &self.mounts;
        let mut all = Vec::new();
        for (rank, folders, names) in unmasked {
            let mut others = hidden.iter().filter(|(other, _)| other != rank);
            let is_overruled =
                others.any(|(_, path)| folders.iter().any(|folder| folder.starts_with(path)));
            let shows = |path: &PathBuf| {
                let mut rests = folders.iter().filter_map(|folder| path.strip_prefix(folder).ok());
                let is_shown = |name: &OsStr| name_matches(names, name.as_encoded_bytes());
                rests.any(|rest| rest.iter().next().is_none_or(is_shown))
            };
            if !is_overruled && !private.iter().any(shows) {
                let spelled = folders.iter().map(|folder| Bytes::from(folder.as_path()));
                all.extend(spelled.map(|folder| Unmasked { folder, names: names.clone() }));
            }
        }
        all
    }
}

pub(crate) fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<Bytes> {
    let mut paths: Vec<&PathBuf> = paths.collect();
    // Paths sort by component, so a folder is directly followed by what is in it.
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths.into_iter().map(|path| path.as_path().into()).collect()
}

pub(crate) fn parse_private(text: &str) -> Result<Pattern, String> {
    match Pattern::parse(text)? {
        pattern if !pattern.is_literal() => {
            Err("a mount goes here, so the path cannot have wildcards; name each one".into())
        }
        pattern if pattern.prefix == Path::new("") => Err("name a folder inside it".into()),
        pattern => Ok(pattern),
    }
}

pub(crate) fn parse_cache(text: &str) -> Result<Pattern, String> {
    let in_home = |pattern: &Pattern| matches!(pattern.base, Base::Home);
    let why = "caches are an overlay on the home folder, so the path must start with `~/`";
    Some(parse_private(text)?).filter(in_home).ok_or_else(|| why.into())
}

/// The hidden folder and the names in it, for an `except` entry that lets something be read.
pub(crate) fn parse_unmasked(rule: &Rule, text: &str) -> Result<Option<(Pattern, String)>, String> {
    let is_hidden = |folder| rule.read.iter().any(|read| read.trim_end_matches('/') == folder);
    match text.trim_end_matches('/').rsplit_once('/') {
        Some((folder, names)) if is_hidden(folder) => {
            Ok(Some((Pattern::parse(folder)?, names.into())))
        }
        _ if !rule.write.is_empty() => Ok(None),
        _ => {
            Err("an exception to `read` must be directly inside a folder that `read` names".into())
        }
    }
}
