//! Refuses a session the real files of a secret. A fanotify mark is on an inode, so unlike a mount
//! it holds in every namespace, and for a descriptor that was taken earlier.
//!
//! Programs outside the session wait for these answers too. So they come from a process that
//! waits for nothing else, and that opens no file that could be marked.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FileType;
use rustix::process::{self, Pid, Signal};
use vaultsudo_common::session::{AGENT, Blueprint, SUPERVISOR};

use crate::{rights, sys};

pub struct Sentry {
    group: Fanotify,
    /// Hangs up when either process ends.
    lifeline: UnixStream,
    process: Pid,
}

impl Sentry {
    /// `is_harmless` runs in the present mount namespace, with the user's access to files. It is
    /// also told whether the opener is in the session. If not, its answer only spares later events.
    pub fn post(
        blueprint: &Blueprint,
        is_harmless: impl Fn(BorrowedFd, bool) -> bool,
    ) -> Result<Self> {
        let group = group(blueprint.user.uid)?;
        let (lifeline, keeper) = UnixStream::pair()?;
        let process = sys::fork(|| {
            sys::close_all_but(&[&group, &keeper]);
            let serve = || {
                // Only now, since a change of user resets it.
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                serve(&group, &keeper, &blueprint.charter.session.id, is_harmless)
            };
            rights::with_file_access(&blueprint.user, serve).is_err().into()
        })?;
        Ok(Self { group, lifeline, process })
    }

    /// From now on, hears of each open of a file directly in this folder.
    pub fn guard(&self, folder: impl AsFd, also: MaskFlags) -> nix::Result<()> {
        let opens = MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_EVENT_ON_CHILD | also;
        self.group.mark(MarkFlags::FAN_MARK_ADD, opens, folder, Some("."))
    }

    pub fn exempt(&self, folder: impl AsFd, name: &[u8]) -> nix::Result<()> {
        let flags = IGNORE | MarkFlags::FAN_MARK_DONT_FOLLOW;
        self.group.mark(flags, MaskFlags::FAN_OPEN_PERM, folder, Some(name))
    }
}

/// Readable when the sentry has died.
impl AsFd for Sentry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }
}

/// One that is stuck or stopped would not see its lifeline close, and its marks would stay.
impl Drop for Sentry {
    fn drop(&mut self) {
        // The keeper reaps no child before this, so the id is still the sentry's.
        let _ = process::kill_process(self.process, Signal::KILL);
    }
}

const IGNORE: MarkFlags = MarkFlags::FAN_MARK_ADD
    .union(MarkFlags::FAN_MARK_IGNORED_MASK)
    .union(MarkFlags::FAN_MARK_IGNORED_SURV_MODIFY);

/// A group for permission events, on this user's account.
pub fn group(uid: u32) -> Result<Fanotify> {
    // With a full queue, the kernel would allow.
    let flags = InitFlags::FAN_CLASS_CONTENT
        | InitFlags::FAN_CLOEXEC
        | InitFlags::FAN_NONBLOCK
        | InitFlags::FAN_UNLIMITED_QUEUE;
    // Reading an event opens its file, which may be a FIFO.
    let files = EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK;
    rights::on_account_of(uid, || match Fanotify::init(flags, files) {
        Err(nix::Error::EMFILE) => bail!(
            "you have no fanotify group left. End other sessions, or raise fs.fanotify.max_user_groups"
        ),
        group => group.context("fanotify does not work here"),
    })
}

fn serve(
    group: &Fanotify,
    keeper: &UnixStream,
    session: &str,
    is_harmless: impl Fn(BorrowedFd, bool) -> bool,
) -> Result<()> {
    let began = rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_sec;
    loop {
        let mut sources = [PollFd::new(keeper, PollFlags::IN), PollFd::new(group, PollFlags::IN)];
        poll(&mut sources, None)?;
        if !sources[0].revents().is_empty() {
            return Ok(());
        }
        // The kernel itself refuses an open whose event cannot be read.
        for event in group.read_events().unwrap_or_default() {
            let Some(file) = event.fd() else { continue };
            let inside = is_inside(event.pid(), session);
            let harmless = is_harmless(file, inside);
            // A new file may be a secret under a temporary name, until the session has read it.
            let is_settled = |stat: rustix::fs::Stat| {
                stat.st_ctime < began || !FileType::from_raw_mode(stat.st_mode).is_file()
            };
            if harmless && (inside || rustix::fs::fstat(file).is_ok_and(is_settled)) {
                // Later opens cost nothing. Without room for the mark, they only come here again.
                let _ = group.mark(IGNORE, MaskFlags::FAN_OPEN_PERM, file, None::<&str>);
            }
            let verdict = if harmless || !inside { libc::FAN_ALLOW } else { libc::FAN_DENY };
            let response = [file.as_raw_fd().to_ne_bytes(), verdict.to_ne_bytes()].concat();
            // Closed first, or a FIFO's writer would take the sentry for its reader.
            drop(event);
            // It fails if the caller was killed meanwhile.
            let _ = rustix::io::write(group, &response);
        }
    }
}

/// The supervisor counts, since it opens files for the agent. The kernel gives 0 for a process
/// in an outer PID namespace.
fn is_inside(pid: i32, session: &str) -> bool {
    let is_ours = |line: &[u8]| {
        let ends = [AGENT, SUPERVISOR].map(|role| format!("/{session}/{role}"));
        line.starts_with(b"0::") && ends.iter().any(|end| line.ends_with(end.as_bytes()))
    };
    pid != 0
        && std::fs::read(format!("/proc/{pid}/cgroup"))
            .map_or(true, |listing| listing.split(|&byte| byte == b'\n').any(is_ours))
}
