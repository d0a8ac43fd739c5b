//! A cache that the user does not have yet. Its overlay needs a folder on the host to be mounted
//! on, so making that folder, or one on the way to it, asks nothing.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;
use vaultsudo_common::{Bytes, Verdict, wire};

use super::Attempt;
use super::entry::Entry;
use crate::gate::Stop;
use crate::serve::{DONE, Reply};
use crate::view::Stat;

pub struct Caches {
    /// The keeper's list, from the policy at launch.
    pub paths: Vec<Bytes>,
    pub keeper: OwnedFd,
}

impl Attempt<'_> {
    /// A rule on the name still holds.
    pub(super) fn leads_to_a_cache(&self, entry: &Entry) -> bool {
        let Some(path) = entry.path.as_deref() else { return false };
        let is_in_home = |up: &Path| up.starts_with(self.supervisor.session.home.as_path());
        let (caches, bytes) = (&self.supervisor.caches.paths, path.as_os_str().as_encoded_bytes());
        let leads_there = |it: &Bytes| it.0.starts_with(bytes) && it.as_path().starts_with(path);
        if !matches!(entry.found, Err(Errno::NOENT)) || !caches.iter().any(leads_there) {
            return false;
        }
        let ruling = self.guards.policy.cursor(path).write(false);
        path.parent().is_some_and(is_in_home)
            && (ruling.is_default() || ruling.verdict == Verdict::Allow && self.is_a_cache(path))
    }

    pub(super) fn is_a_cache(&self, path: &Path) -> bool {
        self.supervisor.caches.paths.iter().any(|it| it.as_path() == path)
    }

    pub(super) fn make_for_cache(&mut self, entry: &Entry) -> Result<Reply, Stop> {
        let permit = self.gate.harmless()?;
        // The folder outlives the session, so neither its mode nor the umask is the agent's choice.
        let made = entry.folder.with(permit, |folder| {
            fs::mkdirat(folder, &entry.name[..], Mode::RWXU)?;
            fs::chmodat(folder, &entry.name[..], Mode::RWXU, AtFlags::empty())?;
            Stat::at(folder, &entry.name[..])
        })?;
        self.memory.for_caches.insert(made.identity());
        let keeper = &self.supervisor.caches.keeper;
        wire::send(keeper, &(), &[])
            .and_then(|()| wire::receive::<()>(keeper))
            .or(Err(Errno::IO))?;
        Ok(DONE)
    }
}
