//! A verdict with the rule behind it, and the order that settles which rule decides.

use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Citation, Guard, Rule};

use crate::fixed;

/// A rule's place in its policy, which is sorted by [`strictness`]. The lowest that matches decides.
pub(crate) type Rank = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling<'p> {
    pub verdict: Verdict,
    pub rule: &'p Rule,
    /// Set only if the path would be allowed but for guard rules, so that the guard's own check
    /// may let the change through. [`crate::Cursor::beneath`] always gives the rule's.
    pub guard: Option<Guard>,
}

impl<'p> Ruling<'p> {
    pub(crate) fn of(rule: &'p Rule) -> Self {
        Self { verdict: rule.verdict, rule, guard: None }
    }

    pub fn citation(&self) -> Citation {
        let Rule { name, reason, origin, .. } = self.rule;
        Citation { name: name.clone(), reason: reason.clone(), origin: origin.clone() }
    }

    /// Takes `aside` instead if that forbids or demands more. It is the ruling on the same thing by
    /// another name, whose plain `ask` or `allow` does not count.
    pub fn heeding(self, aside: Self) -> Self {
        let weight = |it: &Self| (it.verdict == Verdict::Never, it.rule.demand.is_some());
        if weight(&aside) > weight(&self) { aside } else { self }
    }

    /// Whether no rule matched.
    pub fn is_default(&self) -> bool {
        fixed::DEFAULTS.contains(&self.rule.name.as_str())
    }

    /// Of two that are as strict, a rule that somebody wrote explains more than a default.
    pub(crate) fn or_stricter(self, other: Self) -> Self {
        let key = |it: &Self| {
            let strictness = strictness(it.verdict, it.guard, it.rule.quiet);
            (strictness, it.rule.demand.is_some(), !it.is_default())
        };
        if key(&other) > key(&self) { other } else { self }
    }
}

/// A guard lets some changes through unasked, and `quiet` keeps a refusal off the record, so each
/// yields to a rule without it.
pub(crate) fn strictness(verdict: Verdict, guard: Option<Guard>, quiet: bool) -> impl Ord {
    let asks = match guard {
        Some(Guard::GitConfig | Guard::Keys) => 0,
        Some(Guard::Name) => 1,
        None => 2,
    };
    (verdict, asks, !quiet)
}
