//! A name in a pinned folder, and the descriptors that a permitted call goes through.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, Access, AtFlags, CWD};
use rustix::io::{Errno, Result};
use vaultsudo_common::action::Target;

use super::Attempt;
use crate::call::At;
use crate::gate::Permit;
use crate::view::{Footing, Pinned, Stat, by_descriptor};
use crate::walk::{Last, beside, is_dots};

pub struct Entry {
    pub folder: Pinned,
    /// As the kernel is given it: one component, and the caller's trailing slash.
    pub name: Vec<u8>,
    /// `None` where no change can reach the host: in a private folder, and for `.` and `..`, which
    /// the kernel refuses to make, move or delete.
    pub path: Option<PathBuf>,
    pub found: Result<Stat>,
}

impl Attempt<'_> {
    pub(super) fn entry(&mut self, at: &At) -> Result<Entry> {
        let last = self.walk().last(at)?;
        let found = Stat::at(&last.folder, &last.name[..]);
        self.locate_entry(last, found)
    }

    /// Most renames stay in one folder, which is then pinned once.
    pub(super) fn entries(&mut self, from: &At, to: &At) -> Result<(Entry, Entry)> {
        let first = self.entry(from)?;
        let second = match beside(from, to) {
            Some((name, slash)) => {
                let found = Stat::at(&first.folder.fd, name);
                Entry::new(first.folder.try_clone()?, name.to_vec(), slash, found)
            }
            None => self.entry(to)?,
        };
        Ok((first, second))
    }

    pub(super) fn locate_entry(&mut self, last: Last, found: Result<Stat>) -> Result<Entry> {
        // These are the folder's faults, which the kernel finds while it still walks.
        if let Err(errno @ (Errno::NOTDIR | Errno::ACCESS)) = found {
            return Err(errno);
        }
        let folder = self.views.locate(self.caller, last.folder)?;
        Ok(Entry::new(folder, last.name, last.slash, found))
    }
}

impl Entry {
    fn new(folder: Pinned, mut name: Vec<u8>, slash: bool, found: Result<Stat>) -> Self {
        let path =
            folder.path().filter(|_| !is_dots(&name)).map(|up| up.join(OsStr::from_bytes(&name)));
        name.extend(slash.then_some(b'/'));
        Self { folder, name, path, found }
    }

    pub fn target(&self) -> Result<Target> {
        Ok(Target {
            path: self.path.as_deref().ok_or(Errno::PERM)?.into(),
            folder: Some(self.folder.stat.identity()),
            object: self.found.ok().map(|found| found.identity()),
        })
    }

    /// Fails if the user could not change this name even without VaultSudo.
    pub fn could_change(&self) -> Result<()> {
        self.folder.could(Access::WRITE_OK | Access::EXEC_OK)
    }

    /// Fails as the kernel would if the name is taken, or cannot be looked up.
    pub fn vacant(&self) -> Result<()> {
        match self.found {
            Ok(_) => Err(Errno::EXIST),
            Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno),
        }
    }

    /// Fails as the kernel would before it looks at what, other than a folder, is to go here.
    pub fn could_take_a_file(&self) -> Result<()> {
        self.vacant()?;
        let is_deleted = self.folder.stat.0.stx_nlink == 0;
        if is_deleted || self.name.ends_with(b"/") {
            Err(Errno::NOENT)
        } else {
            self.could_change()
        }
    }

    /// The kernel refuses to move or delete a mount point only in the namespace of whoever asks,
    /// and that is the supervisor. It would take the mount away, a mask included.
    pub fn not_mounted_on(&self) -> Result<()> {
        let dots = is_dots(self.name.strip_suffix(b"/").unwrap_or(&self.name));
        if !dots && self.found.is_ok_and(|found| found.is_mount_root()) {
            Err(Errno::BUSY)
        } else {
            Ok(())
        }
    }
}

impl Pinned {
    /// Runs a permitted call on this object: in the host's view if it is on the floor.
    pub fn with<T>(&self, _: Permit, call: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        self.past_floor(call)
    }

    /// `access(2)`, as if there were no floor.
    pub fn could(&self, access: Access) -> Result<()> {
        self.past_floor(|fd| fs::accessat(CWD, by_descriptor(fd), access, AtFlags::empty()))
    }

    fn past_floor<T>(&self, call: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        match self.footing() {
            Footing::Floor => call(&self.on_host()?),
            Footing::Zone | Footing::Foreign => call(&self.fd),
        }
    }
}
