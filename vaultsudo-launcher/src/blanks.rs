//! What stands in for a secret: empty files and folders on a tmpfs of the session's own. A look-up
//! that fails raises no event, so a folder's blank has an empty file for each name in the real one.
//!
//! The blank of `/a/b` is `/N/a/b` on the tmpfs, which tells the supervisor what was asked for.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::Result;
use rustix::fs::{self, Access, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};
use vaultsudo_common::glob::name_matches;

use crate::{floor, sys};

pub const BLANKS: &str = "/dev/.masks";
/// How many names of a secret are copied before the command starts, and how many after.
const NAMES_AT_ONCE: usize = 64;
const NAMES_LATER: usize = 1024;
/// Chromium's cookies are three levels down, and those of a packaged Firefox five.
const DEPTH: usize = 5;

pub struct Blanks {
    /// The session's mount is read-only, and this one is in no namespace.
    pub writable: OwnedFd,
    /// Whether fanotify refuses every open here. If not, the modes must.
    pub is_watched: bool,
    made: u32,
    /// The real folder and the blank of each secret whose deeper names are still to be copied.
    shallow: Vec<(OwnedFd, OwnedFd)>,
}

/// All of these run in the session's mount namespace, with the user's access to files.
impl Blanks {
    pub fn mount() -> Result<Self> {
        let tmpfs = floor::tmpfs("vaultsudo-masks")?;
        floor::attach(&tmpfs, &floor::pin(Path::new(BLANKS))?)?;
        let writable = floor::copy(&tmpfs)?;
        sys::restrict_mounts(tmpfs.as_fd(), floor::FROZEN)?;
        Ok(Self { writable, is_watched: false, made: 0, shallow: Vec::new() })
    }

    pub fn holds(&self, file: &OwnedFd) -> Result<bool, Errno> {
        Ok(fs::fstat(file)?.st_dev == fs::fstat(&self.writable)?.st_dev)
    }

    /// Covers `place` with a blank for `path`. `readable` are the patterns of the names that show
    /// through, and `None` for what is no secret, so that nobody's interest in it matters.
    pub fn cover(&mut self, path: &Path, place: &OwnedFd, readable: Option<&[&str]>) -> Result<()> {
        // What the user could not read anyway fails as it does outside, and is not recorded.
        let could_read = fs::accessat(CWD, path, Access::READ_OK, AtFlags::EACCESS).is_ok();
        let recorded = self.is_watched && could_read && readable.is_some();
        let is_folder = FileType::from_raw_mode(fs::fstat(place)?.st_mode).is_dir();
        self.made += 1;
        let name = Path::new(&self.made.to_string()).join(path.strip_prefix("/")?);
        let way: Vec<&Path> = name.ancestors().skip(1).filter(|up| *up != Path::new("")).collect();
        way.iter().rev().try_for_each(|up| fs::mkdirat(&self.writable, *up, Mode::RWXU))?;
        make(&self.writable, &name, is_folder, recorded)?;

        let mut shown = Vec::new();
        if let Some(readable) = readable.filter(|_| is_folder && could_read) {
            let blank = beneath(&self.writable, &name, OFlags::PATH)?;
            let names = list(place, if readable.is_empty() { NAMES_AT_ONCE } else { NAMES_LATER });
            let is_shown =
                |name: &CStr| readable.iter().any(|it| name_matches(it, name.to_bytes()));
            for (name, kind) in names.iter().filter(|(name, _)| is_shown(name)) {
                shown.extend(show(place, &blank, name, *kind)?.map(|tree| (name.clone(), tree)));
            }
            if recorded {
                for (name, kind) in names.iter().take(NAMES_AT_ONCE) {
                    let _ = make(&blank, name, kind.is_dir(), true);
                }
                self.shallow.push((place.try_clone()?, blank));
            }
        }
        // Not an `Errno`, which the caller could take to mean that the secret is gone.
        let tree = floor::pin(&Path::new(BLANKS).join(name)).and_then(|blank| floor::copy(&blank));
        let tree = tree.map_err(std::io::Error::from)?;
        floor::attach(&tree, place)?;
        for (name, real) in shown {
            // One that was deleted just now stays blank.
            let _ = floor::attach(&real, &beneath(&tree, &name, OFlags::PATH)?);
        }
        Ok(())
    }

    /// Copies the deeper names, level by level. One that is missed is still hidden.
    pub fn deepen(&mut self) {
        for (real, blank) in self.shallow.drain(..) {
            let mut room = NAMES_LATER;
            let mut folders = VecDeque::from([(b".".to_vec(), 1)]);
            while let Some((path, depth)) = folders.pop_front().filter(|_| room > 0) {
                let pin = |top| beneath(top, &path[..], OFlags::PATH);
                let (Ok(real), Ok(blank)) = (pin(&real), pin(&blank)) else { continue };
                for (name, kind) in list(&real, room) {
                    room -= 1;
                    let _ = make(&blank, &name, kind.is_dir(), true);
                    if kind.is_dir() && depth < DEPTH {
                        folders.push_back(([&path[..], b"/", name.to_bytes()].concat(), depth + 1));
                    }
                }
            }
        }
    }
}

/// Lets a mask or cache that is mounted later reach the nested sandboxes that follow their
/// parent's mounts, as bubblewrap's do. The kernel lets nothing flow back from them.
pub fn share_later_mounts() -> Result<()> {
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    Ok(mount_change(BLANKS, MountPropagationFlags::PRIVATE)?)
}

/// fanotify hears of an open only if the mode permits it.
fn make(folder: &OwnedFd, name: impl rustix::path::Arg, is_folder: bool, open: bool) -> Result<()> {
    let read = if open { Mode::RUSR } else { Mode::empty() };
    Ok(match is_folder {
        true => fs::mkdirat(folder, name, read | Mode::WUSR | Mode::XUSR),
        false => fs::mknodat(folder, name, FileType::RegularFile, read, 0),
    }?)
}

/// Makes the name in the blank, and returns the read-only copy to mount on it. A symlink is made
/// again, so that it leads only to what the session can see anyway.
fn show(real: &OwnedFd, blank: &OwnedFd, name: &CStr, kind: FileType) -> Result<Option<OwnedFd>> {
    if let Ok(target) = fs::readlinkat(real, name, Vec::new()) {
        fs::symlinkat(target, blank, name)?;
        return Ok(None);
    }
    let Ok(file) = beneath(real, name, OFlags::PATH) else { return Ok(None) };
    let Ok(tree) = floor::copy(&file) else { return Ok(None) };
    sys::restrict_mounts(tree.as_fd(), floor::FROZEN)?;
    make(blank, name, kind.is_dir(), false)?;
    Ok(Some(tree))
}

pub fn list(folder: &OwnedFd, limit: usize) -> Vec<(CString, FileType)> {
    let entries = beneath(folder, c".", OFlags::DIRECTORY).and_then(Dir::new);
    let names = entries.into_iter().flatten().map_while(Result::ok);
    let names = names.map(|entry| (entry.file_name().to_owned(), entry.file_type()));
    names.filter(|(name, _)| ![c".", c".."].contains(&name.as_c_str())).take(limit).collect()
}

/// It stays on one mount: opening a blank, the keeper would wait for its own answer.
pub fn beneath(
    top: &OwnedFd,
    path: impl rustix::path::Arg,
    flags: OFlags,
) -> Result<OwnedFd, Errno> {
    let plain = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(top, path, flags | OFlags::CLOEXEC, Mode::empty(), plain)
}
