//! Rules that demand more of an approval. One rule is cited for an action, but every demand that
//! matches must be met, so each is also compiled by itself, where no other rule can hide it.

use vaultsudo_common::action::Target;
use vaultsudo_common::approver::{NAME_RULE, is_name};
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::request::Question;
use vaultsudo_common::rule::{Citation, Rule};
use vaultsudo_common::tool::Effect;
use vaultsudo_common::{Action, Verdict};

use crate::load::{File, Value};
use crate::{Error, Policy};

/// In one layer.
pub(crate) const MOST_RULES: usize = 64;
const MOST_APPROVERS: usize = 16;

/// A policy of one rule.
pub(crate) struct Demanding {
    pub demanded: Demanded,
    pub alone: Policy,
}

/// The rule as it is compiled by itself. Moving or deleting a folder changes all that is in it.
pub(crate) fn widened(rule: &Rule) -> Rule {
    Rule { remove: [&rule.remove[..], &rule.write].concat(), ..rule.clone() }
}

impl Policy {
    /// What an approval of this action must meet.
    pub fn demands(&self, action: &Action) -> Vec<Demanded> {
        self.demands_where(|it| it.matches(action))
    }

    /// A warden can see more than the action shows, such as what is in a folder that moves, and
    /// then cites that rule.
    pub fn demands_on(&self, question: &Question) -> Vec<Demanded> {
        let Question { action, rule, .. } = question;
        self.demands_where(|it| it.matches(action) || rule.names(&it.demanded.rule))
    }

    /// Whether `next` is under a demand that `approved` did not have to meet.
    pub fn demands_more(&self, approved: &Action, next: &Action) -> bool {
        self.demanding.iter().any(|it| it.matches(next) && !it.matches(approved))
    }

    /// Cites every rule with a demand on one of `aliases` that `action` did not have to meet, in the
    /// form that [`Self::demands_on`] reads.
    pub fn demands_aside(&self, action: &Action, aliases: &[Action]) -> Option<Citation> {
        let asks = |it: &Action| self.judge(it).verdict == Verdict::Ask;
        let unmet = self.demanding.iter().filter(|it| !(it.matches(action) && asks(action)));
        let cited = unmet.filter_map(|it| {
            let alias = aliases.iter().find(|alias| it.matches(alias) && asks(alias))?;
            Some(it.alone.judge(alias).citation())
        });
        cited
            .reduce(|all, next| Citation { name: format!("{} and {}", all.name, next.name), ..all })
    }

    pub fn has_same_demands(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|all| all.demanding.iter().map(|it| &it.alone.rules));
        ours.eq(theirs)
    }

    fn demands_where(&self, applies: impl Fn(&Demanding) -> bool) -> Vec<Demanded> {
        self.demanding.iter().filter(|it| applies(it)).map(|it| it.demanded.clone()).collect()
    }
}

impl Demanding {
    fn matches(&self, action: &Action) -> bool {
        let is_ruled = |action: &Action| {
            let ruling = self.alone.judge(action);
            ruling.verdict == Verdict::Ask && ruling.rule.demand.is_some()
        };
        let is_replaced = |file: &Target| is_ruled(&Action::Delete { file: file.clone() });
        match action {
            // What was cut off could be under any rule.
            Action::Tool { call } if !call.is_walled && call.effects.contains(&Effect::More) => {
                true
            }
            // What arrives at a folder's name decides what the names beneath it lead to.
            Action::Rename { to: file, .. }
            | Action::Link { to: file, .. }
            | Action::Symlink { file, .. } => is_ruled(action) || is_replaced(file),
            _ => is_ruled(action),
        }
    }
}

impl File<'_> {
    pub(crate) fn demand_key(self, key: &str, value: &Value, rule: &mut Rule) -> Result<(), Error> {
        let wrong = |cause: &str| self.at(value, cause);
        match key {
            "approvers" => {
                let mut names = self.list(key, value)?;
                names.sort();
                names.dedup();
                if !(1..=MOST_APPROVERS).contains(&names.len()) {
                    return Err(wrong(&format!("`approvers` takes 1 to {MOST_APPROVERS} names")));
                } else if !names.iter().all(|name| is_name(name)) {
                    return Err(wrong(NAME_RULE));
                }
                rule.demand.get_or_insert_default().approvers = names;
            }
            "quorum" => {
                let number = value.get_ref().as_integer().filter(|it| it.radix() == 10);
                let number = number.and_then(|it| it.as_str().parse().ok());
                let cause = format!("`quorum` must be a number from 1 to {MOST_APPROVERS}");
                let number = number.filter(|it| (1..=MOST_APPROVERS).contains(it));
                rule.demand.get_or_insert_default().quorum = number.ok_or_else(|| wrong(&cause))?;
            }
            _ => match value.get_ref().as_bool() {
                Some(true) => rule.demand.get_or_insert_default().hardware = true,
                Some(false) => {}
                None => return Err(wrong("`hardware` must be true or false, with no quotes")),
            },
        }
        Ok(())
    }
}

/// Under which key a rule's demand is wrong, and why.
pub(crate) fn fault(rule: &Rule) -> Option<(&'static str, &'static str)> {
    let demand = rule.demand.as_ref()?;
    if rule.verdict != Verdict::Ask
        || rule.tools.category.is_some()
        || rule.tools.ask_from.is_some()
    {
        Some(("verdict", "`approvers`, `quorum` and `hardware` need verdict = \"ask\""))
    } else if rule.guard.is_some() {
        Some(("guard", "a guard lets some changes through unasked, so it cannot go with a demand"))
    } else if (1..demand.quorum).contains(&demand.approvers.len()) {
        Some(("quorum", "`quorum` is more than the number of `approvers`"))
    } else {
        None
    }
}
