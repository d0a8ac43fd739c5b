//! Checks that a rule makes sense, and parses what it names.

use vaultsudo_common::glob::Glob;
use vaultsudo_common::rule::{Guard, Rule};
use vaultsudo_common::{Bytes, Verdict};

use crate::commands::Command;
use crate::endpoint::Endpoint;
use crate::mounts::{parse_cache, parse_private, parse_unmasked};
use crate::pattern::{Base, Pattern};
use crate::{apis, fixed, http, sql};

#[derive(Default)]
pub(crate) struct Targets {
    pub read: Vec<Pattern>,
    pub write: Vec<Pattern>,
    pub except: Vec<Pattern>,
    pub remove: Vec<Pattern>,
    pub caches: Vec<Pattern>,
    pub private: Vec<Pattern>,
    /// A hidden folder, and a pattern for the names in it that stay readable.
    pub unmasked: Vec<(Pattern, String)>,
    pub commands: Vec<Command>,
    pub endpoints: Vec<Endpoint>,
    pub requests: Vec<http::Entry>,
    pub statements: Vec<sql::Entry>,
    pub tools: Option<crate::tools::Matcher>,
    pub models: Vec<apis::Host>,
    pub servers: Vec<apis::Server>,
    pub sockets: Vec<Pattern>,
    pub abstract_sockets: Vec<Glob>,
}

/// What is wrong with a rule: under which key and, for a list, in which entry.
pub(crate) struct Fault {
    pub key: &'static str,
    pub entry: Option<usize>,
    pub cause: String,
}

impl Targets {
    pub fn of(rule: &Rule) -> Result<Self, Fault> {
        if rule.sentinel.is_some() {
            return Ok(Self::default());
        }
        check(rule)?;
        if let Some((key, cause)) = crate::demands::fault(rule) {
            return Err(Fault { key, entry: None, cause: cause.into() });
        }
        let parse_read = if rule.verdict == Verdict::Never { parse_mask } else { Pattern::parse };
        let mut targets = Self {
            read: each("read", &rule.read, parse_read)?,
            write: each("write", &rule.write, Pattern::parse)?,
            except: each("except", &rule.except, Pattern::parse)?,
            caches: each("cache", &rule.cache, parse_cache)?,
            private: each("private", &rule.private, parse_private)?,
            remove: each("remove", &rule.remove, Pattern::parse)?,
            requests: each("http", &rule.http, |text| http::Entry::parse(text, rule.verdict))?,
            statements: each("sql", &rule.sql, |text| sql::Entry::parse(text, rule.verdict))?,
            tools: crate::tools::Matcher::of(rule)?,
            models: each("model", &rule.model, apis::Host::parse)?,
            commands: each("run", &rule.run, Command::parse)?,
            ..Self::default()
        };
        let requests = &mut targets.requests;
        targets.servers = each("mcp", &rule.mcp, |text| apis::Server::parse(text, requests))?;
        each("connect", &rule.connect, |text| targets.add_connect(text))?;
        if rule.verdict == Verdict::Allow {
            // Reading is allowed by default, and no `allow` undoes a `never`.
            targets.read.clear();
        } else if !rule.read.is_empty() {
            let unmasked = each("except", &rule.except, |text| parse_unmasked(rule, text))?;
            targets.unmasked.extend(unmasked.into_iter().flatten());
        }
        Ok(targets)
    }

    /// The targets of [`fixed::itself`]. These are paths, never globs.
    pub fn of_itself(hidden: &[Bytes], protected: &[Bytes]) -> Self {
        let literal = |path: &Bytes| Pattern {
            base: Base::Root,
            prefix: path.as_path().into(),
            rest: Default::default(),
        };
        Self {
            read: hidden.iter().map(literal).collect(),
            write: protected.iter().map(literal).collect(),
            ..Self::default()
        }
    }

    fn add_connect(&mut self, text: &str) -> Result<(), String> {
        let unix = text.strip_prefix("unix:");
        let socket = unix.unwrap_or(text);
        if let Some(name) = socket.strip_prefix('@') {
            self.abstract_sockets.push(Glob::parse(name)?);
        } else if unix.is_some() || text.starts_with(['/', '~', '{']) || text.starts_with("**/") {
            self.sockets.push(Pattern::parse(socket)?);
        } else {
            self.endpoints.push(Endpoint::parse(text)?);
        }
        Ok(())
    }
}

pub(crate) fn check(rule: &Rule) -> Result<(), Fault> {
    let Rule { name, verdict, read, write, remove, run, connect, except, guard, quiet, .. } = rule;
    let Rule { cache, private, http, sql, model, mcp, .. } = rule;
    let (key, cause) = if name.trim().is_empty() {
        ("name", "a rule's name cannot be empty")
    } else if fixed::is_reserved(name) {
        ("name", "this name belongs to a rule that cannot be replaced; choose another")
    } else if [read, write, remove, run, cache, private, connect, http, sql, model, mcp]
        .iter()
        .all(|list| list.is_empty())
        && rule.tools.is_empty()
    {
        (
            "name",
            "this rule has no target; add `read`, `write`, `remove`, `run`, `connect`, `http`, `sql` or `tool`",
        )
    } else if !read.is_empty() && *verdict == Verdict::Ask {
        ("read", "`read` cannot ask, because reads are not held; use verdict = \"never\"")
    } else if !remove.is_empty() && *verdict == Verdict::Allow {
        ("remove", "`remove` cannot allow; a `write` rule allows deleting")
    } else if guard.is_some() && *verdict != Verdict::Ask {
        ("guard", "`guard` needs verdict = \"ask\"")
    } else if (*guard == Some(Guard::Keys)) == rule.keys.is_empty() {
        ("keys", "`keys` and guard = \"keys\" go together")
    } else if rule.keys.windows(2).any(|two| two[0].starts_with('!') != two[1].starts_with('!')) {
        ("keys", "begin every entry of `keys` with `!`, or none")
    } else if guard.is_some() && write.is_empty() {
        ("guard", "`guard` applies to `write`, which this rule lacks")
    } else if !cache.is_empty() && *verdict != Verdict::Allow {
        ("cache", "`cache` needs verdict = \"allow\"")
    } else if !private.is_empty() && *verdict != Verdict::Allow {
        ("private", "`private` needs verdict = \"allow\"")
    } else if !model.is_empty() && *verdict != Verdict::Allow {
        ("model", "`model` needs verdict = \"allow\"; use `connect` or `http` to keep a host out")
    } else if !mcp.is_empty() && *verdict != Verdict::Allow {
        ("mcp", "`mcp` needs verdict = \"allow\"; use `tool` to keep a server's tools out")
    } else if !except.is_empty() && write.is_empty() && read.is_empty() {
        ("except", "`except` applies to `write` or `read`, which this rule lacks")
    } else if *quiet && *verdict != Verdict::Never {
        ("quiet", "`quiet` needs verdict = \"never\"")
    } else if let Some(fault) = crate::tools::check(rule) {
        fault
    } else {
        return Ok(());
    };
    Err(Fault { key, entry: None, cause: cause.into() })
}

fn parse_mask(text: &str) -> Result<Pattern, String> {
    const WHY: &str = "a hidden path is covered by a mount, so it cannot have wildcards; \
                       name each file or folder";
    Some(Pattern::parse(text)?).filter(Pattern::is_literal).ok_or_else(|| WHY.into())
}

pub(crate) fn each<T>(
    key: &'static str,
    list: &[String],
    mut parse: impl FnMut(&str) -> Result<T, String>,
) -> Result<Vec<T>, Fault> {
    let entry = |(index, text): (usize, &String)| {
        let fault = |cause| format!("`{key}` entry \"{text}\": {cause}");
        parse(text).map_err(|cause| Fault { key, entry: Some(index), cause: fault(cause) })
    };
    list.iter().enumerate().map(entry).collect()
}
