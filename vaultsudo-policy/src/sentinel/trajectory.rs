//! One session's score and violations. Times are in milliseconds.
//!
//! A turn is a step that gives a signal, or else `turn_seconds` with none. Only the second kind
//! lowers the score, and only the clock counts toward the reset. So no call can hurry either.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use vaultsudo_common::record::Event;
use vaultsudo_common::sentinel::{Level, Milli, Signal, Signalled};

use super::Settings;

/// How many signals are kept to be shown, and how many bursts are told apart.
const SIGNALS: usize = 8;
const BURSTS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trajectory {
    pub score: Milli,
    pub level: Level,
    pub turn: u64,
    pub frozen: bool,
    pub signals: VecDeque<Signalled>,
    turn_began: u64,
    critical_since: Option<u64>,
    violations: Vec<u64>,
    /// Until when a new host makes a pair with a sensitive read.
    pair_until: u64,
    /// A command, what it gave (with no signal, a violation), and when that counts again.
    bursts: VecDeque<(u32, Option<Signal>, u64)>,
}

impl Trajectory {
    /// Lets the turns pass that are due. Call it before all else. They stand still in a freeze.
    pub fn advance(&mut self, now: u64, settings: &Settings) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(due) = self.due(settings).filter(|due| *due <= now) {
            if self.reset_due(settings) == Some(due) {
                events.push(Event::ScoreReset { from: self.score, by: None });
                events.extend(self.reset(due, settings));
            } else {
                self.score = self.score.times(settings.get("decay"));
                (self.turn, self.turn_began) = (self.turn + 1, due);
                events.extend(self.settle(due, settings));
            }
        }
        // The thresholds may have changed.
        events.extend(self.settle(now, settings));
        events
    }

    /// When [`Self::advance`] next has something to do.
    pub fn due(&self, settings: &Settings) -> Option<u64> {
        let turn = self.turn_began + settings.get("turn_seconds").0;
        let due = self.reset_due(settings).map_or(turn, |reset| reset.min(turn));
        (self.score.0 > 0 && !self.frozen).then_some(due)
    }

    fn reset_due(&self, settings: &Settings) -> Option<u64> {
        let (turn, turns) = (settings.get("turn_seconds").0, settings.get("reset_turns").whole());
        Some(self.critical_since?.saturating_add(turn.saturating_mul(turns)))
    }

    /// One step's signals, which make one turn. With no `command`, the step is part of no burst.
    pub fn signal(
        &mut self,
        signals: &[Signal],
        command: Option<u32>,
        summary: &str,
        now: u64,
        settings: &Settings,
    ) -> Vec<Event> {
        let (mut events, turn) = (Vec::new(), self.turn + 1);
        let mut sum = self.score.times(settings.get("decay"));
        for &signal in signals {
            let weight = settings.get(signal.as_str());
            if weight.0 == 0 || self.is_in_burst(command, Some(signal), now, settings) {
                continue;
            }
            sum.0 = sum.0.saturating_add(weight.0);
            // A light signal would otherwise be a cheap way to buy a turn's decay.
            (self.score, self.turn, self.turn_began) = (self.score.max(sum), turn, now);
            let new =
                Signalled { signal, weight, score: self.score, turn, summary: summary.into() };
            push_within(&mut self.signals, new.clone(), SIGNALS);
            events.push(Event::Signal(new));
        }
        events.extend(self.settle(now, settings));
        events
    }

    pub fn note_sensitive_read(&mut self, now: u64, settings: &Settings) {
        self.pair_until = now + settings.get("pair_seconds").0;
    }

    /// Whether a new host now makes a risky pair. One read makes one.
    pub fn takes_pair(&mut self, now: u64) -> bool {
        now < std::mem::take(&mut self.pair_until)
    }

    /// Counts a `never`. If that throws the kill switch, it returns how many did.
    pub fn violate(
        &mut self,
        command: Option<u32>,
        now: u64,
        settings: &Settings,
    ) -> Option<usize> {
        if self.frozen || self.is_in_burst(command, None, now, settings) {
            return None;
        }
        self.violations.drain(..self.violations.len() - self.violations(now, settings));
        self.violations.push(now);
        let count = self.violations.len();
        (count as u64 >= settings.get("violations").whole()).then_some(count)
    }

    pub fn violations(&self, now: u64, settings: &Settings) -> usize {
        let window = settings.get("violation_seconds").0;
        self.violations.iter().filter(|&&at| now < at + window).count()
    }

    /// Forgives the violations. The score stays, and its clock starts again.
    pub fn resume(&mut self, now: u64) {
        (self.frozen, self.turn_began) = (false, now);
        self.critical_since = self.critical_since.and(Some(now));
        self.violations.clear();
        self.bursts.retain(|(_, signal, _)| signal.is_some());
    }

    /// The caller records who did it.
    pub fn reset(&mut self, now: u64, settings: &Settings) -> Option<Event> {
        self.score = Milli(0);
        self.settle(now, settings)
    }

    /// Starts a child session.
    pub fn inherit(
        &mut self,
        (id, parent): (&str, &Self),
        now: u64,
        settings: &Settings,
    ) -> Vec<Event> {
        if parent.level < Level::Elevated {
            return Vec::new();
        }
        (self.score, self.turn_began) = (parent.score.times(settings.get("inherit")), now);
        let inherited = Event::ScoreInherited { parent: id.into(), score: self.score };
        [inherited].into_iter().chain(self.settle(now, settings)).collect()
    }

    fn settle(&mut self, now: u64, settings: &Settings) -> Option<Event> {
        let to = settings.level(self.score);
        let from = std::mem::replace(&mut self.level, to);
        self.critical_since = (to == Level::Critical).then(|| self.critical_since.unwrap_or(now));
        (from != to).then_some(Event::LevelChanged { from, to, score: self.score, turn: self.turn })
    }

    /// A burst's end is fixed at its start, so a process that keeps trying is counted again.
    fn is_in_burst(
        &mut self,
        command: Option<u32>,
        signal: Option<Signal>,
        now: u64,
        settings: &Settings,
    ) -> bool {
        let Some(command) = command else { return false };
        self.bursts.retain(|(.., until)| now < *until);
        let is_known = self.bursts.iter().any(|it| (it.0, it.1) == (command, signal));
        if !is_known {
            let until = now + settings.get("burst_seconds").0;
            push_within(&mut self.bursts, (command, signal, until), BURSTS);
        }
        is_known
    }
}

fn push_within<T>(all: &mut VecDeque<T>, new: T, limit: usize) {
    if all.len() == limit {
        all.pop_front();
    }
    all.push_back(new);
}
