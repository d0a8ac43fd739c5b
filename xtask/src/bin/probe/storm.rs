//! File calls under a storm of SIGCHLD, with a handler that lacks `SA_RESTART`.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use rustix::io::Errno;

const STORM: u32 = 2000;
const PAUSE: Duration = Duration::from_micros(100);

static SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count(_: i32) {
    SIGNALS.fetch_add(1, Relaxed);
}

#[allow(unsafe_code)]
fn count_signals() -> nix::Result<SigAction> {
    let action = SigAction::new(SigHandler::Handler(count), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler only adds to an atomic, which is safe in any context.
    unsafe { sigaction(Signal::SIGCHLD, &action) }
}

/// Prints how many calls failed with EINTR, as a percentage of the calls and of the signals.
pub fn endure() -> Result<()> {
    count_signals()?;
    let mut pest = Command::new(std::env::current_exe()?).arg("pester").spawn()?;
    while SIGNALS.load(Relaxed) == 0 {
        std::thread::sleep(PAUSE);
    }
    let (mut calls, mut interrupted) = (0, 0);
    let steps = [crate::calls::create, |name: &str| rustix::fs::unlink(name)];
    while SIGNALS.load(Relaxed) < STORM {
        ensure!(pest.try_wait()?.is_none(), "the process that sends the signals ended early");
        for step in steps {
            // A retry that finds the unlink already done is an error: no call may happen twice.
            rustix::io::retry_on_intr(|| {
                let result = step("storm");
                calls += 1;
                interrupted += u32::from(result == Err(Errno::INTR));
                result
            })?;
        }
    }
    let percent = |of: u32| f64::from(interrupted) * 100.0 / f64::from(of);
    println!("{} {}", percent(calls), percent(SIGNALS.load(Relaxed)));
    pest.kill()?;
    pest.wait()?;
    Ok(())
}

/// Signals the parent for as long as it lives.
pub fn pester() -> Result<()> {
    let parent = nix::unistd::getppid();
    while nix::unistd::getppid() == parent {
        kill(parent, Signal::SIGCHLD)?;
        std::thread::sleep(PAUSE);
    }
    Ok(())
}
