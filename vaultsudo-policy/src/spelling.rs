//! Where a pattern leads in one session: its folders filled in, and its symlinks followed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use smallvec::SmallVec;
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
    /// The value is `None` for a path with no symlink in it.
    known: HashMap<OsString, Option<PathBuf>>,
}

impl<'a> Speller<'a> {
    pub fn new(places: &'a Places, resolve: &'a dyn Fn(&Path) -> Option<PathBuf>) -> Self {
        Self { places, resolve, known: HashMap::default() }
    }

    /// The absolute paths that the pattern's literal prefix stands for.
    pub fn prefixes(&mut self, pattern: &Pattern, fit: Fit) -> SmallVec<[PathBuf; 2]> {
        let base = match (pattern.base, &self.places.workspace) {
            (Base::Root, _) => Path::new("/"),
            (Base::Home, _) => self.places.home.as_path(),
            (Base::Workspace | Base::Repository, Some(workspace)) => workspace.as_path(),
            (Base::Workspace | Base::Repository, None) => return SmallVec::new(),
        };
        let (base, git) = match (pattern.base, &self.places.repository) {
            (Base::Repository, Some(repository)) => (repository.as_path(), None),
            (Base::Repository, None) => (base, Some(".git")),
            _ => (base, None),
        };
        let mut written =
            PathBuf::with_capacity(base.as_os_str().len() + 1 + pattern.prefix.as_os_str().len());
        written.push(base);
        written.extend(git);
        written.extend(&pattern.prefix);
        let real = (fit == Fit::Loose).then(|| self.elsewhere(&written)).flatten();
        // People link a history file to /dev/null to be rid of it, not to protect /dev/null.
        let real = real.filter(|real| real.as_os_str() != "/dev/null");
        std::iter::once(written).chain(real).collect()
    }

    /// Where symlinks take this path. A file that does not exist yet will appear wherever its
    /// parent leads.
    fn elsewhere(&mut self, path: &Path) -> Option<PathBuf> {
        if let Some(real) = self.known.get(path.as_os_str()) {
            return real.clone();
        }
        let real = (self.resolve)(path)
            .or_else(|| Some(self.elsewhere(path.parent()?)?.join(path.file_name()?)))
            .filter(|real| real != path);
        self.known.insert(path.into(), real.clone());
        real
    }
}
