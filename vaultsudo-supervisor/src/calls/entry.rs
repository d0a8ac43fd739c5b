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
use crate::walk::{Last, is_dots};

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

    pub(super) fn locate_entry(&mut self, last: Last, found: Result<Stat>) -> Result<Entry> {
        // These are the folder's faults, which the kernel finds while it still walks.
        if let Err(errno @ (Errno::NOTDIR | Errno::ACCESS)) = found {
            return Err(errno);
        }
        let Last { folder, mut name, slash } = last;
        let folder = self.views.locate(self.caller, folder)?;
        let path =
            folder.path().filter(|_| !is_dots(&name)).map(|up| up.join(OsStr::from_bytes(&name)));
        name.extend(slash.then_some(b'/'));
        Ok(Entry { folder, name, path, found })
    }
}

impl Entry {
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
