//! Notices when a path that needs a mount appears or is replaced. A mount goes with the file that
//! it covers, and a path that did not exist has none.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::{Disk, Local, Way};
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
    pub fn begin(blueprint: &'a Blueprint) -> Result<Self> {
        let inotify =
            rights::on_account_of(blueprint.user.uid, || Ok(Inotify::init(InitFlags::IN_CLOEXEC)?))
                .context("cannot watch secrets; raise fs.inotify.max_user_instances")?;
        let mut watch = Self { blueprint, inotify, names: HashSet::new(), secrets: HashSet::new() };
        rights::with_file_access(&blueprint.user, || watch.renew()).map(|()| watch)
    }

    /// Watches the folders on the way to each path. Call it with the user's access to files.
    pub fn renew(&mut self) -> Result<()> {
        let Blueprint { masks, caches, private, disguises, .. } = self.blueprint;
        let is_unsure = |path: &&Path| Local.way(path) == Way::Unsure;
        let linked = masks.iter().map(Bytes::as_path).filter(is_unsure);
        let targets: Vec<PathBuf> = linked.flat_map(fs::canonicalize).collect();
        let paths = [masks, caches, private]
            .into_iter()
            .flatten()
            .chain(disguises.iter().map(|disguise| &disguise.path))
            .map(Bytes::as_path)
            .chain(targets.iter().map(PathBuf::as_path));
        let mut folders = BTreeSet::new();
        self.names.clear();
        for path in paths {
            for (folder, name) in path.ancestors().filter_map(|it| it.parent().zip(it.file_name()))
            {
                self.names.insert(name.to_owned());
                if !folders.insert(folder.as_os_str()) {
                    break;
                }
            }
        }
        // Top down, so that a folder that comes meanwhile is either watched or reported.
        folders.into_iter().try_for_each(|folder| self.add(Path::new(folder)).map(drop))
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
