//! What policy has against changing a file. Inside a writable zone this is the only wall.

mod git;
mod history;
mod keyed;
mod keys;
mod links;
mod moves;
mod scratch;
pub mod seal;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use vaultsudo_common::action::Target;
use vaultsudo_common::rule::Guard;
use vaultsudo_common::{Action, Bytes, Verdict};
use vaultsudo_policy::Policy;

pub use self::git::is_loose_object;
use self::history::History;
pub use self::keyed::{Keyed, Shown};
pub use self::moves::Arrivals;
pub use self::scratch::{Scratch, is_scratch_top};
pub use self::survey::{Sighting, survey};
use crate::gate::{Objection, Versions, strictest};
use crate::undo::Undo;
use crate::view::{Stat, Views};

pub const HARD_LINK: &str = "hard-link";

pub struct Guards {
    pub policy: Arc<Policy>,
    pub scratch: Scratch,
    links: links::Census,
    pub history: History,
    pub keyed: Keyed,
    pub held: crate::elevated::Held,
    pub undo: Undo,
}

impl Guards {
    pub fn new(
        policy: Arc<Policy>,
        scratch: Scratch,
        undo: Undo,
        workspace: Option<&Bytes>,
    ) -> Self {
        let history = History::begin(workspace.map(|path| path.as_path().into()));
        Self {
            policy,
            scratch,
            links: links::Census::default(),
            history,
            keyed: Keyed::default(),
            held: Default::default(),
            undo,
        }
    }

    /// Against changing what this name leads to, or putting something there.
    pub fn name(&mut self, views: &Views, path: &Path) -> Option<Objection> {
        let ours = self.scratch.owns(views, path);
        let against = |path: &Path| Objection::of(self.policy.cursor(path).write(ours));
        let as_git = git::under_dot_git(views, path).and_then(|path| against(&path));
        strictest([against(path), as_git, self.held.against(path)])
    }

    /// Against changing this inode, by whichever of its names.
    pub fn file(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        let by_name = self.name(views, path);
        if stat.is_folder() || stat.0.stx_nlink <= 1 || crate::elevated::is_sudo() {
            return by_name;
        }
        let by_name = strictest([by_name, self.held.against_inode(views, stat)]);
        let names = self.names(views, path, stat);
        let reason = "the file has another name outside the workspace, and would change there too";
        let unknown = Objection::own(Verdict::Ask, HARD_LINK, reason)
            .filter(|_| names.len() != stat.0.stx_nlink as usize);
        strictest([by_name, strictest(names.iter().map(|name| self.name(views, name))), unknown])
    }

    /// Those of the file's names that are in the zones.
    pub fn names(&mut self, views: &Views, path: &Path, stat: &Stat) -> Vec<PathBuf> {
        let zones = self.policy.zones();
        let zones = zones.iter().map(|zone| zone.as_path()).chain(scratch::top(path));
        self.links.names(views, stat, zones)
    }

    /// What is left of the objection to a name, for this new content in place of the old.
    pub fn against_content(
        &mut self,
        views: &Views,
        objection: Option<Objection>,
        path: &Path,
        old: &[u8],
        new: &[u8],
    ) -> Option<Objection> {
        let objection = objection?;
        let harmless = match objection.guard {
            Some(Guard::GitConfig) => git::is_harmless_change(old, new),
            Some(Guard::Keys) => keys::is_harmless_change(&objection.keys, path, old, new),
            Some(Guard::Name) | None => false,
        };
        let known = objection.guard.is_some() && self.was_committed(views, path, new);
        let versions =
            || vec![Arc::new(Versions { path: path.into(), old: old.into(), new: new.into() })];
        (!harmless && !known).then(|| Objection { versions: versions(), ..objection })
    }

    /// Git checks nothing out into a repository's own folder, whatever that is called.
    fn was_committed(&mut self, views: &Views, path: &Path, content: &[u8]) -> bool {
        git::under_dot_git(views, path).is_none()
            && self.history.holds(path, self.scratch.holds_copy(views, path), content)
    }

    /// Against taking this name away.
    pub fn removal(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        let by_name = self.name(views, path).filter(|objection| {
            let Some(guard) = objection.guard else { return true };
            let content = || seal::read(views, path).map(|file| file.0);
            // A folder can go only when it is empty. A settings file may hold restrictions.
            let idle = match guard {
                Guard::Keys => content()
                    .is_ok_and(|old| keys::is_harmless_change(&objection.keys, path, &old, b"")),
                Guard::Name | Guard::GitConfig => self.history.is_new(stat),
            };
            !(stat.is_folder()
                || idle
                || content().is_ok_and(|old| self.was_committed(views, path, &old)))
        });
        strictest([by_name, self.whole(path), self.vital(path)])
    }

    /// Against deleting this folder with all that is in it.
    pub fn wipe(&self, top: &Path) -> Option<Objection> {
        strictest([self.whole(top), self.vital(top), self.vital(&top.join(".git"))])
    }

    pub fn is_in_history(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.history.is_old_repository(folder))
    }

    /// Against taking away a repository that was there before the session, or what makes it one.
    pub fn vital(&self, path: &Path) -> Option<Objection> {
        let name = path.file_name()?;
        let part = ["HEAD", "objects", "refs"].iter().any(|part| name == *part);
        self.history.is_old_repository(if part { path.parent()? } else { path }).then_some(())?;
        Objection::own(Verdict::Never, "git-history", "this repository is older than the session")
    }

    /// Against moving this away. A guarded folder may have anything in it.
    pub fn departure(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        match stat.kind() {
            FileType::Directory => {
                strictest([self.name(views, path), self.whole(path), self.vital(path)])
            }
            FileType::Socket => self.placing(views, path, FileType::Socket),
            _ => self.removal(views, path, stat),
        }
    }

    /// Against deleting or moving this folder as a whole.
    pub fn whole(&self, path: &Path) -> Option<Objection> {
        let by_rule = self.policy.cursor(path).remove().and_then(Objection::of);
        strictest([by_rule, self.keyed.against_removal(path)])
    }

    /// Against a symlink here, which would also decide where the names beneath it lead.
    fn symlink(&mut self, views: &Views, path: &Path) -> Option<Objection> {
        let beneath = self.policy.cursor(path).beneath().and_then(Objection::of);
        strictest([self.name(views, path), beneath, self.socket(path)])
    }

    /// Against a socket coming to or leaving a name that a `connect` rule restricts. The user's own
    /// clients would come to the first, and the second would no longer be under its rule.
    fn socket(&self, path: &Path) -> Option<Objection> {
        let socket = Target { path: path.into(), folder: None, object: None };
        let ruling = self.policy.judge(&Action::ConnectUnix { socket });
        Objection::of(ruling).filter(|_| !ruling.is_default())
    }

    /// Against a file of this kind being put at this name.
    pub fn placing(&mut self, views: &Views, path: &Path, kind: FileType) -> Option<Objection> {
        match kind {
            FileType::Symlink => self.symlink(views, path),
            FileType::Socket => strictest([self.name(views, path), self.socket(path)]),
            _ => self.name(views, path),
        }
    }

    pub fn any_name(&mut self, views: &Views, stat: &Stat) -> Option<PathBuf> {
        self.links.any_name(views, stat, &self.policy.zones())
    }

    pub fn renamed(&mut self) {
        self.links.outdate();
    }

    pub fn linked(&mut self, stat: &Stat, from: &Path, to: &Path) {
        self.links.record(stat, from, to);
    }
}

/// A set-id file that root owns gives root to whoever runs it outside.
pub fn against_mode(mode: u32) -> Option<Objection> {
    if mode & 0o6000 == 0 || !rustix::process::geteuid().is_root() {
        return None;
    }
    Objection::own(Verdict::Ask, "set-id", "whoever runs this file would get root's rights")
}
