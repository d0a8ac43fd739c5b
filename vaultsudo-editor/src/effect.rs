//! What a change does to each rule, from the rules alone. History shows only what has happened, so
//! who may save a change goes by this. It proves that a change tightens, or else assumes the worst.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Guard, Layer, Rule, ToolKeys};
use vaultsudo_common::saving::Effect;
use vaultsudo_common::text::printable;
use vaultsudo_policy::{host_name, loosens};

/// A rule that is not the same afterwards.
#[derive(Clone, Debug, Serialize)]
pub struct Altered {
    pub name: String,
    /// Finishes a sentence about the rule.
    pub change: &'static str,
    pub effect: Effect,
}

/// The loosest first.
pub(crate) fn compare(before: &[Rule], after: &[Rule]) -> Vec<Altered> {
    let mut pairs: BTreeMap<_, [Option<&Rule>; 2]> = BTreeMap::new();
    for (side, rules) in [before, after].into_iter().enumerate() {
        // Those with no origin are VaultSudo's own, and follow from where the files lie.
        for rule in rules.iter().filter(|rule| rule.origin.is_some()) {
            // The administrator's rule takes the place of the built-in one of its name.
            pairs.entry((rule.layer().max(Layer::BuiltIn), &rule.name)).or_default()[side] =
                Some(rule);
        }
    }
    let altered = pairs.into_iter().filter_map(|((_, name), [old, new])| {
        let is_built_in = |rule: &Rule| rule.layer() == Layer::BuiltIn;
        let change = match (old, new) {
            (Some(old), Some(new)) if is_built_in(old) != is_built_in(new) => {
                if is_built_in(old) {
                    "replaces the built-in rule"
                } else {
                    "is built-in again"
                }
            }
            (Some(old), Some(new)) if meaning(old) == meaning(new) => return None,
            (Some(_), Some(_)) => "is changed",
            (Some(_), None) => "is removed",
            (None, _) => "is added",
        };
        Some(Altered { name: printable(name), change, effect: effect(old, new) })
    });
    let mut altered: Vec<_> = altered.collect();
    altered.sort_by_key(|it| Reverse(it.effect));
    altered
}

fn effect(old: Option<&Rule>, new: Option<&Rule>) -> Effect {
    // Some built-in rules do more than a copy of them would, or step aside where a copy does not.
    if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.layer() == new.layer()) {
        let is_stricter = match old.verdict {
            Verdict::Allow => only_allows(old) && covers(old, new),
            Verdict::Ask | Verdict::Never => covers(new, old) && of_adding(new) == Effect::Tightens,
        };
        if is_stricter {
            return Effect::Tightens;
        }
    }
    old.map(of_removing).max(new.map(of_adding)).unwrap_or(Effect::Nothing)
}

fn of_removing(rule: &Rule) -> Effect {
    // What these allow is also what gets calls judged, or a folder kept from the session.
    let keeps_watch = !(rule.model.is_empty() && rule.mcp.is_empty() && rule.private.is_empty());
    if rule.verdict == Verdict::Never || rule.demand.is_some() || keeps_watch || retunes(rule) {
        Effect::Lifts
    } else if only_allows(rule) {
        Effect::Tightens
    } else {
        Effect::Loosens
    }
}

fn of_adding(rule: &Rule) -> Effect {
    // One guard decides for a file, and these let through something that another asks about.
    let displaces = rule.guard.is_some_and(|guard| guard != Guard::Name);
    // What shows through a mask depends on the session's other mounts, which are not known here.
    let unmasks = !rule.read.is_empty() && !rule.except.is_empty();
    if retunes(rule) {
        Effect::Lifts
    } else if loosens(rule) || displaces || unmasks || vouches(rule) || !rule.tools.scope.is_empty()
    {
        Effect::Loosens
    } else {
        Effect::Tightens
    }
}

/// Unless it is a `never`, a rule that spells a host out lets that name lead to a private address.
fn vouches(rule: &Rule) -> bool {
    let mut hosts = rule.connect.iter().filter_map(|entry| host_name(entry.rsplit_once(':')?.0));
    rule.verdict != Verdict::Never
        && rule.layer() != Layer::Project
        && hosts.any(|host| !["localhost", "listen", "unix"].contains(&host.as_str()))
}

/// A tool in another category escapes the rules on its own, and the sentinel has the kill switch.
fn retunes(rule: &Rule) -> bool {
    rule.tools.category.is_some() || rule.sentinel.is_some()
}

/// Without such a rule, what it named asks. One on `http` or `sql` also has a host inspected.
fn only_allows(rule: &Rule) -> bool {
    let Rule { http, sql, model, mcp, cache, private, .. } = rule;
    rule.verdict == Verdict::Allow
        && [http, sql, model, mcp, cache, private].iter().all(|list| list.is_empty())
        && rule.tools.is_empty()
        && rule.sentinel.is_none()
}

/// Whether `wide` matches all that `narrow` does, and says the same of it or `never`.
fn covers(wide: &Rule, narrow: &Rule) -> bool {
    let holds = |all: &[String], some: &[String]| some.iter().all(|entry| all.contains(entry));
    let mut same = settings(narrow);
    // The guard stays in, since only a guard also covers what its names are symlinks to.
    if wide.verdict == Verdict::Never && !wide.quiet {
        (same.verdict, same.demand, same.quiet) = (Verdict::Never, None, false);
    }
    settings(wide) == same
        && holds(&narrow.except, &wide.except)
        && lists(wide).into_iter().zip(lists(narrow)).all(|(all, some)| holds(all, some))
}

fn lists(rule: &Rule) -> [&[String]; 8] {
    let Rule { read, write, remove, run, connect, http, sql, tools, .. } = rule;
    [read, write, remove, run, connect, http, sql, &tools.tool]
}

/// All that can bear on a verdict.
fn meaning(rule: &Rule) -> Rule {
    Rule { origin: None, reason: String::new(), ..rule.clone() }
}

/// The same without its [`lists`] and exceptions. A key that is new to rules stays in, and so must
/// be equal.
fn settings(rule: &Rule) -> Rule {
    let [read, write, remove, run, connect, http, sql, tool, except] = Default::default();
    let tools = ToolKeys { tool, ..rule.tools.clone() };
    Rule { read, write, remove, run, connect, http, sql, tools, except, ..meaning(rule) }
}

#[cfg(test)]
mod tests {
    use vaultsudo_policy::{Source, load};

    use super::Effect::{Lifts, Loosens, Nothing, Tightens};
    use super::*;

    fn rules(keys: &str) -> Vec<Rule> {
        let keys =
            if keys.contains("name =") { keys.into() } else { format!("name = 'r', {keys}") };
        let text =
            if keys.ends_with(", ") { String::new() } else { format!("rule = [{{{keys}}}]") };
        load(&[Source { name: "a.toml".into(), bytes: text.into() }]).unwrap()
    }

    #[test]
    fn only_what_cannot_loosen_counts_as_tightening() {
        let never = "verdict = 'never', write = ['/a', '/b']";
        let ask = "verdict = 'ask', write = ['/a', '/b']";
        let allow = "verdict = 'allow', write = ['/a', '/b']";
        let two = &format!("{ask}, quorum = 2");
        let with = |keys: &str, more: &str| format!("{keys}, {more}");
        for (old, new, expected) in [
            (never, &*with(never, "reason = 'other words'"), Nothing),
            ("", never, Tightens),
            ("", two, Tightens),
            ("", &with(ask, "guard = 'name'"), Tightens),
            (ask, never, Tightens),
            ("verdict = 'ask', write = ['/a']", ask, Tightens),
            (two, never, Tightens),
            (allow, "", Tightens),
            (allow, ask, Tightens),
            (allow, "verdict = 'allow', write = ['/b']", Tightens),
            (allow, &with(allow, "except = ['/a/c']"), Tightens),
            (never, &with(never, "connect = ['a.example:1']"), Tightens),
            (&with(never, "except = ['/a/c']"), never, Tightens),
            (
                "",
                "verdict = 'ask', connect = ['*.example:1', 'localhost:1', '10.0.0.1:1']",
                Tightens,
            ),
            ("", allow, Loosens),
            ("", "verdict = 'ask', connect = ['a.example:1']", Loosens),
            (&with(ask, "guard = 'name'"), never, Loosens),
            ("", "verdict = 'never', read = ['/a'], except = ['/a/c']", Loosens),
            (ask, "", Loosens),
            (ask, &with(ask, "guard = 'name'"), Loosens),
            (&with(allow, "except = ['/a/c']"), allow, Loosens),
            ("", &with(never, "quiet = true"), Loosens),
            ("", &with(ask, "guard = 'git-config'"), Loosens),
            ("", "tool = ['a'], ask_from = 'high'", Loosens),
            ("verdict = 'allow', http = ['GET a.example']", "", Loosens),
            (never, "", Lifts),
            (never, ask, Lifts),
            (never, "verdict = 'never', write = ['/a']", Lifts),
            (never, &with(never, "except = ['/a/c']"), Lifts),
            (never, &with(never, "quiet = true"), Lifts),
            (
                &with("verdict = 'never', write = ['/a']", "quiet = true"),
                &with(never, "quiet = true"),
                Lifts,
            ),
            (two, ask, Lifts),
            (two, &with(ask, "quorum = 1"), Lifts),
            ("", "tool = ['a'], category = 'database'", Lifts),
            ("", &with(never, "name = 'private-keys'"), Lifts),
            ("", &with(never, "name = 'model-replies'"), Lifts),
        ] {
            let altered = compare(&rules(old), &rules(new));
            assert_eq!(altered.first().map_or(Nothing, |it| it.effect), expected, "{old} → {new}");
        }
    }
}
