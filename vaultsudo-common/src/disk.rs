//! The few looks at a user's files that finding a session's policy takes. The daemon takes them
//! with that user's rights, and `vaultsudo policy` with its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

use crate::Bytes;

/// The most entries that a listed folder may have.
const ENTRIES: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Look {
    Resolve,
    Link,
    List,
    ListLinks,
    Read { most: usize },
}

/// What one look tells of the way to a file. Most of a policy's paths need no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The file is there, and the path has no symlink.
    Plain,
    /// The way breaks off before any symlink.
    Missing,
    Unsure,
}

impl Way {
    /// `pin` must refuse to follow a symlink.
    pub fn to(path: &Path, pin: impl FnOnce(OFlags) -> io::Result<OwnedFd>) -> Self {
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Self::Unsure;
        }
        match optional(pin(Look::Resolve.flags())) {
            Ok(Some(_)) => Self::Plain,
            Ok(None) => Self::Missing,
            Err(_) => Self::Unsure,
        }
    }
}

pub trait Disk {
    fn look(&self, path: &Path, look: Look) -> io::Result<Bytes>;

    fn way(&self, _: &Path) -> Way {
        Way::Unsure
    }

    /// Where the file is or would be made. `None` if that cannot be told from this path alone.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        match self.way(path) {
            Way::Plain | Way::Missing => Some(path.into()),
            Way::Unsure => self.resolve(path).ok(),
        }
    }

    /// The path with its symlinks followed.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.look(path, Look::Resolve)?.as_path().into())
    }

    /// What the symlink says, if this is one.
    fn link(&self, path: &Path) -> Option<PathBuf> {
        Some(self.look(path, Look::Link).ok()?.as_path().into())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Bytes>> {
        self.look(folder, Look::List).map(names)
    }

    /// The names of a folder's first symlinks. No number of other entries crowds them out.
    fn list_links(&self, folder: &Path) -> io::Result<Vec<Bytes>> {
        self.look(folder, Look::ListLinks).map(names)
    }

    /// The first bytes of a regular file.
    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>> {
        Ok(self.look(path, Look::Read { most })?.0)
    }
}

/// Whether the way to `path` touches a zone. It need not exist, since the agent could make it.
pub fn leads_into(zones: &[&Path], path: &Path) -> bool {
    /// How many symlinks the kernel follows.
    const MAX_LINKS: u32 = 40;
    leads_within(zones, path, MAX_LINKS)
}

fn leads_within(zones: &[&Path], path: &Path, links: u32) -> bool {
    let is_inside = |path: &Path| zones.iter().any(|zone| path.starts_with(zone));
    let is_redirected = |part: &Path| {
        let (Ok(target), Some(folder)) = (part.read_link(), part.parent()) else { return false };
        links == 0 || leads_within(zones, &folder.join(target), links - 1)
    };
    is_inside(path)
        || path
            .ancestors()
            .any(|it| it.canonicalize().is_ok_and(|it| is_inside(&it)) || is_redirected(it))
}

/// Where the path would lead if each name in it were a folder: `..` goes by spelling alone.
pub fn without_climbs(path: &Path) -> PathBuf {
    let mut short = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = short.pop(),
            step => short.push(step),
        }
    }
    short
}

fn names(listing: Bytes) -> Vec<Bytes> {
    listing.0.split(|&byte| byte == 0).filter(|it| !it.is_empty()).map(Bytes::from).collect()
}

/// The files as this process sees them.
pub struct Local;

impl Disk for Local {
    fn look(&self, path: &Path, look: Look) -> io::Result<Bytes> {
        look.at(rustix::fs::open(path, look.flags(), Mode::empty())?)
    }

    fn way(&self, path: &Path) -> Way {
        let plain = ResolveFlags::NO_SYMLINKS;
        Way::to(path, |flags| Ok(openat2(CWD, path, flags, Mode::empty(), plain)?))
    }
}

impl Look {
    /// How to pin the file. Nothing is opened before its kind is known, so a device or a FIFO is
    /// never touched.
    pub fn flags(self) -> OFlags {
        let follow = if matches!(self, Self::Link) { OFlags::NOFOLLOW } else { OFlags::empty() };
        OFlags::PATH | OFlags::CLOEXEC | follow
    }

    pub fn at(self, pinned: OwnedFd) -> io::Result<Bytes> {
        let handle = format!("/proc/self/fd/{}", pinned.as_raw_fd());
        let mut found = Vec::new();
        match self {
            Self::Resolve => found = fs::read_link(handle)?.into_os_string().into_vec(),
            Self::Link => found = rustix::fs::readlinkat(&pinned, "", found)?.into_bytes(),
            Self::List => {
                for (index, entry) in fs::read_dir(handle)?.enumerate() {
                    if index == ENTRIES {
                        return Err(io::Error::other(format!("it has over {ENTRIES} entries")));
                    }
                    found.extend([entry?.file_name().as_bytes(), b"\0"].concat());
                }
            }
            Self::ListLinks => {
                let is_link = |it: &fs::DirEntry| it.file_type().is_ok_and(|it| it.is_symlink());
                for link in fs::read_dir(handle)?.flatten().filter(is_link).take(ENTRIES) {
                    found.extend([link.file_name().as_bytes(), b"\0"].concat());
                }
            }
            Self::Read { most } => {
                let pinned = File::from(pinned);
                let kind = pinned.metadata()?;
                if !kind.is_file() {
                    return Err(io::Error::other("not a regular file"));
                }
                // The files of /proc say that they are empty, so the reader's own stay unread.
                if kind.len() > 0 {
                    File::open(handle)?.take(most as u64).read_to_end(&mut found)?;
                }
            }
        }
        Ok(Bytes(found))
    }
}

/// `None` if there is no such file.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_with_a_symlink_is_never_taken_for_plain_or_missing() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path| scratch.path().canonicalize().unwrap().join(path);
        fs::create_dir(at("folder")).unwrap();
        fs::write(at("file"), "").unwrap();
        std::os::unix::fs::symlink("folder", at("link")).unwrap();
        std::os::unix::fs::symlink("nothing", at("dangling")).unwrap();
        for (way, paths) in [
            (Way::Plain, &["folder", "file"][..]),
            (Way::Missing, &["nothing", "folder/a/b", "file/a"]),
            (Way::Unsure, &["link", "link/a", "dangling", "dangling/a", "nothing/../link"]),
        ] {
            paths.iter().for_each(|path| assert_eq!(Local.way(&at(path)), way, "{path}"));
        }
        assert_eq!(Local.locate(&at("link")), Some(at("folder")));
    }

    #[test]
    fn only_a_regular_file_is_read_and_only_so_far() {
        let folder = tempfile::tempdir().unwrap();
        let (file, fifo) = (folder.path().join("file"), folder.path().join("fifo"));
        fs::write(&file, "abcdef").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        assert_eq!(Local.read(&file, 3).unwrap(), b"abc");
        assert_eq!(Local.read(Path::new("/proc/self/maps"), 3).unwrap(), b"");
        for odd in [&fifo, folder.path(), Path::new("/dev/zero")] {
            assert_eq!(Local.read(odd, 3).unwrap_err().to_string(), "not a regular file");
        }
    }
}
