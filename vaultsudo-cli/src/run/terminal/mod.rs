//! The relay between the person's terminal and the session's.
//!
//! Alone in the foreground, we make the person's terminal raw and the session's does all the work.
//! In a pipeline a pager or a password prompt may want the keyboard, so we leave its modes alone:
//! it edits, echoes and raises Ctrl-C, and we pass on whole lines. `EXTPROC` tells the session's
//! terminal not to do that work again. We take the keyboard only while the command has asked for
//! single keys or no echo.

mod frozen;
mod overlay;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::{
    self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios,
};
use vaultsudo_common::control::Stream;

use super::hotkey::Hotkey;
use super::modes::Modes;
use super::streams::{Streams, write_all};
use crate::filter::Filter;
use crate::keyboard::{Keyboard, is_cooked};

/// What the kernel hands over in one read of a terminal.
const CHUNK: usize = 4096;
/// More than a pty can hold. It bounds a drain while other processes go on writing.
const DRAIN_LIMIT: usize = 256 << 10;
/// Nothing announces a change of modes, or `fg` on a running job, so those are looked for.
const GLANCE: Duration = Duration::from_millis(50);
/// Input that the session has not read is dropped past this. We never stop reading a keyboard that
/// is ours, or an agent could shut out Ctrl-] with a flood of replies.
const UNREAD_LIMIT: usize = 4 << 20;

pub struct Terminal {
    keyboard: Keyboard,
    screen: OwnedFd,
    master: OwnedFd,
    /// Keeps the master from reporting a hang-up whenever the session has its terminal closed.
    _slave: OwnedFd,
    /// Other programs of this job may use the keyboard.
    shared: bool,
    is_stdin: bool,
    feeds_a_program: bool,
    listening: bool,
    filter: Filter,
    to_screen: Vec<u8>,
    to_session: Vec<u8>,
    mid_line: bool,
    modes: Modes,
    hotkey: Hotkey,
    summoned: bool,
    has_banner: bool,
    is_frozen: bool,
    true_size_due: Option<Instant>,
}

impl Terminal {
    pub fn connect(master: OwnedFd, streams: &Streams) -> io::Result<Self> {
        let device = |order| reopen(streams.terminal_among(order).ok_or(Errno::NOTTY)?);
        let is_stdin = streams.layout()[0] == Stream::Terminal;
        let feeds_a_program = streams.feeds_a_program();
        rustix::io::ioctl_fionbio(&master, true)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut terminal = Self {
            keyboard: Keyboard::new(device([0, 1, 2])?, feeds_a_program),
            screen: device([1, 2, 0])?,
            _slave: ioctl_tiocgptpeer(&master, flags)?,
            master,
            shared: feeds_a_program || !is_stdin,
            is_stdin,
            feeds_a_program,
            listening: false,
            filter: Filter::default(),
            to_screen: Vec::new(),
            to_session: Vec::new(),
            mid_line: false,
            modes: Modes::default(),
            hotkey: Hotkey::default(),
            summoned: false,
            has_banner: false,
            is_frozen: false,
            true_size_due: None,
        };
        terminal.copy_modes()?;
        terminal.resize();
        terminal.settle_keyboard()?;
        Ok(terminal)
    }

    fn copy_modes(&self) -> io::Result<()> {
        let mut modes = self.keyboard.modes()?;
        if self.shared || !self.keyboard.in_foreground() {
            // These may be the modes of a pager, or of the shell's line editor.
            modes.input_modes |= InputModes::ICRNL;
            modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
            modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        }
        modes.local_modes.set(LocalModes::EXTPROC, self.shared);
        Ok(termios::tcsetattr(&self.master, OptionalActions::Now, &modes)?)
    }

    pub fn resize(&self) {
        if let Ok(size) = termios::tcgetwinsize(&self.screen) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    /// What [`Self::relay`] is waiting for.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let when = |wanted: bool, event| if wanted { event } else { PollFlags::empty() };
        let master = when(self.has_room(), PollFlags::IN)
            | when(!self.to_session.is_empty(), PollFlags::OUT);
        let keys = when(self.wants_keys(), PollFlags::IN);
        vec![
            PollFd::new(&self.master, master),
            PollFd::new(&self.screen, when(!self.has_room(), PollFlags::OUT)),
            PollFd::new(&self.keyboard, keys),
        ]
    }

    /// How long [`Self::relay`] may go uncalled.
    pub fn patience(&self) -> Option<Timespec> {
        let glance = (self.shared || !self.keyboard.is_held()).then_some(GLANCE);
        let deadlines = [self.hotkey.due(), self.true_size_due].into_iter().flatten();
        let waits = deadlines.map(|due| due.saturating_duration_since(Instant::now()));
        waits.chain(glance).min()?.try_into().ok()
    }

    fn wants_keys(&self) -> bool {
        self.listening && (self.keyboard.is_held() || self.to_session.is_empty())
    }

    /// Whether the screen has taken all that it was given.
    pub fn has_room(&self) -> bool {
        self.to_screen.is_empty()
    }

    /// Moves what can be moved without waiting. An error means that a terminal has hung up.
    pub fn relay(&mut self) -> io::Result<()> {
        if self.has_room() {
            self.read_output()?;
        }
        // Before the output goes out, so that echo is off by the time a password prompt shows.
        self.settle_keyboard()?;
        if has_input(self.keyboard.as_fd())? && self.wants_keys() {
            self.read_keys()?;
        }
        let now = Instant::now();
        if self.hotkey.due().is_some_and(|due| due <= now) {
            self.hotkey.release(&mut self.to_session);
        }
        if self.true_size_due.take_if(|due| *due <= now).is_some() {
            self.resize();
        }
        if self.is_frozen {
            frozen::heed(&std::mem::take(&mut self.to_session));
        }
        write_some(self.master.as_fd(), &mut self.to_session)?;
        write_some(self.screen.as_fd(), &mut self.to_screen)
    }

    /// Queues what the session has written so far, which could wipe a notice that overtook it.
    pub fn catch_up(&mut self) {
        let mut total = 0;
        // `relay` comes next, and meets any error again.
        while total < DRAIN_LIMIT
            && let Ok(count @ 1..) = self.read_output()
        {
            total += count;
        }
    }

    /// Shows all that the session has written so far.
    pub fn drain(&mut self) {
        let mut total = 0;
        while write_all(self.screen.as_fd(), &std::mem::take(&mut self.to_screen)).is_ok()
            && total < DRAIN_LIMIT
            && let Ok(count @ 1..) = self.read_output()
        {
            total += count;
        }
    }

    /// Hands the terminal back to the shell, and says whether we had the keyboard.
    pub fn suspend(&mut self) -> bool {
        self.drain();
        let held = self.keyboard.is_held();
        self.keyboard.release();
        held
    }

    /// While we were stopped, the modes, the size and the foreground may all have changed.
    pub fn resume(&mut self) {
        if !self.keyboard.is_as_we_set_it() || !self.keyboard.in_foreground() {
            self.keyboard.release();
        }
        self.resize();
        // `relay` comes next, and meets any error again.
        let _ = self.settle_keyboard();
    }

    /// Takes the keyboard or gives it up, and decides whether to read it.
    fn settle_keyboard(&mut self) -> io::Result<()> {
        if !self.keyboard.in_foreground() {
            self.keyboard.release();
            self.listening = false;
        } else if !self.shared {
            self.take_keyboard()?;
            self.listening = true;
        } else {
            self.listening = self.share_keyboard()?;
        }
        Ok(())
    }

    fn share_keyboard(&mut self) -> io::Result<bool> {
        let inner = termios::tcgetattr(&self.master)?;
        if is_cooked(&inner) && inner.local_modes.contains(LocalModes::EXTPROC) {
            self.keyboard.release();
            // With another input, typed lines are for the command only if it shows a prompt.
            return Ok((self.is_stdin || self.mid_line) && is_cooked(&self.keyboard.modes()?));
        }
        self.end_line_mode(inner)?;
        if is_cooked(&self.keyboard.modes()?) {
            self.keyboard.release();
            self.take_keyboard()?;
        }
        Ok(self.keyboard.is_as_we_set_it())
    }

    /// Has the session's terminal edit, echo and raise signals for itself.
    fn end_line_mode(&self, mut inner: Termios) -> io::Result<()> {
        if inner.local_modes.contains(LocalModes::EXTPROC) {
            inner.local_modes.remove(LocalModes::EXTPROC);
            termios::tcsetattr(&self.master, OptionalActions::Now, &inner)?;
        }
        Ok(())
    }

    fn take_keyboard(&mut self) -> io::Result<()> {
        if self.keyboard.is_held() {
            return Ok(());
        }
        // A Ctrl-D that was typed ahead would turn into a NUL, so finished lines are read first.
        while self.to_session.len() < CHUNK && has_input(self.keyboard.as_fd())? {
            self.read_keys()?;
        }
        self.keyboard.take()
    }

    fn read_keys(&mut self) -> io::Result<()> {
        let mut keys = [0; CHUNK];
        match rustix::io::read(&self.keyboard, &mut keys) {
            Ok(0) if !self.keyboard.is_held() => {
                let inner = termios::tcgetattr(&self.master)?;
                self.to_session.push(inner.special_codes[SpecialCodeIndex::VEOF]);
                // Under EXTPROC an end of input that follows unread text would be read as text.
                self.end_line_mode(inner)?;
            }
            Ok(count) => {
                self.summoned |=
                    self.hotkey.feed(&keys[..count], Instant::now(), &mut self.to_session);
                self.to_session.truncate(UNREAD_LIMIT);
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn read_output(&mut self) -> io::Result<usize> {
        let mut output = [0; CHUNK];
        let count = match retry_on_intr(|| rustix::io::read(&self.master, &mut output)) {
            Err(Errno::AGAIN) => return Ok(0),
            count => count?,
        };
        let start = self.to_screen.len();
        self.filter.feed(&output[..count], &mut self.to_screen);
        self.modes.follow(&self.to_screen[start..]);
        self.mid_line = self.to_screen[start..].last().map_or(self.mid_line, |&last| last != b'\n');
        Ok(count)
    }
}

/// Our own opening of the terminal can be non-blocking without the shell's becoming so. Only the
/// controlling terminal can always be opened again; any other is used as it is.
fn reopen(terminal: BorrowedFd) -> io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    termios::tcgetsid(terminal)
        .and_then(|_| rustix::fs::open("/dev/tty", flags, Mode::empty()))
        .or_else(|_| terminal.try_clone_to_owned())
}

/// Fails if the terminal has hung up.
fn has_input(terminal: BorrowedFd) -> io::Result<bool> {
    let mut fds = [PollFd::new(&terminal, PollFlags::IN)];
    retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())))?;
    match fds[0].revents() {
        events if events.intersects(PollFlags::HUP | PollFlags::ERR) => {
            Err(ErrorKind::BrokenPipe.into())
        }
        events => Ok(events.contains(PollFlags::IN)),
    }
}

fn write_some(terminal: BorrowedFd, queue: &mut Vec<u8>) -> io::Result<()> {
    if !queue.is_empty() {
        match rustix::io::write(terminal, queue) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            written => drop(queue.drain(..written?)),
        }
    }
    Ok(())
}
