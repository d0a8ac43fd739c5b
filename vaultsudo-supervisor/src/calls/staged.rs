//! Writing to a checked file. What matters is the content, which is not known at `open`. So the
//! writer gets a file in memory, and its last close is a call of its own: a [`Commit`].

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use vaultsudo_common::rule::Guard;
use vaultsudo_common::{Action, Digest};
use vaultsudo_undo::Kind;

use super::Attempt;
use super::entry::Entry;
use super::open::{WALKED, descriptor};
use crate::drafts::{Draft, Phase};
use crate::gate::{Objection, Stop, strictest};
use crate::guards::{Arrivals, against_mode, seal};
use crate::serve::{DONE, Reply};
use crate::sys::io_errno;
use crate::view::{Pinned, Stat};
use crate::walk::Last;

/// A finished new version of a file.
pub struct Commit {
    pub draft: Arc<Draft>,
    pub content: Vec<u8>,
    pub metadata: Metadata,
}

impl Attempt<'_> {
    /// Whether some content could pass this objection with no question. Where none could, it is
    /// better to ask at once, since a refusal can then still fail the call.
    pub(super) fn stages(&self, objection: &Option<Objection>) -> bool {
        let is_git = || self.caller.runs(&["git"]);
        let guard = objection.as_ref().and_then(|objection| objection.guard);
        !self.gate.holds_approval() && guard.is_some_and(|guard| guard != Guard::Name || is_git())
    }

    /// `existing` is the file at `path`. With none, `mode` is the new one's.
    pub(super) fn stage(
        &mut self,
        path: &Path,
        existing: Option<&Pinned>,
        flags: OFlags,
        mode: u32,
        phase: Phase,
    ) -> Result<Reply, Stop> {
        let mut file = File::from(fs::memfd_create("staged", MemfdFlags::CLOEXEC)?);
        let mut base = None;
        if existing.is_some() && !flags.contains(OFlags::TRUNC) {
            let (content, _) = seal::read(self.views, path)?;
            file.write_all(&content).map_err(io_errno)?;
            base = Some(Digest::of(&content));
        }
        let mode = match existing {
            Some(existing) => existing.stat.0.stx_mode.into(),
            None => mode & !self.memory.umasks.of(self.caller)?,
        };
        let file = OwnedFd::from(file);
        let writer = self.views.reopen(&file, flags - WALKED)?;
        let reader = File::from(self.views.reopen(&file, OFlags::RDONLY)?);
        fs::fchmod(&writer, Mode::from_raw_mode(mode))?;
        // The kernel lets go of this at the last close, which is how the close is noticed. A
        // temporary file goes without, since a second descriptor of it may want a lock.
        if phase == Phase::Staged {
            fs::flock(&writer, FlockOperation::LockExclusive)?;
        }
        self.supervisor.drafts.begin(
            self.supervisor,
            *self.trap,
            self.caller,
            path,
            (reader, base),
            phase,
        )?;
        Ok(descriptor(writer, flags))
    }

    pub(super) fn commit(&mut self, commit: &Commit) -> Result<Reply, Stop> {
        let Commit { draft, content, metadata } = commit;
        // It was displaced between its last close and now.
        if draft.is_claimed() {
            return Ok(DONE);
        }
        let path = &draft.path();
        // Putting it in place would erase what another writer has added since.
        if draft.base.is_some_and(|base| base != Digest::of(&seal::present(self.views, path))) {
            return if draft.base == Some(Digest::of(content)) {
                Ok(DONE)
            } else {
                Err(Errno::STALE.into())
            };
        }
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let last = Last {
            folder: self.views.open(folder)?,
            name: name.as_encoded_bytes().into(),
            slash: false,
        };
        let found = Stat::at(&last.folder, name);
        let entry = self.locate_entry(last, found)?;
        self.put_in_place(&entry, content, metadata)
    }

    pub(super) fn put_in_place(
        &mut self,
        entry: &Entry,
        content: &[u8],
        metadata: &Metadata,
    ) -> Result<Reply, Stop> {
        if let Some(shown) = self.shown_at(entry) {
            return self.save_shown(entry, &shown, content);
        }
        let path = entry.path.as_deref().ok_or(Errno::XDEV)?;
        let (name, mode) = (OsStr::from_bytes(&entry.name), metadata.mode() & 0o7777);
        entry.not_mounted_on()?;

        let old = seal::present(self.views, path);
        let objection = self.guards.name(self.views, path);
        let objection = self.guards.against_content(self.views, objection, path, &old, content);
        let mut arrivals = Arrivals::new(self.gate.holds_approval());
        arrivals.object(strictest([objection, against_mode(mode)]));
        arrivals.object(self.guards.keyed.against_saving(path, content));
        self.guards.completion(self.views, path, &mut arrivals)?;
        if arrivals.content().is_some() {
            // One request cannot stand for both this content and a new repository's.
            return Err(Errno::PERM.into());
        }
        let never = arrivals.is_never();
        let permit = self.decide(arrivals.objection(), || {
            if !never {
                entry.could_change()?;
            }
            Ok(Action::Replace { file: entry.target()?, content: Digest::of(content), mode })
        })?;
        let replace = |folder: &OwnedFd| seal::replace(folder, name, content, metadata);
        self.keep_and_make(entry, Kind::File, || entry.folder.with(permit, replace))?;
        self.made(entry);
        match entry.found {
            Ok(_) => self.count(Some(path), |it| &mut it.changed),
            Err(_) => self.count(Some(path), |it| &mut it.created),
        }
        Ok(DONE)
    }
}
