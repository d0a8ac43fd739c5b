//! For the benchmark: runs a command under a session's filter, and lets each trapped call go ahead
//! unread. It protects nothing, and no supervisor that traps these calls can cost less.

#[allow(dead_code)]
#[path = "../../vaultsudo-supervisor/src/sys.rs"]
mod calls;
#[path = "../../vaultsudo-launcher/src/filter.rs"]
mod filter;
#[allow(dead_code)]
#[path = "../../vaultsudo-launcher/src/sys.rs"]
mod sys;

use std::process::{Command, exit};
use std::{env, thread};

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let filter = filter::Filter::compile()?;
    let (hand_over, listener) = std::sync::mpsc::channel();
    // Before the filter, which is for this thread and what it starts.
    thread::spawn(move || {
        let Ok(listener) = listener.recv().map(calls::Listener::new) else { return };
        loop {
            let _ = listener.receive().map(|trap| listener.release(&trap));
        }
    });
    rustix::thread::set_no_new_privs(true)?;
    hand_over.send(filter.install()?)?;
    let mut words = env::args_os().skip(1);
    let program = words.next().context("usage: trap-only COMMAND...")?;
    exit(Command::new(program).args(words).status()?.code().unwrap_or(1))
}
