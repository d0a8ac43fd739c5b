//! Finds the node that a path leads to, and notices what was changed from outside.

use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use vaultsudo_common::Bytes;

use super::Recorder;
use crate::fact::*;
use crate::gist;
use crate::inode::{Spot, Stat, open_to_read};

pub(super) const PACKAGES: &[u8] = b"node_modules";
pub(super) const TAG: &str = "CACHEDIR.TAG";
const SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

type Named = (Place, Option<NodeId>);

impl Recorder {
    pub(super) fn identify<const N: usize>(&mut self, spots: [&Spot; N]) -> io::Result<[Named; N]> {
        let mut all = std::array::from_fn(|_| (Place { folder: ROOT, name: Vec::new() }, None));
        for (spot, named) in spots.into_iter().zip(&mut all) {
            self.is_disturbed = false;
            *named = self.name(spot)?;
            self.guard_outside_work(spot, named.1)?;
        }
        Ok(all)
    }

    /// A version from outside that the session is about to destroy gets a checkpoint of its own,
    /// however many the session has used up.
    pub(super) fn guard_outside_work(
        &mut self,
        spot: &Spot,
        node: Option<NodeId>,
    ) -> io::Result<()> {
        let is_at_risk = std::mem::take(&mut self.is_disturbed) && self.model.is_dirty;
        // The node says it, since the session chooses the name that it comes by.
        if is_at_risk && node.and_then(|it| self.model.node(it)).is_some_and(|it| !it.is_spare) {
            let name = Bytes::from(spot.name());
            self.take_checkpoint(&format!("after {name} was changed outside"))?;
        }
        Ok(())
    }

    fn name(&mut self, spot: &Spot) -> io::Result<Named> {
        let folder = self.reach(spot.path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        let place = Place { folder, name: spot.name().into() };
        let slot = self.model.slot(folder, &place.name);
        let known = slot.and_then(|it| it.now);
        let node =
            spot.found.map(|found| self.recognise(known, &place, spot, &found)).transpose()?;
        if node != known {
            slot.map(|_| self.disturbed()).transpose()?;
            self.note(Fact::Saw { place: place.clone(), node })?;
        }
        Ok((place, node))
    }

    /// A folder goes by its path alone.
    fn recognise(
        &mut self,
        known: Option<NodeId>,
        place: &Place,
        spot: &Spot,
        found: &Stat,
    ) -> io::Result<NodeId> {
        let Stat { id, kind, links, .. } = *found;
        let alike = known.and_then(|node| Some((node, self.model.node(node)?)));
        let node = match alike.filter(|(_, it)| it.kind == kind) {
            Some((node, _)) if kind == Kind::Folder => return Ok(node),
            Some((node, it)) if it.id.is(&id) => node,
            Some((node, it)) if it.gist.is_some() && it.gist == gist::of(spot.path) => {
                self.note(Fact::Met { node, id, kind, is_spare: false })?;
                return Ok(node);
            }
            _ => {
                // One whose known names are all gone may be down to its last.
                let has_others = |node: &NodeId| {
                    links > 1 || self.model.node(*node).is_some_and(|it| it.names.is_empty())
                };
                match self.model.with_inode(&id).filter(has_others) {
                    Some(node) => node,
                    None => return self.meet(place.folder, spot.path, id, kind),
                }
            }
        };
        self.check_untouched(node, spot).map(|()| node)
    }

    pub(super) fn check_untouched(&mut self, node: NodeId, spot: &Spot) -> io::Result<()> {
        let is_changed = match self.node(node)?.left {
            Left::At(stamp) => spot.stat()?.stamp != stamp,
            Left::By(time) => spot.stat()?.stamp.changed > time,
            Left::Untouched | Left::Open => false,
        };
        if is_changed {
            self.disturbed()?;
            self.note(Fact::Meddled { node })?;
        }
        Ok(())
    }

    fn disturbed(&mut self) -> io::Result<()> {
        self.is_disturbed = true;
        match self.is_strict {
            true => Err(io::Error::other("it was changed after the plan was made")),
            false => Ok(()),
        }
    }

    fn reach(&mut self, folder: &Path) -> io::Result<NodeId> {
        let (bytes, mut node, mut end) = (folder.as_os_str().as_bytes(), ROOT, 0);
        for name in bytes.split(|&byte| byte == b'/') {
            end += name.len() + 1;
            if name.is_empty() {
                continue;
            }
            let is_folder = |it: &NodeId| self.node(*it).is_ok_and(|it| it.kind == Kind::Folder);
            node = match self.model.slot(node, name).and_then(|it| it.now).filter(is_folder) {
                Some(known) => known,
                None => {
                    let path = Bytes::from(&bytes[..end - 1]);
                    let met = self.meet(node, path.as_path(), Id::default(), Kind::Folder)?;
                    let place = Place { folder: node, name: name.into() };
                    self.note(Fact::Saw { place, node: Some(met) }).map(|()| met)?
                }
            };
        }
        Ok(node)
    }

    /// Whether it can be rebuilt is settled here, before the session has changed anything about
    /// it. So no tag and no move into `node_modules` makes an old file cheap to lose.
    fn meet(&mut self, folder: NodeId, path: &Path, id: Id, kind: Kind) -> io::Result<NodeId> {
        let is_marked = kind == Kind::Folder && self.is_marked(path);
        // No checkpoint has a folder that was made since the last, nor so what was put in it.
        self.is_disturbed |= self.node(folder)?.made_in == Some(self.model.epoch);
        let (node, is_spare) = (self.model.next, is_marked || self.node(folder)?.is_spare);
        self.note(Fact::Met { node, id, kind, is_spare }).map(|()| node)
    }

    pub(super) fn holds_workspace(&self, folder: &Path) -> bool {
        self.record().about.workspace.as_ref().is_some_and(|it| it.as_path().starts_with(folder))
    }

    fn is_marked(&self, folder: &Path) -> bool {
        let has_tag = || {
            let mut start = [0; SIGNATURE.len()];
            open_to_read(&folder.join(TAG)).is_ok_and(|mut tag| tag.read_exact(&mut start).is_ok())
                && start == *SIGNATURE
        };
        !self.holds_workspace(folder)
            && (folder.file_name().is_some_and(|name| name.as_bytes() == PACKAGES) || has_tag())
    }

    pub(super) fn spare_for_new(&mut self, place: &Place, kind: Kind) -> io::Result<bool> {
        if place.name == TAG.as_bytes() && self.node(place.folder)?.past.is_born {
            self.note(Fact::Spare { node: place.folder })?;
        }
        Ok(self.node(place.folder)?.is_spare || kind == Kind::Folder && place.name == PACKAGES)
    }

    /// Whether this is, or is in, a folder that is marked as rebuildable.
    pub fn is_rebuildable(&self, path: &Path) -> bool {
        let mut node = ROOT;
        for (depth, name) in path.iter().enumerate().skip(1) {
            let Some(next) = self.model.slot(node, name.as_bytes()).and_then(|it| it.now) else {
                let unknown = path.iter().count() - depth;
                return self.model.node(node).is_some_and(|it| it.is_spare)
                    || path.ancestors().take(unknown).any(|folder| self.is_marked(folder));
            };
            node = next;
        }
        self.model.node(node).is_some_and(|it| it.is_spare)
    }
}
