//! Finds the node that a path leads to, and notices what was changed from outside.

use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use vaultsudo_common::Bytes;

use super::Recorder;
use crate::fact::*;
use crate::gist;
use crate::inode::{Spot, Stat, open_to_read};

const PACKAGES: &[u8] = b"node_modules";
const TAG: &str = "CACHEDIR.TAG";
const SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

type Named = (Place, Option<NodeId>);

impl Recorder {
    /// A version from outside that the session is about to destroy gets a checkpoint of its own.
    pub(super) fn identify<const N: usize>(&mut self, spots: [&Spot; N]) -> io::Result<[Named; N]> {
        let mut all = std::array::from_fn(|_| (Place { folder: ROOT, name: Vec::new() }, None));
        for (spot, named) in spots.into_iter().zip(&mut all) {
            self.is_disturbed = false;
            *named = self.name(spot)?;
            if self.is_disturbed && !gist::is_in_git(spot.path) && !self.is_rebuildable(spot.path) {
                let name = Bytes::from(spot.name());
                let _ = self.checkpoint_if_changed(&format!("after {name} was changed outside"));
            }
        }
        Ok(all)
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
        let (node, is_spare) = (self.model.next, is_marked || self.node(folder)?.is_spare);
        self.note(Fact::Met { node, id, kind, is_spare }).map(|()| node)
    }

    fn is_marked(&self, folder: &Path) -> bool {
        let workspace = &self.record().about.workspace;
        let has_tag = || {
            let mut start = [0; SIGNATURE.len()];
            open_to_read(&folder.join(TAG)).is_ok_and(|mut tag| tag.read_exact(&mut start).is_ok())
                && start == *SIGNATURE
        };
        !workspace.as_ref().is_some_and(|it| it.as_path().starts_with(folder))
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
