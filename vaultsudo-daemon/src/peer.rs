//! Who is at the other end, as the kernel tells it.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use vaultsudo_common::session::INSIDE_GID;

use crate::cgroup::{Tree, Whereabouts};
use crate::process::Process;

pub struct Peer {
    pub party: Party,
    pub groups: Vec<u32>,
    pub process: Process,
}

/// A user in one place. Rights and limits go by this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    pub uid: u32,
    pub whereabouts: Whereabouts,
    /// Root's web server acts for an approver, who may know only of these users.
    pub among: Option<Vec<u32>>,
}

/// A user outside sessions, or all of that user's sessions together. Limits keep the two apart, so
/// that no number of agents can lock out the person who would deny them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Side {
    pub uid: u32,
    pub inside: bool,
}

/// As of the moment of `connect`. A peer with any part but `pidfd` missing is refused.
pub struct Credentials {
    pub uid: Option<u32>,
    pub groups: Option<Vec<u32>>,
    pub pid: Option<u32>,
    pub pidfd: Option<OwnedFd>,
}

impl Credentials {
    pub fn of(socket: impl AsFd) -> Result<Self> {
        let peer = zocket::Socket::new(socket.as_fd()).peer_credentials()?;
        Ok(Self {
            uid: Some(peer.uid.as_raw()),
            groups: peer.groups.map(|groups| groups.into_iter().map(zocket::Gid::as_raw).collect()),
            pid: peer.pid.map(zocket::Pid::as_raw),
            pidfd: peer.pidfd,
        })
    }
}

impl Peer {
    pub fn identify(credentials: Credentials, cgroups: &Tree) -> Result<Self> {
        let uid = credentials.uid.context("the caller's user is unknown")?;
        let groups = credentials.groups.context("the caller's groups are unknown")?;
        let pid = credentials.pid.context("the caller is outside the daemon's PID namespace")?;
        let process =
            Process::open(pid, credentials.pidfd).context("cannot find the calling process")?;
        let whereabouts =
            match cgroups.locate(&process).context("cannot read the caller's cgroup")? {
                Whereabouts::Outside if groups.contains(&INSIDE_GID) => Whereabouts::OtherSession,
                whereabouts => whereabouts,
            };
        Ok(Self { party: Party { uid, whereabouts, among: None }, groups, process })
    }
}

impl Party {
    pub fn side(&self) -> Side {
        Side { uid: self.uid, inside: self.is_inside() }
    }

    pub fn is_inside(&self) -> bool {
        self.whereabouts != Whereabouts::Outside
    }

    /// Whose affairs this party may know of from outside a session. None is everyone's.
    pub fn users(&self) -> Option<&[u32]> {
        if self.uid == 0 { self.among.as_deref() } else { Some(std::slice::from_ref(&self.uid)) }
    }

    /// Whether this party may know of that user's session and its requests.
    pub fn sees(&self, owner: u32, session: &str) -> bool {
        match &self.whereabouts {
            Whereabouts::Outside => self.users().is_none_or(|users| users.contains(&owner)),
            Whereabouts::Session(own) => self.uid == owner && own == session,
            Whereabouts::OtherSession => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_see_their_own_root_sees_all_and_a_session_sees_itself() {
        let sessions = [(0, "r1"), (0, "r2"), (1000, "a"), (1000, "b"), (1001, "c")];
        let seen = |uid, whereabouts| {
            let party = Party { uid, whereabouts, among: None };
            let visible = sessions.iter().filter(|(owner, id)| party.sees(*owner, id));
            visible.map(|(_, id)| *id).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(seen(0, Whereabouts::Outside), "r1 r2 a b c");
        assert_eq!(seen(1000, Whereabouts::Outside), "a b");
        assert_eq!(seen(1000, Whereabouts::Session("b".into())), "b");
        assert_eq!(seen(0, Whereabouts::Session("r1".into())), "r1");
        assert_eq!(seen(0, Whereabouts::OtherSession), "");
    }
}
