//! Which records a listing or a bundle is about.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::Value;
use vaultsudo_audit::Record;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::Selection;

use super::moment::Moment;

const VERDICTS: [&str; 7] =
    ["approved", "denied", "never", "expired", "cancelled", "observed", "unavailable"];

#[derive(Args)]
pub struct Span {
    /// Only this session's records
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only from this time on: 2026-01-31, 2026-01-31T09:30:00Z, or 2h for that long ago
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

#[derive(Args)]
pub struct Filter {
    #[command(flatten)]
    span: Span,
    /// Only decisions with one of these verdicts
    #[arg(long, value_name = "VERDICT,...", value_delimiter = ',', value_parser = VERDICTS)]
    verdict: Vec<String>,
    /// Only actions on this file, or on anything in this folder, with their answers and outcomes
    #[arg(long, value_name = "PATH")]
    path: Option<PathBuf>,
}

impl Span {
    pub fn selection(&self) -> Result<Selection> {
        let is_ordered = self.since.zip(self.until).is_none_or(|(since, until)| since < until);
        ensure!(is_ordered, "--since must be earlier than --until");
        let [since, until] = [self.since, self.until].map(|it| it.map(|time| time.to_string()));
        Ok(Selection { session: self.session.clone(), since, until })
    }

    fn holds(&self, record: &Record) -> bool {
        let time = humantime::parse_rfc3339(&record.time).ok().map(Moment);
        (self.session.is_none() || self.session == record.entry.session)
            && self.since.is_none_or(|since| time >= Some(since))
            && self.until.is_none_or(|until| time < Some(until))
    }
}

impl Filter {
    /// A test that must see every record, in order.
    pub fn compile(self) -> Result<impl FnMut(&Record) -> bool> {
        self.span.selection()?;
        let mut trail = self.path.as_deref().map(Trail::to).transpose()?;
        Ok(move |record: &Record| {
            let needs_event = trail.is_some() || !self.verdict.is_empty();
            let event = needs_event.then(|| serde_json::to_value(&record.entry.event).ok());
            let event = event.flatten().unwrap_or_default();
            trail.as_mut().is_none_or(|trail| trail.leads_through(&record.entry.session, &event))
                && (self.verdict.is_empty() || self.verdict.iter().any(|it| it == verdict(&event)))
                && self.span.holds(record)
        })
    }
}

fn verdict(event: &Value) -> &str {
    match event["type"].as_str() {
        Some("never") => "never",
        Some("grant_used") => "approved",
        _ => event["decision"]["outcome"].as_str().unwrap_or_default(),
    }
}

/// Answers and outcomes name an action only by its hash, so the hashes of those that touch the
/// path are kept until their session ends.
struct Trail {
    /// As it was typed, and with its symlinks followed, which is how the chain has it.
    spellings: Vec<PathBuf>,
    actions: HashMap<Option<String>, HashSet<String>>,
}

impl Trail {
    fn to(path: &Path) -> Result<Self> {
        let typed = std::path::absolute(path)?;
        // The file itself may be gone by now.
        let real = typed.ancestors().find_map(|above| {
            Some(above.canonicalize().ok()?.join(typed.strip_prefix(above).ok()?))
        });
        Ok(Self { spellings: real.into_iter().chain([typed]).collect(), actions: HashMap::new() })
    }

    fn leads_through(&mut self, session: &Option<String>, event: &Value) -> bool {
        let hash = event["hash"].as_str();
        // These two reach all that is beneath their target.
        let op = event["question"]["action"]["op"].as_str();
        if self.is_named_in(event, matches!(op, Some("delete_tree" | "rename"))) {
            self.actions.entry(session.clone()).or_default().extend(hash.map(String::from));
            return true;
        }
        if event["type"] == "session_ended" {
            self.actions.remove(session);
        }
        self.actions.get(session).zip(hash).is_some_and(|(actions, hash)| actions.contains(hash))
    }

    fn is_named_in(&self, value: &Value, or_above: bool) -> bool {
        let is_near = |named: Bytes| {
            let named = named.as_path();
            self.spellings
                .iter()
                .any(|it| named.starts_with(it) || or_above && it.starts_with(named))
        };
        match value {
            Value::Array(items) => items.iter().any(|item| self.is_named_in(item, or_above)),
            Value::Object(members) => members.iter().any(|(name, value)| match value.as_str() {
                Some(text) => name == "path" && Bytes::try_from(text.to_owned()).is_ok_and(is_near),
                None => self.is_named_in(value, or_above),
            }),
            _ => false,
        }
    }
}
