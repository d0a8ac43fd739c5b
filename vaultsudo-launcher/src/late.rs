//! Secrets that are made or replaced during a session. Their masks come a moment late, and a nested
//! mount namespace can do without them, so sentries guard the real files.
//!
//! One guards the folder that a secret file would appear in, and is there before the file is.
//! Another guards all that is in a secret folder, from when the keeper hears of the folder.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::fanotify::MaskFlags;
use rustix::fs::{self, AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use vaultsudo_common::Bytes;
use vaultsudo_common::session::Blueprint;
use vaultsudo_policy::name_matches;

use crate::blanks::{beneath, list};
use crate::namespace::Namespaces;
use crate::rights::with_file_access;
use crate::sentry::Sentry;
use crate::watch::Watch;

/// How many folders of one secret are guarded, and how many names of each are looked at.
const FOLDERS: usize = 256;
const NAMES: usize = 4096;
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
        let files = Sentry::post(blueprint, |file| is_harmless(file, &secrets))?;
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
                self.folders = Some(Sentry::post(self.blueprint, |_| false)?);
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

/// The opener chooses how the file's path is spelled, but not its last name, unless the file is a
/// mount of its own. In any doubt, the inode must be found under a name that is no secret's.
fn is_harmless(file: BorrowedFd, secrets: &[&Path]) -> bool {
    let Ok(stat) = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::INO) else { return false };
    let spelling = std::fs::read_link(by_descriptor(file)).unwrap_or_default();
    let name = spelling.file_name().map(OsStr::as_bytes);
    let name = name.map(|name| name.strip_suffix(b" (deleted)").unwrap_or(name));
    if !stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        && name.is_some_and(|name| !secrets.iter().any(|secret| goes_by(secret, name)))
    {
        return true;
    }
    let identity = (fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino);
    let entries = parents(secrets).into_iter().flat_map(std::fs::read_dir);
    let same = entries
        .flat_map(|entries| entries.flatten().take(NAMES))
        .filter(|entry| entry.metadata().is_ok_and(|it| (it.dev(), it.ino()) == identity));
    let mut names = same.map(|entry| entry.path()).peekable();
    let is_secret = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let folder = path.parent().and_then(|it| it.canonicalize().ok());
        let is_beside =
            |secret: &Path| secret.parent().and_then(|it| it.canonicalize().ok()) == folder;
        secrets.iter().any(|secret| goes_by(secret, name) && is_beside(secret))
    };
    names.peek().is_some() && !names.any(|path| is_secret(&path))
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
