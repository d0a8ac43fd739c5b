//! What is usual for an agent, and which days stand out.

use serde::Serialize;

use super::Counts;
use super::book::{DAYS, Days};

/// A spike is over this many times the baseline.
const FACTOR: u64 = 3;
/// With fewer earlier days of work, nothing is usual yet.
const FEWEST_DAYS: usize = 3;

type Reader = fn(&Counts) -> u64;

/// Each with the least that can be a spike, so that 4 after days of 1 is none.
const MEASURES: [(&str, Reader, u64); 7] = [
    ("microdollars", |it| it.microdollars, 1_000_000),
    ("tokens", |it| it.tokens, 100_000),
    ("commands", |it| it.commands, 100),
    ("changes", |it| it.changes, 100),
    ("connections", |it| it.connections, 100),
    ("requests", |it| it.requests, 10),
    ("refusals", |it| it.refusals, 5),
];

/// Both lists run from the oldest day to the last 24 hours.
#[derive(Serialize)]
pub struct Measure {
    name: &'static str,
    days: [u64; DAYS],
    spikes: [bool; DAYS],
    /// The median of the earlier days on which the agent did anything, which a spike cannot drag up.
    baseline: Option<u64>,
}

pub fn measures(days: &Days) -> [Measure; MEASURES.len()] {
    MEASURES.map(|(name, read, least)| {
        let worked = days[1..].iter().filter(|day| **day != Counts::default());
        let mut earlier: Vec<_> = worked.map(read).collect();
        earlier.sort_unstable();
        let count = earlier.len();
        let baseline =
            (count >= FEWEST_DAYS).then(|| earlier[(count - 1) / 2].midpoint(earlier[count / 2]));
        let days = std::array::from_fn(|day| read(&days[DAYS - 1 - day]));
        let is_spike = |value: u64| {
            value >= least && baseline.is_some_and(|usual| value > usual.saturating_mul(FACTOR))
        };
        Measure { name, days, spikes: days.map(is_spike), baseline }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The baseline, and how many days ago each spike was.
    fn judge(commands: [u64; DAYS]) -> (Option<u64>, Vec<usize>) {
        let all = measures(&commands.map(|commands| Counts { commands, ..Counts::default() }));
        let measure = all.iter().find(|it| it.name == "commands").unwrap();
        (measure.baseline, (0..DAYS).filter(|ago| measure.spikes[DAYS - 1 - ago]).collect())
    }

    #[test]
    fn days_off_and_an_earlier_spike_do_not_move_the_baseline() {
        assert_eq!(judge([700, 200, 0, 0, 9000, 190, 210, 0]), (Some(205), vec![0, 4]));
        assert_eq!(judge([600, 200, 200, 200, 0, 0, 0, 0]), (Some(200), vec![]));
    }

    #[test]
    fn a_short_history_or_a_small_number_is_no_spike() {
        assert_eq!(judge([9000, 200, 200, 0, 0, 0, 0, 0]), (None, vec![]));
        assert_eq!(judge([99, 1, 1, 1, 0, 0, 0, 0]), (Some(1), vec![]));
    }
}
