//! Waiting on a caller's behalf. Once its call is received, only a fatal signal wakes the caller,
//! so the supervisor looks for the others and ends the wait as the kernel would have.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::time::TimeSpec;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rustix::io::{Errno, Result};

use crate::call::Call;
use crate::caller::Caller;
use crate::serve::Trapped;
use crate::sys::{self, Listener};

pub const TICK: Duration = Duration::from_millis(50);
/// What a person who presses Ctrl-C does not notice.
const SLOW_TICK: Duration = Duration::from_millis(200);
/// The pause that each of the session's waiting calls adds for all of them, and the longest.
const PAUSE_PER_CALL: Duration = Duration::from_millis(20);
const SLOWEST_TICK: Duration = Duration::from_secs(1);
static WAITING: AtomicU32 = AtomicU32::new(0);
/// The kernel's own code for "run the handler, then start again or say EINTR as it asked". It is
/// acted on only if this very thread has a signal pending, and would otherwise reach the program.
const ERESTARTSYS: Errno = Errno::from_raw_os_error(512);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}
const ENDING: u64 = bit(libc::SIGINT) | bit(libc::SIGTERM) | bit(libc::SIGHUP) | bit(libc::SIGQUIT);
const STOPPING: u64 = bit(libc::SIGTSTP) | bit(libc::SIGSTOP);

pub struct Patience<'a> {
    listener: &'a Listener,
    pub trapped: &'a Trapped,
    began: Instant,
}

impl Drop for Patience<'_> {
    fn drop(&mut self) {
        WAITING.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<'a> Patience<'a> {
    pub fn new(listener: &'a Listener, trapped: &'a Trapped) -> Self {
        WAITING.fetch_add(1, Ordering::Relaxed);
        Self { listener, trapped, began: Instant::now() }
    }

    /// How long until the next look at the caller. A thousand held calls that each looked every
    /// tick would take the processors from whoever is to answer them.
    pub fn pause(&self) -> Duration {
        let shared = SLOWEST_TICK.min(PAUSE_PER_CALL * WAITING.load(Ordering::Relaxed));
        (self.began.elapsed() / 4).clamp(TICK, SLOW_TICK).max(shared)
    }

    /// Fails once a held call should end: on Ctrl-C, Ctrl-Z and their kin, but not on a timer or a
    /// child's exit, which would take the question away from the person reading it.
    pub fn still_held(&self) -> Result<()> {
        match self.trapped.call {
            Call::Commit(_) => Ok(()),
            _ => self.check(STOPPING),
        }
    }

    /// Runs a call that blocks bare too, until it ends or any signal would have interrupted it.
    pub fn block_on<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let _ticks = ticks()?;
        loop {
            match call() {
                Err(Errno::INTR) => self.check(u64::MAX)?,
                result => return result,
            }
        }
    }

    fn check(&self, restarting: u64) -> Result<()> {
        if !self.listener.is_waiting(&self.trapped.trap) {
            return Err(Errno::INTR);
        }
        let status = self.trapped.caller.status()?;
        let deliverable = !status.number("SigBlk", 16)?;
        let own = status.number("SigPnd", 16)? & deliverable;
        let shared = status.number("ShdPnd", 16)? & deliverable;
        let certain = if status.number("Threads", 10)? == 1 { own | shared } else { own };
        match () {
            () if certain & restarting != 0 => Err(ERESTARTSYS),
            () if (own | shared) & ENDING != 0 => Err(Errno::INTR),
            () => Ok(()),
        }
    }
}

/// Writes one line to the caller's standard error, unless that would block for long.
pub fn tell(caller: &Caller, text: &str) {
    tell_on(caller.descriptor(2).ok().as_ref(), text);
}

pub fn tell_on(stderr: Option<&OwnedFd>, text: &str) {
    if let (Some(stderr), Ok(_ticks)) = (stderr, ticks()) {
        let _ = rustix::io::write(stderr, format!("vaultsudo: {text}\n").as_bytes());
    }
}

/// While this lives, the thread's blocking calls fail with EINTR once a tick.
fn ticks() -> Result<Timer> {
    sys::interrupt_on(Signal::SIGURG);
    let thread_id = rustix::thread::gettid().as_raw_pid();
    let event = SigevNotify::SigevThreadId { signal: Signal::SIGURG, thread_id, si_value: 0 };
    let mut timer =
        Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(event)).map_err(sys::errno)?;
    let every = Expiration::Interval(TimeSpec::from_duration(TICK));
    timer.set(every, TimerSetTimeFlags::empty()).map_err(sys::errno)?;
    Ok(timer)
}
