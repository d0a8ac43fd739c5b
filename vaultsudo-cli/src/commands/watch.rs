//! `watch`: the live queue on a terminal, or else a stream of what happens to it.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use vaultsudo_common::client::Command;
use vaultsudo_common::text::printable;

use super::Format;
use super::output::{json, print};
use super::requests::in_full;
use crate::daemon::Call;
use crate::feed::{Feed, News};
use crate::keyboard::Keyboard;
use crate::queue::Screen;
use crate::signals::Signals;
use crate::sys;

pub fn run(format: Format) -> Result<()> {
    let call = Call::new(&Command::Watch { session: None })?;
    ensure!(
        call.daemon_is_visible(),
        "`watch` does not run inside a session or a container, since nothing there may answer. \
         Press Ctrl-], or run it in another terminal."
    );
    let can_draw = std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if format.json || !can_draw || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return stream(Feed::new(None, Some(call)), format);
    }
    drop(call);
    if let Some(signal) = converse().context("cannot use the terminal")? {
        sys::die_by(signal);
    }
    Ok(())
}

/// Returns the signal that ended it, if one did.
fn converse() -> Result<Option<i32>> {
    use nix::sys::signal::Signal::{SIGCONT, SIGTSTP};
    let (signals, display) = (Signals::catch()?, io::stdout());
    let mut keyboard = Keyboard::new(io::stdin().as_fd().try_clone_to_owned()?, false);
    loop {
        keyboard.take()?;
        print("\x1b[?1049h")?;
        let (input, output) = (keyboard.as_fd(), display.as_fd());
        let end =
            Screen { keyboard: input, display: output, signals: &signals, session: None }.run();
        print("\x1b[?1049l")?;
        keyboard.release();
        match end? {
            Some(SIGTSTP) => signals.stop(SIGTSTP as i32, false)?,
            Some(SIGCONT) => {}
            end => return Ok(end.map(|signal| signal as i32)),
        }
    }
}

fn stream(mut feed: Feed, format: Format) -> Result<()> {
    let (mut news, mut told) = (News::Connected, HashSet::new());
    loop {
        print(&match &news {
            _ if format.json => json(&news)? + "\n",
            News::Connected => "watching for requests\n".into(),
            News::Opened { request } if told.insert(request.id.clone()) => in_full(request)?,
            News::Opened { .. } | News::Browse { .. } | News::Restrained { .. } => String::new(),
            News::Closed { id, decision } => {
                told.remove(id);
                format!("request {}: {}\n", printable(id), decision.as_str())
            }
            News::Disconnected { cause } => {
                told.clear();
                format!("reconnecting: {cause}\n")
            }
        })?;
        news = feed.wait();
    }
}
