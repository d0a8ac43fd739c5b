//! Sums over a sliding window. Each alerts once when it passes its limit, and again only after it
//! has come back under.

use std::collections::BTreeMap;
use std::time::Duration;

use vaultsudo_audit::Record;
use vaultsudo_common::courier::{Measure, Per, Threshold, Topic};
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::spending::Spent;
use vaultsudo_common::time::BootTime;

use crate::alert::{Alert, Severity};
use crate::lookout::time_of;
use crate::unattended::Unattended;

/// A window moves in so many steps, which bounds what it holds.
const STEPS: u64 = 100;
const MICRO: f64 = 1e6;

#[derive(Default)]
pub struct Thresholds {
    gauges: Vec<Gauge>,
    unattended: Unattended,
}

struct Gauge {
    threshold: Threshold,
    tallies: BTreeMap<Whose, Tally>,
    /// The last record that it has counted. None until it is given the start of its window.
    place: Option<u64>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Whose {
    uid: Option<u32>,
    session: Option<String>,
}

#[derive(Default)]
struct Tally {
    /// Each amount, by the millisecond at which it leaves the window.
    amounts: BTreeMap<u64, u64>,
    is_over: bool,
}

impl Thresholds {
    /// One that is unchanged keeps its sums. Any other's alerts are closed.
    pub fn replace(&mut self, wanted: &[Threshold]) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for gone in self.gauges.extract_if(.., |gauge| !wanted.contains(&gauge.threshold)) {
            let over = gone.tallies.iter().filter(|(_, tally)| tally.is_over);
            alerts.extend(over.map(|(whose, _)| alert(&gone.threshold, whose, &Tally::default())));
        }
        for threshold in wanted {
            if self.gauges.iter().all(|gauge| gauge.threshold != *threshold) {
                self.gauges.push(Gauge {
                    threshold: threshold.clone(),
                    tallies: BTreeMap::new(),
                    place: None,
                });
            }
        }
        alerts
    }

    /// Records are about to come from as far back as any window reaches.
    pub fn start(&mut self) {
        self.gauges.iter_mut().for_each(|gauge| _ = gauge.place.get_or_insert(0));
    }

    pub fn have_started(&self) -> bool {
        self.gauges.iter().all(|gauge| gauge.place.is_some())
    }

    pub fn count_all(&mut self, records: &[Record]) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for record in records {
            if !self.unattended.excuses(&record.entry) {
                let age = time_of(record).elapsed().unwrap_or_default();
                alerts.extend(self.count(record.seq, &record.entry, age, BootTime::now()));
            }
        }
        alerts
    }

    fn count(&mut self, seq: u64, entry: &Entry, age: Duration, now: BootTime) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for Gauge { threshold, tallies, place } in &mut self.gauges {
            let Some(place) = place.as_mut().filter(|place| **place < seq) else { continue };
            *place = seq;
            let (amount, window) = (amount(threshold.measure, &entry.event), threshold.window());
            if amount == 0 || age >= window {
                continue;
            }
            let whose = match threshold.per {
                Per::Machine => Whose::default(),
                Per::User => Whose { uid: entry.uid, session: None },
                Per::Session => Whose { uid: entry.uid, session: entry.session.clone() },
            };
            let step = window.as_millis() as u64 / STEPS;
            let leaves = now.plus(window - age).as_millis().next_multiple_of(step);
            let tally = tallies.entry(whose.clone()).or_default();
            let sum = tally.amounts.entry(leaves).or_default();
            *sum = sum.saturating_add(amount);
            alerts.extend(tally.crosses(threshold, now).then(|| alert(threshold, &whose, tally)));
        }
        alerts
    }

    /// Lets time pass.
    pub fn settle(&mut self, now: BootTime) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for Gauge { threshold, tallies, .. } in &mut self.gauges {
            tallies.retain(|whose, tally| {
                alerts
                    .extend(tally.crosses(threshold, now).then(|| alert(threshold, whose, tally)));
                !tally.amounts.is_empty()
            });
        }
        alerts
    }
}

impl Tally {
    /// Whether it has changed sides.
    fn crosses(&mut self, threshold: &Threshold, now: BootTime) -> bool {
        self.amounts.retain(|leaves, _| *leaves > now.as_millis());
        let is_over = self.total(threshold.measure) > threshold.over;
        std::mem::replace(&mut self.is_over, is_over) != is_over
    }

    fn total(&self, measure: Measure) -> f64 {
        let sum = self.amounts.values().copied().fold(0, u64::saturating_add) as f64;
        if measure == Measure::Dollars { sum / MICRO } else { sum }
    }
}

/// Cost is in millionths of a dollar.
fn amount(measure: Measure, event: &Event) -> u64 {
    let spent = |of: fn(&Spent) -> u64| match event {
        Event::Activity(it) => it.models.0.iter().map(of).fold(0, u64::saturating_add),
        _ => 0,
    };
    match measure {
        Measure::Dollars => spent(|row| row.cost.as_ref().map_or(0, |cost| cost.microdollars)),
        Measure::Tokens => spent(|row| row.tokens.total()),
        Measure::Requests => matches!(event, Event::Asked { .. }).into(),
        Measure::Denials => event.is_refusal().into(),
    }
}

fn alert(threshold: &Threshold, Whose { uid, session }: &Whose, tally: &Tally) -> Alert {
    let Threshold { name, measure, over, within, .. } = threshold;
    let total = tally.total(*measure);
    let total = match measure {
        Measure::Dollars => format!("${total:.4}"),
        Measure::Tokens => format!("{total} tokens"),
        Measure::Requests => format!("{total} requests"),
        Measure::Denials => format!("{total} denials"),
    };
    let whose = match (session, uid) {
        (Some(session), _) => format!("session {session}"),
        (None, Some(uid)) => format!("uid {uid}"),
        (None, None) => "this machine".into(),
    };
    let (event, how) = match tally.is_over {
        true => ("threshold.passed", "passed"),
        false => ("threshold.cleared", "cleared"),
    };
    Alert {
        title: format!("Threshold {name} {how}"),
        text: format!("{whose} had {total} within {within}, and the limit is {over}"),
        closes: !tally.is_over,
        session: session.clone(),
        uid: *uid,
        ..Alert::new(event, Topic::Threshold, Severity::Error, format!("threshold/{name}/{whose}"))
    }
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::activity::Activity;
    use vaultsudo_common::spending::{Cost, Spending, Tokens};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn hourly(measure: Measure, over: f64, per: Per) -> Thresholds {
        let mut all = Thresholds::default();
        all.replace(&[Threshold { name: "t".into(), measure, over, within: "1h".into(), per }]);
        all.start();
        all
    }

    fn spending(session: &str, microdollars: u64) -> Entry {
        let cost = Some(Cost { microdollars, prices: String::new() });
        let tokens = Tokens { input: 70, output: 30, ..Tokens::default() };
        let models = Spending(vec![Spent { cost, tokens, ..Spent::default() }]);
        let event = Event::Activity(Activity { models, ..Activity::default() });
        Entry { session: Some(session.into()), uid: Some(1000), event }
    }

    #[test]
    fn it_alerts_once_past_the_limit_and_again_after_the_window_has_moved_on() {
        let (mut all, start) = (hourly(Measure::Dollars, 0.3, Per::Machine), BootTime::now());
        let spend = |all: &mut Thresholds, minute: u32, microdollars| {
            all.count(
                u64::from(minute) + 1,
                &spending("a", microdollars),
                Duration::ZERO,
                start.plus(MINUTE * minute),
            )
        };
        assert!(spend(&mut all, 0, 100_000).is_empty());
        assert!(spend(&mut all, 30, 200_000).is_empty(), "the limit itself is not over it");
        let passed = spend(&mut all, 40, 100).remove(0);
        assert_eq!(passed.text, "this machine had $0.3001 within 1h, and the limit is 0.3");
        assert!(spend(&mut all, 41, 100).is_empty());
        assert!(all.settle(start.plus(MINUTE * 59)).is_empty());
        let cleared = all.settle(start.plus(MINUTE * 61)).remove(0);
        assert!(cleared.closes && !passed.closes && cleared.key == passed.key);
        assert_eq!(spend(&mut all, 62, 100_000)[0].name, "threshold.passed");
        assert!(all.replace(&[])[0].closes);
    }

    #[test]
    fn sessions_are_summed_apart_and_old_or_repeated_records_not_at_all() {
        let (mut all, now) = (hourly(Measure::Tokens, 150.0, Per::Session), BootTime::now());
        for (seq, session, age) in [(1, "a", 0), (2, "b", 0), (2, "b", 0), (3, "b", 61)] {
            assert!(all.count(seq, &spending(session, 0), MINUTE * age, now).is_empty());
        }
        let passed = all.count(4, &spending("b", 0), MINUTE, now).remove(0);
        assert_eq!(passed.text, "session b had 200 tokens within 1h, and the limit is 150");
    }
}
