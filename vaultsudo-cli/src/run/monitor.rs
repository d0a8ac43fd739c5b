//! The loop that follows a running command: its signals, its stops, its terminal and its end.

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Error, Result, anyhow};
use nix::sys::signal::Signal::{
    self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use vaultsudo_common::control::{FromInit, Start, ToInit};
use vaultsudo_common::text::printable;
use vaultsudo_common::wire;

use super::requests::Notice;
use super::streams::Streams;
use super::terminal::Terminal;
use crate::signals::Signals;

pub enum End {
    Exited(i32),
    Killed(i32),
    Failed(String),
    /// The session is frozen, and this signal came, which it cannot act on.
    Abandoned(i32),
    /// The channel closed with no last word.
    Vanished,
}

pub struct Monitor {
    pub control: UnixStream,
    pub signals: Signals,
    pub terminal: Option<Terminal>,
    /// Brings notices for the terminal.
    pub notices: Option<UnixStream>,
    pub session: String,
    pub frozen: Arc<AtomicBool>,
    pub abandoned: Option<Signal>,
}

/// Has the init start the command, on a terminal if it is to have one.
pub fn begin(
    control: &UnixStream,
    start: &Start,
    streams: &Streams,
    keys: Option<OwnedFd>,
) -> Result<Option<Terminal>> {
    let fds = [streams.pipes(), keys.iter().map(AsFd::as_fd).collect()].concat();
    let sent = wire::send(control, start, &fds);
    drop(keys);
    match sent {
        Ok(()) => start.terminal.then(|| meet_terminal(control, streams)).transpose(),
        Err(error)
            if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
        {
            Err(why_not_started(wire::receive(control).ok()))
        }
        Err(error) => Err(error).context("cannot send the command to the session"),
    }
}

/// Sets up the session's terminal. The command starts once this has answered.
fn meet_terminal(control: &UnixStream, streams: &Streams) -> Result<Terminal> {
    let master = match wire::receive_with_fds(control) {
        Ok((FromInit::Terminal, fds)) => fds.into_iter().next().ok_or(None),
        other => Err(other.ok().map(|(message, _)| message)),
    };
    let terminal = Terminal::connect(master.map_err(why_not_started)?, streams)
        .context("cannot set up the session's terminal")?;
    // If the init is gone, the loop reads why.
    let _ = wire::send(control, &ToInit::TerminalReady, &[]);
    Ok(terminal)
}

fn why_not_started(last_word: Option<FromInit>) -> Error {
    match last_word {
        Some(FromInit::Failed(cause)) => {
            anyhow!("the session could not start: {}", printable(&cause))
        }
        _ => anyhow!("the session ended before its command started. Run `vaultsudo doctor`."),
    }
}

/// Reads the notices that have piled up.
fn backlog(notices: &UnixStream) -> Vec<Notice> {
    let has_more = || ioctl_fionread(notices).is_ok_and(|waiting| waiting > 0);
    std::iter::from_fn(|| has_more().then(|| wire::receive(notices).ok())?).collect()
}

impl Monitor {
    /// By the time this returns, the terminal is as it was and signals take effect again.
    pub fn run(mut self) -> Result<End> {
        let end = loop {
            let [control, signals, notices] = self.wait().context("cannot wait for the session")?;
            if signals {
                self.pass_signals();
            }
            self.relay(notices);
            if let Some(signal) = self.abandoned {
                break End::Abandoned(signal as i32);
            }
            if control {
                match wire::receive(&self.control) {
                    Ok(FromInit::Stopped(signal)) => self.stop(signal)?,
                    Ok(FromInit::Exited(status)) => break End::Exited(status),
                    Ok(FromInit::Killed(signal)) => break End::Killed(signal),
                    Ok(FromInit::Failed(cause)) => break End::Failed(cause),
                    Ok(FromInit::Terminal) | Err(_) => break End::Vanished,
                }
            }
        };
        if let Some(mut terminal) = self.terminal.take() {
            terminal.drain();
        }
        Ok(end)
    }

    /// Says which of the control channel, the signals and the notices can be read.
    fn wait(&self) -> rustix::io::Result<[bool; 3]> {
        let mut fds = vec![
            PollFd::new(&self.control, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        let terminal = self.terminal.as_ref();
        let notices = self.notices.as_ref().filter(|_| terminal.is_some_and(Terminal::has_room));
        fds.extend(notices.map(|notices| PollFd::new(notices, PollFlags::IN)));
        let ours = fds.len();
        fds.extend(terminal.into_iter().flat_map(Terminal::interests));
        let patience = terminal.and_then(Terminal::patience);
        retry_on_intr(|| poll(&mut fds, patience.as_ref()))?;
        Ok([0, 1, 2].map(|index| index < ours && !fds[index].revents().is_empty()))
    }

    fn relay(&mut self, has_notice: bool) {
        let Some(terminal) = &mut self.terminal else { return };
        if let Some(notices) = self.notices.as_ref().filter(|_| has_notice) {
            match wire::receive(notices) {
                Ok(notice) => {
                    terminal.catch_up();
                    terminal.announce(notice);
                }
                Err(_) => self.notices = None,
            }
        }
        let mut relayed = terminal.relay().map(|()| None);
        if relayed.is_ok() && terminal.is_summoned() {
            relayed = terminal.answer(&self.session, &self.signals);
            // The person has just seen these.
            for notice in self.notices.iter().flat_map(backlog) {
                let text = notice.text.filter(|_| notice.restraint.is_some());
                terminal.announce(Notice { text, ..notice });
            }
        }
        if let Ok(Some(signal)) = relayed {
            self.pass(signal);
        } else if relayed.is_err() {
            // The person's terminal hung up. Closing the master does the same to the session's.
            self.terminal = None;
            if self.signals.catches(SIGHUP) {
                self.forward(SIGHUP);
                self.forward(SIGCONT);
            }
        }
    }

    fn pass_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            self.pass(signal);
        }
    }

    fn pass(&mut self, signal: Signal) {
        match (signal, &mut self.terminal) {
            // The session's terminal raises its own SIGWINCH.
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGCONT, Some(terminal)) => {
                terminal.resume();
                self.forward(signal);
            }
            _ => self.forward(signal),
        }
    }

    fn forward(&mut self, signal: Signal) {
        match (self.frozen.load(Ordering::Relaxed), signal) {
            (true, SIGHUP | SIGINT | SIGQUIT | SIGTERM) => self.abandoned = Some(signal),
            (true, SIGTSTP) => _ = self.stop(signal as i32),
            // If the init is gone, the loop reads why.
            _ => _ = wire::send(&self.control, &ToInit::Signal(signal as i32), &[]),
        }
    }

    fn stop(&mut self, signal: i32) -> Result<()> {
        let had_keyboard = self.terminal.as_mut().is_some_and(Terminal::suspend);
        self.signals.stop(signal, had_keyboard).context("cannot stop with the command")
    }
}
