//! `/tmp` and `/dev/shm` are the host's. What this project's sessions made there is theirs.
//!
//! The ledger is a folder with one empty file for each such top-level inode, and a symlink that
//! names the project's `TMPDIR`. It lasts until a reboot, as `/tmp` does.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};
use vaultsudo_common::action::Identity;
use vaultsudo_common::session::SCRATCH;

use super::seal::random_name;
use crate::view::{Stat, Views};

const TMPDIR_LINK: &str = "tmpdir";

pub struct Scratch {
    ledger: Arc<OwnedFd>,
    known: HashSet<Identity>,
}

/// Keeps the project's other supervisors from changing a name between a check and its call.
pub struct Turn(Arc<OwnedFd>);

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// The entry of a scratch folder that `path` is or is in.
pub fn top(path: &Path) -> Option<&Path> {
    let root = SCRATCH.iter().map(Path::new).find(|root| path.starts_with(root))?;
    path.ancestors().find(|step| step.parent() == Some(root))
}

pub fn is_scratch_top(path: &Path) -> bool {
    top(path) == Some(path)
}

/// What is guarded in such a folder, as in `/tmp/.claude`, counts for every project beside it.
pub fn is_hidden_top(path: &Path) -> bool {
    is_scratch_top(path)
        && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
}

impl Scratch {
    pub fn new(ledger: OwnedFd) -> Self {
        Self { ledger: Arc::new(ledger), known: HashSet::new() }
    }

    pub fn take_turn(&self) -> Result<Turn> {
        fs::flock(&self.ledger, FlockOperation::LockExclusive)?;
        Ok(Turn(self.ledger.clone()))
    }

    pub fn tmpdir(&mut self) -> Result<PathBuf> {
        // The daemon's descriptor may be shared, or good for nothing but paths. A lock needs more.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        self.ledger = Arc::new(fs::openat(&self.ledger, c".", flags, Mode::empty())?);
        let _turn = self.take_turn()?;
        if let Ok(link) = fs::readlinkat(&self.ledger, TMPDIR_LINK, Vec::new()) {
            let path = PathBuf::from(OsString::from_vec(link.into_bytes()));
            if Stat::at(CWD, &path)
                .is_ok_and(|found| found.is_folder() && self.has(found.identity()))
            {
                return Ok(path);
            }
            fs::unlinkat(&self.ledger, TMPDIR_LINK, AtFlags::empty())?;
        }
        let path = Path::new(SCRATCH[0]).join(random_name("vaultsudo-"));
        fs::mkdir(&path, Mode::RWXU)?;
        self.enter(Stat::at(CWD, &path)?.identity())?;
        fs::symlinkat(&path, &self.ledger, TMPDIR_LINK)?;
        Ok(path)
    }

    /// A top-level name that is not taken is anyone's.
    pub fn owns(&mut self, views: &Views, path: &Path) -> bool {
        match top(path).map(|top| views.stat(top)) {
            Some(Ok(found)) => self.has(found.identity()),
            Some(Err(Errno::NOENT | Errno::NAMETOOLONG)) => true,
            Some(Err(_)) | None => false,
        }
    }

    /// Whether `path` is in a folder of the project's own here.
    pub fn holds_copy(&mut self, views: &Views, path: &Path) -> bool {
        top(path).is_some_and(|top| top != path && !is_hidden_top(top)) && self.owns(views, path)
    }

    /// Call when the session has put something new at `path`.
    pub fn claim(&mut self, views: &Views, path: &Path) {
        if is_scratch_top(path) {
            // If the ledger's disk is full, later sessions ask about this file.
            let _ = views.stat(path).and_then(|made| self.enter(made.identity()));
        }
    }

    /// Call when the name `path` of this file is gone.
    pub fn forget(&mut self, path: &Path, file: &Stat) {
        if is_scratch_top(path) && (file.is_folder() || file.0.stx_nlink <= 1) {
            self.known.remove(&file.identity());
            let _ = fs::unlinkat(&self.ledger, marker(file.identity()), AtFlags::empty());
        }
    }

    fn has(&mut self, file: Identity) -> bool {
        self.known.contains(&file)
            || Stat::at(&self.ledger, marker(file)).is_ok() && self.known.insert(file)
    }

    fn enter(&mut self, file: Identity) -> Result<()> {
        self.known.insert(file);
        fs::mknodat(&self.ledger, marker(file), fs::FileType::RegularFile, Mode::empty(), 0)
    }
}

fn marker(Identity { device, inode, born }: Identity) -> String {
    format!("{}-{}-{}", device.0, inode.0, born.0)
}
