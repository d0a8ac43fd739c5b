//! Reading and setting all that an inode has. Nothing here follows a symlink.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    self, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, SeekFrom, Statx, StatxFlags,
    StatxTimestamp, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::fact::{Id, Kind, Stamp, State, Time};

const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);
/// Waits for no lease, and for no FIFO that took the name.
const READ: OFlags = OFlags::NONBLOCK.union(OFlags::CLOEXEC).union(OFlags::NOCTTY);
const XATTR_BYTES: usize = 64 << 10;
const COPY_STEP: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub struct Stat {
    pub(crate) id: Id,
    pub(crate) stamp: Stamp,
    pub kind: Kind,
    pub links: u32,
    pub(crate) accessed: Time,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The room that it takes on its disk.
    pub(crate) cost: u64,
}

impl From<&Statx> for Stat {
    fn from(it: &Statx) -> Self {
        let time = |it: StatxTimestamp| Time { seconds: it.tv_sec, nanos: it.tv_nsec };
        let device = fs::makedev(it.stx_dev_major, it.stx_dev_minor);
        Self {
            id: Id { device, inode: it.stx_ino, born: time(it.stx_btime) },
            stamp: Stamp {
                inode: it.stx_ino,
                changed: time(it.stx_ctime),
                modified: time(it.stx_mtime),
                size: it.stx_size,
                mode: u32::from(it.stx_mode) & 0o7777,
            },
            kind: FileType::from_raw_mode(it.stx_mode.into()).into(),
            links: it.stx_nlink,
            accessed: time(it.stx_atime),
            uid: it.stx_uid,
            gid: it.stx_gid,
            cost: it.stx_blocks.max(1).saturating_mul(512),
        }
    }
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Folder,
            FileType::Symlink => Self::Symlink,
            FileType::Fifo => Self::Fifo,
            FileType::Socket => Self::Socket,
            _ => Self::Device,
        }
    }
}

impl Stat {
    pub(crate) fn of(fd: impl AsFd) -> Result<Self> {
        Self::at(fd, c"")
    }

    pub fn at(folder: impl AsFd, name: impl Arg) -> Result<Self> {
        Self::with(folder, name, StatxFlags::BASIC_STATS)
    }

    /// Asking for the times would make the file's next write take a finer, slower one.
    pub(crate) fn id_at(folder: impl AsFd, name: impl Arg) -> Result<Id> {
        Self::with(folder, name, StatxFlags::INO).map(|stat| stat.id)
    }

    fn with(folder: impl AsFd, name: impl Arg, wanted: StatxFlags) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        fs::statx(folder, name, flags, wanted | StatxFlags::BTIME).map(|it| Self::from(&it))
    }

    pub(crate) fn is_own(&self) -> bool {
        self.uid == rustix::process::geteuid().as_raw()
    }
}

/// What a call is about.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    fd: BorrowedFd<'a>,
    is_entry: bool,
    /// Absolute, and free of symlinks.
    pub path: &'a Path,
    /// Its times need not be filled in.
    pub found: Option<Stat>,
}

impl<'a> Spot<'a> {
    /// The last name of `path`, in this folder.
    pub fn entry(folder: BorrowedFd<'a>, path: &'a Path, found: Option<Stat>) -> Self {
        Self { fd: folder, is_entry: true, path, found }
    }

    pub fn file(fd: BorrowedFd<'a>, path: &'a Path, found: Stat) -> Self {
        Self { fd, is_entry: false, path, found: Some(found) }
    }

    pub(crate) fn name(&self) -> &'a [u8] {
        self.path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The folder of an entry.
    pub fn folder(&self) -> Self {
        let path = self.path.parent().unwrap_or(self.path);
        Self { fd: self.fd, is_entry: false, path, found: None }
    }

    pub(crate) fn stat(&self) -> Result<Stat> {
        Stat::at(self.fd, if self.is_entry { self.name() } else { b"" })
    }

    pub(crate) fn id(&self) -> Result<Id> {
        Stat::id_at(self.fd, self.name())
    }

    pub(crate) fn pin(&self) -> Result<OwnedFd> {
        match self.is_entry {
            true => pin_at(self.fd, self.name()),
            // A copy of the descriptor could itself be open for writing.
            false => fs::open(by_descriptor(self.fd), PIN - OFlags::NOFOLLOW, Mode::empty()),
        }
    }

    pub(crate) fn open(&self) -> Result<Inode> {
        let stat = self.stat()?;
        let open = |flags| match self.is_entry {
            true => fs::openat(self.fd, self.name(), flags | OFlags::NOFOLLOW, Mode::empty()),
            false => fs::open(by_descriptor(self.fd), flags - OFlags::NOFOLLOW, Mode::empty()),
        };
        let read = matches!(stat.kind, Kind::File | Kind::Folder).then(|| {
            match open(READ | OFlags::NOATIME) {
                Err(Errno::PERM) => open(READ),
                opened => opened,
            }
        });
        Ok(match read {
            Some(Ok(fd)) => Inode { file: fd.into(), stat, is_readable: true },
            _ => Inode { file: open(PIN)?.into(), stat, is_readable: false },
        })
    }
}

pub struct Inode {
    pub file: File,
    pub stat: Stat,
    /// Otherwise `file` only pins it.
    pub is_readable: bool,
}

impl Inode {
    pub fn at(path: &Path) -> Result<Self> {
        let fd = pin(path)?;
        Spot::file(fd.as_fd(), path, Stat::of(&fd)?).open()
    }

    pub fn state(&self) -> Result<State> {
        let Stat { stamp, accessed, uid, gid, kind, .. } = self.stat;
        let target = match kind {
            Kind::Symlink => fs::readlinkat(&self.file, c"", Vec::new())?.into_bytes(),
            _ => Vec::new(),
        };
        Ok(State { stamp, accessed, uid, gid, xattrs: self.xattrs()?, target })
    }

    fn xattrs(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let list = |names: &mut [u8]| match self.is_readable {
            true => fs::flistxattr(&self.file, names),
            false => fs::listxattr(by_descriptor(&self.file), names),
        };
        if matches!(list(&mut [0]), Ok(0) | Err(Errno::OPNOTSUPP)) {
            return Ok(Vec::new());
        }
        let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
        let length = list(&mut names)?;
        let mut all = Vec::new();
        for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let length = self.as_owner(|path| fs::getxattr(path, name, &mut value[..]))?;
            all.push((name.to_vec(), value[..length].to_vec()));
        }
        all.sort();
        Ok(all)
    }

    pub fn reopen(&self, access: OFlags) -> Result<File> {
        self.as_owner(|path| fs::open(path, access | READ, Mode::empty())).map(File::from)
    }

    /// An owner who has shut themselves out can let themselves in for a moment.
    fn as_owner<T>(&self, mut call: impl FnMut(&str) -> Result<T>) -> Result<T> {
        let path = by_descriptor(&self.file);
        match call(&path) {
            Err(Errno::ACCESS) if self.stat.is_own() => {
                let mode = Stat::of(&self.file)?.stamp.mode;
                self.set_mode(mode | 0o600)?;
                let result = call(&path);
                self.set_mode(mode).and(result)
            }
            result => result,
        }
    }

    pub fn set_mode(&self, mode: u32) -> Result<()> {
        fs::chmod(by_descriptor(&self.file), Mode::from_raw_mode(mode))
    }

    /// Does all that it can, and returns the first failure.
    pub fn set_state(&self, state: &State) -> Result<()> {
        let uid = (state.uid != self.stat.uid).then(|| Uid::from_raw_unchecked(state.uid));
        let gid = (state.gid != self.stat.gid).then(|| Gid::from_raw_unchecked(state.gid));
        let owned = match (uid, gid) {
            (None, None) => Ok(()),
            _ => fs::chownat(&self.file, c"", uid, gid, AtFlags::EMPTY_PATH),
        };
        let marked = self.set_xattrs(&state.xattrs);
        // A set-id bit must not pass to another owner.
        let mode = state.stamp.mode & if owned.is_ok() { 0o7777 } else { 0o1777 };
        let is_right = Stat::of(&self.file)?.stamp.mode == mode || self.stat.kind == Kind::Symlink;
        let opened = if is_right { Ok(()) } else { self.set_mode(mode) };
        owned.and(marked).and(opened).and(self.set_times(state))
    }

    pub fn set_times(&self, state: &State) -> Result<()> {
        let time = |it: Time| Timespec { tv_sec: it.seconds, tv_nsec: it.nanos.into() };
        let times = Timestamps {
            last_access: time(state.accessed),
            last_modification: time(state.stamp.modified),
        };
        fs::utimensat(&self.file, c"", &times, AtFlags::EMPTY_PATH)
    }

    fn set_xattrs(&self, wanted: &[(Vec<u8>, Vec<u8>)]) -> Result<()> {
        let present = self.xattrs()?;
        for (name, _) in &present {
            // A security module's label cannot be taken off.
            if wanted.iter().all(|(it, _)| it != name) && !name.starts_with(b"security.") {
                self.as_owner(|path| fs::removexattr(path, &name[..]))?;
            }
        }
        wanted.iter().filter(|it| !present.contains(it)).try_for_each(|(name, value)| {
            self.as_owner(|path| fs::setxattr(path, &name[..], value, XattrFlags::empty()))
        })
    }
}

fn by_descriptor(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// A symlink on the way is an error, and one at the end is itself pinned.
pub fn pin(path: &Path) -> Result<OwnedFd> {
    let step = |from: BorrowedFd, path: &Path| {
        fs::openat2(from, path, PIN, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    match step(CWD, path) {
        Err(Errno::NAMETOOLONG) => {
            let root = step(CWD, "/".as_ref())?;
            path.iter().skip(1).try_fold(root, |up, name| step(up.as_fd(), name.as_ref()))
        }
        pinned => pinned,
    }
}

pub fn pin_at(folder: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    fs::openat(folder, name, PIN, Mode::empty())
}

pub fn open_to_read(path: &Path) -> Result<File> {
    fs::openat2(CWD, path, READ, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}

/// The names in a pinned folder, each with its inode's number and whether it may be a folder.
pub fn list(folder: impl AsFd) -> Result<Vec<(Vec<u8>, u64, bool)>> {
    let mut names = Vec::new();
    for entry in fs::Dir::new(fs::openat(folder, c".", READ, Mode::empty())?)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            let is_folder = matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            names.push((name.to_vec(), entry.ino(), is_folder));
        }
    }
    Ok(names)
}

/// Into an empty file: by reflink where the file system can, and else with its holes.
pub fn copy(mut from: &File, mut to: &File, mut progress: impl FnMut()) -> io::Result<()> {
    if fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let (mut at, size) = (0, from.metadata()?.len());
    while at < size {
        let start = match fs::seek(from, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(at),
        };
        let hole = fs::seek(from, SeekFrom::Hole(start)).unwrap_or(size);
        at = hole.clamp(start + 1, start + COPY_STEP);
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(at - start), &mut to)?;
        progress();
    }
    to.set_len(size)
}

pub fn have_same_content(mut one: &File, mut other: &File) -> io::Result<bool> {
    let mut left = one.metadata()?.len();
    if left != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut ours, mut theirs) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    while left > 0 {
        let step = left.min(ours.len() as u64) as usize;
        one.read_exact(&mut ours[..step])?;
        other.read_exact(&mut theirs[..step])?;
        if ours[..step] != theirs[..step] {
            return Ok(false);
        }
        left -= step as u64;
    }
    Ok(true)
}
