//! The daemon's only `unsafe` code.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal, setsid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Command;
use vaultsudo_hooks::Log;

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
/// and the sessions that it starts.
pub fn tie_to_this_thread(command: &mut Command) {
    let parent = getpid();
    let tie = move || {
        setsid()?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: `tie` only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(tie) };
}
