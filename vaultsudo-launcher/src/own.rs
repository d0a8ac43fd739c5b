//! The mounts on which no change reaches the host: private folders and caches.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, fstatvfs};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use vaultsudo_common::session::{Blueprint, OWN_MOUNT};
use vaultsudo_common::{Bytes, mounts};

use crate::floor::{self, mount_id};
use crate::layer::Layer;
use crate::namespace::{self, Namespaces};
use crate::overlay::Overlay;
use crate::{rights, sys};

pub struct OwnMounts<'a> {
    blueprint: &'a Blueprint,
    spaces: &'a Namespaces,
    /// The mount namespace of `vaultsudo-run`.
    caller: Option<OwnedFd>,
    /// Tried once, when the first cache is found to exist.
    overlay: Option<Result<Overlay>>,
    placed: HashMap<&'a Path, OwnedFd>,
}

impl<'a> OwnMounts<'a> {
    pub fn new(blueprint: &'a Blueprint, spaces: &'a Namespaces) -> Self {
        Self { blueprint, spaces, caller: None, overlay: None, placed: HashMap::new() }
    }

    /// Call in the caller's namespace. It does the slow part while the init builds the floor.
    pub fn prepare(&mut self) -> Result<()> {
        let Blueprint { user, caches, .. } = self.blueprint;
        self.caller = Some(self.spaces.current()?);
        let exists = |cache: &Bytes| floor::pin(cache.as_path()).is_ok();
        if rights::with_file_access(user, || Ok(caches.iter().any(exists)))? {
            self.open_overlay();
        }
        Ok(())
    }

    /// Mounts what is not mounted yet, in the session's namespace. A cache that cannot be had stays
    /// read-only, but a private folder that cannot be had is an error.
    pub fn apply(&mut self) -> Result<()> {
        let Blueprint { user, private, caches, layer, .. } = self.blueprint;
        for folder in private {
            rights::with_file_access(user, || self.make_private(folder.as_path()))
                .with_context(|| format!("cannot give the session its own {folder}"))?;
        }
        if caches.is_empty() {
            return Ok(());
        }
        let mut faults = Vec::new();
        // Most are missing, and changing rights for each would cost more than looking.
        let is_there = |cache: &&Bytes| !matches!(floor::pin(cache.as_path()), Err(Errno::NOENT));
        let present: Vec<_> =
            rights::with_file_access(user, || Ok(caches.iter().filter(is_there).collect()))?;
        for cache in present {
            let failed = self.make_cache(cache.as_path()).err();
            faults.extend(failed.map(|error| format!("{cache}: {error:#}")));
        }
        if let Some(Err(error)) = &self.overlay {
            faults.push(format!("all of them: {error:#}"));
        }
        let report = || Ok(Layer::at(layer.as_path()).report(&faults)?);
        // A full disk is one of the faults, and must not end the session.
        let _ = self.spaces.visit(&self.spaces.launcher, report);
        Ok(())
    }

    fn make_private(&mut self, folder: &'a Path) -> Result<()> {
        let workspace = self.blueprint.charter.places.workspace.as_ref();
        ensure!(
            workspace.is_none_or(|workspace| !workspace.as_path().starts_with(folder)),
            "it holds the workspace. Choose another with --workspace"
        );
        match self.vacancy(folder)? {
            Some(place) => self.place(folder, floor::tmpfs(OWN_MOUNT)?, &place),
            None => Ok(()),
        }
    }

    fn make_cache(&mut self, cache: &'a Path) -> Result<()> {
        let Blueprint { user, charter, .. } = self.blueprint;
        let home = charter.places.home.as_path();
        let Some(place) = rights::with_file_access(user, || self.vacancy(cache))? else {
            return Ok(());
        };
        self.open_overlay();
        rights::with_file_access(user, || {
            let Some(Ok(overlay)) = &self.overlay else { return Ok(()) };
            let mounts = mounts::read("/proc/1/mountinfo").context("cannot list the mounts")?;
            let of = |file| mount_id(file).map(|id| mounts.iter().find(|mount| mount.id == id));
            // An overlay would show what another mount covers. A zone's shows the same files.
            let top = floor::pin(home)?;
            let seen =
                of(&top)?.zip(of(&place)?).and_then(|(home, its)| home.translate(cache, its));
            ensure!(seen.as_deref() == Some(cache), "it is on another mount than the home folder");
            let mut points = mounts.iter().map(|mount| mount.point.as_path());
            let is_beneath = |it: &Path| it.starts_with(cache) && !self.placed.contains_key(it);
            ensure!(!points.any(is_beneath), "there is another mount beneath it");
            let tree = overlay.copy(self.spaces, cache.strip_prefix(home)?)?;
            self.place(cache, tree, &place)
        })
    }

    fn open_overlay(&mut self) {
        if let (None, Some(caller)) = (&self.overlay, &self.caller) {
            self.overlay = Some(Overlay::open(self.blueprint, self.spaces, caller));
        }
    }

    /// The place at this path, if there is one and it still needs its mount.
    fn vacancy(&self, path: &Path) -> Result<Option<OwnedFd>> {
        let place = match floor::pin(path) {
            Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => return Ok(None),
            Err(Errno::LOOP) => bail!("there is a symlink on the way to it"),
            place => place?,
        };
        let placed = self.placed.get(path).map(mount_id).transpose()?;
        Ok((placed != Some(mount_id(&place)?)).then_some(place))
    }

    fn place(&mut self, path: &'a Path, tree: OwnedFd, place: &OwnedFd) -> Result<()> {
        if fstatvfs(place)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            sys::restrict_mounts(tree.as_fd(), MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
        }
        match floor::attach(&tree, place) {
            // It was deleted just now. If it comes back, the watch reports it.
            Err(Errno::NOENT) => return Ok(()),
            attached => attached?,
        }
        self.placed.insert(path, tree);
        Ok(())
    }

    /// Call when the session's processes are gone.
    pub fn release(self) -> Result<()> {
        let Self { blueprint, spaces, overlay: Some(Ok(overlay)), placed, .. } = self else {
            return Ok(());
        };
        // This ends the session's namespace, and with it the copies of the overlay there.
        drop(placed);
        namespace::enter(&spaces.launcher)?;
        let layer = Layer::at(blueprint.layer.as_path());
        let turn = layer.take_turn()?;
        drop(overlay);
        drop(turn);
        sys::fork(|| {
            sys::close_all_but(&[]);
            let failed = layer.tidy().err();
            failed.inspect(|error| eprintln!("vaultsudo-launcher: cannot tidy caches: {error}"));
            0
        })?;
        Ok(())
    }
}
