//! Covers secrets with blanks, by whichever path they can be reached.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::fs::FileType;
use rustix::io::Errno;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::{Disk, Local, Way};
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::session::Blueprint;

use crate::blanks::Blanks;
use crate::floor;

pub struct Masks<'a> {
    blueprint: &'a Blueprint,
    pub blanks: Blanks,
}

impl<'a> Masks<'a> {
    pub fn new(blueprint: &'a Blueprint, blanks: Blanks) -> Self {
        Self { blueprint, blanks }
    }

    /// Runs in the session's mount namespace, with the user's access to files.
    pub fn apply(&mut self) -> Result<()> {
        let Blueprint { masks, unmasked, user, .. } = self.blueprint;
        let mounts = session_mounts()?;
        for mount in &mounts {
            // A second /proc leads, through another process's root, to the unmasked files.
            let hosts_proc = mount.kind == "proc" && !mount.point.starts_with("/proc");
            if hosts_proc || user.uid == 0 && mount.kind.starts_with("cgroup") {
                self.cover(&mount.point, Some(mount), &mount.point, None)?;
            }
        }
        for mask in masks {
            // A symlink's target is what gets the mask.
            let Some(secret) = target(mask.as_path()) else { continue };
            let exceptions = unmasked.iter().filter(|exception| exception.folder == *mask);
            let readable: Vec<&str> = exceptions.map(|exception| &*exception.names).collect();
            let id = self.cover(&secret, None, &secret, Some(&readable))?;
            if let Some(home) = mounts.iter().find(|mount| Some(mount.id) == id) {
                self.cover_aliases(&secret, home, &mounts)?;
            }
        }
        Ok(())
    }

    /// Masks the file at `place` everywhere but there.
    pub fn cover_other_ways(&mut self, path: &Path, place: &OwnedFd) -> Result<()> {
        let (mounts, id) = (session_mounts()?, floor::mount_id(place)?);
        let home = mounts.iter().find(|mount| mount.id == id);
        home.map_or(Ok(()), |home| self.cover_aliases(path, home, &mounts))
    }

    /// The same folder may be mounted twice, by a bind or as a Btrfs subvolume.
    fn cover_aliases(&mut self, secret: &Path, home: &Mount, mounts: &[Mount]) -> Result<()> {
        for other in mounts.iter().filter(|other| other.id != home.id) {
            let inside = other.translate(&other.point, home).filter(|it| it.starts_with(secret));
            if let Some(alias) = home.translate(secret, other) {
                self.cover(&alias, Some(other), secret, Some(&[]))?;
            } else if let Some(part) = inside {
                self.cover(&other.point, Some(other), &part, Some(&[]))?;
            }
        }
        Ok(())
    }

    /// Puts the blank of `secret` on `path`, unless that is no longer `on` the given mount.
    /// Returns the id of the mount that it was on.
    fn cover(
        &mut self,
        path: &Path,
        on: Option<&Mount>,
        secret: &Path,
        readable: Option<&[&str]>,
    ) -> Result<Option<u64>> {
        let Ok(place) = floor::pin(path) else { return Ok(None) };
        let id = floor::mount_id(&place)?;
        // `~/.netrc -> /dev/null` must not take /dev/null away.
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&place)?.st_mode);
        if kind.is_char_device() || self.blanks.holds(&place)? || on.is_some_and(|on| on.id != id) {
            return Ok(None);
        }
        match self.blanks.cover(secret, &place, readable) {
            // It was deleted just now. If it comes back, the watch reports it.
            Err(error) if error.downcast_ref() == Some(&Errno::NOENT) => Ok(None),
            covered => covered
                .map(|()| Some(id))
                .with_context(|| format!("cannot mask {}", Bytes::from(path))),
        }
    }
}

fn session_mounts() -> Result<Vec<Mount>> {
    mounts::read("/proc/1/mountinfo").context("cannot list the mounts")
}

fn target(mask: &Path) -> Option<PathBuf> {
    match Local.way(mask) {
        Way::Plain => Some(mask.into()),
        Way::Missing => None,
        Way::Unsure => reachable(mask).and_then(fs::canonicalize).ok(),
    }
}

/// The secret, or the folder that shuts the way to it: one session could close that with `chmod`,
/// so that the next finds nothing to mask and opens it again.
fn reachable(secret: &Path) -> io::Result<PathBuf> {
    let mut path = secret.to_owned();
    // As many steps as the kernel would follow symlinks, and as a path can have components.
    for _ in 0..2048 {
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            found => return found.map(|_| path),
        }
        let target = path.read_link();
        path.pop();
        path.extend(target.ok());
    }
    Err(io::ErrorKind::NotFound.into())
}
