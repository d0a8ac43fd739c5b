//! The ruling on a tool call. docs/tools.md is the manual.

mod entry;
mod keys;
mod scopes;

use std::net::IpAddr;

use vaultsudo_common::Verdict::{self, Allow, Ask};
use vaultsudo_common::action::Target;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::sql::{Database, Dialect};
use vaultsudo_common::tool::{Call, Category, Effect, OUT_OF_SCOPE, Risk};
use vaultsudo_common::{Action, Bytes};

use self::entry::Subject;
pub(crate) use self::entry::{Matcher, check};
pub use self::scopes::{Fence, names_in, scopes, unmatched};
use crate::fixed::rule;
use crate::ruling::Rank;
use crate::{Policy, Ruling};

pub(crate) const NAMES: [&str; 6] = [
    "tool-read",
    "tool-change",
    "flagged-arguments",
    "local-tool",
    "tool-definitions",
    OUT_OF_SCOPE,
];
/// Stands for the server behind a tool, so only an `sql` entry for every host matches.
const SOME_HOST: &str = "tool.invalid";

pub(crate) struct Tools {
    /// In order of rank.
    pub matchers: Vec<(Rank, Matcher)>,
    read: Rule,
    change: Rule,
    flagged: Rule,
    local: Rule,
    pub definitions: Rule,
}

impl Tools {
    pub fn new() -> Self {
        let [read, change, flagged, local, definitions, _] = NAMES;
        Self {
            matchers: Vec::new(),
            read: rule(read, Allow, "this tool only reads"),
            change: rule(change, Ask, "this call is not known only to read"),
            flagged: rule(flagged, Ask, "something in the arguments deserves a look"),
            local: rule(local, Allow, "the session's walls judge what this tool does"),
            definitions: rule(
                definitions,
                Ask,
                "a server's word on its tools counts only as a person has approved it",
            ),
        }
    }
}

impl Policy {
    /// The category that a rule gives this tool.
    pub fn category_for(&self, call: &Call) -> Option<Category> {
        let subject = Subject::of(call);
        let given = |(rank, matcher): &(Rank, Matcher)| {
            self.rules[*rank].tools.category.filter(|_| matcher.matches(&subject))
        };
        self.tools.matchers.iter().find_map(given)
    }

    pub fn judge_tool(&self, call: &Call) -> Ruling<'_> {
        let (subject, risk) = (Subject::of(call), call.risk());
        let matching = self.tools.matchers.iter().filter(|(_, it)| it.matches(&subject));
        let rulings = matching.filter_map(|(rank, _)| self.ruling_of(&self.rules[*rank], call));
        let by_name =
            rulings.reduce(|first, next| if next.verdict > first.verdict { next } else { first });
        let by_name = by_name.unwrap_or(Ruling::of(match risk {
            _ if call.is_walled => &self.tools.local,
            _ if call.is_suspect() => &self.tools.flagged,
            Risk::Low => &self.tools.read,
            _ => &self.tools.change,
        }));
        // Those defaults speak of what a session does itself, so only written rules count.
        let objections = call.effects.iter().filter_map(|effect| self.judge_effect(call, effect));
        let objections = objections.filter(|it| it.verdict != Allow && !it.is_default());
        // The walls will ask, so a question here would be a second one.
        let objections = objections.filter(|it| it.verdict == Verdict::Never || !call.is_walled);
        // Among equals theirs is cited, so that a grant on the tool alone does not answer it.
        objections.chain([by_name]).reduce(Ruling::or_stricter).unwrap_or(by_name)
    }

    fn ruling_of<'p>(&'p self, rule: &'p Rule, call: &Call) -> Option<Ruling<'p>> {
        match rule.tools.ask_from {
            Some(_) if call.is_walled => None,
            Some(from) => {
                let verdict = if call.risk() >= from { Ask } else { Allow };
                Some(Ruling { verdict, ..Ruling::of(rule) })
            }
            None if rule.tools.category.is_some() => None,
            None if rule.verdict == Verdict::Allow && is_in_doubt(call) => None,
            None => Some(Ruling::of(rule)),
        }
    }

    fn judge_effect(&self, call: &Call, effect: &Effect) -> Option<Ruling<'_>> {
        let is = |category| [call.category, call.category()].contains(&category);
        let target = |path: &Bytes| Target { path: path.clone(), folder: None, object: None };
        let ruling = match effect {
            Effect::Read(path) => self.judge(&Action::Read { file: target(path) }),
            Effect::Write(path) => self.cursor(path.as_path()).write(false),
            Effect::Delete(path) => self.judge(&Action::Delete { file: target(path) }),
            Effect::Connect { host, port } => self.judge(&match host.parse::<IpAddr>() {
                Ok(address) => Action::Connect { to: (address, *port).into() },
                Err(_) => Action::ConnectHost { host: host.clone(), port: *port },
            }),
            Effect::Sql(effect) if is(Category::Database) => {
                let (host, name) = (SOME_HOST.into(), String::new());
                self.judge_sql(
                    &Database { dialect: Dialect::Postgres, host, port: 1, name },
                    *effect,
                )
            }
            Effect::Run { argv, .. } if is(Category::Shell) => {
                let (program, argv) = (target(argv.first()?), argv.clone());
                self.judge(&Action::Run {
                    program,
                    names: Vec::new(),
                    argv,
                    cwd: "/".into(),
                    rider: None,
                })
            }
            Effect::Sql(_) | Effect::Run { .. } | Effect::More => return None,
        };
        Some(Ruling { guard: None, ..ruling })
    }
}

/// Neither an `allow` rule nor a grant covers such a call.
pub(crate) fn is_in_doubt(call: &Call) -> bool {
    call.is_suspect() || call.effects.contains(&Effect::More)
}
