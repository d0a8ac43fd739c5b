//! Making a folder, a symlink, a FIFO or a socket's name.

use std::os::fd::OwnedFd;

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;
use vaultsudo_common::action::Target;
use vaultsudo_common::{Action, Bytes};

use super::Attempt;
use super::entry::Entry;
use crate::call::{At, New};
use crate::gate::{Permit, Stop, strictest};
use crate::guards::{Arrivals, against_mode};
use crate::serve::{DONE, Reply};

impl Attempt<'_> {
    pub(super) fn make(&mut self, at: &At, new: &New) -> Result<Reply, Stop> {
        let node = match new {
            New::Node { mode } => node_kind(*mode)?,
            New::Folder { .. } | New::Symlink { .. } => FileType::Unknown,
        };
        let entry = self.entry(at)?;
        if matches!(node, FileType::CharacterDevice | FileType::BlockDevice) {
            entry.could_take_a_file()?;
            return Err(Errno::PERM.into());
        }
        if matches!(new, New::Folder { .. }) && self.leads_to_a_cache(&entry) {
            return self.make_for_cache(&entry);
        }
        let permit = self.pass_to_make(&entry, new)?;
        let name = &entry.name[..];
        let make = |folder: &OwnedFd| match new {
            New::Folder { mode } => fs::mkdirat(folder, name, Mode::from_raw_mode(*mode)),
            New::Node { mode } => fs::mknodat(folder, name, node, Mode::from_raw_mode(*mode), 0),
            New::Symlink { points_to } => fs::symlinkat(&points_to[..], folder, name),
        };
        let kind = match new {
            New::Folder { .. } => FileType::Directory,
            New::Node { .. } => node,
            New::Symlink { .. } => FileType::Symlink,
        };
        self.keep_and_make(&entry, kind.into(), || entry.folder.with(permit, make))?;
        self.made(&entry);
        self.count(entry.path.as_deref(), |it| &mut it.created);
        Ok(DONE)
    }

    pub(super) fn pass_to_make(&mut self, entry: &Entry, new: &New) -> Result<Permit, Stop> {
        // `mkdir -p` tries every folder on its way.
        if entry.found.is_ok() {
            return Err(Errno::EXIST.into());
        }
        let mut arrivals = Arrivals::new(self.gate.holds_approval());
        if let Some(path) = &entry.path {
            arrivals.object(match new {
                // An empty folder runs no code.
                New::Folder { .. } => {
                    self.guards.name(self.views, path).filter(|o| o.guard.is_none())
                }
                New::Node { mode } => strictest([
                    self.guards.placing(self.views, path, FileType::from_raw_mode(*mode)),
                    against_mode(*mode),
                ]),
                New::Symlink { .. } => self.guards.placing(self.views, path, FileType::Symlink),
            });
        }
        let permit = self.pass_new_name(entry, arrivals, |file| match *new {
            New::Folder { mode } => Action::MakeFolder { file, mode },
            New::Node { mode } => Action::MakeNode { file, mode },
            New::Symlink { ref points_to } => {
                Action::Symlink { file, points_to: Bytes(points_to.clone()) }
            }
        })?;
        self.memory.umasks.adopt(self.caller)?;
        Ok(permit)
    }

    /// The gate for a name that does not exist yet, which may also finish a repository.
    pub(super) fn pass_new_name(
        &mut self,
        entry: &Entry,
        mut arrivals: Arrivals,
        describe: impl FnOnce(Target) -> Action,
    ) -> Result<Permit, Stop> {
        if let Some(path) = &entry.path {
            self.guards.completion(self.views, path, &mut arrivals)?;
        }
        let objection = arrivals.objection();
        if entry.vacant().is_ok() && self.is_optional(entry, &objection) {
            return Err(Errno::ACCESS.into());
        }
        self.decide(objection, || {
            if !arrivals.is_never() {
                entry.vacant().and_then(|()| entry.could_change())?;
            }
            let file = entry.target()?;
            Ok(match arrivals.content() {
                Some(content) => Action::MakeRepository { file, content },
                None => describe(file),
            })
        })
    }

    /// Call when the session has put something new at this name.
    pub(super) fn made(&mut self, entry: &Entry) {
        if let Some(path) = &entry.path {
            self.guards.scratch.claim(self.views, path);
        }
    }
}

fn node_kind(mode: u32) -> Result<FileType, Errno> {
    match (mode & libc::S_IFMT, FileType::from_raw_mode(mode)) {
        (0, _) => Ok(FileType::RegularFile),
        (_, FileType::Directory) => Err(Errno::PERM),
        (_, FileType::Symlink | FileType::Unknown) => Err(Errno::INVAL),
        (_, kind) => Ok(kind),
    }
}
