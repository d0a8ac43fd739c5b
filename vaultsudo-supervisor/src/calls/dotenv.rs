//! Writing to a `.env` that shows stand-ins. A new version is staged, or comes by a rename, and the
//! host's file gets it with the real keys. [`Keyed`](crate::guards::Keyed) has the checks.

use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, Access, AtFlags, OFlags};
use rustix::io::Errno;
use vaultsudo_common::{Action, Digest};

use super::entry::Entry;
use super::{Attempt, is_never};
use crate::drafts::Phase;
use crate::gate::{Gate, Objection, Stop};
use crate::guards::{Shown, seal};
use crate::serve::{DONE, Reply};
use crate::view::{Pinned, Stat};

/// How many of a caller's descriptors are searched for the file that it copies.
const DESCRIPTORS: i32 = 64;

impl Attempt<'_> {
    pub(super) fn shown_at(&self, entry: &Entry) -> Option<Arc<Shown>> {
        self.guards.keyed.shown(entry.path.as_deref()?, entry.found.as_ref().ok()?)
    }

    /// `access(2)`, as if there were no floor and no copy.
    pub(super) fn could_on_host(&self, file: &Pinned, access: Access) -> Result<(), Errno> {
        match self.shown_path(file) {
            Some(path) => fs::access(path, access),
            None => file.could(access),
        }
    }

    /// Performs the open if it is of such a file.
    pub(super) fn open_shown(
        &mut self,
        file: &Pinned,
        objection: &Option<Objection>,
        flags: OFlags,
    ) -> Option<Result<Reply, Stop>> {
        let is_staged = flags.intersects(OFlags::ACCMODE) && !is_never(objection);
        let path = self.shown_path(file).filter(|_| is_staged)?;
        let could = fs::access(path, Access::WRITE_OK).map_err(Stop::from);
        Some(could.and_then(|()| self.stage(path, Some(file), flags, 0, Phase::Staged)))
    }

    pub(super) fn save_shown(
        &mut self,
        entry: &Entry,
        shown: &Shown,
        content: &[u8],
    ) -> Result<Reply, Stop> {
        let path = entry.path.as_deref().ok_or(Errno::XDEV)?;
        let (old, _) = seal::read(self.views, path)?;
        let (edit, objection) = match self.guards.keyed.edit(shown, &old, content)? {
            Ok(edit) => {
                let named = self.guards.name(self.views, path);
                (Some(edit), self.guards.against_content(self.views, named, path, &old, content))
            }
            Err(objection) => (None, objection),
        };
        let mode = u32::from(entry.found?.0.stx_mode) & 0o7777;
        let permit = self.decide(objection, || {
            Ok(Action::Replace { file: entry.target()?, content: Digest::of(content), mode })
        })?;
        let edit = edit.ok_or(Errno::PERM)?;
        self.keep_and_rewrite(&edit.host, path, || edit.write(permit))?;
        self.count(Some(path), |it| &mut it.changed);
        Ok(DONE)
    }

    /// As editors save. The file keeps its inode and mode, and the other is deleted.
    pub(super) fn rename_onto_shown(
        &mut self,
        from: &Entry,
        to: &Entry,
        shown: &Shown,
    ) -> Result<Reply, Stop> {
        let (source, moved) = (from.path.as_deref().ok_or(Errno::XDEV)?, from.found?);
        from.not_mounted_on().and_then(|()| from.could_change())?;
        // One request cannot stand for both ends.
        let objection = self.guards.removal(self.views, source, &moved);
        let permit = Gate::new(None).decide(objection, || Err(Errno::XDEV))?;
        let (content, _) = seal::read(self.views, source)?;
        self.save_shown(to, shown, &content)?;
        self.keep_and_remove(from, &|| false, || {
            from.folder
                .with(permit, |folder| fs::unlinkat(folder, &from.name[..], AtFlags::empty()))
        })?;
        self.guards.scratch.forget(source, &moved);
        self.count(Some(source), |it| &mut it.renamed);
        Ok(DONE)
    }

    /// A program that copies a file opens that first. This only spares the user a broken project,
    /// so a guess will do.
    pub(super) fn against_copying_keys(&self, to: &Path) -> Option<Objection> {
        let keyed = &self.guards.keyed;
        let is_copy =
            |fd| self.caller.descriptor(fd).and_then(Stat::of).is_ok_and(|it| keyed.is_copy(&it));
        keyed.against_copy(to, || (0..DESCRIPTORS).any(is_copy))
    }

    pub(super) fn against_moving_keys(&self, from: &Path, to: &Path) -> Option<Objection> {
        let keyed = &self.guards.keyed;
        keyed.against_copy(to, || keyed.has_stand_in(&seal::present(self.views, from)))
    }

    fn shown_path<'f>(&self, file: &'f Pinned) -> Option<&'f Path> {
        file.path().filter(|path| self.guards.keyed.shown(path, &file.stat).is_some())
    }
}
