//! Spares each approver's device. The agent decides how many requests there are, and a person who
//! is asked again and again says yes in the end.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use vaultsudo_common::ciba::Provider;
use vaultsudo_common::time::BootTime;

use crate::limits;
use crate::seats::{Seat, Seats};

const PER_MINUTE: usize = 3;
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
/// How long a session leaves an approver alone after their refusal.
const QUIET: Duration = Duration::from_secs(5 * 60);

pub struct Phones {
    /// By approver, and by approver and session.
    lines: Seats<(String, Option<String>)>,
    all: Mutex<HashMap<String, Phone>>,
}

#[derive(Default)]
struct Phone {
    /// Within the last hour, oldest first.
    rung: Vec<BootTime>,
    /// Sessions, each with the end of its quiet.
    refused: HashMap<String, BootTime>,
    /// Of the last push, under these settings.
    fault: Option<(Provider, String)>,
    /// How often they were suspended, resumed or removed.
    era: u64,
}

/// Why the phone may not ring yet.
#[derive(Debug)]
pub struct Pause {
    pub until: BootTime,
    pub cause: String,
}

impl Default for Phones {
    fn default() -> Self {
        Self { lines: Seats::new(limits::REQUESTS), all: Mutex::default() }
    }
}

impl Phones {
    /// A session's requests first queue among themselves, so its flood delays another's by one.
    pub fn lines(&self, approver: &str, session: &str) -> Option<[Seat; 2]> {
        let own = self.lines.take((approver.into(), Some(session.into())))?;
        Some([own, self.lines.take((approver.into(), None))?])
    }

    /// Counts a push. One that fails counts too, since the device may have rung all the same.
    pub fn ring(&self, approver: &str, session: &str, per_hour: usize) -> Result<(), Pause> {
        self.with(approver, |phone| phone.ring(session, per_hour, BootTime::now()))
    }

    pub fn note_refusal(&self, approver: &str, session: &str) {
        self.with(approver, |phone| phone.refused.insert(session.into(), BootTime::after(QUIET)));
    }

    pub fn note_fault(&self, approver: &str, provider: &Provider, cause: Option<&str>) {
        self.with(approver, |phone| phone.fault = cause.map(|it| (provider.clone(), it.into())));
    }

    pub fn fault(&self, approver: &str, provider: &Provider) -> Option<String> {
        let fault = self.with(approver, |phone| phone.fault.clone());
        fault.filter(|(under, _)| under == provider).map(|(_, cause)| cause)
    }

    pub fn era(&self, approver: &str) -> u64 {
        self.with(approver, |phone| phone.era)
    }

    pub fn end_era(&self, approver: &str) {
        self.with(approver, |phone| phone.era += 1);
    }

    fn with<T>(&self, approver: &str, act: impl FnOnce(&mut Phone) -> T) -> T {
        act(self.all.lock().unwrap().entry(approver.into()).or_default())
    }
}

impl Phone {
    fn ring(&mut self, session: &str, per_hour: usize, now: BootTime) -> Result<(), Pause> {
        self.refused.retain(|_, until| *until > now);
        self.rung.retain(|time| time.plus(HOUR) > now);
        if let Some(&until) = self.refused.get(session) {
            let minutes = QUIET.as_secs() / 60;
            let cause = format!("they refused this session within the last {minutes} minutes");
            return Err(Pause { until, cause });
        }
        for (most, span, name) in [(per_hour, HOUR, "an hour"), (PER_MINUTE, MINUTE, "a minute")] {
            let until = self.rung.iter().nth_back(most - 1).map(|time| time.plus(span));
            if let Some(until) = until.filter(|until| *until > now) {
                let cause = format!("they have had the limit of {most} pushes in {name}");
                return Err(Pause { until, cause });
            }
        }
        self.rung.push(now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_any_number_of_sessions_rings_only_within_both_limits() {
        let (mut phone, start) = (Phone::default(), BootTime::now());
        let at = |second| start.plus(Duration::from_secs(second));
        let rung = (0..3700).filter(|it| phone.ring(&it.to_string(), 5, at(*it)).is_ok());
        assert_eq!(Vec::from_iter(rung), [0, 1, 2, 60, 61, 3600, 3601, 3602, 3660, 3661]);
    }

    #[test]
    fn a_refusal_quiets_that_session_alone_and_for_a_time() {
        let (mut phone, now) = (Phone::default(), BootTime::now());
        phone.refused.insert("pest".into(), now.plus(QUIET));
        assert_eq!(phone.ring("pest", 5, now).unwrap_err().until, now.plus(QUIET));
        phone.ring("other", 5, now).unwrap();
        phone.ring("pest", 5, now.plus(QUIET)).unwrap();
    }
}
