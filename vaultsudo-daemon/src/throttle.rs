//! Slows whoever writes to the chain too fast. Records are delayed, never dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;
use vaultsudo_common::record::Event;

use crate::limits::{RECORD_BURST_BYTES, RECORD_BYTES_PER_SECOND, RECORD_SHARES_PER_USER};
use crate::secrets;
use crate::sessions::Live;

/// What a record takes besides its event: numbers, hashes and the signature.
const ENVELOPE: usize = 512;

/// What an event takes in the chain. Markers and escapes can make that many times its text.
pub fn weight(mut event: Event) -> usize {
    // A marker is as long in one session as in another.
    secrets::redactor("").event(&mut event);
    stored_bytes(&event)
}

/// As [`weight`], for a part of an event that is redacted already.
pub fn stored_bytes(part: &impl Serialize) -> usize {
    vaultsudo_audit::to_ascii(serde_json::to_string(part).expect("it is plain data")).len()
}

/// Each user's allowance. It outlasts their sessions, so a new session brings no new one.
#[derive(Default)]
pub struct Throttles(Mutex<HashMap<u32, Arc<Allowance>>>);

#[derive(Default)]
struct Allowance {
    all: Throttle,
    /// Shared by the user's trespassers from sessions that are not this daemon's.
    strangers: Throttle,
    activity: Throttle,
}

#[derive(Default)]
pub struct Throttle {
    /// When all that was written so far will have been paid for.
    paid_off: Mutex<Option<Instant>>,
}

impl Throttles {
    /// The session pays first, so that one alone cannot use up its user's allowance.
    pub async fn admit(&self, uid: u32, live: Option<&Live>, bytes: usize) {
        let (user, bytes) = (self.of(uid), bytes + ENVELOPE);
        live.map_or(&user.strangers, |live| &live.throttle).admit(bytes).await;
        user.admit(bytes).await;
    }

    /// Pays for the records of a session's start and of its end.
    pub async fn admit_launch(&self, uid: u32, bytes: usize) {
        self.of(uid).admit(bytes + 2 * ENVELOPE).await;
    }

    /// Pays for a record of allowed work, unless that would mean a wait.
    pub fn affords_activity(&self, uid: u32, bytes: usize) -> bool {
        let throttle = &self.of(uid).activity;
        let before = *throttle.paid_off.lock().unwrap();
        let affords = throttle.charge(bytes + ENVELOPE, Instant::now()).is_zero();
        if !affords {
            *throttle.paid_off.lock().unwrap() = before;
        }
        affords
    }

    fn of(&self, uid: u32) -> Arc<Allowance> {
        self.0.lock().unwrap().entry(uid).or_default().clone()
    }
}

impl Allowance {
    async fn admit(&self, bytes: usize) {
        self.all.admit(bytes / RECORD_SHARES_PER_USER).await;
    }
}

impl Throttle {
    async fn admit(&self, bytes: usize) {
        let delay = self.charge(bytes, Instant::now());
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

    async fn waits(admission: impl Future<Output = ()>) -> bool {
        tokio::select! { biased; () = admission => false, () = async {} => true }
    }

    #[tokio::test]
    async fn launches_and_records_share_a_users_allowance_and_thousands_fit() {
        let throttles = Throttles::default();
        for _ in 0..20_000 {
            assert!(!waits(throttles.admit_launch(1000, 1024)).await);
        }
        assert!(waits(throttles.admit_launch(1000, 64 << 20)).await);
        assert!(waits(throttles.admit(1000, None, 1)).await);
        assert!(!waits(throttles.admit(1001, None, 1)).await);
    }

    #[tokio::test]
    async fn allowed_work_has_its_own_allowance_and_pays_only_for_what_fits() {
        let throttles = Throttles::default();
        assert!(!throttles.affords_activity(1000, 2 * RECORD_BURST_BYTES));
        assert!(throttles.affords_activity(1000, RECORD_BURST_BYTES - ENVELOPE));
        assert!(!throttles.affords_activity(1000, RECORD_BURST_BYTES / 2));
        assert!(!waits(throttles.admit(1000, None, RECORD_BURST_BYTES / 2)).await);
    }

    #[test]
    fn an_event_weighs_what_the_chain_stores() {
        let root = tempfile::tempdir().unwrap();
        let layout = vaultsudo_common::layout::Layout::under(root.path());
        let mut chain = vaultsudo_audit::Chain::open(&layout).unwrap();
        for text in ["a", "\x7f", "é", "🔑", "a@b.cc "] {
            let event = Event::Trespass { summary: text.repeat(250) };
            let price = weight(event.clone());
            let mut entry = vaultsudo_common::record::Entry { session: None, uid: None, event };
            secrets::redact(&mut entry);
            let stored = chain.append(&[entry]).unwrap()[0].line().len();
            assert!((price..=price + ENVELOPE).contains(&stored), "{text}: {price}, {stored}");
        }
    }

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
