//! What one project has written to its caches, as the daemon's state holds it. Only root can reach
//! these paths, and all of this runs in the launcher's mount namespace.
//!
//! ```text
//! caches/v1/UID/PROJECT/upper, work    the overlay's folders
//!                       project        the workspace's path, for a person to read
//!                       holders        locked by each keeper that has the overlay
//!                       unsynced       a symlink to "BOOT SESSION" until the writes are on disk
//! ```

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{AtFlags, Dir, FileType, OFlags};
use vaultsudo_common::session::Blueprint;

use crate::blanks::beneath;

const EXPIRY: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// A layer that holds more than this starts afresh.
const MAX_BYTES: u64 = 10 << 30;
const TRASH: &str = "trash";

pub struct Layer(PathBuf);

/// While this lives, no other keeper mounts, joins, leaves or discards one of this user's layers.
pub struct Turn {
    _lock: File,
}

impl Layer {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn users_folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn take_turn(&self) -> io::Result<Turn> {
        make_folder(self.users_folder())?;
        let lock = File::open(self.users_folder())?;
        lock.lock().map(|()| Turn { _lock: lock })
    }

    /// The mount namespace in which a live session of the project keeps the overlay.
    pub fn in_use(&self, _: &Turn) -> io::Result<Option<OwnedFd>> {
        while let Some(holder @ (pid, fd)) = self.holder()? {
            let namespace = File::open(format!("/proc/{pid}/fd/{fd}"));
            // If the lock outlasted the open, then so did that process and its descriptor.
            if self.holder()? == Some(holder) {
                return namespace.map(|namespace| Some(namespace.into()));
            }
        }
        Ok(None)
    }

    /// Locks the byte whose offset is the descriptor's number. The kernel then tells the next
    /// keeper which process and descriptor to copy, and forgets both if this one is killed.
    pub fn hold(&self, namespace: &OwnedFd, _: &Turn) -> io::Result<File> {
        let holders = File::open(self.0.join("holders"))?;
        let byte = range(libc::F_RDLCK, namespace.as_raw_fd().into(), 1);
        fcntl(&holders, FcntlArg::F_SETLK(&byte))?;
        Ok(holders)
    }

    fn holder(&self) -> io::Result<Option<(libc::pid_t, RawFd)>> {
        let Some(holders) = if_there(File::open(self.0.join("holders")))? else { return Ok(None) };
        let mut lock = range(libc::F_WRLCK, 0, 0);
        fcntl(&holders, FcntlArg::F_GETLK(&mut lock))?;
        Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some((lock.l_pid, lock.l_start as RawFd)))
    }

    /// Makes the layer ready for a new mount. The overlay skips every sync, so after a crash of
    /// the machine its files may be torn, and the layer starts afresh.
    pub fn prepare(&self, blueprint: &Blueprint, turn: &Turn) -> io::Result<()> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let (boot, session) = (boot.trim(), &blueprint.charter.session);
        if self.unsynced().is_some_and(|mark| !mark.to_string_lossy().starts_with(boot)) {
            self.discard(turn)?;
        }
        if !self.0.join("holders").exists() {
            ["upper", "work"].iter().try_for_each(|name| make_folder(&self.0.join(name)))?;
            chown(self.0.join("upper"), Some(blueprint.user.uid), Some(blueprint.user.gid))?;
            let project = session.workspace.as_ref().unwrap_or(&session.home);
            fs::write(self.0.join("project"), format!("{project}\n"))?;
            File::create(self.0.join("holders"))?;
        }
        if_there(fs::remove_file(self.0.join("unsynced")))?;
        symlink(format!("{boot} {}", session.id), self.0.join("unsynced"))?;
        // The kernel's own such mark, which does not tell one boot from another.
        if_there(fs::remove_dir_all(self.0.join("work/work/incompat"))).map(drop)
    }

    fn unsynced(&self) -> Option<PathBuf> {
        fs::read_link(self.0.join("unsynced")).ok()
    }

    /// Only moves it aside, since deleting can take long.
    pub fn discard(&self, _: &Turn) -> io::Result<()> {
        let trash = self.users_folder().join(TRASH);
        make_folder(&trash)?;
        fs::rename(&self.0, trash.join(rustix::fs::stat(&self.0)?.st_ino.to_string()))
    }

    /// After a session: if it was the project's last, gets the layer to disk or, if it is too
    /// large, deletes it. The user's expired ones go too. It can take long, so nothing may wait.
    pub fn tidy(&self) -> io::Result<()> {
        let turn = self.take_turn()?;
        let (None, mark) = (self.holder()?, self.unsynced()) else { return Ok(()) };
        for entry in fs::read_dir(self.users_folder())? {
            let other = Self(entry?.path());
            // Each mount changes `unsynced`, and so the folder's time.
            let is_old = other.0.metadata()?.modified()?.elapsed().is_ok_and(|age| age > EXPIRY);
            if is_old && other.0.join("upper").exists() && other.holder()?.is_none() {
                other.discard(&turn)?;
            }
        }
        drop(turn);
        // What cannot be measured, such as a tree too deep to name, counts as too large.
        if !size(&self.0.join("upper")).is_ok_and(|size| size <= MAX_BYTES) {
            let turn = self.take_turn()?;
            // A session that has begun since will tidy after itself.
            if self.holder()?.is_none() && self.unsynced() == mark {
                if_there(self.discard(&turn))?;
            }
        }
        if_there(fs::remove_dir_all(self.users_folder().join(TRASH)))?;
        if if_there(fs::read_dir(self.0.join("upper")))?.is_some_and(|mut it| it.next().is_some()) {
            rustix::fs::syncfs(File::open(&self.0)?)?;
        }
        let _turn = self.take_turn()?;
        if self.unsynced() == mark {
            if_there(fs::remove_file(self.0.join("unsynced")))?;
        }
        Ok(())
    }

    /// Leaves `doctor` the reasons why caches of the user's latest session stay read-only.
    pub fn report(&self, faults: &[String]) -> io::Result<()> {
        let path = self.users_folder().join(vaultsudo_common::layout::CACHE_FAULTS);
        if faults.is_empty() {
            return if_there(fs::remove_file(path)).map(drop);
        }
        make_folder(self.users_folder())?;
        fs::write(path, faults.join("; "))
    }
}

/// Stops once past [`MAX_BYTES`].
fn size(top: &Path) -> io::Result<u64> {
    let top = File::open(top)?.into();
    let (mut total, mut folders) = (0u64, vec![PathBuf::from(".")]);
    while let Some(folder) = folders.pop().filter(|_| total <= MAX_BYTES) {
        total = total.saturating_add(size_of_entries(&top, &folder, &mut folders)?);
    }
    Ok(total)
}

/// Adds the folders that it meets to `folders`. It follows no symlink, not even one that a new
/// session has put in the place of a folder that was listed earlier.
fn size_of_entries(top: &OwnedFd, path: &Path, folders: &mut Vec<PathBuf>) -> io::Result<u64> {
    let folder = beneath(top, path, OFlags::DIRECTORY)?;
    let mut total = 0u64;
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let wanted = rustix::fs::StatxFlags::BASIC_STATS;
        let file = rustix::fs::statx(&folder, name, AtFlags::SYMLINK_NOFOLLOW, wanted)?;
        let is_folder = FileType::from_raw_mode(file.stx_mode.into()).is_dir();
        let names = if is_folder { 1 } else { file.stx_nlink.max(1).into() };
        total = total.saturating_add(file.stx_size.max(file.stx_blocks * 512) / names);
        folders.extend(is_folder.then(|| path.join(name)));
    }
    Ok(total)
}

fn range(kind: libc::c_int, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: 0, l_start: start, l_len: length, l_pid: 0 }
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_becomes_a_symlink_during_the_walk_is_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path| scratch.path().join(path);
        fs::create_dir_all(at("upper/a/b")).unwrap();
        File::create(at("upper/a/b/big")).unwrap().set_len(1 << 20).unwrap();
        assert!(size(&at("upper")).unwrap() >= 1 << 20);

        let (top, mut folders) = (File::open(at("upper")).unwrap().into(), Vec::new());
        size_of_entries(&top, Path::new("a"), &mut folders).unwrap();
        fs::rename(at("upper/a"), at("elsewhere")).unwrap();
        symlink(at("elsewhere"), at("upper/a")).unwrap();
        let error = size_of_entries(&top, &folders[0], &mut Vec::new()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ELOOP));
        assert!(size(&at("upper")).unwrap() < 1 << 20);
    }
}
