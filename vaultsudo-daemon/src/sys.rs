//! The daemon's only `unsafe` code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::libc;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet};
use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal, setsid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Command;
use vaultsudo_hooks::Log;

/// A signal that does nothing but cut a thread's wait short.
pub const NUDGE: signal::Signal = signal::Signal::SIGURG;
/// The same on every architecture, and missing from `libc`.
const F_SETSIG: libc::c_int = 10;

pub fn heed_nudges() -> io::Result<()> {
    extern "C" fn wake(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(wake), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing, and the one that it replaces is not looked at.
    unsafe { signal::sigaction(NUDGE, &action) }?;
    Ok(())
}

/// Makes writers wait until the file is closed. `WouldBlock` means that one has it open already.
pub fn lease(file: &File) -> io::Result<()> {
    // A writer's arrival would otherwise raise SIGIO, which kills.
    for (command, value) in [(F_SETSIG, NUDGE as libc::c_int), (libc::F_SETLEASE, libc::F_RDLCK)] {
        // SAFETY: both commands take an integer, and the descriptor is open.
        nix::errno::Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// Lets the runtime wait for a descriptor to become readable.
pub fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open until it is dropped, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

pub fn watch_log(log: Log) -> io::Result<AsyncFd<Log>> {
    // SAFETY: a `Log` owns its ring buffer's descriptor for life, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(log, Interest::READABLE) }?)
}

/// Makes the child die with the calling thread, and keeps the terminal's Ctrl-C from reaching it
/// and the sessions that it starts. It gets none of the descriptors that the daemon inherited.
pub fn tie_to_this_thread(command: &mut Command) {
    let parent = getpid();
    let tie = move || {
        setsid()?;
        // SAFETY: this closes nothing before the exec.
        if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: `tie` only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(tie) };
}
