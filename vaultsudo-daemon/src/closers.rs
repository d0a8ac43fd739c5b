//! Closes what peers have sent, away from the thread that serves everyone.
//!
//! The sender chooses how long a close takes: a TCP socket can linger, and a FUSE file waits for
//! its server. So can the close of a unix socket that has such a descriptor unread in it.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use crate::peer::Side;
use crate::sys;

/// How long a close may wait for anything that a signal interrupts, as it does lingering.
const PATIENCE: Duration = Duration::from_micros(100);

static QUEUES: Mutex<BTreeMap<Lane, Queue>> = Mutex::new(BTreeMap::new());

/// Each has one thread, while it has work. Connections cannot be declined, so they do not wait
/// behind passed descriptors, whose close may never return.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Connections(Side),
    Passed(Side),
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<OwnedFd>,
    has_thread: bool,
}

/// A descriptor that a peer passed. Dropping it never blocks.
pub struct Passed(Option<OwnedFd>, Side);

impl Lane {
    pub fn close(self, fd: OwnedFd) {
        let mut queues = QUEUES.lock().unwrap();
        let queue = queues.entry(self).or_default();
        queue.waiting.push_back(fd);
        if !queue.has_thread {
            // If there is no thread to be had, the next descriptor tries again.
            queue.has_thread = std::thread::Builder::new().spawn(move || self.work()).is_ok();
        }
    }

    pub fn waiting(self) -> usize {
        QUEUES.lock().unwrap().get(&self).map_or(0, |queue| queue.waiting.len())
    }

    fn work(self) {
        let _nudges = nudge_this_thread();
        while let Some(fd) = self.next() {
            drop(fd);
        }
    }

    fn next(self) -> Option<OwnedFd> {
        let mut queues = QUEUES.lock().unwrap();
        let next = queues.get_mut(&self)?.waiting.pop_front();
        if next.is_none() {
            queues.remove(&self);
        }
        next
    }
}

fn nudge_this_thread() -> nix::Result<Timer> {
    let thread_id = nix::unistd::gettid().as_raw();
    let event = SigevNotify::SigevThreadId { signal: sys::NUDGE, thread_id, si_value: 0 };
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(event))?;
    timer.set(Expiration::Interval(PATIENCE.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

impl Passed {
    pub fn new(fd: OwnedFd, from: Side) -> Self {
        Self(Some(fd), from)
    }
}

impl AsFd for Passed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("only `drop` takes it").as_fd()
    }
}

impl Drop for Passed {
    fn drop(&mut self) {
        if let Some(fd) = self.0.take() {
            Lane::Passed(self.1).close(fd);
        }
    }
}
