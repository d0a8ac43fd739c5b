//! People make a guarded name a symlink, as from `.git/hooks/pre-commit` to a script in the
//! project. Each path on the way is then guarded too, whether or not a file is there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use vaultsudo_common::disk::{Disk, Way, without_climbs};
use vaultsudo_common::glob::name_matches;
use vaultsudo_common::rule::{Guard, Rule};
use vaultsudo_common::session::Places;

use crate::pattern::{SPECIAL, covering};
use crate::shelf::hops;

/// The patterns that symlinks have added to each guarded pattern. None is ever forgotten, since a
/// link that is gone for now can come back with a checkout.
#[derive(Default)]
pub struct Links(BTreeMap<String, BTreeSet<String>>);

impl Links {
    /// The rules, with what their guarded names lead to now or led to at an earlier call. It covers
    /// the names at the top of the workspace and of the home folder, and the entries of those that
    /// are folders.
    pub fn follow(&mut self, disk: &dyn Disk, rules: &[Rule], places: &Places) -> Vec<Rule> {
        let workspace = places.workspace.as_ref().map(|path| path.as_path());
        let bases = [("{workspace}", workspace), ("~", Some(places.home.as_path()))];
        let mut rules = rules.to_vec();
        for rule in &mut rules {
            let Some(guard) = rule.guard else { continue };
            let search = Search { disk, workspace, guard };
            for pattern in rule.write.clone() {
                let Some((start, rest)) = pattern.split_once('/') else { continue };
                let bases = bases.iter().filter(|(name, _)| ["**", name].contains(&start));
                let rest = rest.trim_start_matches("**/");
                let found = bases.filter_map(|it| it.1).flat_map(|base| search.beneath(base, rest));
                let known = self.0.entry(pattern.clone()).or_default();
                known.extend(found);
                rule.write.extend(known.iter().cloned());
            }
        }
        rules
    }
}

struct Search<'a> {
    disk: &'a dyn Disk,
    workspace: Option<&'a Path>,
    guard: Guard,
}

impl Search<'_> {
    fn beneath(&self, base: &Path, pattern: &str) -> Vec<String> {
        let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
        let (literal, wild) =
            parts.split_at(parts.iter().take_while(|it| !it.contains(SPECIAL)).count());
        let mut path = base.to_owned();
        path.extend(literal);
        let mut found = match self.disk.way(&path) {
            Way::Missing => return Vec::new(),
            Way::Plain => Vec::new(),
            Way::Unsure => self.spellings(&path, &wild.join("/")),
        };
        let wanted = match wild {
            [] if self.guard == Guard::Name => "*",
            [last] => last,
            _ => return found,
        };
        for link in self.disk.list_links(&path).unwrap_or_default() {
            if name_matches(wanted, &link.0) {
                found.extend(self.spellings(&path.join(link.as_path()), ""));
            }
        }
        found
    }

    /// A pattern for each spelling that `path` goes through, followed by `tail`.
    fn spellings(&self, path: &Path, tail: &str) -> Vec<String> {
        let hops = hops(self.disk, path);
        let [_, .., (end, _)] = &hops[..] else { return Vec::new() };
        // A project that is itself a linked skill or plugin is the work that the agent was given.
        let is_project = self.workspace.is_some_and(|workspace| workspace.starts_with(end));
        // A guard on content is for files, and `.env` may lead to a virtual environment.
        let is_misfit = self.guard != Guard::Name && self.disk.list_links(end).is_ok();
        if tail.is_empty() && (is_project || is_misfit) {
            return Vec::new();
        }
        let paths = hops.iter().map(|(at, rest)| without_climbs(&at.join(rest)));
        // The slash also lets a name end in a space.
        paths
            .filter(|it| it.as_os_str() != "/dev/null")
            .map(|it| format!("{}/{tail}", covering(&it)))
            .collect()
    }
}
