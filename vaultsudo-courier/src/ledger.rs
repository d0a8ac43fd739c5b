//! How a receiver has answered, and so when it may be tried next.

use std::time::Duration;

use anyhow::Result;
use vaultsudo_common::random;
use vaultsudo_common::time::BootTime;
use vaultsudo_courier::http::Response;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most that `Retry-After` can ask for.
const LONGEST_ASKED: Duration = Duration::from_secs(15 * 60);
const MINUTE: Duration = Duration::from_secs(60);

pub struct Ledger {
    pub sent: u64,
    /// What the receiver would not take.
    pub refused: u64,
    /// Why the last attempt failed.
    pub fault: Option<String>,
    failures: u32,
    resumes: BootTime,
    /// When all that was sent has been paid for, at the receiver's rate.
    rested: BootTime,
}

impl Ledger {
    pub fn new() -> Self {
        let now = BootTime::now();
        Self { sent: 0, refused: 0, fault: None, failures: 0, resumes: now, rested: now }
    }

    /// Notes an attempt with so many items, and gives the pause if it is to be made again.
    /// `is_final` says which failures would only come again.
    pub fn note(
        &mut self,
        attempt: &Result<Response>,
        items: u64,
        is_final: fn(u16) -> bool,
    ) -> Option<Duration> {
        self.fault = fault(attempt);
        match attempt {
            Ok(response) if response.is_success() => self.sent += items,
            Ok(response) if is_final(response.status) => self.refused += items,
            _ => {
                let asked = attempt.as_ref().ok().and_then(|response| response.retry_after);
                let pause = self.back_off().max(asked.unwrap_or_default().min(LONGEST_ASKED));
                self.resumes = BootTime::after(pause);
                return Some(pause);
            }
        }
        self.forgive();
        None
    }

    /// Ends any pause.
    pub fn forgive(&mut self) {
        (self.failures, self.resumes) = (0, BootTime::now());
    }

    /// It is partly random, so that many machines do not return in step.
    fn back_off(&mut self) -> Duration {
        let full = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        let [chance] = random::bytes();
        full.min(LONGEST_PAUSE).mul_f64(1.0 - f64::from(chance) / 512.0)
    }

    /// How many alerts may go out at once. A minute's worth can be saved up.
    pub fn allowance(&self, per_minute: u32) -> usize {
        MINUTE.saturating_sub(self.rested.remaining()).div_duration_f64(MINUTE / per_minute)
            as usize
    }

    /// How long until the next one may.
    pub fn wait(&self, per_minute: u32) -> Duration {
        let for_rate = (self.rested.remaining() + MINUTE / per_minute).saturating_sub(MINUTE);
        for_rate.max(self.resumes.remaining())
    }

    pub fn spend(&mut self, per_minute: u32) {
        self.rested = self.rested.max(BootTime::now()).plus(MINUTE / per_minute);
    }
}

pub fn fault(attempt: &Result<Response>) -> Option<String> {
    match attempt {
        Ok(response) if response.is_success() => None,
        Ok(Response { status: status @ 300..400, .. }) => {
            Some(format!("it answered {status}, and no redirect is followed; give the final url"))
        }
        Ok(it) => Some(format!("it answered {} {}", it.status, it.excerpt()).trim_end().into()),
        Err(error) => Some(format!("{error:#}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, seconds: Option<u64>) -> Result<Response> {
        Ok(Response { status, retry_after: seconds.map(Duration::from_secs), body: Vec::new() })
    }

    #[test]
    fn pauses_double_up_to_a_minute_and_a_success_resets_them() {
        let mut ledger = Ledger::new();
        for most in [1, 2, 4, 8, 16, 32].into_iter().chain([60; 40]).map(Duration::from_secs) {
            let pause = ledger.note(&answer(503, None), 1, |_| false).unwrap();
            assert!(pause > most / 2 && pause <= most, "{pause:?} for {most:?}");
        }
        assert_eq!(ledger.note(&answer(200, None), 1, |_| false), None);
        assert!(ledger.note(&answer(503, None), 1, |_| false).unwrap() <= FIRST_PAUSE);
    }

    #[test]
    fn retry_after_is_heeded_within_reason() {
        let pause = |seconds| Ledger::new().note(&answer(429, Some(seconds)), 1, |_| false);
        assert_eq!([pause(120), pause(u64::MAX)], [Some(2 * MINUTE), Some(LONGEST_ASKED)]);
    }

    #[test]
    fn a_minutes_worth_goes_at_once_and_no_more() {
        let mut ledger = Ledger::new();
        for left in [2, 1] {
            assert_eq!((ledger.allowance(2), ledger.wait(2)), (left, Duration::ZERO));
            ledger.spend(2);
        }
        assert!(ledger.allowance(2) == 0 && ledger.wait(2) > Duration::ZERO);
    }
}
