//! Finds rules and entries that load, but can never match or never decide.
//!
//! An entry is tried with examples that only a pattern as wide as itself would match. Where no
//! such example can be made, nothing is reported.

use std::path::{Path, PathBuf};

use vaultsudo_common::action::Target;
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::session::Places;
use vaultsudo_common::{Action, Bytes, Verdict};

use crate::load::place;
use crate::pattern::{Part, Pattern};
use crate::sentinel::Settings;
use crate::spelling::{Fit, Speller};
use crate::{Error, Policy, Ruling};

/// Stands for a `*`. No rule spells this out.
const ANY: &str = "\u{1}any\u{1}";
/// How many folders stand for a `**`, besides none.
const DEEP: usize = 12;

/// The findings on all but the built-in rules. `resolve` is as for [`Policy::new`].
pub fn lint(
    rules: &[Rule],
    places: &Places,
    resolve: impl Fn(&Path) -> Option<PathBuf>,
) -> Result<Vec<Error>, Error> {
    let policy = Policy::new(rules, places, &resolve)?;
    let mut linter =
        Linter { policy: &policy, speller: Speller::new(places, &resolve), caches: None };
    let higher: Vec<_> = rules.iter().filter(|rule| rule.layer() < Layer::User).collect();
    let mut findings = Vec::new();
    for rule in rules.iter().filter(|rule| rule.layer() != Layer::BuiltIn) {
        let mut found = linter.rule(rule);
        if let Some(tuning) = rule.sentinel.as_ref().filter(|_| rule.layer() >= Layer::User) {
            let above = Settings::of(rules.iter().filter(|it| it.layer() < rule.layer()));
            let cause = |key| format!("`{key}` is ignored: only the administrator can loosen it");
            found.extend(above.overrules(tuning).into_iter().map(cause));
        }
        if rule.layer() >= Layer::User && higher.iter().any(|it| it.name == rule.name) {
            let cause = "does not replace the rule of that name, which only the administrator \
                         can do; both count";
            found.push(cause.into());
        }
        let finding = |cause| Error::new(place(rule), format!("rule `{}`: {cause}", rule.name));
        findings.extend(found.into_iter().map(finding));
    }
    Ok(findings)
}

struct Linter<'a> {
    policy: &'a Policy,
    speller: Speller<'a>,
    caches: Option<Vec<Bytes>>,
}

type Check<'a> = fn(&mut Linter<'a>, &Rule, &str) -> Option<String>;

impl<'a> Linter<'a> {
    fn rule(&mut self, rule: &Rule) -> Vec<String> {
        let lists: [(&str, &[String], Check<'a>); 7] = [
            ("read", &rule.read, Self::read),
            ("write", &rule.write, Self::write),
            ("remove", &rule.remove, Self::remove),
            ("except", &rule.except, Self::except),
            ("cache", &rule.cache, Self::cache),
            ("run", &rule.run, Self::run),
            ("connect", &rule.connect, Self::connect),
        ];
        let mut found = Vec::new();
        for (key, entries, check) in lists {
            for entry in entries {
                let cause = check(self, rule, entry);
                found.extend(cause.map(|cause| format!("`{key}` entry \"{entry}\" {cause}")));
            }
        }
        found
    }

    fn read(&mut self, rule: &Rule, _: &str) -> Option<String> {
        let cause = "never decides: reading is allowed anyway, and no `allow` undoes a `never`";
        (rule.verdict == Verdict::Allow).then(|| cause.into())
    }

    fn write(&mut self, rule: &Rule, entry: &str) -> Option<String> {
        let pattern = Pattern::parse(entry).ok()?;
        let prefix = self.prefix(entry)?;
        let mut exceptions = rule.except.iter().filter(|it| is_literal(it));
        if exceptions.any(|it| self.prefix(it).is_some_and(|it| prefix.starts_with(it))) {
            return Some("can never match: the rule's `except` takes all of it".into());
        }
        if rule.verdict == Verdict::Allow
            && let Some(real) = self.speller.prefixes(&pattern, Fit::Loose).into_iter().nth(1)
        {
            let real = Bytes::from(real);
            return Some(format!(
                "can never match: it passes a symlink; write the real path, {real}"
            ));
        }
        let examples = examples(prefix, &pattern);
        overruled(rule, examples.iter().map(|path| self.policy.cursor(path).write(false)))
    }

    fn remove(&mut self, rule: &Rule, entry: &str) -> Option<String> {
        let path = self.prefix(entry).filter(|_| is_literal(entry))?;
        // It also speaks of the folders above, so only a `remove` rule can outdo it everywhere.
        overruled(rule, self.policy.cursor(&path).remove())
    }

    fn except(&mut self, rule: &Rule, entry: &str) -> Option<String> {
        // Where `{workspace}` lies differs from session to session.
        let start = |text: &str| text.chars().next();
        let except = self.prefix(entry)?;
        let meets = |target: &String| {
            let Some(path) = self.prefix(target) else { return true };
            start(target) != start(entry) || path.starts_with(&except) || except.starts_with(path)
        };
        let cause = "can never match: it is outside all that the rule names";
        (!rule.write.iter().chain(&rule.read).any(meets)).then(|| cause.into())
    }

    fn cache(&mut self, _: &Rule, entry: &str) -> Option<String> {
        let path = self.prefix(entry)?;
        let caches = self.caches.get_or_insert_with(|| self.policy.caches());
        let cause = "is ignored: it holds a secret, a private folder or a path that a rule allows \
                     writing, or lies in a secret; name the folders beside that";
        (!caches.iter().any(|cache| path.starts_with(cache.as_path()))).then(|| cause.into())
    }

    fn run(&mut self, rule: &Rule, entry: &str) -> Option<String> {
        let words = entry.split_whitespace().map(|word| Some(example(word)?.as_str().into()));
        let argv: Vec<Bytes> = words.collect::<Option<_>>()?;
        let name = argv.first()?.clone();
        let program = Target { path: name.clone(), folder: None, object: None };
        let action = Action::Run { program, names: vec![name], argv, cwd: "/".into(), rider: None };
        overruled(rule, [self.policy.judge(&action)])
    }

    fn connect(&mut self, rule: &Rule, entry: &str) -> Option<String> {
        let socket = entry.strip_prefix("unix:").unwrap_or(entry);
        let actions = if let Some(name) = socket.strip_prefix('@') {
            vec![Action::ConnectAbstract { name: example(name)?.as_str().into() }]
        } else if let Ok(pattern) = Pattern::parse(socket) {
            let target = |path: PathBuf| Target { path: path.into(), folder: None, object: None };
            let paths = examples(self.prefix(socket)?, &pattern).into_iter();
            paths.map(|path| Action::ConnectUnix { socket: target(path) }).collect()
        } else {
            endpoints(entry)?
        };
        overruled(rule, actions.iter().map(|action| self.policy.judge(action)))
    }

    fn prefix(&mut self, entry: &str) -> Option<PathBuf> {
        self.speller.prefixes(&Pattern::parse(entry).ok()?, Fit::Exact).pop()
    }
}

fn is_literal(entry: &str) -> bool {
    Pattern::parse(entry).is_ok_and(|pattern| pattern.is_literal())
}

/// Says so if one stricter rule decides every example. A guard needs the `allow` beneath it, and
/// an exception may leave a part that no example falls in.
fn overruled<'p>(rule: &Rule, rulings: impl IntoIterator<Item = Ruling<'p>>) -> Option<String> {
    let mut rulings = rulings.into_iter();
    let first = rulings.next()?;
    let other = first.rule;
    let beats = first.verdict > rule.verdict && other.guard.is_none() && other.except.is_empty();
    (beats && !first.is_default() && rulings.all(|it| it.rule == other)).then(|| {
        let word = if other.verdict == Verdict::Never { "never" } else { "ask" };
        format!("never decides: the `{word}` rule `{}` ({}) covers it", other.name, place(other))
    })
}

/// For text whose only wildcard is `*`.
fn example(text: &str) -> Option<String> {
    (!text.contains(['?', '[', '{', '\\'])).then(|| text.replace('*', ANY))
}

/// The paths stop before a component that has no example. What covers that folder covers the rest.
fn examples(prefix: PathBuf, pattern: &Pattern) -> Vec<PathBuf> {
    let with_depth = |depth| {
        let names = pattern.rest.iter().map_while(|part| match part {
            Part::Name(name) => Some(Bytes::from(&name[..]).as_path().into()),
            Part::Glob(glob) => example(glob.text()?).map(PathBuf::from),
            Part::AnyDepth => Some([ANY].repeat(depth).into_iter().collect()),
        });
        names.fold(prefix.clone(), |path, name: PathBuf| path.join(name))
    };
    vec![with_depth(0), with_depth(DEEP)]
}

/// The first and the last host and port of an entry.
fn endpoints(entry: &str) -> Option<Vec<Action>> {
    let (host, ports) = entry.rsplit_once(':')?;
    let ports = if ports == "*" { "1-65535" } else { ports };
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    let bare = host.replace(['[', ']'], "");
    let network = bare.parse::<ipnet::IpNet>().or(bare.parse::<std::net::IpAddr>().map(Into::into));
    let at = |port| match network {
        Ok(network) => [network.network(), network.broadcast()]
            .map(|address| Action::Connect { to: (address, port).into() })
            .into(),
        Err(_) if host == "listen" => vec![Action::Listen { port }],
        Err(_) => vec![Action::ConnectHost { host: host.replace('*', ANY), port }],
    };
    Some([at(first.parse().ok()?), at(last.parse().ok()?)].concat())
}
