//! The calls on signal dispositions that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{DumpableBehavior, set_dumpable_behavior, set_parent_process_death_signal};

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// A child would inherit the mask with which we catch signals.
pub fn unblock_signals_in(command: &mut Command) {
    // SAFETY: setting the mask allocates nothing and takes no lock, so it may follow a fork.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

/// For the one signal that cannot be passed on. The calling thread must outlive the child.
pub fn end_with_us(command: &mut Command, signal: rustix::process::Signal) {
    // SAFETY: this one system call allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(signal))?)) };
}

/// Ends this process by `signal`, which may be a real-time one, and leaves no core dump.
pub fn die_by(signal: i32) -> ! {
    // Unlike a core limit of zero, this also holds where dumps are piped to a collector.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let _ = SigSet::all().thread_unblock();
    // SAFETY: neither call takes a pointer, and the default action runs none of our code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(signal.saturating_add(128))
}
