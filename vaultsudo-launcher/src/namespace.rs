//! Moving between mount namespaces. A mount can be copied or attached only from inside its own.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub struct Namespaces {
    /// This process's `/proc/PID/ns`, which a session's `/proc` does not show.
    pub own: OwnedFd,
    /// Where the daemon's folders are what their paths say.
    pub launcher: OwnedFd,
}

impl Namespaces {
    pub fn open() -> Result<Self> {
        let own = rustix::fs::open("/proc/self/ns", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { launcher: current(&own)?, own })
    }

    pub fn current(&self) -> Result<OwnedFd> {
        current(&self.own)
    }

    /// Runs `work` there, and comes back from wherever that leaves this process.
    pub fn visit<T>(&self, there: &OwnedFd, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let here = self.current()?;
        let result = enter(there).and_then(|()| work());
        enter(&here).expect("a keeper that cannot return must end, and its session with it");
        result
    }
}

pub fn enter(namespace: &OwnedFd) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .context("cannot enter a mount namespace")
}

fn current(own: &OwnedFd) -> Result<OwnedFd> {
    Ok(rustix::fs::openat(own, "mnt", OFlags::CLOEXEC, Mode::empty())?)
}
