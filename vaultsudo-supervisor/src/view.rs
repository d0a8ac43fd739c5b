//! Where a descriptor really is. A path's spelling proves nothing: the session can bind any folder
//! anywhere in a nested namespace. A place is believed only if the session's own mounts, which the
//! agent cannot change, lead to the same inode there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags, Statx,
    StatxAttributes, StatxFlags,
};
use rustix::io::{Errno, Result};
use rustix::path::{Arg, DecInt};
use vaultsudo_common::action::{Identity, Number};
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::session::OWN_MOUNT;

use crate::caller::Caller;
use crate::{elevated, sys};

pub const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const CGROUP2_SUPER_MAGIC: i64 = 0x6367_7270;

#[derive(Clone, Copy)]
pub struct Stat(pub Statx);

impl Stat {
    pub fn of(fd: impl AsFd) -> Result<Self> {
        Self::at(fd, c"")
    }

    /// Does not follow a symlink.
    pub fn at(folder: impl AsFd, name: impl Arg) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC;
        // Asking for the change time would make the file's next write take a finer, slower one.
        let times = StatxFlags::ATIME | StatxFlags::MTIME | StatxFlags::CTIME;
        let wanted = (StatxFlags::BASIC_STATS - times) | StatxFlags::BTIME | StatxFlags::MNT_ID;
        fs::statx(folder, name, flags, wanted).map(Self)
    }

    pub fn identity(&self) -> Identity {
        let born = self.0.stx_btime.tv_sec as u64;
        let born = born.wrapping_mul(1_000_000_000).wrapping_add(self.0.stx_btime.tv_nsec.into());
        Identity {
            device: Number(self.device()),
            inode: Number(self.0.stx_ino),
            born: Number(born),
        }
    }

    pub fn device(&self) -> u64 {
        fs::makedev(self.0.stx_dev_major, self.0.stx_dev_minor)
    }

    pub fn mount(&self) -> u64 {
        self.0.stx_mnt_id
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn is_folder(&self) -> bool {
        self.kind().is_dir()
    }

    pub fn is_dev_tty(&self) -> bool {
        self.kind() == FileType::CharacterDevice
            && (self.0.stx_rdev_major, self.0.stx_rdev_minor) == (5, 0)
    }

    pub fn is_mount_root(&self) -> bool {
        self.0.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    }
}

/// The mount that a descriptor carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Footing {
    /// One of the session's writable mounts.
    Zone,
    /// One of its read-only ones. What is permitted there happens in the host's view.
    Floor,
    /// A nested sandbox's, whose flags must go on holding.
    Foreign,
}

#[derive(Clone)]
pub enum Place {
    /// In the host's file tree.
    Tree { path: PathBuf, footing: Footing },
    /// In a `/proc` that shows only the session.
    Proc,
    /// Of the session alone: a pipe, a terminal, a deleted file, a tmpfs that it mounted, a
    /// private folder. Or of its project alone: a cache.
    Private,
}

pub struct Pinned {
    pub fd: OwnedFd,
    pub stat: Stat,
    pub place: Place,
}

impl Pinned {
    pub fn try_clone(&self) -> Result<Self> {
        let fd = rustix::io::fcntl_dupfd_cloexec(&self.fd, 0)?;
        Ok(Self { fd, stat: self.stat, place: self.place.clone() })
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::Tree { path, .. } => Some(path),
            Place::Proc | Place::Private => None,
        }
    }

    pub fn footing(&self) -> Footing {
        match self.place {
            Place::Tree { footing, .. } => footing,
            Place::Proc | Place::Private => Footing::Foreign,
        }
    }

    /// The same inode, through the host's mounts.
    pub fn on_host(&self) -> Result<OwnedFd> {
        let fd = open_exactly(CWD, self.path().ok_or(Errno::ROFS)?, ResolveFlags::empty());
        // The session's own /dev has no twin, and leaving the cgroup would shed the network hooks.
        let twin = |fd: &OwnedFd| {
            Stat::of(fd).is_ok_and(|stat| stat.identity() == self.stat.identity())
                && fs::fstatfs(fd).is_ok_and(|fs| fs.f_type != CGROUP2_SUPER_MAGIC)
        };
        fd.ok().filter(twin).ok_or(Errno::ROFS)
    }
}

pub struct Views {
    root: OwnedFd,
    own_fds: OwnedFd,
    /// The session's mounts, as last read.
    mounts: Vec<Mount>,
    /// Those of them that were met. The descriptor keeps a mount's id from being used again.
    known: HashMap<u64, (Footing, PathBuf, OwnedFd)>,
    /// Likewise for caches and private folders.
    own: HashMap<u64, OwnedFd>,
    proc: u64,
    terminals: u64,
    /// The standard input that the session was given.
    pub input: Identity,
}

impl Views {
    pub fn new(root: OwnedFd, input: OwnedFd) -> Result<Self> {
        Ok(Self {
            own_fds: fs::open("/proc/self/fd", PIN, Mode::empty())?,
            mounts: read_mounts(&root)?,
            known: HashMap::new(),
            own: HashMap::new(),
            input: Stat::of(input)?.identity(),
            proc: Stat::at(&root, "proc")?.device(),
            terminals: Stat::at(&root, "dev/pts")?.device(),
            root,
        })
    }

    /// Opens an absolute path in the session's own view. A symlink on the way is an error, and one
    /// at the end is not followed.
    pub fn open(&self, path: &Path) -> Result<OwnedFd> {
        open_exactly(self.root.as_fd(), path, ResolveFlags::IN_ROOT)
    }

    pub fn stat(&self, path: &Path) -> Result<Stat> {
        Stat::of(self.open(path)?)
    }

    /// Opens the pinned inode itself, with no path that could be swapped.
    pub fn reopen(&self, fd: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        elevated::without_tracing(|| {
            fs::openat(&self.own_fds, DecInt::from_fd(fd), flags, Mode::empty())
        })
    }

    /// What the kernel calls it, in whichever namespace it is. Good for wording only.
    pub fn spelling(&self, fd: &OwnedFd) -> Result<PathBuf> {
        let link = fs::readlinkat(&self.own_fds, DecInt::from_fd(fd), Vec::with_capacity(256))?;
        Ok(OsStr::from_bytes(link.as_bytes()).into())
    }

    pub fn locate(&mut self, caller: &Caller, fd: OwnedFd) -> Result<Pinned> {
        let stat = Stat::of(&fd)?;
        Ok(Pinned { place: self.place(caller, &fd, &stat)?, fd, stat })
    }

    pub fn place(&mut self, caller: &Caller, fd: &OwnedFd, stat: &Stat) -> Result<Place> {
        if stat.device() == self.proc {
            return Ok(Place::Proc);
        }
        if self.own.contains_key(&stat.mount()) {
            return Ok(Place::Private);
        }
        let path = folder_spelling(fd, stat).map_or_else(|| self.spelling(fd), Ok)?;
        let unlinked = path.as_os_str().as_bytes().ends_with(b" (deleted)");
        if !path.is_absolute()
            || stat.device() == self.terminals
            || unlinked && stat.0.stx_nlink == 0
        {
            return Ok(Place::Private);
        }
        // An unlinked name says nothing of where the inode's other names are, and the kernel calls
        // whatever has been moved out of its mount "/".
        if let Some((footing, point, _)) = self.known.get(&stat.mount())
            && !unlinked
            && path.as_os_str().as_bytes().starts_with(point.as_os_str().as_bytes())
            && (path.parent().is_some() || stat.is_mount_root())
        {
            return Ok(Place::Tree { path, footing: *footing });
        }
        if let Some(place) = self.confirm(path.clone(), stat) {
            return Ok(place);
        }
        let nested = mounts::parse(&caller.read("mountinfo", u64::MAX)?);
        let mount = nested.iter().find(|mount| mount.id == stat.mount()).ok_or(Errno::PERM)?;
        let is_same = |known: &&Mount| known.device == mount.device && known.kind == mount.kind;
        if is_own(mount) || self.mounts.iter().filter(is_same).all(is_own) {
            // The supervisor mounted it or the launcher did, so it is of a kind that stores nothing on the host.
            return Ok(if mount.kind == "proc" { Place::Proc } else { Place::Private });
        }
        let twins: Vec<_> =
            self.mounts.iter().filter_map(|own| mount.translate(&path, own)).collect();
        twins.into_iter().find_map(|twin| self.confirm(twin, stat)).ok_or(Errno::PERM)
    }

    /// The place of that inode, if the session's own mounts lead to it by this path.
    pub fn confirm(&mut self, path: PathBuf, stat: &Stat) -> Option<Place> {
        let fd = self.open(&path).ok()?;
        let found = Stat::of(&fd).ok().filter(|found| found.identity() == stat.identity())?;
        self.meet(found.mount(), &fd);
        if self.own.contains_key(&found.mount()) {
            return Some(Place::Private);
        }
        let footing = match () {
            () if found.mount() != stat.mount() => Footing::Foreign,
            () if is_read_only(&fd).ok()? => Footing::Floor,
            () => Footing::Zone,
        };
        Some(Place::Tree { path, footing })
    }

    /// Notes what the mount that `file` is on is for. Holding the file itself would keep its blocks
    /// after a delete, so the mount's top is held.
    fn meet(&mut self, id: u64, file: &OwnedFd) -> Option<()> {
        if self.known.contains_key(&id) || self.own.contains_key(&id) {
            return None;
        }
        // The keeper adds mounts, and one may have the id of another that is gone.
        let mut mounts = read_mounts(&self.root).ok()?;
        // A host's file system that has left the list must not pass for a nested sandbox's own.
        self.mounts.retain(|old| mounts.iter().all(|new| new.device != old.device));
        let listed = mounts.iter().any(|mount| mount.id == id);
        mounts.append(&mut self.mounts);
        self.mounts = mounts;
        let mount = self.mounts.iter().find(|mount| listed && mount.id == id)?;
        let top = self.top(mount)?;
        if is_own(mount) {
            return self.own.insert(id, top).map(drop);
        }
        let footing = if is_read_only(file).ok()? { Footing::Floor } else { Footing::Zone };
        self.known.insert(id, (footing, mount.point.clone(), top)).map(drop)
    }

    fn top(&self, mount: &Mount) -> Option<OwnedFd> {
        let top = self.open(&mount.point).ok()?;
        Stat::of(&top).is_ok_and(|top| top.mount() == mount.id).then_some(top)
    }

    /// Whether this `/proc` shows only the session. Any other could lead to the supervisor's own
    /// descriptors and memory.
    pub fn is_inner_proc(&mut self, caller: &Caller, folder: &OwnedFd) -> Result<bool> {
        Ok(matches!(self.place(caller, folder, &Stat::of(folder)?)?, Place::Proc))
    }
}

fn read_mounts(root: &OwnedFd) -> Result<Vec<Mount>> {
    mounts::read(format!("{}/proc/1/mountinfo", by_descriptor(root))).map_err(sys::io_errno)
}

/// A FUSE mount on the host can have any source name, but not one of these kinds.
fn is_own(mount: &Mount) -> bool {
    mount.source == Path::new(OWN_MOUNT) && matches!(&*mount.kind, "tmpfs" | "overlay")
}

/// What [`Views::spelling`] gives, in a third of the time. The working folder is free for this:
/// it is used only under the lock that [`Views`] is behind.
fn folder_spelling(fd: &OwnedFd, stat: &Stat) -> Option<PathBuf> {
    stat.is_folder().then(|| rustix::process::fchdir(fd).ok())??;
    let path = rustix::process::getcwd(Vec::with_capacity(256)).ok()?;
    let path = path.as_bytes().strip_prefix(b"(unreachable)").unwrap_or(path.as_bytes());
    Some(OsStr::from_bytes(path).into())
}

pub fn is_read_only(fd: impl AsFd) -> Result<bool> {
    Ok(fs::fstatvfs(fd)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// For the calls that take only a path. It leads to the pinned inode, even to a symlink.
pub fn by_descriptor(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

fn open_exactly(from: BorrowedFd, path: &Path, resolve: ResolveFlags) -> Result<OwnedFd> {
    let resolve = resolve | ResolveFlags::NO_SYMLINKS;
    // A deep folder has neighbours whose paths the kernel will not take whole.
    let fits = |path: &&Path| path.as_os_str().len() < libc::PATH_MAX as usize;
    if let Some(above) = path.ancestors().find(fits).filter(|above| above != &path) {
        let folder = fs::openat2(from, above, PIN | OFlags::DIRECTORY, Mode::empty(), resolve)?;
        let rest = path.strip_prefix(above).expect("it is an ancestor");
        return open_exactly(folder.as_fd(), rest, ResolveFlags::BENEATH);
    }
    fs::openat2(from, path, PIN | OFlags::NOFOLLOW, Mode::empty(), resolve)
}
