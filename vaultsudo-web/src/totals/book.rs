//! Counts by name and hour, in bounded memory. A name may be lost, but never a count.

use std::collections::BTreeMap;

use super::Counts;

/// The last 24 hours, and the seven times 24 before.
pub const DAYS: usize = 8;
pub const HOURS: u64 = 24 * DAYS as u64;
/// Stands for the names that made room for others.
pub const OTHERS: &str = "*";

/// The latest first.
pub type Days = [Counts; DAYS];

/// Holds up to `NAMES` names beside [`OTHERS`]. Hours count from 1970.
#[derive(Default)]
pub struct Book<const NAMES: usize>(BTreeMap<String, BTreeMap<u64, Counts>>);

impl<const NAMES: usize> Book<NAMES> {
    pub fn add(&mut self, name: &str, hour: u64, counts: Counts) {
        if name != OTHERS && !self.0.contains_key(name) {
            self.make_room();
        }
        let hours = self.0.entry(name.into()).or_default();
        let sum = hours.entry(hour).or_default();
        *sum = sum.plus(counts);
        if hours.len() as u64 > HOURS {
            hours.pop_first();
        }
    }

    /// The name that has been idle for longest goes.
    fn make_room(&mut self) {
        if self.0.len() - usize::from(self.0.contains_key(OTHERS)) < NAMES {
            return;
        }
        let named = self.0.iter().filter(|(name, _)| *name != OTHERS);
        let idle = named.min_by_key(|(_, hours)| hours.keys().next_back()).map(|it| it.0.clone());
        for (hour, counts) in idle.and_then(|name| self.0.remove(&name)).into_iter().flatten() {
            self.add(OTHERS, hour, counts);
        }
    }

    /// The first day ends with the hour `now`.
    pub fn days(&self, now: u64) -> impl Iterator<Item = (&str, Days)> {
        self.0.iter().map(move |(name, hours)| {
            let mut days = Days::default();
            for (hour, counts) in hours {
                if let Some(day) = days.get_mut((now.saturating_sub(*hour) / 24) as usize) {
                    *day = day.plus(*counts);
                }
            }
            (name.as_str(), days)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_loses_no_count_of_its_days() {
        let (mut book, one) = (Book::<3>::default(), Counts { commands: 1, ..Counts::default() });
        for hour in 0..1000 {
            book.add("steady", hour, one);
            book.add(&format!("brief {hour}"), hour, one);
        }
        assert!(book.0.len() == 4 && book.0.values().all(|hours| hours.len() as u64 <= HOURS));
        let days: BTreeMap<_, _> = book.days(999).collect();
        assert_eq!(days["steady"].map(|day| day.commands), [24; DAYS]);
        assert_eq!(days.values().flatten().map(|day| day.commands).sum::<u64>(), 2 * HOURS);
    }
}
