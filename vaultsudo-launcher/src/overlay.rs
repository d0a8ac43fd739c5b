//! A project's one overlay on the home folder. It shows secrets and all, so it is kept in a mount
//! namespace that no process is in, and a session gets only copies of the caches in it. The kernel
//! unmounts it when the last keeper lets go of that namespace, however that keeper ends.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, mkdirat, openat2};
use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags as Propagation};
use vaultsudo_common::session::{Blueprint, OWN_MOUNT};

use crate::layer::{Layer, Turn};
use crate::namespace::Namespaces;
use crate::{floor, rights, sys};

/// Where the layer is put in that namespace, and then the overlay. Any folder would do.
const STAGE: &str = "/dev";
const OPTIONS: [(&str, &str); 8] = [
    ("source", OWN_MOUNT),
    ("lowerdir", "."),
    ("upperdir", "/dev/upper"),
    ("workdir", "/dev/work"),
    // With an index, the kernel refuses a second mount of the same upper folder.
    ("index", "on"),
    // No file may stand for one at another path of the home folder.
    ("redirect_dir", "nofollow"),
    ("metacopy", "off"),
    ("nfs_export", "off"),
];
/// How long the mount of a session that was killed may take to go.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Overlay {
    /// First, so that the lock goes before the descriptor that it announces.
    _hold: File,
    namespace: OwnedFd,
}

impl Overlay {
    /// Joins the project's overlay, or makes it from the home folder as `caller` has it.
    pub fn open(blueprint: &Blueprint, spaces: &Namespaces, caller: &OwnedFd) -> Result<Self> {
        spaces.visit(&spaces.launcher, || {
            let layer = Layer::at(blueprint.layer.as_path());
            let turn = layer.take_turn()?;
            let namespace = match layer.in_use(&turn)? {
                Some(namespace) => namespace,
                None => make(blueprint, spaces, caller, &layer, &turn)?,
            };
            Ok(Self { _hold: layer.hold(&namespace, &turn)?, namespace })
        })
    }

    /// A detached copy of this path, which is relative to the home folder. Call it with the
    /// user's access to files.
    pub fn copy(&self, spaces: &Namespaces, cache: &Path) -> Result<OwnedFd> {
        spaces.visit(&self.namespace, || {
            let top = floor::pin(Path::new(STAGE))?;
            let found = cache.iter().try_fold(top, |folder, name| {
                let (flags, plain) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
                let open = || openat2(&folder, name, flags, Mode::empty(), plain);
                // The overlay can remember as missing a folder that the host has got since.
                open().or_else(|_| mkdirat(&folder, name, Mode::RWXU).and_then(|()| open()))
            })?;
            Ok(floor::copy(&found)?)
        })
    }
}

fn make(
    blueprint: &Blueprint,
    spaces: &Namespaces,
    caller: &OwnedFd,
    layer: &Layer,
    turn: &Turn,
) -> Result<OwnedFd> {
    let mut tries = 1..TRIES;
    loop {
        layer.prepare(blueprint, turn)?;
        let folders = floor::copy(&floor::pin(layer.path())?)?;
        let made =
            spaces.visit(caller, || mount(blueprint, &folders).and_then(|()| spaces.current()));
        match made.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(&Errno::BUSY) if tries.next().is_some() => std::thread::sleep(PAUSE),
            // The home folder is another than when the layer was made.
            Some(&Errno::STALE) if tries.next().is_some() => layer.discard(turn)?,
            _ => return made,
        }
    }
}

fn mount(blueprint: &Blueprint, folders: &OwnedFd) -> Result<()> {
    let Blueprint { user, charter, .. } = blueprint;
    sys::unshare_mounts()?;
    mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)?;
    rights::with_file_access(user, || {
        let home = floor::pin(charter.places.home.as_path())?;
        ensure!(rustix::fs::fstat(&home)?.st_uid == user.uid, "the home folder is not the user's");
        rustix::process::fchdir(&home)?;
        floor::attach(folders, &floor::pin(Path::new(STAGE))?)?;
        // The copy is a peer of the host's mount, where the overlay would otherwise appear too.
        mount::mount_change(STAGE, Propagation::PRIVATE)?;
        // The overlay checks each access against the caller's own rights, and then does it with
        // these. The user's id keeps quotas and NFS as they are, and the capabilities let it copy
        // a file up with its owner and mode.
        let overlay = rights::with_capabilities(|| {
            let configure = |config: &OwnedFd| {
                OPTIONS.iter().try_for_each(|&(k, v)| mount::fsconfig_set_string(config, k, v))?;
                // Otherwise unmounting would sync the whole disk.
                mount::fsconfig_set_flag(config, "volatile")
            };
            let overlay = floor::new_mount("overlay", configure)
                .context("the kernel refused the overlay, and `dmesg` says why")?;
            let flags = mount::MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            mount::move_mount(&overlay, "", CWD, STAGE, flags)?;
            Ok(overlay)
        })?;
        let flags = rustix::fs::fstatvfs(overlay)?.f_flag;
        ensure!(
            !flags.contains(rustix::fs::StatVfsMountFlags::RDONLY),
            "the overlay is read-only, and `dmesg` says why"
        );
        Ok(())
    })
}
