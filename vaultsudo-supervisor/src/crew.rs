//! How many threads receive calls. The kernel wakes all of them for each call, which slows a lone
//! caller, so there is a second only while callers queue up.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// How many calls two threads go on for, once none has had to queue.
const STAMINA: u32 = 512;
/// About as long as a call holds the lock.
const SPINS: u32 = 3000;

/// A third thread would only wait for the lock on the supervisor's state.
#[derive(Default)]
pub struct Crew {
    is_doubled: AtomicBool,
    stamina: AtomicU32,
    last_caller: AtomicU32,
}

impl Crew {
    /// Call with each call received. Says whether to start the second thread.
    pub fn needs_help(&self, tid: u32, has_queue: impl FnOnce() -> bool) -> bool {
        // Looking costs a system call, and a lone caller never queues behind itself.
        if self.last_caller.swap(tid, Relaxed) == tid || !has_queue() {
            return false;
        }
        self.stamina.store(STAMINA, Relaxed);
        !self.is_doubled.swap(true, Relaxed)
    }

    /// Call after each call. Says whether this thread is to stop: the other one cannot be told,
    /// since it sleeps in the kernel.
    pub fn can_spare_one(&self) -> bool {
        self.stamina.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
            && self.is_doubled.swap(false, Relaxed)
    }

    pub fn is_doubled(&self) -> bool {
        self.is_doubled.load(Relaxed)
    }

    /// The other thread is soon done, and being woken would take longer.
    pub fn lock<'a, T>(&self, state: &'a Mutex<T>) -> MutexGuard<'a, T> {
        let attempt = |_| state.try_lock().inspect_err(|_| std::hint::spin_loop()).ok();
        let spins = if self.is_doubled() { SPINS } else { 0 };
        (0..spins).find_map(attempt).unwrap_or_else(|| state.lock().unwrap())
    }

    pub fn got_no_help(&self) {
        self.is_doubled.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_thread_comes_with_a_queue_and_only_one_leaves_after_it() {
        let crew = Crew::default();
        assert!(!crew.needs_help(1, || false) && !crew.can_spare_one());
        assert!(!crew.needs_help(1, || unreachable!()));
        assert!(crew.needs_help(2, || true) && !crew.needs_help(1, || true));
        let stops: Vec<_> = (0..3 * STAMINA).filter(|_| crew.can_spare_one()).collect();
        assert_eq!(stops, [STAMINA]);
        assert!(crew.needs_help(2, || true));
    }
}
