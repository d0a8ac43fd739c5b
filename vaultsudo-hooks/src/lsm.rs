//! Loads the LSM programs, attaches them to cgroups, and keeps their maps. docs/lsm.md is the manual.
//!
//! A cgroup holds its programs, and they hold the maps. The maps are also pinned, so that the next
//! daemon, which may lack the right to open a map by its id, shares them with the older programs.

mod entry;
mod load;
mod proof;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aya::maps::{self, LpmTrie, MapData, RingBuf};
use aya_obj::generated::bpf_attach_type::BPF_LSM_CGROUP;
use vaultsudo_common::kernel::lsm::{Key, Member, Report, SessionKey, Terms};

pub use self::entry::Entry;
use crate::sys::{self, Plain};
use crate::{Error, Log};

/// The most entries that one session may have. The trie has room for 1,024 such sessions.
const ENTRIES_PER_SESSION: usize = 1 << 14;

pub struct Lsm {
    programs: Vec<OwnedFd>,
    members: maps::HashMap<MapData, u64, Plain<Member>>,
    trie: LpmTrie<MapData, Plain<Key>, Plain<Terms>>,
    reports: RingBuf<MapData>,
    log: Option<Log>,
    fault: Option<String>,
    /// What the maps hold, since the kernel can only list all sessions' keys together.
    sessions: HashMap<SessionKey, Session>,
    /// See [`proof`].
    anchor: Option<OwnedFd>,
}

#[derive(Default)]
struct Session {
    cgroups: Vec<u64>,
    entries: HashMap<Entry, Terms>,
}

impl Lsm {
    /// Succeeds once the programs have refused a real call, or else with a [`Self::fault`] if
    /// earlier sessions depend on the maps. `name` is the daemon's own, `cgroup` is made and
    /// removed for the proof, and so are some files in `folder`.
    pub fn start(name: &str, cgroup: &Path, folder: &Path) -> Result<Self, Error> {
        let loaded = Self::load(name);
        let mut lsm = loaded.inspect_err(|_| sys::return_freed_memory())?;
        lsm.recall().map_err(|cause| Error::Lsm(format!("its maps cannot be read: {cause}")))?;
        let proof = lsm.prove(cgroup, folder);
        sys::return_freed_memory();
        if let Err(cause) = proof {
            let fault = format!("the programs load, but their trial failed: {cause}");
            if lsm.sessions.is_empty() {
                let _ = std::fs::remove_dir_all(load::pins(name));
                return Err(Error::Lsm(fault));
            }
            lsm.fault = Some(fault);
        }
        Ok(lsm)
    }

    /// Why no new session may count on the programs.
    pub fn fault(&self) -> Option<String> {
        self.fault.clone()
    }

    /// Whether the kernel runs LSM programs for this cgroup, whichever daemon attached them.
    pub fn surrounds(cgroup: &Path) -> bool {
        File::open(cgroup).is_ok_and(|it| sys::holds_programs(it.as_fd(), BPF_LSM_CGROUP))
    }

    fn recall(&mut self) -> io::Result<()> {
        for member in self.members.iter() {
            let (cgroup, Plain(member)) = member.map_err(io::Error::other)?;
            self.sessions.entry(member.session).or_default().cgroups.push(cgroup);
        }
        for entry in self.trie.iter() {
            let (key, Plain(terms)) = entry.map_err(io::Error::other)?;
            let entries = &mut self.sessions.entry(key.data().0.session).or_default().entries;
            entries.insert(Entry::of(&key), terms);
        }
        Ok(())
    }

    /// Call it before any process is in the cgroup. The programs last as long as the cgroup does.
    pub fn attach(
        &mut self,
        session: SessionKey,
        cgroup: &Path,
        supervises: bool,
    ) -> io::Result<()> {
        let cgroup = File::open(cgroup)?;
        let id = cgroup.metadata()?.ino();
        let member = Member { session, supervises: supervises.into(), ..Member::default() };
        self.members.insert(id, Plain(member), 0).map_err(io::Error::other)?;
        self.sessions.entry(session).or_default().cgroups.push(id);
        let attach =
            |program: &OwnedFd| sys::attach(program.as_fd(), cgroup.as_fd(), BPF_LSM_CGROUP);
        self.programs.iter().try_for_each(attach)
    }

    pub fn is_attached(&self, session: SessionKey) -> bool {
        self.sessions.get(&session).is_some_and(|it| !it.cgroups.is_empty())
    }

    pub fn insert(&mut self, session: SessionKey, entry: Entry, terms: Terms) -> io::Result<()> {
        let entries = &mut self.sessions.entry(session).or_default().entries;
        if entries.len() >= ENTRIES_PER_SESSION && !entries.contains_key(&entry) {
            return Err(io::Error::other(format!("over {ENTRIES_PER_SESSION} names are entered")));
        }
        self.trie.insert(&entry.key(session), Plain(terms), 0).map_err(io::Error::other)?;
        entries.insert(entry, terms);
        Ok(())
    }

    pub fn retain(&mut self, session: SessionKey, keep: impl Fn(&Entry, &Terms) -> bool) {
        if let Some(Session { entries, .. }) = self.sessions.get_mut(&session) {
            entries
                .retain(|it, terms| keep(it, terms) || self.trie.remove(&it.key(session)).is_err());
        }
    }

    /// Once its cgroups are gone. Any process that is left there is refused everything.
    pub fn forget(&mut self, session: SessionKey) {
        self.retain(session, |_, _| false);
        for cgroup in self.sessions.remove(&session).unwrap_or_default().cgroups {
            let _ = self.members.remove(&cgroup);
        }
    }

    /// Becomes readable when there are reports.
    pub fn doorbell(&self) -> io::Result<OwnedFd> {
        self.reports.as_fd().try_clone_to_owned()
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.next().map(|bytes| sys::read_report(&bytes))
    }

    /// How many of the session's refusals have had no report.
    pub fn lost(&self, session: SessionKey) -> u64 {
        let cgroups = self.sessions.get(&session).into_iter().flat_map(|it| &it.cgroups);
        cgroups.filter_map(|id| self.members.get(id, 0).ok()).map(|member| member.0.lost).sum()
    }

    /// As [`crate::Hooks::take_log`].
    pub fn take_log(&mut self) -> Option<Log> {
        self.log.take()
    }
}
