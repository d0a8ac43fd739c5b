//! A descriptor that is open for writing outlives its verdict. So a file that is about to take a
//! restricted name is first taken out of the reach of any such descriptor.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use vaultsudo_common::random;
use vaultsudo_undo::{Call, Kind, Spot};

use crate::sys::{self, io_errno};
use crate::undo::Undo;
use crate::view::{Footing, Pinned, Place, Stat, Views};

/// The largest file that can take a guarded name.
const MAX_BYTES: u64 = 64 << 20;

/// The content of the regular file at `path`, and its metadata.
pub fn read(views: &Views, path: &Path) -> Result<(Vec<u8>, Metadata)> {
    let pinned = views.open(path)?;
    if Stat::of(&pinned)?.kind() != FileType::RegularFile {
        return Err(Errno::INVAL);
    }
    read_whole(&File::from(views.reopen(&pinned, OFlags::RDONLY | OFlags::NONBLOCK)?))
}

/// What a new version would replace. A file that cannot be read stands as a NUL, which no format
/// accepts, so that closing a file with `chmod` does not make it count as empty.
pub fn present(views: &Views, path: &Path) -> Vec<u8> {
    match read(views, path) {
        Ok((content, _)) => content,
        Err(Errno::NOENT) => Vec::new(),
        Err(_) => vec![0],
    }
}

pub fn read_whole(mut file: &File) -> Result<(Vec<u8>, Metadata)> {
    file.rewind().map_err(io_errno)?;
    let mut content = Vec::new();
    if file.metadata().map_err(io_errno)?.len() > MAX_BYTES
        || file.take(MAX_BYTES + 1).read_to_end(&mut content).map_err(io_errno)? as u64 > MAX_BYTES
    {
        return Err(Errno::FBIG);
    }
    Ok((content, file.metadata().map_err(io_errno)?))
}

/// Returns the content that the file at `path` has for good: if anyone has it open for writing,
/// it is replaced with a copy. The session must be allowed to write there.
pub fn seal(views: &Views, undo: &mut Undo, path: &Path) -> Result<Vec<u8>> {
    let unwritten =
        sys::has_no_writer(views.reopen(&views.open(path)?, OFlags::RDONLY | OFlags::NONBLOCK)?);
    let (content, metadata) = read(views, path)?;
    if !unwritten {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let fd = views.open(folder)?;
        // A rule can allow a single file in a folder that is mounted read-only.
        let place = Place::Tree { path: folder.into(), footing: Footing::Floor };
        let folder = Pinned { stat: Stat::of(&fd)?, fd, place }.on_host()?;
        let perform = || replace(&folder, name, &content, &metadata);
        let spot = Spot::entry(folder.as_fd(), path, Some((&Stat::at(&folder, name)?.0).into()));
        match undo.is_in_project(path) {
            true => undo
                .around(&Call::Make(spot, Kind::File), false, perform)
                .or(Err(Errno::DQUOT))??,
            false => perform()?,
        }
    }
    Ok(content)
}

/// Puts a new inode at this name, in one step, with the mode and time of `like`.
pub fn replace(folder: &OwnedFd, name: &OsStr, content: &[u8], like: &Metadata) -> Result<()> {
    let temporary = random_name(".vaultsudo-");
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(fs::openat(folder, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
    let replaced = copy
        .write_all(content)
        .and_then(|()| copy.set_permissions(like.permissions()))
        .and_then(|()| copy.set_modified(like.modified()?))
        .map_err(io_errno)
        .and_then(|()| fs::renameat(folder, &temporary, folder, name));
    if replaced.is_err() {
        let _ = fs::unlinkat(folder, &temporary, AtFlags::empty());
    }
    replaced
}

pub fn random_name(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(random::bytes::<5>()))
}
