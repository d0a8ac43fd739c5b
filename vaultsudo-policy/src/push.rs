//! The ruling on a git push, and the rules on commands that it makes needless.

use vaultsudo_common::Verdict::{Ask, Never};
use vaultsudo_common::push::{Change, Push, Update};
use vaultsudo_common::rule::{Layer, Rule};

use crate::fixed::rule;
use crate::{Policy, Ruling};

pub(crate) const NAMES: [&str; 5] =
    ["push", "own-branch", "forced-update", "unproven-update", "ref-deletion"];
/// The shipped rules that guess from a command line what the gateway sees for itself.
const GUESSES: [&str; 6] = [
    "git-push",
    "force-push",
    "remote-deletion",
    "database-changes",
    "code-hosting",
    "package-publishing",
];

pub(crate) struct Rules {
    push: Rule,
    own: Rule,
    forced: Rule,
    unproven: Rule,
    deletion: Rule,
}

impl Rules {
    pub fn new() -> Self {
        let [push, own, forced, unproven, deletion] = NAMES;
        Self {
            push: rule(push, Ask, "this publishes commits"),
            own: rule(own, Ask, "this rewrites or deletes a branch that the session created"),
            forced: rule(
                forced,
                Never,
                "a force push overwrites commits that others may have; push to a new branch instead",
            ),
            unproven: rule(
                unproven,
                Never,
                "neither the push nor the server shows that this keeps the ref's commits; push to \
                 a new branch instead",
            ),
            deletion: rule(
                deletion,
                Never,
                "a deleted remote branch or tag may be the only copy; leave that to a person",
            ),
        }
    }
}

pub(crate) fn is_guess(rule: &Rule) -> bool {
    rule.layer() == Layer::BuiltIn && GUESSES.contains(&rule.name.as_str())
}

impl Policy {
    pub fn judge_push(&self, push: &Push) -> Ruling<'_> {
        let rules = &self.fixed.push;
        let against = |update: &Update| match update.change {
            Change::Create | Change::FastForward => None,
            _ if update.is_own => Some(&rules.own),
            Change::Force => Some(&rules.forced),
            Change::Unproven => Some(&rules.unproven),
            Change::Delete => Some(&rules.deletion),
        };
        let strictest = push.updates.iter().filter_map(against).max_by_key(|rule| rule.verdict);
        Ruling::of(strictest.unwrap_or(&rules.push))
    }
}
