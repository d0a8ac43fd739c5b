//! A commit, a branch or an index from outside stays, and rests on objects that the session added.
//! Taking those away would leave the repository corrupt.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::survey::Survey;
use super::{Act, Obstacle};
use crate::fact::ROOT;
use crate::inode;
use crate::model::Node;

/// The outermost, which also has the objects of submodules and of LFS.
pub fn git_folder(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|it| it.as_os_str().as_bytes().ends_with(b".git")).last()
}

impl Survey<'_> {
    pub(super) fn spare_history(&mut self) {
        let mut additions: HashMap<PathBuf, Vec<usize>> = HashMap::new();
        let mut shared = HashSet::new();
        for (index, step) in self.steps.all.iter().enumerate() {
            if step.obstacle == Some(Obstacle::ChangedOutside) {
                shared.extend(git_folder(&step.path).map(Path::to_owned));
            }
            if let Act::Take { place, parks: false } = &step.act
                && self.model.slot(place.folder, &place.name).is_some_and(|it| it.before.is_none())
                && let Some(git) = git_folder(&step.path)
            {
                additions.entry(git.into()).or_default().push(index);
            }
        }
        for (git, takes) in additions {
            if !shared.contains(&git) && !self.was_used_outside(&git) {
                continue;
            }
            // Of a repository that the session made, the objects alone would be of no use.
            let is_new = takes.iter().any(|&it| self.steps.all[it].path == git);
            for take in takes {
                let inner = self.steps.all[take].path.strip_prefix(&git);
                if is_new || inner.is_ok_and(|it| it.iter().any(|name| name == "objects")) {
                    self.object(take, Obstacle::Needed);
                }
            }
        }
    }

    /// What cannot be looked into is the session's doing, and git could not have used it.
    fn was_used_outside(&self, git: &Path) -> bool {
        let is_as_left =
            |fd| self.is_as_moved(&fd, git, self.at(git), self.record.about.started, 0);
        inode::pin(git).and_then(is_as_left) == Ok(false)
    }

    fn at(&self, path: &Path) -> Option<&Node> {
        let down = |folder, name: &std::ffi::OsStr| self.model.slot(folder, name.as_bytes())?.now;
        self.model.node(path.iter().skip(1).try_fold(ROOT, down)?)
    }
}
