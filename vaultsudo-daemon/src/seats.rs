//! Caps on what one peer can hold open, so that a flood costs only its sender.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as Turn, MutexGuard};

pub struct Seats<K> {
    limit: usize,
    /// Each seat is one strong reference.
    taken: Mutex<HashMap<K, Weak<Turn<()>>>>,
}

/// Counts against its key until it is dropped.
pub struct Seat(Arc<Turn<()>>);

impl<K: Eq + Hash> Seats<K> {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Mutex::default() }
    }

    pub fn take(&self, key: K) -> Option<Seat> {
        let mut taken = self.taken.lock().unwrap();
        if let Some(shared) = taken.get(&key).and_then(Weak::upgrade) {
            return (Arc::strong_count(&shared) <= self.limit).then_some(Seat(shared));
        }
        taken.retain(|_, seats| seats.strong_count() > 0);
        let shared = Arc::default();
        taken.insert(key, Arc::downgrade(&shared));
        Some(Seat(shared))
    }
}

impl Seat {
    /// Waits in line with the other seats of the same key.
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.0.lock().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_key_costs_no_other_and_frees_up() {
        let seats = Seats::new(2);
        let (first, _second) = (seats.take("flood").unwrap(), seats.take("flood").unwrap());
        assert!(seats.take("flood").is_none());
        assert!(seats.take("other").is_some());
        drop(first);
        assert!(seats.take("flood").is_some());
    }
}
