//! Names for a process that stay true when its number is used again.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;

use crate::sys;

/// What can be stored, and what polkit takes as a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    /// In clock ticks since boot.
    pub started: u64,
}

pub struct Process {
    pub identity: Identity,
    pidfd: AsyncFd<OwnedFd>,
}

impl Process {
    /// Pass the kernel's `pidfd` for the process where there is one.
    pub fn open(pid: u32, pidfd: Option<OwnedFd>) -> io::Result<Self> {
        let number = pid.try_into().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        let pidfd = pidfd.map_or_else(|| pidfd_open(number, PidfdFlags::empty()), Ok)?;
        let mut process =
            Self { identity: Identity { pid, started: 0 }, pidfd: sys::watch(pidfd)? };
        let stat = process.inspect("stat", fs::read)?;
        process.identity.started = start_time(&stat).ok_or(io::ErrorKind::InvalidData)?;
        Ok(process)
    }

    /// None if that process has ended.
    pub fn find(identity: Identity) -> Option<Self> {
        Self::open(identity.pid, None).ok().filter(|process| process.identity == identity)
    }

    /// Reads an entry of `/proc/PID`. If the process lives afterwards, the entry was its own.
    pub fn inspect<T>(&self, entry: &str, read: fn(String) -> io::Result<T>) -> io::Result<T> {
        let found = read(format!("/proc/{}/{entry}", self.identity.pid))?;
        if self.has_ended() { Err(Errno::SRCH.into()) } else { Ok(found) }
    }

    pub fn has_ended(&self) -> bool {
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default()))) != Ok(0)
    }

    pub async fn ended(&self) {
        let _ = self.pidfd.readable().await;
    }

    pub fn terminate(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::TERM);
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// Field 22. The process chooses its own name, field 2, so counting starts after that.
fn start_time(stat: &[u8]) -> Option<u64> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(19)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_start_time() {
        let stat = b"7 (\xff) R 1 2 3) S 1 7 7 0 -1 4194560 1 0 0 0 0 0 0 0 20 0 1 0 4242 9 9\n";
        assert_eq!(start_time(stat), Some(4242));
    }

    #[tokio::test]
    async fn another_process_with_the_same_number_is_not_found() {
        let own = Process::open(std::process::id(), None).unwrap().identity;
        assert!(Process::find(own).is_some());
        assert!(Process::find(Identity { started: own.started + 1, ..own }).is_none());
    }
}
