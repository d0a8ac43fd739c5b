//! Lays a copy with stand-ins over each `.env` that has secrets in it. It is a read-only mount, so
//! only the supervisor, which keeps the real keys in the host's file, can change it.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use vaultsudo_common::broker::Disguise;
use vaultsudo_common::session::Blueprint;
use vaultsudo_common::wire;

use crate::masks::Masks;
use crate::{floor, sys};

/// An empty folder beside the session's certificates. Only an attached mount can be copied from.
pub const FOLDER: &str = "disguises";

pub struct Disguises<'a> {
    wanted: &'a [Disguise],
    folder: PathBuf,
    /// The session's mount is read-only, and this one is in no namespace.
    writable: OwnedFd,
}

/// These run in the session's mount namespace, with the user's access to files.
impl<'a> Disguises<'a> {
    /// None if the session needs none. The supervisor is sent the list, and the folder in which
    /// each copy is named by its index.
    pub fn mount(blueprint: &'a Blueprint, supervisor: &UnixStream) -> Result<Option<Self>> {
        let tell = |fds: &[BorrowedFd]| {
            wire::send(supervisor, &blueprint.disguises, fds).context("the supervisor died")
        };
        if blueprint.disguises.is_empty() {
            tell(&[])?;
            return Ok(None);
        }
        let folder = blueprint.trust.as_path().join(FOLDER);
        let tmpfs = floor::tmpfs("vaultsudo-disguises")?;
        floor::attach(&tmpfs, &floor::pin(&folder)?)?;
        let writable = floor::copy(&tmpfs)?;
        sys::restrict_mounts(tmpfs.as_fd(), floor::FROZEN)?;
        tell(&[writable.as_fd()])?;
        Ok(Some(Self { wanted: &blueprint.disguises, folder, writable }))
    }

    /// Call after the masks are on, and again whenever a file may have been replaced from outside.
    pub fn apply(&self, masks: &mut Masks) -> Result<()> {
        self.wanted.iter().enumerate().try_for_each(|(index, disguise)| {
            let laid = self.lay(&index.to_string(), disguise, masks);
            laid.with_context(|| format!("cannot hide the secrets in {}", disguise.path))
        })
    }

    fn lay(&self, name: &str, disguise: &Disguise, masks: &mut Masks) -> Result<()> {
        // A folder that is shut for now can be opened again from inside.
        let place = match floor::pin(disguise.path.as_path()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            place => place?,
        };
        let real = fs::fstat(&place)?;
        let is_laid = real.st_dev == fs::fstat(&self.writable)?.st_dev;
        // Of a file that a rule masks, nothing is shown.
        if is_laid
            || masks.blanks.holds(&place)?
            || !FileType::from_raw_mode(real.st_mode).is_file()
        {
            return Ok(());
        }
        let new = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        match fs::openat(&self.writable, name, new, Mode::from_raw_mode(real.st_mode & 0o777)) {
            Err(Errno::EXIST) => {}
            file => File::from(file?).write_all(&disguise.content.0)?,
        }
        masks.cover_other_ways(disguise.path.as_path(), &place)?;
        match floor::attach(&floor::copy(&floor::pin(&self.folder.join(name))?)?, &place) {
            // It was deleted just now. If it comes back, the watch reports it.
            Err(Errno::NOENT) => Ok(()),
            attached => Ok(attached?),
        }
    }
}
