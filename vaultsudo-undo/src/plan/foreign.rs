//! The parts of a survey that look at names which the journal does not know.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::{Errno, Result};

use super::survey::{Live, Survey};
use super::{Act, Obstacle};
use crate::fact::{Kind, Left, NodeId, Time};
use crate::inode::{self, Stat};
use crate::model::{MAX_DEPTH, Node};
use crate::store::Record;

impl Survey<'_> {
    /// A file that lost one of several names gets it back as a link, if another is in the workspace.
    pub(super) fn find_other_names(&mut self) {
        let model = self.model;
        let lost = model.ids().filter_map(|id| {
            let it = model.node(id)?;
            let is_lost = it.names.is_empty() && !it.is_gone && it.kind != Kind::Folder;
            (is_lost && it.past.state.is_some() && !it.is_spare).then_some((it.id.inode, id))
        });
        let mut lost: HashMap<_, _> = lost.collect();
        let Some(workspace) = &self.record.about.workspace else { return };
        let mut folders = vec![workspace.as_path().to_owned()];
        while let Some(folder) = folders.pop().filter(|_| !lost.is_empty()) {
            let Ok(fd) = inode::pin(&folder) else { continue };
            for (name, number, is_folder) in inode::list(&fd).unwrap_or_default() {
                let path = || folder.join(OsStr::from_bytes(&name));
                folders.extend(is_folder.then(path));
                if let Some((id, node)) =
                    lost.get(&number).and_then(|&id| Some((id, model.node(id)?)))
                    && let Ok(stat) = Stat::at(&fd, &name[..])
                    && stat.id.is(&node.id)
                    && self.is_as_left(node, &stat, &path())
                {
                    lost.remove(&number);
                    self.steps.elsewhere.push((id, path(), stat));
                    let (stat, takes) = (Some(stat), Vec::new());
                    self.live.insert(
                        id,
                        Live { path: path(), stat, is_as_left: true, above: None, takes },
                    );
                }
            }
        }
    }

    /// A folder is removed only if all in it goes too. And what is moved back must bring along
    /// nothing but what was there: it may be going to a place whose files run code.
    pub(super) fn check_takes(&mut self) {
        let is_shared =
            std::cell::LazyCell::new(|| self.record.neighbours().iter().any(Record::is_in_use));
        let mut obstacles = Vec::new();
        for (index, step) in self.steps.all.iter().enumerate() {
            let is_live = || step.node.is_some_and(|id| self.live.contains_key(&id));
            if matches!(step.act, Act::Put { .. }) && is_live() && *is_shared {
                obstacles.push((index, Obstacle::SessionRunning));
            }
            let Act::Take { parks, .. } = step.act else { continue };
            if step.found.is_none_or(|it| it.kind != Kind::Folder) || parks && self.is_forced() {
                continue;
            }
            let node = step.node.and_then(|id| self.model.node(id));
            let is_clean = inode::pin(&step.path).and_then(|fd| match node {
                Some(node) if parks => {
                    let moved = node.past.moved.unwrap_or_default();
                    self.is_as_moved(&fd, &step.path, Some(node), moved, 0)
                }
                _ => Ok(inode::list(&fd)?.iter().all(|(name, ..)| self.is_taken(node, name))),
            });
            // Removing a locked folder fails by itself if it is not empty.
            if !is_clean.unwrap_or_else(|errno| errno == Errno::ACCESS && !parks) {
                obstacles.push((index, Obstacle::HoldsOtherFiles));
            }
        }
        obstacles.into_iter().for_each(|(step, obstacle)| self.object(step, obstacle));
    }

    fn known(&self, folder: Option<&Node>, name: &[u8]) -> Option<(NodeId, &Node)> {
        let id = folder?.slots.get(name)?.now?;
        Some((id, self.model.node(id)?))
    }

    fn is_taken(&self, folder: Option<&Node>, name: &[u8]) -> bool {
        self.known(folder, name).is_some_and(|(id, _)| self.live.contains_key(&id))
    }

    /// Whether nothing in the folder was changed after its move, except by the session.
    pub(super) fn is_as_moved(
        &self,
        fd: &OwnedFd,
        path: &Path,
        folder: Option<&Node>,
        moved: Time,
        depth: usize,
    ) -> Result<bool> {
        let is_old = |stat: &Stat, node: Option<&Node>, path: &Path| match node {
            Some(node) if node.left != Left::Untouched => self.is_as_left(node, stat, path),
            _ => self.lineage(stat.stamp).any(|it| it.changed <= moved),
        };
        let entries = inode::list(fd).and_then(|names| {
            let look = |(name, ..): (Vec<u8>, _, _)| Ok((Stat::at(fd, &name[..])?, name));
            names.into_iter().map(look).collect::<Result<Vec<_>>>()
        });
        if matches!(entries, Err(Errno::ACCESS)) {
            // Nobody can have been in it without changing its mode.
            return Ok(is_old(&Stat::of(fd)?, folder, path));
        }
        for (stat, name) in entries? {
            // The session may have changed a file by another of its names.
            let linked = || self.model.node(self.model.with_inode(&stat.id)?);
            let node = self.known(folder, &name).map(|(_, node)| node).or_else(linked);
            let path = path.join(OsStr::from_bytes(&name));
            let is_clean = match stat.kind {
                Kind::Folder => {
                    depth < MAX_DEPTH
                        && self.is_as_moved(
                            &inode::pin_at(fd, &name)?,
                            &path,
                            node,
                            moved,
                            depth + 1,
                        )?
                }
                _ => is_old(&stat, node, &path),
            };
            if !is_clean {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
