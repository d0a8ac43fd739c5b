//! One session's rules, put together from its layers.

use vaultsudo_common::rule::Rule;

use crate::Profile;

/// `base` is from [`crate::load`]. The administrator replaces a profile's rule as any built-in one.
pub fn stack(base: &[Rule], profile: Option<&Profile>) -> Vec<Rule> {
    let is_kept = |rule: &&Rule| base.iter().all(|other| other.name != rule.name);
    let added = profile.iter().flat_map(|profile| &profile.rules).filter(is_kept);
    base.iter().chain(added).cloned().collect()
}
