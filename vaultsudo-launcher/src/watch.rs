//! Notices when a path that needs a mount appears or is replaced. A mount goes with the file that
//! it covers, and a path that did not exist has none.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use vaultsudo_common::Bytes;
use vaultsudo_common::glob::name_matches;
use vaultsudo_common::session::Blueprint;

use crate::rights;

pub struct Watch<'a> {
    blueprint: &'a Blueprint,
    inotify: Inotify,
    names: HashSet<OsString>,
    /// The folders of secrets that came after launch.
    secrets: HashSet<WatchDescriptor>,
}

impl<'a> Watch<'a> {
    pub fn new(blueprint: &'a Blueprint) -> Result<Self> {
        let inotify =
            rights::on_account_of(blueprint.user.uid, || Ok(Inotify::init(InitFlags::IN_CLOEXEC)?))
                .context("cannot watch secrets; raise fs.inotify.max_user_instances")?;
        Ok(Self { blueprint, inotify, names: HashSet::new(), secrets: HashSet::new() })
    }

    /// Watches the folders on the way to each path. Call it with the user's access to files.
    pub fn renew(&mut self) -> Result<()> {
        let Blueprint { masks, caches, private, disguises, .. } = self.blueprint;
        let targets: Vec<PathBuf> =
            masks.iter().filter_map(|path| fs::canonicalize(path.as_path()).ok()).collect();
        let steps: HashSet<&Path> = [masks, caches, private]
            .into_iter()
            .flatten()
            .chain(disguises.iter().map(|disguise| &disguise.path))
            .map(Bytes::as_path)
            .chain(targets.iter().map(PathBuf::as_path))
            .flat_map(Path::ancestors)
            .collect();
        for folder in steps.iter().filter_map(|step| step.parent()).collect::<HashSet<_>>() {
            self.add(folder)?;
        }
        self.names = steps.iter().filter_map(|step| Some(step.file_name()?.to_owned())).collect();
        Ok(())
    }

    /// In this folder, any new folder matters, and any name that a mask lets through.
    pub fn add_secret(&mut self, folder: &Path) -> Result<()> {
        self.secrets.extend(self.add(folder)?);
        Ok(())
    }

    fn add(&self, folder: &Path) -> Result<Option<WatchDescriptor>> {
        match self.inotify.add_watch(folder, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO)
        {
            Err(nix::Error::ENOENT | nix::Error::EACCES | nix::Error::ENOTDIR) => Ok(None),
            added => {
                added.map(Some).context("cannot watch secrets; raise fs.inotify.max_user_watches")
            }
        }
    }

    /// Call when the descriptor is readable.
    pub fn saw_a_change(&self) -> Result<bool> {
        let matters = |event: &InotifyEvent| {
            // An event with no name says that the queue overflowed or a folder went.
            let Some(name) = &event.name else { return true };
            let mut shown = self.blueprint.unmasked.iter();
            self.names.contains(name)
                || self.secrets.contains(&event.wd)
                    && (event.mask.contains(AddWatchFlags::IN_ISDIR)
                        || shown.any(|it| name_matches(&it.names, name.as_bytes())))
        };
        Ok(self.inotify.read_events()?.iter().any(matters))
    }
}

impl AsFd for Watch<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
