//! Refuses every open of a blank, once the supervisor has recorded who tried.
//!
//! The group stays with root, because whoever holds it can be handed the files that others open.
//! If it is gone, an open gets an empty file.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::sys::fanotify::{
    Fanotify, FanotifyEvent, FanotifyResponse, MarkFlags, MaskFlags, Response,
};
use vaultsudo_common::session::Probe;
use vaultsudo_common::wire;

use crate::sentry;

pub struct Probes {
    group: Fanotify,
    supervisor: UnixStream,
    /// The supervisor has been told of the first.
    waiting: VecDeque<FanotifyEvent>,
}

impl Probes {
    /// Marks the whole file system, so that its copies in nested namespaces are covered too.
    pub fn watch(blanks: &OwnedFd, uid: u32, supervisor: UnixStream) -> Result<Self> {
        let group = sentry::group(uid)?;
        let opens = MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_ONDIR;
        let whole = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        group.mark(whole, opens, blanks, Some("."))?;
        Ok(Self { group, supervisor, waiting: VecDeque::new() })
    }

    /// Call when the descriptor is readable.
    pub fn react(&mut self) -> Result<()> {
        if let Some(event) = self.waiting.pop_front() {
            let file = event.fd().context("an event with no file")?;
            // It fails if the caller was killed meanwhile.
            let _ = self.group.write_response(FanotifyResponse::new(file, Response::FAN_DENY));
            wire::receive::<()>(&self.supervisor).context("the supervisor died")?;
        } else {
            // The kernel itself refuses an open whose event cannot be read.
            self.waiting.extend(self.group.read_events().unwrap_or_default());
        }
        if let Some(event) = self.waiting.front() {
            let probe = Probe { pid: event.pid() as u32 };
            wire::send(&self.supervisor, &probe, event.fd().as_slice())
                .context("the supervisor died")?;
        }
        Ok(())
    }
}

impl AsFd for Probes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        if self.waiting.is_empty() { self.group.as_fd() } else { self.supervisor.as_fd() }
    }
}
