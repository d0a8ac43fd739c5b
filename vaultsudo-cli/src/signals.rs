//! Signals meant for the command arrive here first.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::sys;

/// Passed on, unless whoever started us (`nohup`, a script's `&`) had them ignored.
const FORWARDED: [Signal; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPWR, SIGTSTP];
/// The relay itself needs these.
const FOLLOWED: [Signal; 2] = [SIGCONT, SIGWINCH];

/// While this lives, the signals queue up instead of taking effect.
pub struct Signals {
    caught: SigSet,
    queue: SignalFd,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let heeded = FORWARDED.into_iter().filter(|&signal| !sys::is_ignored(signal));
        let caught: SigSet = heeded.chain(FOLLOWED).collect();
        caught.thread_block()?;
        let queue = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { caught, queue })
    }

    pub fn catches(&self, signal: Signal) -> bool {
        self.caught.contains(signal)
    }

    pub fn ignored(&self) -> Vec<i32> {
        let ignored = FORWARDED.into_iter().filter(|&signal| !self.catches(signal));
        ignored.map(|signal| signal as i32).collect()
    }

    pub fn next(&self) -> Option<Signal> {
        Signal::try_from(self.queue.read_signal().ok()??.ssi_signo as i32).ok()
    }

    /// Stops as the command did, and returns once continued, with a SIGCONT in the queue.
    /// `whole_job` also stops the script or pipeline around us, as a cooked terminal would have.
    pub fn stop(&self, by: i32, whole_job: bool) -> io::Result<()> {
        let (target, signal) = match Signal::try_from(by) {
            _ if whole_job => (Pid::from_raw(0), SIGTSTP),
            Ok(signal @ (SIGSTOP | SIGTTIN | SIGTTOU)) => (Pid::this(), signal),
            _ => (Pid::this(), SIGTSTP),
        };
        kill(target, signal)?;
        // A pending SIGTSTP takes effect between these two lines.
        SigSet::from(SIGTSTP).thread_unblock()?;
        self.caught.thread_block()?;
        // The kernel discards it where no shell could continue us, and then no SIGCONT comes.
        Ok(kill(Pid::this(), SIGCONT)?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // What is queued came too late for the command, and must not replace its exit status.
        while self.next().is_some() {}
        let _ = self.caught.thread_unblock();
    }
}
