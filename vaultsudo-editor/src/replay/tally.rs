//! The verdicts that would change, with equal ones counted together.

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;
use std::fmt;

use serde::{Serialize, Serializer};
use vaultsudo_common::Verdict;
use vaultsudo_common::demand::{Demanded, listed};
use vaultsudo_common::rule::Guard;
use vaultsudo_common::text::printable;
use vaultsudo_policy::Ruling;

/// How many are told apart in each direction, and how many of those are listed.
const KEPT: usize = 2000;
const LISTED: usize = 100;
const SUMMARY_BYTES: usize = 500;

/// What the rules say of an action.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub rule: String,
    guard: Option<Guard>,
    quiet: bool,
    #[serde(serialize_with = "in_words")]
    demands: Vec<Demanded>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Shift {
    /// Safe to print.
    pub summary: String,
    pub before: Outcome,
    pub after: Outcome,
    pub count: u64,
    /// How many of them a person denied.
    pub denied: u64,
    /// Some of the action is not on record.
    pub partial: bool,
    /// Of the latest record.
    pub seq: u64,
    pub time: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Shifts {
    /// How many actions, listed or not.
    pub total: u64,
    pub unlisted: u64,
    /// First what was denied or refused, and then the most frequent.
    pub listed: Vec<Shift>,
}

#[derive(Default)]
pub struct Tally {
    looser: Pile,
    tighter: Pile,
}

#[derive(Default)]
struct Pile {
    total: u64,
    shifts: HashMap<(String, String), Shift>,
}

impl Outcome {
    pub(super) fn new(Ruling { verdict, rule, guard }: Ruling, demands: Vec<Demanded>) -> Self {
        let demands = if verdict == Verdict::Ask { demands } else { Vec::new() };
        Self { verdict, rule: printable(&rule.name), guard, quiet: rule.quiet, demands }
    }

    /// Less is looser. To lose one demand is looser, whichever others come.
    fn against(&self, old: &Self) -> Ordering {
        let lacks = |these: &Self, those: &Self| {
            let has = |one: &Demanded| these.demands.iter().any(|it| it.demand == one.demand);
            !those.demands.iter().all(has)
        };
        let rank = |it: &Self| (it.guard.is_none(), it.guard == Some(Guard::Name), !it.quiet);
        self.verdict.cmp(&old.verdict).then_with(|| match (lacks(self, old), lacks(old, self)) {
            (true, _) => Ordering::Less,
            (_, true) => Ordering::Greater,
            _ => rank(self).cmp(&rank(old)),
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = format!("{:?}", self.verdict).to_lowercase();
        let how = if self.guard.is_some() { ", guarded" } else { "" };
        let how = if self.quiet { ", quiet" } else { how };
        match self.demands.is_empty() {
            true => write!(f, "{verdict} ({}{how})", self.rule),
            false => write!(f, "{verdict} {}", listed(&self.demands)),
        }
    }
}

fn in_words<S: Serializer>(demands: &[Demanded], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(demands.iter().map(ToString::to_string))
}

impl Tally {
    pub fn add(&mut self, shift: Shift) {
        match shift.after.against(&shift.before) {
            Ordering::Less => self.looser.add(shift),
            Ordering::Greater => self.tighter.add(shift),
            Ordering::Equal => {}
        }
    }

    /// The looser, and the tighter.
    pub fn finish(self) -> (Shifts, Shifts) {
        (self.looser.finish(), self.tighter.finish())
    }
}

impl Pile {
    fn add(&mut self, mut shift: Shift) {
        self.total = self.total.saturating_add(shift.count);
        let summary = printable(&vaultsudo_redact::conceal(&shift.summary));
        let shown = &summary[..summary.floor_char_boundary(SUMMARY_BYTES)];
        shift.summary = format!("{shown}{}", if shown.len() < summary.len() { "…" } else { "" });
        let key = (shift.summary.clone(), format!("{} {}", shift.before, shift.after));
        // A flood of new names must not hide what a person denied. Those are as many as they typed.
        let has_room = self.shifts.len() < KEPT || shift.denied > 0;
        if let Some(known) = self.shifts.get_mut(&key) {
            known.count = known.count.saturating_add(shift.count);
            known.denied += shift.denied;
            if shift.seq > known.seq {
                (known.seq, known.time) = (shift.seq, shift.time);
            }
        } else if has_room {
            self.shifts.insert(key, shift);
        }
    }

    fn finish(self) -> Shifts {
        let mut listed = Vec::from_iter(self.shifts.into_values());
        listed.sort_by_cached_key(|it| {
            let weight = (it.denied > 0, it.before.verdict == Verdict::Never, it.count, it.seq);
            (Reverse(weight), it.summary.clone())
        });
        listed.truncate(LISTED);
        let unlisted = listed.iter().fold(self.total, |left, it| left.saturating_sub(it.count));
        Shifts { total: self.total, unlisted, listed }
    }
}
