//! Covers secrets with blanks that nobody can open, at launch and whenever one appears later.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::unistd::seteuid;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx, StatxFlags, statx};
use vaultsudo_common::Bytes;
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::session::Blueprint;

use crate::floor;

const BLANK_FOLDER: &str = "/dev/.masked-folder";
const BLANK_FILE: &str = "/dev/.masked-file";

pub fn make_blanks() -> Result<()> {
    rustix::fs::mkdir(BLANK_FOLDER, Mode::empty())?;
    rustix::fs::open(BLANK_FILE, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?;
    Ok(())
}

/// Both methods run in the session's mount namespace, with the user's access to files.
pub struct Masks<'a> {
    secrets: &'a [Bytes],
    for_root: bool,
}

impl<'a> Masks<'a> {
    pub fn of(blueprint: &'a Blueprint) -> Self {
        Self { secrets: &blueprint.masks, for_root: blueprint.user.uid == 0 }
    }

    pub fn apply(&self) -> Result<()> {
        let mounts = mounts::read("/proc/1/mountinfo").context("cannot list the mounts")?;
        for mount in &mounts {
            // A second /proc leads, through another process's root, to the unmasked files.
            let hosts_proc = mount.kind == "proc" && !mount.point.starts_with("/proc");
            if hosts_proc || self.for_root && mount.kind.starts_with("cgroup") {
                cover(&mount.point, |found| found.stx_mnt_id == mount.id)?;
            }
        }
        for secret in self.secrets.iter().map(Bytes::as_path) {
            // A symlink's target is what gets the mask.
            let Ok(secret) = reachable(secret).and_then(fs::canonicalize) else { continue };
            if let Some(found) = cover(&secret, |_| true)? {
                cover_aliases(&secret, &found, &mounts)?;
            }
        }
        Ok(())
    }

    /// Watches the folders on the way to each secret: a mask goes when its file is replaced from
    /// outside, and a secret that did not exist has none.
    fn watch(&self, inotify: &Inotify) -> Result<HashSet<OsString>> {
        let spellings = self.secrets.iter().map(Bytes::as_path);
        let targets: Vec<PathBuf> =
            spellings.clone().filter_map(|path| fs::canonicalize(path).ok()).collect();
        let steps: HashSet<&Path> = spellings
            .chain(targets.iter().map(PathBuf::as_path))
            .flat_map(Path::ancestors)
            .collect();
        for folder in steps.iter().filter_map(|step| step.parent()).collect::<HashSet<_>>() {
            match inotify.add_watch(folder, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO) {
                Err(nix::Error::ENOENT | nix::Error::EACCES | nix::Error::ENOTDIR) => {}
                added => {
                    added.context("cannot watch secrets; raise fs.inotify.max_user_watches")?;
                }
            }
        }
        Ok(steps.iter().filter_map(|step| Some(step.file_name()?.to_owned())).collect())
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

/// The same folder may be mounted twice, by a bind or as a Btrfs subvolume.
fn cover_aliases(secret: &Path, found: &Statx, mounts: &[Mount]) -> Result<()> {
    let Some(home) = mounts.iter().find(|mount| mount.id == found.stx_mnt_id) else {
        return Ok(());
    };
    for other in mounts.iter().filter(|other| other.id != home.id) {
        let inside = other.translate(&other.point, home).filter(|path| path.starts_with(secret));
        if let Some(alias) = home.translate(secret, other).or(inside.map(|_| other.point.clone())) {
            cover(&alias, |found| found.stx_mnt_id == other.id)?;
        }
    }
    Ok(())
}

/// Puts a blank on `path` if it is still `wanted`, and returns what was there.
fn cover(path: &Path, wanted: impl Fn(&Statx) -> bool) -> Result<Option<Statx>> {
    let Ok(place) = floor::pin(path) else { return Ok(None) };
    let found = look(&place)?;
    let blank = match FileType::from_raw_mode(found.stx_mode.into()) {
        FileType::Directory => floor::pin(Path::new(BLANK_FOLDER))?,
        // `~/.netrc -> /dev/null` must not take /dev/null away.
        FileType::CharacterDevice => return Ok(None),
        _ => floor::pin(Path::new(BLANK_FILE))?,
    };
    let device = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor);
    if device(&found) == device(&look(&blank)?) || !wanted(&found) {
        return Ok(None);
    }
    match floor::attach(&floor::copy(&blank)?, &place) {
        // It was deleted just now. If it comes back, the watch reports it.
        Err(rustix::io::Errno::NOENT) => Ok(None),
        attached => attached
            .map(|()| Some(found))
            .with_context(|| format!("cannot mask {}", Bytes::from(path))),
    }
}

fn look(file: &OwnedFd) -> rustix::io::Result<Statx> {
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::MNT_ID)
}

/// Keeps a live session's masks in place.
pub struct Watch<'a> {
    masks: Masks<'a>,
    inotify: Inotify,
    names: HashSet<OsString>,
}

impl<'a> Watch<'a> {
    /// Counted against the user, so that nobody can use up root's or another user's.
    pub fn instance(uid: u32) -> Result<Inotify> {
        seteuid(uid.into())?;
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC);
        seteuid(0.into())?;
        inotify.context("cannot watch secrets; raise fs.inotify.max_user_instances")
    }

    pub fn start(masks: Masks<'a>, inotify: Inotify) -> Result<Self> {
        let mut watch = Self { masks, inotify, names: HashSet::new() };
        watch.renew()?;
        Ok(watch)
    }

    /// Call when the descriptor is readable.
    pub fn react(&mut self) -> Result<()> {
        let events = self.inotify.read_events()?;
        // An event with no name says that the queue overflowed or a folder went.
        let matters =
            |name: &Option<OsString>| name.as_ref().is_none_or(|n| self.names.contains(n));
        if events.iter().any(|event| matters(&event.name)) { self.renew() } else { Ok(()) }
    }

    fn renew(&mut self) -> Result<()> {
        self.names = self.masks.watch(&self.inotify)?;
        self.masks.apply()
    }
}

impl AsFd for Watch<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
