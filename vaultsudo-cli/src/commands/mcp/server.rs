//! The server's process. Its standard error is ours, our signals are its, and we end as it does.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, pidfd_open};

use super::proxy::{Proxy, Settings};
use super::{answers, hold, requests};
use crate::commands::scope;
use crate::signals::Signals;
use crate::sys;

/// Ends with the server, even if a process that it left behind holds the pipe open.
struct Output {
    pipe: ChildStdout,
    process: OwnedFd,
}

pub fn run(argv: &[OsString], settings: Settings) -> Result<Infallible> {
    settings.scope.as_deref().map(scope::check_here).transpose()?;
    let proxy = Arc::new(Proxy::new(settings)?);
    let signals = Signals::catch()?;
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
    sys::unblock_signals_in(&mut command);
    sys::end_with_us(&mut command, rustix::process::Signal::KILL);
    let mut child =
        command.spawn().with_context(|| format!("cannot start {}", argv[0].display()))?;
    let process = pidfd_open(rustix::process::Pid::from_child(&child), PidfdFlags::empty())?;
    let output =
        Output { pipe: child.stdout.take().expect("it is piped"), process: process.try_clone()? };
    *proxy.server.lock().unwrap() = child.stdin.take();

    let (for_requests, for_answers) = (proxy.clone(), proxy.clone());
    std::thread::spawn(move || requests::carry(&for_requests));
    let answers = std::thread::spawn(move || {
        answers::carry(&for_answers, BufReader::with_capacity(1 << 16, output));
    });
    while is_first(&signals, &process)? {
        let Some(signal) = signals.next() else { continue };
        let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
        if signal == Signal::SIGTSTP {
            signals.stop(signal as i32, false)?;
        }
    }
    let status = child.wait()?;
    // A client that has stopped reading can still end us.
    drop(signals);
    let _ = answers.join();
    hold::cancel_all(&proxy, "the server ended while this was held");
    // No other thread may be halfway through a line.
    let _last = io::stdout().lock();
    match status.signal() {
        Some(signal) => sys::die_by(signal),
        None => std::process::exit(status.code().unwrap_or(1)),
    }
}

/// Waits until `source` can be read, or else the process has ended.
fn is_first(source: &impl AsFd, process: &OwnedFd) -> io::Result<bool> {
    let mut both = [PollFd::new(source, PollFlags::IN), PollFd::new(process, PollFlags::IN)];
    retry_on_intr(|| poll(&mut both, None))?;
    if both[0].revents().is_empty() {
        // It may have written between the kernel's look at the one and at the other.
        retry_on_intr(|| poll(&mut both, None))?;
    }
    Ok(!both[0].revents().is_empty())
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if is_first(&self.pipe, &self.process)? { self.pipe.read(buffer) } else { Ok(0) }
    }
}
