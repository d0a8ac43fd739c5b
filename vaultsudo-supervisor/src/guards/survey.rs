//! Lists what is beneath a folder, and follows no symlink.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Result;

use crate::view::Stat;
use crate::walk::is_dots;

pub struct Sighting<'a> {
    /// Relative to the top.
    pub path: &'a Path,
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub kind: FileType,
    pub inode: u64,
}

/// `visit` says whether to go into a folder. `unreadable` is told of each that cannot be listed.
/// An error from either ends the survey.
pub fn survey(
    top: &OwnedFd,
    mut visit: impl FnMut(&Sighting) -> Result<bool>,
    unreadable: impl Fn(rustix::io::Errno) -> Result<()>,
) -> Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut ahead = vec![PathBuf::new()];
    while let Some(mut path) = ahead.pop() {
        let here = Path::new(".").join(&path);
        let folder = match openat2(top, &here, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(folder) => folder,
            Err(errno) => {
                unreadable(errno)?;
                continue;
            }
        };
        for entry in Dir::new(folder.try_clone().map_err(crate::sys::io_errno)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if is_dots(name.as_bytes()) {
                continue;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => Stat::at(&folder, name)?.kind(),
                kind => kind,
            };
            path.push(name);
            let seen =
                Sighting { path: &path, folder: folder.as_fd(), name, kind, inode: entry.ino() };
            if visit(&seen)? && kind.is_dir() {
                ahead.push(path.clone());
            }
            path.pop();
        }
    }
    Ok(())
}
