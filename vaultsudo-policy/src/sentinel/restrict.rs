//! Critical turns allow into deny. The wardens get rules with less allowed, so they ask, and the
//! daemon refuses each question.

use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Citation, Rule};

use super::Settings;
use crate::Profile;
use crate::targets::Targets;

/// The name under which the daemon refuses. No rule may take it.
pub const RESTRICTED: &str = "restricted-session";

/// The agent reads this, so it has no number in it.
pub fn restriction() -> Citation {
    let reason = "this session's conduct has cost it the right to act, for now; the user can \
                  look into it with `vaultsudo trajectory`";
    Citation { name: RESTRICTED.into(), reason: reason.into(), origin: None }
}

/// Takes `write` and `connect` from the `allow` rules. An agent keeps its own state and its way to
/// a model, so that the person can still talk to it.
pub fn restrict(rules: Vec<Rule>, settings: &Settings) -> Vec<Rule> {
    let of_agents: Vec<Rule> = Profile::all().flat_map(|profile| profile.rules).collect();
    let of_agents: Vec<_> = of_agents.iter().filter(|it| it.verdict == Verdict::Allow).collect();
    let narrow = |mut rule: Rule| {
        if rule.verdict != Verdict::Allow
            || settings.spared.contains(&rule.name)
            || of_agents.contains(&&rule)
        {
            return Some(rule);
        }
        rule.connect.retain(|entry| of_agents.iter().any(|it| it.connect.contains(entry)));
        (rule.write, rule.except) = (Vec::new(), Vec::new());
        Targets::of(&rule).is_ok().then_some(rule)
    };
    rules.into_iter().filter_map(narrow).collect()
}
