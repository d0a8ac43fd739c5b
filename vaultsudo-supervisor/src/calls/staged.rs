//! Writing to a checked file. What matters is the content, which is not known at `open`. So the
//! writer gets a file in memory, and its last close is a call of its own: a [`Commit`].

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use vaultsudo_common::rule::Guard;
use vaultsudo_common::{Action, Digest};

use super::open::{WALKED, descriptor};
use super::{Attempt, is_never};
use crate::drafts::Draft;
use crate::gate::{Objection, Stop, strictest};
use crate::guards::{against_mode, seal};
use crate::serve::{DONE, Reply};
use crate::sys::io_errno;
use crate::view::{Pinned, Stat};
use crate::walk::Last;

/// A finished new version of a file.
pub struct Commit {
    pub draft: std::sync::Arc<Draft>,
    pub content: Vec<u8>,
    pub metadata: std::fs::Metadata,
}

impl Attempt<'_> {
    /// Whether some content could pass this objection with no question. Where none could, it is
    /// better to ask at once, since a refusal can then still fail the call.
    pub(super) fn stages(&self, objection: &Option<Objection>) -> bool {
        let is_git = || self.caller.link("exe").is_ok_and(|exe| exe.as_path().ends_with("git"));
        !self.gate.holds_approval()
            && objection
                .as_ref()
                .and_then(|o| o.guard)
                .is_some_and(|guard| guard != Guard::Name || is_git())
    }

    /// `existing` is the file at `path`. With none, `mode` is the new one's.
    pub(super) fn stage(
        &mut self,
        path: &Path,
        existing: Option<&Pinned>,
        flags: OFlags,
        mode: u32,
    ) -> Result<Reply, Stop> {
        let mut file = File::from(fs::memfd_create("staged", MemfdFlags::CLOEXEC)?);
        if existing.is_some() && !flags.contains(OFlags::TRUNC) {
            file.write_all(&seal::read(self.views, path)?.0).map_err(io_errno)?;
        }
        let mode = match existing {
            Some(existing) => existing.stat.0.stx_mode.into(),
            None => mode & !self.memory.umasks.of(self.caller)?,
        };
        let file = OwnedFd::from(file);
        let writer = self.views.reopen(&file, flags - WALKED)?;
        let reader = File::from(self.views.reopen(&file, OFlags::RDONLY)?);
        fs::fchmod(&writer, Mode::from_raw_mode(mode))?;
        // The kernel lets go of this at the last close, which is how the close is noticed.
        fs::flock(&writer, FlockOperation::LockExclusive)?;
        self.supervisor.drafts.begin(self.supervisor, *self.trap, self.caller, path, reader)?;
        Ok(descriptor(writer, flags))
    }

    pub(super) fn commit(&mut self, commit: &Commit) -> Result<Reply, Stop> {
        use std::os::unix::fs::MetadataExt;
        let Commit { draft, content, metadata } = commit;
        let (path, mode) = (draft.path.as_path(), metadata.mode() & 0o7777);
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let last = Last {
            folder: self.views.open(folder)?,
            name: name.as_encoded_bytes().into(),
            slash: false,
        };
        let found = Stat::at(&last.folder, name);
        let entry = self.locate_entry(last, found)?;
        entry.not_mounted_on()?;

        let old = seal::read(self.views, path).map(|file| file.0).unwrap_or_default();
        let objection = self.guards.name(self.views, path);
        let objection = self.guards.against_content(objection, path, &old, content);
        let objection = strictest([objection, against_mode(mode)]);
        let never = is_never(&objection);
        let permit = self.decide(objection, || {
            if !never {
                entry.could_change()?;
            }
            Ok(Action::Replace { file: entry.target()?, content: Digest::of(content), mode })
        })?;
        entry.folder.with(permit, |folder| seal::replace(folder, name, content, metadata))?;
        self.made(&entry);
        Ok(DONE)
    }
}
