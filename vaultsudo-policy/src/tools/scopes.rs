//! Task scopes: the tools that a session is limited to.

use std::collections::BTreeMap;

use vaultsudo_common::glob::Glob;
use vaultsudo_common::rule::Citation;
use vaultsudo_common::tool::{NAMESPACES, Name, OUT_OF_SCOPE, TaskScope};

use crate::Policy;
use crate::load::unknown;

/// Begins the name of the rule that holds a scope.
pub(super) const PREFIX: &str = "scope:";

/// A scope, compiled.
pub struct Fence {
    pub scope: TaskScope,
    lists: Vec<Vec<Glob>>,
}

impl Fence {
    /// A pattern that cannot be read admits nothing.
    pub fn new(scope: TaskScope) -> Self {
        let compile = |list: &Vec<String>| list.iter().filter_map(|it| parse(it).ok()).collect();
        Self { lists: scope.lists.iter().map(compile).collect(), scope }
    }

    pub fn admits(&self, name: &Name) -> bool {
        let name = name.as_str().as_bytes();
        self.lists.iter().all(|list| list.iter().any(|glob| glob.matches_text(name)))
    }

    pub fn citation(&self) -> Citation {
        let reason = format!("this task is limited to the tools of the scope {}", self.scope.name);
        Citation { name: OUT_OF_SCOPE.into(), reason, origin: None }
    }
}

pub(super) fn parse(text: &str) -> Result<Glob, String> {
    match text.split_once(':') {
        Some((_, "")) => Err("name a tool after the colon, or write `*` for all".into()),
        Some((namespace, _)) if NAMESPACES.contains(&namespace) => Glob::parse(text),
        Some((other, _)) => Err(unknown("namespace", other, &NAMESPACES)),
        None => Err(format!("begin it with a namespace: `{}:`", NAMESPACES.join(":`, `"))),
    }
}

/// In the order of their names.
pub fn scopes(policy: &Policy) -> Vec<TaskScope> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for rule in policy.rules.iter().filter(|rule| !rule.tools.scope.is_empty()) {
        let name = rule.name.strip_prefix(PREFIX).unwrap_or(&rule.name);
        all.entry(name).or_default().push(rule.tools.scope.clone());
    }
    all.into_iter().map(|(name, lists)| TaskScope { name: name.into(), lists }).collect()
}

/// The `builtin:` and `skill:` tools that a rule names in full. That makes a program's own known.
pub fn names_in(policy: &Policy) -> Vec<Name> {
    let entries = policy.rules.iter().flat_map(|rule| &rule.tools.tool);
    entries
        .filter(|it| !it.contains(['*', '?', '[', '{']))
        .filter_map(|it| Name::parse(it).ok())
        .collect()
}

/// The first `builtin:` or `skill:` pattern that matches none of `known`. Servers come later.
pub fn unmatched<'s>(scope: &'s TaskScope, known: &[Name]) -> Option<&'s str> {
    let is_local = |text: &&String| text.starts_with("builtin:") || text.starts_with("skill:");
    let matches = |glob: Glob| known.iter().any(|name| glob.matches_text(name.as_str().as_bytes()));
    let mut patterns = scope.lists.iter().flatten().filter(is_local);
    patterns.find(|text| !parse(text).is_ok_and(matches)).map(String::as_str)
}

impl Policy {
    pub fn scope(&self, name: &str) -> Result<TaskScope, String> {
        let all = scopes(self);
        let names: Vec<_> = all.iter().map(|scope| scope.name.as_str()).collect();
        all.iter().find(|scope| scope.name == name).cloned().ok_or_else(|| match names.is_empty() {
            true => {
                format!("unknown scope `{name}`; define it in a `[[scope]]` table of your policy")
            }
            false => unknown("scope", name, &names),
        })
    }
}
