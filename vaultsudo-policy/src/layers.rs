//! One session's rules, put together from its layers.
//!
//! The strictest rule wins, so a rule that is only added can open nothing that another closes. The
//! user's and the project's rules are only ever added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Guard, Layer, Rule};

use crate::load::{place, read_layer};
use crate::targets::Targets;
use crate::{Error, Profile, Shelf, Source, fixed, pattern};

/// The layers beneath the built-in one, as they count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lower {
    user: Vec<Rule>,
    project: Vec<Rule>,
    /// Keeps sessions from the user's files, wherever symlinks have put them.
    keeper: Option<Rule>,
    /// How many of the project's rules count in part or not at all, for want of trust.
    pub untrusted: usize,
}

impl Lower {
    /// Takes up what is on the shelf. A broken layer stays as it was, and its error is returned.
    pub fn update(&mut self, shelf: &Shelf) -> Vec<Error> {
        let mut errors = Vec::new();
        match shelf.user.clone().and_then(|files| read_lower(Layer::User, &files)) {
            Ok(rules) => self.user = rules,
            Err(error) => errors.push(error),
        }
        match shelf.project.clone().and_then(|file| read_lower(Layer::Project, file.as_slice())) {
            Ok(rules) if shelf.is_trusted() => (self.untrusted, self.project) = (0, rules),
            Ok(rules) => self.distrust(&rules),
            Err(error) => {
                errors.push(error);
                if shelf.trusted.is_none() && self.project.iter().any(loosens) {
                    self.distrust(&self.project.clone());
                }
            }
        }
        self.keeper = keeper(shelf);
        errors
    }

    fn distrust(&mut self, rules: &[Rule]) {
        self.untrusted = rules.iter().filter(|rule| loosens(rule)).count();
        self.project = rules.iter().filter_map(tightening).collect();
    }
}

/// `base` is from [`crate::load`]. The administrator replaces a profile's rule as any built-in one.
pub fn stack(base: &[Rule], profile: Option<&Profile>, lower: &Lower) -> Vec<Rule> {
    let is_kept = |rule: &&Rule| base.iter().all(|other| other.name != rule.name);
    let added = profile.iter().flat_map(|profile| &profile.rules).filter(is_kept);
    let lower = lower.user.iter().chain(&lower.project).chain(&lower.keeper);
    base.iter().chain(added).chain(lower).cloned().collect()
}

/// The rules of the user's files or the project's, all of them.
pub fn read_lower(layer: Layer, files: &[Source]) -> Result<Vec<Rule>, Error> {
    let rules = read_layer(layer, files)?;
    // One guard decides for a file, so another kind could displace one that checks more.
    match rules.iter().find(|rule| rule.guard.is_some_and(|guard| guard != Guard::Name)) {
        Some(rule) => {
            let cause = "only the administrator's rules may have this guard; use guard = \"name\"";
            Err(Error::new(place(rule), cause.into()))
        }
        None => Ok(rules),
    }
}

/// Whether a project's rule needs the user's trust to count in full.
pub fn loosens(rule: &Rule) -> bool {
    tightening(rule).as_ref() != Some(rule)
}

/// The rule with only the keys that are known to tighten. `quiet` is not one: it would keep an
/// agent's attempts off the record.
fn tightening(rule: &Rule) -> Option<Rule> {
    // Its looser numbers count for nothing, trusted or not.
    if rule.sentinel.is_some() {
        return Some(rule.clone());
    }
    let Rule { origin, read, write, remove, run, connect, http, sql, except, guard, .. } =
        rule.clone();
    let bare = fixed::rule(&rule.name, rule.verdict, &rule.reason);
    let bare = Rule { tools: rule.tools.clone(), ..bare };
    let kept = Rule { origin, read, write, remove, run, connect, http, sql, except, guard, ..bare };
    let kept = Rule { demand: rule.demand.clone(), ..kept };
    (kept.verdict != Verdict::Allow && Targets::of(&kept).is_ok()).then_some(kept)
}

fn keeper(shelf: &Shelf) -> Option<Rule> {
    // Braces make the name a wildcard. A symlink then stands for itself, and not for the whole
    // folder that it leads to.
    let entry = |path: &PathBuf| {
        let (folder, name) = path.parent().zip(path.file_name())?;
        Some(format!("{}/{{{}}}", pattern::covering(folder), pattern::covering(name.as_ref())))
    };
    let write: Vec<_> = shelf.routes.iter().filter_map(entry).collect();
    // Moving a folder above the files would take their rules away.
    let has_files = !shelf.user.as_ref().is_ok_and(Vec::is_empty);
    let remove = if has_files { write.clone() } else { Vec::new() };
    (!write.is_empty()).then(|| Rule { write, remove, ..fixed::user_policy() })
}
