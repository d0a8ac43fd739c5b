//! A descriptor that is open for writing outlives its verdict. So a file that is about to take a
//! guarded name is first replaced with a copy, which nobody has open.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::sys::io_errno;
use crate::view::{self, Stat, Views};

/// The largest file that can take a guarded name.
const MAX_BYTES: u64 = 64 << 20;

/// The content of the regular file at `path`, and its metadata.
pub fn read(views: &Views, path: &Path) -> Result<(Vec<u8>, std::fs::Metadata)> {
    let pinned = views.open(path)?;
    if Stat::of(&pinned)?.kind() != FileType::RegularFile {
        return Err(Errno::INVAL);
    }
    let file = File::from(views.reopen(&pinned, OFlags::RDONLY | OFlags::NONBLOCK)?);
    let mut content = Vec::new();
    (&file).take(MAX_BYTES + 1).read_to_end(&mut content).map_err(io_errno)?;
    if content.len() as u64 > MAX_BYTES {
        return Err(Errno::FBIG);
    }
    Ok((content, file.metadata().map_err(io_errno)?))
}

/// Gives the file at `path` a new inode, and returns the content that it now has for good.
pub fn seal(views: &Views, path: &Path) -> Result<Vec<u8>> {
    let (content, metadata) = read(views, path)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let folder = views.open(folder)?;
    let temporary = random_name(".vaultsudo-")?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(fs::openat(&folder, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
    let sealed = copy
        .write_all(&content)
        .and_then(|()| copy.set_permissions(metadata.permissions()))
        .and_then(|()| copy.set_modified(metadata.modified()?))
        .map_err(io_errno)
        .and_then(|()| fs::renameat(&folder, &temporary, &folder, name));
    if sealed.is_err() {
        let _ = fs::unlinkat(&folder, &temporary, AtFlags::empty());
    }
    sealed.map(|()| content)
}

/// Whether the session could hold the file at `path` open for writing without an approval.
pub fn is_exposed(views: &Views, path: &Path) -> Result<bool> {
    Ok(!view::is_read_only(views.open(path)?)?)
}

pub fn random_name(prefix: &str) -> Result<String> {
    let mut random = [0; 5];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{prefix}{}", hex::encode(random)))
}
