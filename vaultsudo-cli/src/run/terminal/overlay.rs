//! What we draw on the agent's terminal ourselves: notices, and the queue behind Ctrl-].

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::termios::{self, LocalModes};

use super::Terminal;
use crate::intent::{Tone, paint};
use crate::queue::Screen;
use crate::run::modes::{PLAIN_PEN, RESTORE, SAVE};
use crate::run::requests::Notice;
use crate::run::write_all;
use crate::signals::Signals;

/// Long enough for a program to notice one size before it gets the next.
const NUDGE: Duration = Duration::from_millis(150);

impl Terminal {
    /// Rings, and tells of a request in a way that the program on the terminal can live with.
    pub fn announce(&mut self, Notice { text, is_new, open, restraint }: Notice) {
        if let Some(restraint) = restraint {
            return self.tell_of(restraint.frozen, &text.unwrap_or_default());
        }
        let has_opened = is_new && text.is_some();
        // Once the program has gone back to lines, the bottom row is no longer ours to clear.
        self.has_banner &= self.draws_its_own_screen();
        if open == 0 && std::mem::take(&mut self.has_banner) {
            self.banner("");
            self.nudge();
        } else if self.draws_its_own_screen() && (has_opened || self.has_banner) {
            let how = if self.can_pause() { "Press Ctrl-]" } else { "Run `vaultsudo watch`" };
            let count = if open == 1 { "a request".into() } else { format!("{open} requests") };
            self.banner(&format!(" vaultsudo: {how} to answer {count} "));
            self.has_banner = true;
        } else if let Some(text) = text.filter(|text| !text.is_empty()) {
            self.show(&text);
            if is_new && self.can_pause() {
                self.show("  or press Ctrl-] to answer here\n");
            }
        }
        self.to_screen.extend(has_opened.then_some(b'\x07'));
    }

    /// A frozen program draws nothing, so its screen is ours until it goes on.
    fn tell_of(&mut self, is_frozen: bool, text: &str) {
        let was_frozen = std::mem::replace(&mut self.is_frozen, is_frozen);
        if is_frozen || !self.draws_its_own_screen() {
            self.show(text);
        } else if was_frozen {
            self.nudge();
        }
        self.to_screen.push(b'\x07');
    }

    /// Whether Ctrl-] was pressed, so that [`Self::answer`] is due.
    pub fn is_summoned(&self) -> bool {
        self.summoned
    }

    /// Runs the queue. Until it returns, nothing passes to or from the
    /// session. The signal that ended it, if one did, is the caller's to pass on.
    pub fn answer(&mut self, session: &str, signals: &Signals) -> io::Result<Option<Signal>> {
        self.summoned = false;
        if !self.can_pause() {
            self.show(
                "vaultsudo: other programs share this terminal, so the agent's output cannot be \
                 paused. Answer with `vaultsudo watch` in another.\n",
            );
            return Ok(None);
        }
        // What was read from the session goes out first, since it may end within a sequence.
        self.to_screen.extend(self.modes.set_aside().bytes());
        write_all(self.screen.as_fd(), &std::mem::take(&mut self.to_screen))?;
        let (keyboard, display) = (self.keyboard.as_fd(), self.screen.as_fd());
        let signal = Screen { keyboard, display, signals, session: Some(session) }.run()?;
        write_all(display, self.modes.bring_back().as_bytes())?;
        if self.draws_its_own_screen() {
            self.nudge();
        } else {
            self.resize();
        }
        Ok(signal)
    }

    /// Through a pipe to `cat`, the agent could go on drawing.
    fn can_pause(&self) -> bool {
        !self.feeds_a_program && self.keyboard.is_held()
    }

    fn draws_its_own_screen(&self) -> bool {
        let modes = termios::tcgetattr(&self.master);
        let is_raw = modes.is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON));
        (self.modes.alternate || is_raw) && self.keyboard.in_foreground()
    }

    /// Puts our own text on lines of its own. The filter holds back unfinished sequences and
    /// characters, so this cannot land inside one.
    fn show(&mut self, text: &str) {
        if std::mem::take(&mut self.mid_line) {
            self.to_screen.extend(b"\r\n");
        }
        self.to_screen.extend(text.replace('\n', "\r\n").bytes());
    }

    /// Replaces the bottom row with ASCII text. Nothing scrolls, and the cursor stays where it was.
    fn banner(&mut self, text: &str) {
        let Ok(size) = termios::tcgetwinsize(&self.screen) else { return };
        let text = paint(Tone::Bar, &text[..text.len().min(size.ws_col.into())]);
        let row = size.ws_row.max(1);
        self.to_screen
            .extend(format!("{SAVE}{PLAIN_PEN}\x1b[{row};1H\x1b[2K{text}{RESTORE}").bytes());
    }

    /// Has the program redraw. Many do so only for a size that really differs, so the session's
    /// terminal is one column narrower for a moment.
    fn nudge(&mut self) {
        if let Ok(mut size) = termios::tcgetwinsize(&self.screen) {
            size.ws_col = size.ws_col.saturating_sub(1);
            let _ = termios::tcsetwinsize(&self.master, size);
            self.true_size_due = Some(Instant::now() + NUDGE);
        }
    }
}
