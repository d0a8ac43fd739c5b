//! A password prompt on this terminal, for where no desktop offers polkit one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::{self, Child};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use vaultsudo_common::client::Command;
use vaultsudo_common::request::Request;

use crate::daemon::Call;
use crate::notice::question;
use crate::outside;

/// polkit's text agent. It runs until this is dropped.
pub struct Agent(Child);

/// Starts an agent for this process, if approving `request` may take a password here.
pub fn offer_prompt(request: &Request, is_shown: bool) -> Option<Agent> {
    let what = if is_shown { "your password approves this.\n".into() } else { question(request) };
    request.demands.is_empty().then(|| offer(&what))?
}

/// The same for anything else. `what` is shown above the prompt.
pub fn offer(what: &str) -> Option<Agent> {
    if geteuid().is_root() || File::open("/dev/tty").is_err() {
        return None;
    }
    let call = Call::new(&Command::Status).ok()?;
    // In a session the daemon refuses anyway, and reaching for the bus would raise a request.
    if !call.daemon_is_visible() || !call.status().ok()?.polkit {
        return None;
    }
    let mut stderr = io::stderr();
    let _ = write!(stderr, "vaultsudo: {what}");
    let agent = Agent::start().inspect_err(|error| {
        let _ = writeln!(
            stderr,
            "vaultsudo: cannot start pkttyagent ({error}), so only a desktop can ask for your \
             password. Install polkit's text agent, or approve as root."
        );
    });
    agent.ok()
}

impl Agent {
    fn start() -> io::Result<Self> {
        let (mut registered, notify) = io::pipe()?;
        fcntl_setfd(&notify, FdFlags::empty())?;
        // Not by PATH, which may lead through folders that an agent writes.
        let agent = outside::approver("/usr/bin/pkttyagent")
            .args(["--fallback", "--notify-fd", &notify.as_raw_fd().to_string()])
            .args(["--process", &process::id().to_string()])
            .spawn()
            .map(Self)?;
        drop(notify);
        // It closes the pipe once polkit knows of it.
        registered.read_to_end(&mut Vec::new())?;
        Ok(agent)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SIGTERM lets it turn the terminal's echo back on.
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}
