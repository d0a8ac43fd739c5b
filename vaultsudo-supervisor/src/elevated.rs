//! What a supervisor does differently for an elevated command, and while one is running.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use nix::unistd::{setfsgid, setfsuid};
use rustix::fs::Gid;
use rustix::io::{Errno, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use vaultsudo_common::elevation::{ANY_HELD, Rights, held_file};
use vaultsudo_common::line::Line;
use vaultsudo_common::session::{INSIDE_GID, Session};
use vaultsudo_common::{Bytes, Verdict};

use crate::caller::Caller;
use crate::gate::Objection;
use crate::sys::{self, io_errno};
use crate::view::{Stat, Views};

static RIGHTS: OnceLock<Rights> = OnceLock::new();

pub fn begin(session: &Session) {
    if let Some(rights) = &session.rights {
        RIGHTS.get_or_init(|| rights.clone());
    }
}

/// Whether this session runs a `sudo` command, whose approval has answered whatever the supervisor
/// would ask of its own accord.
pub fn is_sudo() -> bool {
    RIGHTS.get().is_some_and(Rights::are_anothers)
}

/// Root's programs hand work to other users, as apt does to `_apt`. While this lives, the thread
/// has just the caller's rights to files, and what it makes is the caller's.
pub struct Guise {
    own: CapabilitySets,
    groups: Vec<Gid>,
}

impl Guise {
    pub fn of(caller: &Caller) -> Result<Option<Self>> {
        if !RIGHTS.get().is_some_and(Rights::are_roots) {
            return Ok(None);
        }
        let (status, own) = (caller.status()?, thread::capabilities(None)?);
        let ids = |field| -> Result<Vec<u32>> {
            status.get(field)?.split_whitespace().map(|id| id.parse().or(Err(Errno::IO))).collect()
        };
        // The last of the four is the one for files.
        let (uid, gid) = ids("Uid")?.pop().zip(ids("Gid")?.pop()).ok_or(Errno::IO)?;
        let theirs =
            if caller.in_own_user_namespace()? { 0 } else { status.number("CapEff", 16)? };
        let effective =
            (CapabilitySet::from_bits_retain(theirs) | CapabilitySet::SYS_PTRACE) & own.permitted;
        if (uid, gid, effective) == (0, 0, own.effective) {
            return Ok(None);
        }
        let groups: Vec<_> =
            ids("Groups")?.into_iter().chain([INSIDE_GID]).map(Gid::from_raw).collect();
        let guise = Self { own, groups: rustix::process::getgroups()? };
        thread::set_thread_groups(&groups)?;
        setfsgid(gid.into());
        setfsuid(uid.into());
        thread::set_capabilities(None, CapabilitySets { effective, ..own })?;
        Ok(Some(guise))
    }
}

impl Drop for Guise {
    fn drop(&mut self) {
        setfsuid(0.into());
        setfsgid(0.into());
        thread::set_capabilities(None, self.own)
            .and_then(|()| thread::set_thread_groups(&self.groups))
            .expect("a thread may take back what it is permitted");
    }
}

/// Root's supervisor may trace any process, and must not open one's memory for a caller that may not.
pub fn without_tracing<T>(open: impl FnOnce() -> Result<T>) -> Result<T> {
    if !RIGHTS.get().is_some_and(Rights::are_roots) {
        return open();
    }
    let own = thread::capabilities(None)?;
    let effective = own.effective - CapabilitySet::SYS_PTRACE;
    thread::set_capabilities(None, CapabilitySets { effective, ..own })?;
    let opened = open();
    thread::set_capabilities(None, own).and(opened)
}

/// The paths that the user's elevated commands name, with every folder and symlink on the way.
#[derive(Default)]
pub struct Held {
    paths: HashSet<PathBuf>,
    /// Spares nearly every call a look for the list.
    any_held: OnceLock<Option<&'static AtomicU8>>,
}

impl Held {
    /// Call with the ledger's turn. The daemon takes that once after it adds a path, so no call
    /// that missed the path is still under way when the command starts.
    pub fn refresh(&mut self, line: &Line, session: &Session) -> Result<()> {
        // A tool may run on a rule or its user's word, and must not change what root was to run.
        let watch = || line.file(ANY_HELD).and_then(sys::watch_byte).ok();
        let any_held = self.any_held.get_or_init(watch);
        if is_sudo() || any_held.is_some_and(|it| it.load(Ordering::Relaxed) == 0) {
            self.paths.clear();
        } else {
            let mut listed: HashMap<String, Vec<Bytes>> =
                match line.read(&held_file(session.uid)).map_err(io_errno)? {
                    Some(text) => serde_json::from_slice(&text).or(Err(Errno::IO))?,
                    None => HashMap::new(),
                };
            listed.remove(&session.id);
            self.paths = listed.values().flatten().map(|path| path.as_path().to_owned()).collect();
        }
        Ok(())
    }

    /// For a file with several names. The held one may be where this session never looks.
    pub fn against_inode(&self, views: &Views, file: &Stat) -> Option<Objection> {
        let is_it =
            |path: &&PathBuf| views.stat(path).is_ok_and(|it| it.identity() == file.identity());
        self.against(self.paths.iter().find(is_it)?)
    }

    pub fn against(&self, path: &Path) -> Option<Objection> {
        let reason = "an elevated command names this, so it stays as it is until that has ended";
        self.paths
            .contains(path)
            .then(|| Objection::own(Verdict::Never, "named-when-elevated", reason))?
    }
}
