//! The input side of the person's terminal, and when it is ours to read.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::termios::{self, LocalModes, OptionalActions, Termios};

pub struct Keyboard {
    device: OwnedFd,
    /// Other programs print to this terminal too, and need their line endings translated.
    keep_output_modes: bool,
    held: Option<Held>,
}

struct Held {
    found: Termios,
    raw: Termios,
}

/// Whether a terminal edits and echoes lines, as it does until a program wants single keys or a
/// password.
pub fn is_cooked(modes: &Termios) -> bool {
    modes.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
}

impl Keyboard {
    pub fn new(device: OwnedFd, keep_output_modes: bool) -> Self {
        Self { device, keep_output_modes, held: None }
    }

    pub fn modes(&self) -> io::Result<Termios> {
        Ok(termios::tcgetattr(&self.device)?)
    }

    /// A terminal that is not our controlling one has no background to be in.
    pub fn in_foreground(&self) -> bool {
        termios::tcgetpgrp(&self.device).map_or(true, |group| group == rustix::process::getpgrp())
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Whether we made it raw, and no other program has set modes of its own since.
    pub fn is_as_we_set_it(&self) -> bool {
        let flags = |m: &Termios| (m.input_modes, m.output_modes, m.local_modes);
        let (Some(held), Ok(now)) = (&self.held, self.modes()) else { return false };
        flags(&held.raw) == flags(&now)
    }

    /// Makes it raw, keeping what was typed ahead.
    pub fn take(&mut self) -> io::Result<()> {
        let found = self.modes()?;
        let mut raw = found.clone();
        raw.make_raw();
        if self.keep_output_modes {
            raw.output_modes = found.output_modes;
        }
        termios::tcsetattr(&self.device, OptionalActions::Now, &raw)?;
        self.held = Some(Held { found, raw });
        Ok(())
    }

    /// Puts the modes back, unless they have become another program's to put back.
    pub fn release(&mut self) {
        let ours = self.is_as_we_set_it() && self.in_foreground();
        if let Some(held) = self.held.take().filter(|_| ours) {
            let _ = termios::tcsetattr(&self.device, OptionalActions::Now, &held.found);
        }
    }
}

impl AsFd for Keyboard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.release();
    }
}
