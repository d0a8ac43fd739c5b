//! A descriptor that is open for writing outlives its verdict. So a file that is about to take a
//! restricted name is first taken out of the reach of any such descriptor.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::sys::{self, io_errno};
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

/// Returns the content that the file at `path` has for good: if anyone has it open for writing,
/// it is replaced with a copy.
pub fn seal(views: &Views, path: &Path) -> Result<Vec<u8>> {
    let pinned = views.open(path)?;
    let unwritten = view::is_read_only(&pinned)?
        || sys::has_no_writer(&views.reopen(&pinned, OFlags::RDONLY | OFlags::NONBLOCK)?);
    let (content, metadata) = read(views, path)?;
    if unwritten {
        return Ok(content);
    }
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

pub fn random_name(prefix: &str) -> Result<String> {
    let mut random = [0; 5];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{prefix}{}", hex::encode(random)))
}
