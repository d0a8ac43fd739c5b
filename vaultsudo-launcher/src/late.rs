//! Secrets that are made or replaced during a session. Their masks come a moment late, and a nested
//! mount namespace can do without them, so sentries guard the real files.
//!
//! One guards the folder that a secret file would appear in, and is there before the file is.
//! Another guards all that is in a secret folder, from when the keeper hears of the folder.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::fanotify::MaskFlags;
use rustix::fs::{
    self, AtFlags, Dir, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags,
};
use vaultsudo_common::Bytes;
use vaultsudo_common::glob::name_matches;
use vaultsudo_common::session::Blueprint;

use crate::blanks::{beneath, list};
use crate::namespace::Namespaces;
use crate::rights::with_file_access;
use crate::sentry::Sentry;
use crate::watch::Watch;

/// How many folders of one secret are guarded, and how many names of each are looked at.
const FOLDERS: usize = 256;
const NAMES: usize = 4096;
/// A look-up in the cache alone also fails if anything is mounted meanwhile.
const TRIES: usize = 16;
/// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlay. Where a server answers, a sentry
/// could hang or be refused, and the user's other programs with it.
const LOCAL: [i64; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];

pub struct Late<'a> {
    blueprint: &'a Blueprint,
    spaces: &'a Namespaces,
    /// The mount namespace of `vaultsudo-run`, where nothing is masked.
    caller: OwnedFd,
    secrets: Vec<&'a Path>,
    /// The secret folders that are masked from the start. Held, so that no other gets the number.
    early: Vec<(OwnedFd, (u64, u64))>,
    files: Sentry,
    folders: Option<Sentry>,
}

impl<'a> Late<'a> {
    /// Call in the caller's namespace, before the masks are laid.
    pub fn begin(blueprint: &'a Blueprint, spaces: &'a Namespaces) -> Result<Self> {
        let places = &blueprint.charter.places;
        let tops = || [&places.home].into_iter().chain(&places.workspace).map(Bytes::as_path);
        let is_users = |path: &&Path| tops().any(|top| path.starts_with(top) && *path != top);
        let secrets: Vec<_> = blueprint.masks.iter().map(Bytes::as_path).filter(is_users).collect();
        let files = Sentry::post(blueprint, |file, inside| {
            has_harmless_name(file, &secrets) || inside && lies_beside(file, &secrets)
        })?;
        let caller = spaces.current()?;
        let mut late =
            Self { blueprint, spaces, caller, secrets, early: Vec::new(), files, folders: None };
        with_file_access(&blueprint.user, || {
            let pinned = late.secrets.iter().filter_map(|secret| late.pin(secret));
            late.early = pinned.collect();
            late.guard_parents()
        })?;
        Ok(late)
    }

    pub fn renew(&mut self, watch: &mut Watch) -> Result<()> {
        let (user, caller) = (&self.blueprint.user, self.caller.try_clone()?);
        self.spaces.visit(&caller, || {
            let new: Vec<_> = with_file_access(user, || {
                self.guard_parents()?;
                let pinned = self.secrets.iter().filter_map(|&path| Some((path, self.pin(path)?)));
                Ok(pinned.filter(|(_, (_, id))| self.early.iter().all(|it| it.1 != *id)).collect())
            })?;
            if self.folders.is_none() && !new.is_empty() {
                let sentry = Sentry::post(self.blueprint, |_, _| false);
                self.folders = Some(sentry.context("cannot guard a new secret folder")?);
            }
            let Some(sentry) = &self.folders else { return Ok(()) };
            with_file_access(user, || {
                new.iter().try_for_each(|(path, (top, _))| self.guard_all(sentry, path, top, watch))
            })
        })
    }

    pub fn sentries(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [&self.files].into_iter().chain(&self.folders).map(Sentry::as_fd)
    }

    fn guard_parents(&self) -> Result<()> {
        let folders = parents(&self.secrets).into_iter().filter_map(|parent| self.pin(parent));
        folders.into_iter().try_for_each(|it| marked(self.files.guard(it.0, MaskFlags::empty())))
    }

    /// Each folder is guarded and watched before it is listed, so that no other is missed.
    fn guard_all(
        &self,
        sentry: &Sentry,
        secret: &Path,
        top: &OwnedFd,
        watch: &mut Watch,
    ) -> Result<()> {
        let exceptions = self.blueprint.unmasked.iter().filter(|it| it.folder.as_path() == secret);
        let is_shown = |name: &[u8]| exceptions.clone().any(|it| name_matches(&it.names, name));
        let mut waiting = VecDeque::from([Bytes::from(".")]);
        for count in 0..FOLDERS {
            let Some(path) = waiting.pop_front() else { break };
            let Ok(folder) = beneath(top, path.as_path(), OFlags::PATH) else { continue };
            marked(sentry.guard(&folder, MaskFlags::FAN_ONDIR))?;
            watch.add_secret(Path::new(&by_descriptor(folder.as_fd())))?;
            for (name, kind) in list(&folder, NAMES) {
                let name = name.to_bytes();
                if count == 0 && is_shown(name) {
                    marked(sentry.exempt(&folder, name))?;
                } else if kind.is_dir() {
                    waiting.push_back(path.as_path().join(OsStr::from_bytes(name)).into());
                }
            }
        }
        Ok(())
    }

    /// A folder and its identity, if it may be guarded: nobody may slow down another's opens.
    fn pin(&self, path: &Path) -> Option<(OwnedFd, (u64, u64))> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::open(path, flags, Mode::empty()).ok()?;
        let (stat, kind) = (fs::fstat(&folder).ok()?, fs::fstatfs(&folder).ok()?.f_type);
        (stat.st_uid == self.blueprint.user.uid && LOCAL.contains(&kind))
            .then_some((folder, (stat.st_dev, stat.st_ino)))
    }
}

/// What has just gone, or is closed to the user, needs no mark.
fn marked(result: nix::Result<()>) -> Result<()> {
    match result {
        Err(nix::Error::ENOENT | nix::Error::EACCES | nix::Error::ENOTDIR) => Ok(()),
        result => result.context("cannot guard secrets; raise fs.fanotify.max_user_marks"),
    }
}

fn parents<'a>(secrets: &[&'a Path]) -> BTreeSet<&'a Path> {
    secrets.iter().filter_map(|secret| secret.parent()).collect()
}

fn by_descriptor(file: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// What the kernel knows without asking a server.
fn known(file: impl AsFd) -> Option<Statx> {
    fs::statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()
}

/// The opener chooses how the file's path is spelled, but not its last name, unless the file is a
/// mount of its own.
fn has_harmless_name(file: BorrowedFd, secrets: &[&Path]) -> bool {
    let spelling = std::fs::read_link(by_descriptor(file)).unwrap_or_default();
    let name = spelling.file_name().map(OsStr::as_bytes);
    let name = name.map(|name| name.strip_suffix(b" (deleted)").unwrap_or(name));
    known(file).is_some_and(|it| !it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        && name.is_some_and(|name| !secrets.iter().any(|secret| goes_by(secret, name)))
}

/// Whether the inode is found beside a secret, and only under names that are no secret's.
///
/// Nothing here may wait for a server. So only folders on the file's own device are listed, which
/// is a local one, and no entry is looked up: it could be a dead mount.
fn lies_beside(file: BorrowedFd, secrets: &[&Path]) -> bool {
    let Some(file) = known(file) else { return false };
    let device = |stat: &Statx| (stat.stx_dev_major, stat.stx_dev_minor);
    let mut is_found = false;
    for parent in parents(secrets) {
        // The open file keeps the folders above it in the cache.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let pin = |_| fs::openat2(fs::CWD, parent, flags, Mode::empty(), ResolveFlags::CACHED).ok();
        let is_near = |it: &OwnedFd| known(it).is_some_and(|it| device(&it) == device(&file));
        let Some(folder) = (0..TRIES).find_map(pin).filter(is_near) else { continue };
        let entries = beneath(&folder, c".", OFlags::DIRECTORY).and_then(Dir::new);
        let entries = entries.into_iter().flatten().map_while(Result::ok).take(NAMES);
        for entry in entries.filter(|entry| entry.ino() == file.stx_ino) {
            let name = entry.file_name().to_bytes();
            if secrets.iter().any(|it| it.parent() == Some(parent) && goes_by(it, name)) {
                return false;
            }
            is_found = true;
        }
    }
    is_found
}

/// Whether this is the secret's name, or one that tools write its next version under.
fn goes_by(secret: &Path, name: &[u8]) -> bool {
    let own = secret.file_name().unwrap_or_default().as_bytes();
    name.split_at_checked(own.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(own)
            && (rest.iter().all(|byte| byte.is_ascii_digit() || b".~".contains(byte))
                || [".lock", ".tmp", ".new"].iter().any(|it| rest.starts_with(it.as_bytes())))
    })
}
