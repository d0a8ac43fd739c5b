//! Work on every core, within one budget of memory.

use std::sync::{Condvar, Mutex};
use std::thread;

const BUDGET: usize = 512 << 20;

/// The bytes that are still free.
pub struct Room(Mutex<usize>, Condvar);

/// Gives its bytes back when dropped.
pub struct Share<'a>(&'a Room, usize);

impl Room {
    /// Waits until so many bytes are free. Work that needs over the whole budget runs alone.
    pub fn take(&self, bytes: usize) -> Share<'_> {
        let bytes = bytes.min(BUDGET);
        *self.1.wait_while(self.0.lock().unwrap(), |free| *free < bytes).unwrap() -= bytes;
        Share(self, bytes)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap() += self.1;
        self.0.1.notify_all();
    }
}

/// The results are in the items' order.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T, &Room) -> R + Sync,
) -> Vec<R> {
    let room = Room(Mutex::new(BUDGET), Condvar::new());
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            scope.spawn(|| {
                while let Some((item, result)) = next() {
                    *result = Some(work(item, &room));
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn large_items_take_turns_and_results_keep_their_order() {
        let (items, at_once) = (Vec::from_iter(0..50), AtomicUsize::new(0));
        let results = map(&items, |item, room| {
            let _share = room.take(BUDGET / 2 + 1 + item * BUDGET);
            assert_eq!(at_once.fetch_add(1, Ordering::SeqCst), 0);
            thread::sleep(std::time::Duration::from_millis(1));
            at_once.fetch_sub(1, Ordering::SeqCst);
            *item
        });
        assert_eq!(results, items);
    }
}
