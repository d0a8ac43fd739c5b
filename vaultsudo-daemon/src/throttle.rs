//! Slows a session that writes to the chain too fast. Records are delayed, never dropped.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::limits::{RECORD_BURST_BYTES, RECORD_BYTES_PER_SECOND};

/// What a record takes besides its event: numbers, hashes and the signature.
const ENVELOPE: usize = 512;

#[derive(Default)]
pub struct Throttle {
    /// When all that was written so far will have been paid for.
    paid_off: Mutex<Option<Instant>>,
}

impl Throttle {
    pub async fn admit(&self, bytes: usize) {
        let delay = self.charge(bytes + ENVELOPE, Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    fn charge(&self, bytes: usize, now: Instant) -> Duration {
        let price = |bytes| Duration::from_secs_f64(bytes as f64 / RECORD_BYTES_PER_SECOND as f64);
        let mut paid_off = self.paid_off.lock().unwrap();
        let until = paid_off.map_or(now, |until| until.max(now)) + price(bytes);
        *paid_off = Some(until);
        (until - now).saturating_sub(price(RECORD_BURST_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_idling_saves_up_no_more_than_one() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        for now in [start, start + Duration::from_secs(86_400)] {
            assert_eq!(throttle.charge(RECORD_BURST_BYTES, now), Duration::ZERO);
            assert_eq!(throttle.charge(RECORD_BYTES_PER_SECOND, now), Duration::from_secs(1));
            assert_eq!(throttle.charge(RECORD_BYTES_PER_SECOND, now), Duration::from_secs(2));
        }
    }
}
