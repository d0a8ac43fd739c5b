//! The ruling on an elevated command, and the rules and environment of the session that runs it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use vaultsudo_common::Verdict::{Allow, Ask, Never};
use vaultsudo_common::action::Target;
use vaultsudo_common::demand::{Demand, Demanded};
use vaultsudo_common::elevation::{Elevation, Found, Rights, SUDO, TOOLS, variable};
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::{Action, Bytes};

pub use crate::commands::lending::{Names, Tool, Use};
use crate::fixed::rule;
use crate::{Policy, Ruling};

pub(crate) const NAMES: [&str; 3] = ["as-another-user", "credential-read", "credential-use"];
const SYSTEM_SECRETS: &str = "system-secrets";

/// Parsed on first use, so that a session's start does not pay for it.
pub static TERMS: LazyLock<Terms> = LazyLock::new(|| {
    toml::from_str(include_str!("../../policy/elevation.toml")).expect("it is sound")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub path: String,
    pub sudo: Sudo,
    always: Names,
    set: BTreeMap<String, String>,
    rule: Vec<Rule>,
    tool: BTreeMap<String, Tool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sudo {
    pub kept: Names,
    pub refused: Names,
    pub shells: Names,
    pub plain_flags: Names,
    pub system_secrets: Names,
    rule: Vec<Rule>,
}

pub(crate) struct Rules {
    user: Rule,
    read: Rule,
    other: Rule,
}

impl Rules {
    pub fn new() -> Self {
        let [user, read, other] = NAMES;
        Self {
            user: rule(user, Ask, "only an administrator can lend another user's rights"),
            read: rule(read, Ask, "this reads with a credential that the session does not have"),
            other: rule(other, Ask, "this can do more than read with your credential"),
        }
    }
}

impl Policy {
    /// No rule allows another user's rights, and an `allow` lends a credential only for a read.
    pub(crate) fn judge_elevation(&self, command: &Elevation) -> Ruling<'_> {
        let judge = |path: &Bytes, argv: Vec<Bytes>| {
            let program = Target { path: path.clone(), folder: None, object: None };
            let names = argv.iter().take(1).cloned().collect();
            self.judge(&Action::Run { program, names, argv, cwd: command.cwd.clone(), rider: None })
        };
        let (run, own) = (judge(&command.program, command.argv.clone()), &self.fixed.elevation);
        if command.rights.are_anothers() {
            let sudo = Bytes::from("/usr/bin/sudo");
            let sudo = judge(&sudo, [std::slice::from_ref(&sudo), &command.argv].concat());
            let barred = [run, sudo].into_iter().find(|ruling| ruling.verdict == Never);
            let demanding = [run, sudo].into_iter().find(|ruling| ruling.rule.demand.is_some());
            return barred.or(demanding).unwrap_or(Ruling::of(&own.user));
        }
        // All that a read names is its program and the way there. Where the user owns those, a grant
        // or another project may have let an agent put them there, and a rule knows only the name.
        let is_users = command.named.iter().any(|it| !matches!(it.is, Found::Inode(_)));
        match run.verdict {
            Allow if !command.is_read => Ruling::of(&own.other),
            Allow if run.is_default() || is_users => Ruling::of(&own.read),
            _ => run,
        }
    }
}

/// Whether a program of this file name is `sudo` or a credential tool.
pub fn is_door(name: &[u8]) -> bool {
    TOOLS.iter().chain([&SUDO]).any(|door| door.as_bytes() == name)
}

/// The credential tool that this path names.
pub fn tool(path: &Bytes) -> Option<(&'static str, &'static Tool)> {
    let name = path.as_path().file_name()?.to_str()?;
    TERMS.tool.get_key_value(name).map(|(name, tool)| (name.as_str(), tool))
}

/// Whether `NAME=VALUE` goes along with an elevated command unbidden.
pub fn is_carried(entry: &Bytes, tool: Option<&Tool>) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:@".contains(byte);
    variable(entry).is_some_and(|(name, value)| {
        TERMS.always.has(name) && value.iter().all(is_plain)
            || tool.is_some_and(|tool| tool.takes(name))
    })
}

/// The variables that an elevated command gets whatever the agent says.
pub fn fixed_variables(rights: &Rights) -> impl Iterator<Item = (&'static str, &'static str)> {
    let own = lent(rights).into_iter().flat_map(|tool| &tool.set);
    TERMS.set.iter().chain(own).map(|(name, value)| (name.as_str(), value.as_str()))
}

fn lent(rights: &Rights) -> Option<&'static Tool> {
    match rights {
        Rights::Credential { tool } => TERMS.tool.get(tool),
        Rights::User { .. } => None,
    }
}

/// A sibling's rules, from its parent's. The approval has answered what the built-in rules would
/// ask, and only a built-in rule yields what is lent. `met` are the demands on the command itself.
pub fn sibling_rules(parent: Vec<Rule>, rights: &Rights, met: &[Demanded]) -> Vec<Rule> {
    let tool = lent(rights);
    let mut rules: Vec<Rule> =
        parent.into_iter().filter_map(|it| inherit(it, rights, met)).collect();
    rules.extend(TERMS.rule.iter().cloned());
    match tool {
        None => rules.extend(TERMS.sudo.rule.iter().cloned()),
        Some(tool) => rules.push(Rule {
            write: [&tool.credential[..], &tool.state].concat(),
            connect: tool.sockets.clone(),
            ..rule("elevated-credential", Allow, "the approved tool keeps its own files here")
        }),
    }
    rules
}

fn inherit(mut rule: Rule, rights: &Rights, met: &[Demanded]) -> Option<Rule> {
    // The session's caches and private folders hold the agent's files.
    (rule.cache, rule.private) = Default::default();
    let is_met =
        |demand: &Demand| met.iter().any(|it| it.rule == rule.name && it.demand == *demand);
    if rule.verdict == Ask && rule.demand.as_ref().is_none_or(is_met) {
        rule.run.clear();
    }
    match (rule.layer(), rule.verdict, lent(rights)) {
        (Layer::BuiltIn, Ask, None) => return None,
        (Layer::BuiltIn, Ask, Some(tool)) => {
            rule.http.clear();
            let is_lent = |socket: &str| tool.sockets.iter().any(|own| own.starts_with(socket));
            rule.connect.retain(|entry| entry.strip_prefix("unix:").is_some_and(|it| !is_lent(it)));
        }
        (Layer::BuiltIn, Never, Some(tool)) => rule.read.retain(|it| !tool.credential.contains(it)),
        (Layer::BuiltIn, Never, None) if rule.name == SYSTEM_SECRETS => {
            return matches!(rights, Rights::User { system_secrets: false, .. }).then_some(rule);
        }
        _ => {}
    }
    // What is left may have no target.
    (rule.sentinel.is_some() || crate::targets::check(&rule).is_ok()).then_some(rule)
}
