//! Whether a rule's `tool` and `arguments` match a call. Doubt counts against the call.

use vaultsudo_common::Verdict;
use vaultsudo_common::glob::Glob;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::tool::{Call, Category, Field, NAMESPACES, Risk, squash};

use crate::load::unknown;
use crate::targets::{Fault, each};

pub(crate) struct Matcher {
    entries: Vec<Entry>,
    /// A key, and the values that it may have.
    arguments: Vec<(Glob, Vec<Glob>)>,
    /// A rule that restricts takes any spelling, and one that loosens only its own.
    restricts: bool,
}

enum Entry {
    Category(Category),
    Leaf(Glob),
    Whole(Glob),
}

/// A call, with the spellings that a rule which restricts is tried on.
pub(super) struct Subject<'a> {
    call: &'a Call,
    /// `NAMESPACE:SERVER/`, and what may follow it.
    start: String,
    leaves: Vec<String>,
}

impl<'a> Subject<'a> {
    pub fn of(call: &'a Call) -> Self {
        let (leaf, server) = (squash(call.name.leaf()), squash(call.name.server()));
        let slash = if call.name.server().is_empty() { "" } else { "/" };
        let start = format!("{}:{server}{slash}", call.name.namespace());
        // `mcp_force_push` reads as the tool `push` of the server `force`.
        let mut leaves = vec![format!("{server}{leaf}")];
        for operation in call.operations.iter().map(|it| squash(it)) {
            leaves.extend([format!("{leaf}{operation}"), operation]);
        }
        leaves.push(leaf);
        Self { call, start, leaves }
    }
}

impl Matcher {
    pub fn of(rule: &Rule) -> Result<Option<Self>, Fault> {
        let keys = &rule.tools;
        let restricts = rule.verdict != Verdict::Allow || keys.ask_from == Some(Risk::Low);
        let entries = each("tool", &keys.tool, |text| Entry::parse(text, restricts))?;
        each("tools", &keys.scope, super::scopes::parse)?;
        let argument = |(key, values): (&String, &Vec<String>)| {
            let value = |text: &String| {
                Glob::parse(&if restricts { text.to_lowercase() } else { text.clone() })
            };
            // Some servers take `To` for `to`, so every rule does.
            let key = Glob::parse(&squash_key(key))?;
            Ok((key, values.iter().map(value).collect::<Result<_, String>>()?))
        };
        let arguments = keys.arguments.iter().map(argument).collect::<Result<_, String>>();
        let arguments =
            arguments.map_err(|cause| Fault { key: "arguments", entry: None, cause })?;
        Ok((!entries.is_empty()).then_some(Self { entries, arguments, restricts }))
    }

    pub(super) fn matches(&self, subject: &Subject) -> bool {
        self.entries.iter().any(|entry| entry.matches(subject, self.restricts))
            && self.arguments.iter().all(|(key, values)| self.holds(subject.call, key, values))
    }

    fn holds(&self, call: &Call, key: &Glob, values: &[Glob]) -> bool {
        let fits = |text: &str| values.iter().any(|glob| glob.matches_text(text.as_bytes()));
        let is_named = |field: &&Field| {
            let keys = squash_key(&field.keys());
            let mut ends = keys.match_indices('.').map(|(at, _)| at).chain([keys.len()]);
            ends.any(|end| key.matches_text(&keys.as_bytes()[..end]))
        };
        let mut named = call.fields.iter().filter(is_named).peekable();
        if self.restricts {
            call.omitted > 0 || named.any(|it| it.cut > 0 || fits(&it.value.trim().to_lowercase()))
        } else {
            call.omitted == 0
                && named.peek().is_some()
                && named.all(|it| it.cut == 0 && values.iter().any(|glob| admits(glob, &it.value)))
        }
    }
}

/// The star of `*@example.com` must not take in other recipients.
fn admits(glob: &Glob, value: &str) -> bool {
    let fits = |text: &str| glob.matches_text(text.as_bytes());
    if !glob.text().is_some_and(|text| text.contains('@')) || value.matches('@').count() < 2 {
        return fits(value);
    }
    value.split([',', ';']).all(|address| address.matches('@').count() == 1 && fits(address.trim()))
}

impl Entry {
    fn parse(text: &str, restricts: bool) -> Result<Self, String> {
        let glob = |start: &str, text: &str| {
            Glob::parse(
                &(start.to_owned() + &if restricts { squash_pattern(text) } else { text.into() }),
            )
        };
        match text.split_once(':') {
            _ if text.trim().is_empty() => Err("name a tool, or write `*` for all".into()),
            Some(("category", name)) => match Category::ALL.iter().find(|it| it.0 == name) {
                Some((_, category)) => Ok(Self::Category(*category)),
                None => Err(unknown("category", name, &Category::ALL.map(|it| it.0))),
            },
            Some((namespace, _)) if NAMESPACES.contains(&namespace) => {
                glob(&text[..=namespace.len()], &text[namespace.len() + 1..]).map(Self::Whole)
            }
            Some((other, _)) => Err(unknown("namespace", other, &NAMESPACES)),
            None if text.starts_with("mcp__") => Err("write it as `mcp:SERVER/TOOL`".into()),
            None if text.contains('/') => {
                Err("a server needs its namespace, as in `mcp:SERVER/TOOL`".into())
            }
            None => glob("", text).map(Self::Leaf),
        }
    }

    fn matches(&self, Subject { call, start, leaves }: &Subject, restricts: bool) -> bool {
        let fits = |glob: &Glob, text: &str| glob.matches_text(text.as_bytes());
        match self {
            // A lower layer that gives a tool another category does not free it.
            Self::Category(it) => call.category() == *it || restricts && call.category == *it,
            Self::Leaf(glob) if restricts => leaves.iter().any(|leaf| fits(glob, leaf)),
            Self::Whole(glob) if restricts => {
                leaves.iter().any(|it| fits(glob, &format!("{start}{it}")))
            }
            Self::Leaf(glob) => fits(glob, call.name.leaf()),
            Self::Whole(glob) => fits(glob, call.name.as_str()),
        }
    }
}

/// As [`squash`], but wildcards and the slash after a server stay.
fn squash_pattern(text: &str) -> String {
    let mut in_class = false;
    let keep = |c: &char| {
        in_class = *c == '[' || in_class && *c != ']';
        in_class || c.is_alphanumeric() || "*?]{},/".contains(*c)
    };
    text.to_lowercase().chars().filter(keep).collect()
}

fn squash_key(text: &str) -> String {
    text.split('.').map(squash_pattern).collect::<Vec<_>>().join(".")
}

/// The key at fault and why, if a rule's keys on tools do not go together.
pub(crate) fn check(rule: &Rule) -> Option<(&'static str, &'static str)> {
    let keys = &rule.tools;
    Some(if keys.tool.is_empty() && !keys.arguments.is_empty() {
        ("arguments", "`arguments` applies to `tool`, which this rule lacks")
    } else if keys.arguments.values().any(Vec::is_empty) {
        ("arguments", "list at least one value for each argument, or `*` for any")
    } else if !keys.tool.is_empty() && rule.quiet {
        ("quiet", "a rule on tools cannot be `quiet`")
    } else if keys.scope.is_empty() && rule.name.starts_with(super::scopes::PREFIX) {
        ("name", "such a name belongs to a `[[scope]]`; choose another")
    } else {
        return None;
    })
}
