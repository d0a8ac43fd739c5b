//! What policy has against changing a file. Inside a writable zone this is the only wall.

mod git;
mod links;
mod moves;
mod scratch;
mod seal;
mod survey;

use std::path::Path;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};
use vaultsudo_common::action::Target;
use vaultsudo_common::{Action, Verdict};
use vaultsudo_policy::Policy;

pub use self::moves::Arrivals;
pub use self::scratch::{Scratch, is_scratch_top};
pub use self::survey::{Sighting, survey};
use crate::gate::{Objection, strictest};
use crate::view::{Stat, Views};

pub struct Guards {
    pub policy: Arc<Policy>,
    pub scratch: Scratch,
    links: links::Census,
    /// When the session began, on the clock that stamps files.
    began: u64,
}

impl Guards {
    pub fn new(policy: Arc<Policy>, scratch: Scratch) -> Self {
        let now = clock_gettime(ClockId::Realtime);
        let began = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        Self { policy, scratch, links: links::Census::default(), began }
    }

    /// Against changing what this name leads to, or putting something there.
    pub fn name(&mut self, views: &Views, path: &Path) -> Option<Objection> {
        let ours = self.scratch.owns(views, path);
        let against = |path: &Path| Objection::of(self.policy.cursor(path).write(ours));
        strictest([against(path), git::under_dot_git(views, path).and_then(|path| against(&path))])
    }

    /// Against changing this inode, by whichever of its names.
    pub fn file(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        let by_name = self.name(views, path);
        if stat.is_folder() || stat.0.stx_nlink <= 1 {
            return by_name;
        }
        let zones = self.policy.zones();
        let zones = zones.iter().map(|zone| zone.as_path()).chain(scratch::top(path));
        let names = self.links.names(views, stat, zones);
        let reason = "the file has another name outside the workspace, and would change there too";
        let unknown = Objection::own(Verdict::Ask, "hard-link", reason)
            .filter(|_| names.len() != stat.0.stx_nlink as usize);
        strictest([by_name, strictest(names.iter().map(|name| self.name(views, name))), unknown])
    }

    /// Against taking this name away. A guarded file that the session made guards nothing yet.
    pub fn removal(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        // A folder can go only when it is empty.
        let spare = stat.is_folder() || stat.identity().born.0 > self.began;
        let by_name = self.name(views, path).filter(|o| o.guard.is_none() || !spare);
        strictest([by_name, self.whole(path)])
    }

    /// Against moving this away. A guarded folder may have anything in it.
    pub fn departure(&mut self, views: &Views, path: &Path, stat: &Stat) -> Option<Objection> {
        match stat.kind() {
            FileType::Directory => strictest([self.name(views, path), self.whole(path)]),
            FileType::Socket => self.placing(views, path, FileType::Socket),
            _ => self.removal(views, path, stat),
        }
    }

    /// Against deleting or moving this folder as a whole.
    pub fn whole(&self, path: &Path) -> Option<Objection> {
        self.policy.cursor(path).remove().and_then(Objection::of)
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
