//! The screen on which a person answers requests: `vaultsudo watch`, and Ctrl-] in a session.

mod approve;
mod draw;
mod keys;
mod state;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGWINCH};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::termios::{QueueSelector, tcflush, tcgetwinsize};
use vaultsudo_common::client::Command;

pub use self::approve::NAME as APPROVER;
use self::keys::Keys;
use self::state::{Order, Queue};
use crate::daemon::Call;
use crate::feed::{Feed, RECONNECT};
use crate::run::write_all;
use crate::signals::Signals;

/// No cursor, no wrapping, and pasted text marked as such.
const OURS: &str = "\x1b[?25l\x1b[?7l\x1b[?2004h";
const USUAL: &str = "\x1b[?25h\x1b[?7h\x1b[?2004l";
const CLEAR: &str = "\x1b[H\x1b[2J";
/// Sixteen letters that are no commands on this screen.
const CODE_LETTERS: &[u8; 16] = b"cefghjknprtuvwxz";
/// How much news is taken in before the keyboard gets its turn.
const NEWS_AT_ONCE: usize = 256;

/// A terminal that is raw, and on a screen that may be drawn over.
pub struct Screen<'a> {
    pub keyboard: BorrowedFd<'a>,
    pub display: BorrowedFd<'a>,
    pub signals: &'a Signals,
    /// The session whose terminal this is. Only its requests show, and approving takes a code.
    pub session: Option<&'a str>,
}

impl Screen<'_> {
    /// Runs until the person leaves, or a signal comes that is the caller's to handle.
    pub fn run(&self) -> io::Result<Option<Signal>> {
        let end = self.write(&format!("{OURS}{CLEAR}")).and_then(|()| self.converse());
        let _ = tcflush(self.keyboard, QueueSelector::IFlush);
        let _ = self.write(&format!("{CLEAR}{USUAL}"));
        end
    }

    fn converse(&self) -> io::Result<Option<Signal>> {
        let (title, new_code): (_, fn() -> String) = match self.session {
            Some(_) => ("vaultsudo (the agent's output is paused)", code),
            None => ("vaultsudo watch", String::new),
        };
        let mut queue = Queue::new(new_code, Instant::now());
        let mut feed = Feed::new(self.session.map(Into::into), None);
        let (mut keys, mut drawn, mut retry) = (Keys::default(), Vec::new(), Instant::now());
        self.take_news(&mut feed, &mut queue)?;
        loop {
            let (rows, page) = draw::frame(&mut queue, title, self.size());
            self.paint(&rows, &drawn)?;
            drawn = rows;
            self.wait(&feed, &queue)?;

            // Keys first: they were pressed at what is on screen now.
            let pressed = keys.feed(&self.read()?);
            let now = Instant::now();
            if let Some(order) = pressed.into_iter().find_map(|key| queue.press(key, page, now)) {
                if !self.obey(order, &mut queue)? {
                    return Ok(None);
                }
                drawn.clear();
            }
            if !is_readable(self.keyboard)? {
                queue.tick(now);
            }
            if feed.socket().is_some() || now >= retry {
                retry = now + RECONNECT;
                self.take_news(&mut feed, &mut queue)?;
            }
            match self.signals.next() {
                None => {}
                Some(SIGWINCH) => drawn.clear(),
                signal => return Ok(signal),
            }
        }
    }

    fn take_news(&self, feed: &mut Feed, queue: &mut Queue) -> io::Result<()> {
        let mut is_new = false;
        for _ in 0..NEWS_AT_ONCE {
            if !feed.socket().map_or(Ok(true), is_readable)? {
                break;
            }
            is_new |= feed.step().is_some_and(|news| queue.hear(news, Instant::now()));
            if feed.socket().is_none() {
                break;
            }
        }
        // In a session's terminal the bell has rung already.
        self.write(if is_new && self.session.is_none() { "\x07" } else { "" })
    }

    /// Says whether to stay.
    fn obey(&self, order: Order, queue: &mut Queue) -> io::Result<bool> {
        let (id, result) = match order {
            Order::Leave => return Ok(false),
            Order::Deny(request, note) => {
                let call = Call::new(&Command::Deny { id: request.id.clone(), note });
                (request.id, call.and_then(|call| call.done()).map(|()| "denied"))
            }
            Order::Approve(request, reach) => {
                let question = crate::notice::question(&request).replace('\n', "\r\n");
                self.write(&format!("{CLEAR}{USUAL}vaultsudo: approving: {question}"))?;
                let result = approve::approve(&request, reach, self.keyboard);
                self.write(OURS)?;
                (request.id, result.map(|()| "approved"))
            }
        };
        queue.answered(&id, result.map_err(|error| format!("Failed: {error:#}")), Instant::now());
        Ok(true)
    }

    fn wait(&self, feed: &Feed, queue: &Queue) -> io::Result<()> {
        let mut fds = vec![
            PollFd::new(&self.keyboard, PollFlags::IN),
            PollFd::new(self.signals, PollFlags::IN),
        ];
        fds.extend(feed.socket().map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
        let patience = [
            queue.settles.map(|settles| settles.saturating_duration_since(Instant::now())),
            feed.socket().is_none().then_some(RECONNECT),
            // For the countdown.
            queue.shown.is_some().then_some(Duration::from_secs(1)),
        ];
        let patience = patience.into_iter().flatten().min().and_then(|it| it.try_into().ok());
        retry_on_intr(|| poll(&mut fds, patience.as_ref()))?;
        Ok(())
    }

    /// An error means that the terminal has hung up.
    fn read(&self) -> io::Result<Vec<u8>> {
        if !is_readable(self.keyboard)? {
            return Ok(Vec::new());
        }
        let mut input = [0; 4096];
        match rustix::io::read(self.keyboard, &mut input) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::AGAIN | Errno::INTR) => Ok(Vec::new()),
            count => Ok(input[..count?].into()),
        }
    }

    /// Writes only the rows that changed, so that a selection made with the mouse survives.
    fn paint(&self, rows: &[String], drawn: &[String]) -> io::Result<()> {
        let changed = rows.iter().enumerate().filter(|&(at, row)| drawn.get(at) != Some(row));
        let paint = |(at, row)| format!("\x1b[{};1H\x1b[2K{row}", at + 1);
        self.write(&changed.map(paint).collect::<String>())
    }

    fn write(&self, text: &str) -> io::Result<()> {
        Ok(write_all(self.display, text.as_bytes())?)
    }

    fn size(&self) -> (usize, usize) {
        let size = tcgetwinsize(self.display).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }
}

fn is_readable(fd: BorrowedFd) -> io::Result<bool> {
    let mut fds = [PollFd::new(&fd, PollFlags::IN)];
    Ok(retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())))? > 0)
}

fn code() -> String {
    let random = vaultsudo_common::random::bytes::<4>();
    random.iter().map(|byte| char::from(CODE_LETTERS[usize::from(byte % 16)])).collect()
}
