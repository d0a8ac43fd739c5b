//! Where a pattern leads in one session: its folders filled in, and its symlinks followed.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use vaultsudo_common::Verdict;
use vaultsudo_common::session::Places;

use crate::pattern::{Base, Pattern};

/// How closely a path must follow a pattern. Doubt always goes to the stricter verdict.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// Byte for byte: for what permits.
    Exact,
    /// In any ASCII case, and also where its symlinks lead: for what restricts.
    Loose,
}

impl Fit {
    pub fn of_target(verdict: Verdict) -> Self {
        if verdict == Verdict::Allow { Self::Exact } else { Self::Loose }
    }

    /// An exception works against its rule.
    pub fn of_exception(verdict: Verdict) -> Self {
        if verdict == Verdict::Allow { Self::Loose } else { Self::Exact }
    }
}

pub(crate) struct Speller<'a> {
    places: &'a Places,
    resolve: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Most patterns share a prefix or a parent, and each look-up costs the caller system calls.
    known: HashMap<PathBuf, PathBuf>,
}

impl<'a> Speller<'a> {
    pub fn new(places: &'a Places, resolve: &'a dyn Fn(&Path) -> Option<PathBuf>) -> Self {
        Self { places, resolve, known: HashMap::default() }
    }

    /// The absolute paths that the pattern's literal prefix stands for.
    pub fn prefixes(&mut self, pattern: &Pattern, fit: Fit) -> Vec<PathBuf> {
        let base = match (pattern.base, &self.places.workspace) {
            (Base::Root, _) => Path::new("/"),
            (Base::Home, _) => self.places.home.as_path(),
            (Base::Workspace | Base::Repository, Some(workspace)) => workspace.as_path(),
            (Base::Workspace | Base::Repository, None) => return Vec::new(),
        };
        let mut written = match (pattern.base, &self.places.repository) {
            (Base::Repository, Some(repository)) => repository.as_path().to_owned(),
            (Base::Repository, None) => base.join(".git"),
            _ => base.to_owned(),
        };
        written.extend(&pattern.prefix);
        let real = (fit == Fit::Loose).then(|| self.real(&written));
        // People link a history file to /dev/null to be rid of it, not to protect /dev/null.
        let real = real.filter(|real| *real != written && real.as_os_str() != "/dev/null");
        std::iter::once(written).chain(real).collect()
    }

    /// A file that does not exist yet will appear wherever its parent leads.
    fn real(&mut self, path: &Path) -> PathBuf {
        if let Some(real) = self.known.get(path) {
            return real.clone();
        }
        let real = match ((self.resolve)(path), path.parent().zip(path.file_name())) {
            (Some(real), _) => real,
            (None, Some((parent, name))) => self.real(parent).join(name),
            (None, None) => path.to_owned(),
        };
        self.known.insert(path.to_owned(), real.clone());
        real
    }
}
