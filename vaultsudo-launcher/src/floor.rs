//! The session's mounts: read-only all through, but for the zones. It holds whatever else fails.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
use rustix::io::Errno;
use rustix::mount::{
    self, MountAttrFlags as Attr, MountFlags, MountPropagationFlags as Propagation, MoveMountFlags,
    OpenTreeFlags,
};
use vaultsudo_common::Bytes;
use vaultsudo_common::elevation::{DOORS, SUDO, TOOLS};
use vaultsudo_common::session::{Blueprint, SCRATCH};

use crate::blanks::BLANKS;
use crate::{rights, sys};

/// The host's devices that a session gets, where they exist. No terminal, disk or FUSE.
const DEVICES: &[&str] = &[
    "null",
    "zero",
    "full",
    "random",
    "urandom",
    "tty",
    "dri",
    "kfd",
    "dxg",
    "nvidiactl",
    "nvidia-uvm",
    "nvidia-uvm-tools",
    "nvidia-modeset",
    "nvidia0",
    "nvidia1",
    "nvidia2",
    "nvidia3",
    "nvidia4",
    "nvidia5",
    "nvidia6",
    "nvidia7",
];
const LINKS: &[(&str, &str)] = &[
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

const INERT: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
pub const FROZEN: Attr = INERT.union(Attr::MOUNT_ATTR_RDONLY);

/// Runs as root in the init's new mount and PID namespaces.
pub fn build(blueprint: &Blueprint, programs: &Path) -> Result<()> {
    // Private, so that nothing goes back to the host and its later mounts do not arrive writable.
    mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)
        .context("cannot make the mounts private; in a container, VaultSudo needs CAP_SYS_ADMIN")?;

    // Copies keep the flags that they have now, so take them before all is frozen.
    let devices = DEVICES.iter().map(|name| Path::new("/dev").join(name));
    let devices = copy_all(devices, Attr::MOUNT_ATTR_RDONLY | Attr::MOUNT_ATTR_NOSUID)?;
    let zones = SCRATCH.iter().map(Path::new).chain(blueprint.zones.iter().map(Bytes::as_path));
    let zones = rights::with_file_access(&blueprint.user, || {
        // Where the user cannot make one, there is nothing to share either.
        let mut maker = DirBuilder::new();
        maker.recursive(true).mode(0o700);
        let on_host = blueprint.private.iter().filter(|_| blueprint.approved.is_none());
        on_host.for_each(|folder| drop(maker.create(folder.as_path())));
        copy_all(zones.filter(|zone| zone.is_dir()).map(Path::to_owned), INERT)
    })?;
    restrict(Path::new("/"), FROZEN)?;

    build_dev(&devices, &programs.join("vaultsudo"))?;
    let bare = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount("proc", "/proc", "proc", bare, None).context("cannot mount /proc")?;
    if blueprint.user.uid == 0 {
        attach_all(&copy_all(machine_wide_proc()?.into_iter(), FROZEN)?)?;
    }
    rights::with_file_access(&blueprint.user, || attach_all(&zones))
}

/// Detached, and owned by whoever has the access to files now.
pub fn tmpfs(source: &str) -> Result<OwnedFd, Errno> {
    new_mount("tmpfs", |config| {
        mount::fsconfig_set_string(config, "source", source)?;
        mount::fsconfig_set_string(config, "mode", "700")
    })
}

pub fn new_mount(
    kind: &str,
    configure: impl FnOnce(&OwnedFd) -> Result<(), Errno>,
) -> Result<OwnedFd, Errno> {
    let config = mount::fsopen(kind, mount::FsOpenFlags::FSOPEN_CLOEXEC)?;
    configure(&config)?;
    mount::fsconfig_create(&config)?;
    mount::fsmount(&config, mount::FsMountFlags::FSMOUNT_CLOEXEC, INERT)
}

/// What uid 0 may write in `/proc` with no capability. Other users' `/proc` is left whole, because
/// only then does the kernel let a nested sandbox mount its own.
fn machine_wide_proc() -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let file = entry.metadata()?;
        if entry.file_name() != "1" && (file.is_dir() || !file.permissions().readonly()) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

fn build_dev(devices: &[(PathBuf, OwnedFd)], asker: &Path) -> Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount::mount("dev", "/dev", "tmpfs", flags, c"mode=755").context("cannot mount /dev")?;
    for (path, device) in devices {
        match rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(device)?.st_mode).is_dir() {
            true => fs::create_dir(path)?,
            false => fs::write(path, "")?,
        }
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))?;
    TOOLS.iter().chain([&SUDO]).try_for_each(|name| symlink(asker, Path::new(DOORS).join(name)))?;
    ["/dev/pts", "/dev/shm", BLANKS].iter().try_for_each(fs::create_dir)?;
    restrict(Path::new("/dev"), FROZEN)?;
    attach_all(devices)?;
    mount::mount("devpts", "/dev/pts", "devpts", flags, c"newinstance,ptmxmode=666,mode=600")
        .context("cannot mount /dev/pts")
}

/// Detached copies of these trees. One that is missing, out of reach or behind a symlink is left
/// out: a symlink could have been planted by an earlier session.
fn copy_all(paths: impl Iterator<Item = PathBuf>, flags: Attr) -> Result<Vec<(PathBuf, OwnedFd)>> {
    let mut copies = Vec::new();
    for path in paths {
        let tree = match pin(&path) {
            Err(Errno::NOENT | Errno::ACCESS | Errno::LOOP | Errno::NOTDIR) => continue,
            pinned => pinned.and_then(|pinned| copy(&pinned)),
        };
        let tree = tree.with_context(|| format!("cannot bind {}", Bytes::from(path.clone())))?;
        sys::restrict_mounts(tree.as_fd(), flags)?;
        copies.push((path, tree));
    }
    Ok(copies)
}

fn attach_all(copies: &[(PathBuf, OwnedFd)]) -> Result<()> {
    copies.iter().try_for_each(|(path, tree)| {
        pin(path)
            .and_then(|place| attach(tree, &place))
            .with_context(|| format!("cannot mount on {}", Bytes::from(path.clone())))
    })
}

pub fn restrict(path: &Path, flags: Attr) -> Result<()> {
    sys::restrict_mounts(pin(path)?.as_fd(), flags)
        .with_context(|| format!("cannot make {} read-only", path.display()))
}

pub fn pin(path: &Path) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub fn mount_id(file: &OwnedFd) -> Result<u64, Errno> {
    Ok(statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

pub fn copy(tree: &OwnedFd) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    mount::open_tree(tree, "", flags)
}

pub fn attach(tree: &OwnedFd, place: &OwnedFd) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, "", place, "", flags)
}
