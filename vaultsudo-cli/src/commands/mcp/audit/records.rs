//! The tools that read the chain. They ask the daemon even for root, since it knows who is in a
//! session.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vaultsudo_audit::Record;
use vaultsudo_common::client::{Command, Search};
use vaultsudo_common::record::Event;
use vaultsudo_common::text::command_line;

use super::{MOST_ITEMS, cut, limit, page};
use crate::commands::audit::moment::Moment;
use crate::daemon::{lines, search};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    session: Option<String>,
    since: Option<String>,
    until: Option<String>,
    event: Option<String>,
    text: Option<String>,
    before: Option<u64>,
    limit: Option<usize>,
}

#[derive(Default, Serialize)]
struct Stats {
    session: String,
    /// Of its first record.
    seq: u64,
    command: Option<String>,
    first: String,
    last: String,
    violations: u64,
    events: BTreeMap<String, u64>,
    decisions: BTreeMap<&'static str, u64>,
}

pub fn is_violation(event: &Event) -> bool {
    event.is_refusal() || matches!(event, Event::Frozen { .. })
}

/// Fails for whoever may not read the chain.
pub fn check_leave() -> Result<()> {
    search(Search { limit: 1, before: Some(0), ..Search::default() }).map(drop)
}

pub fn traces(query: &Query, is_wanted: fn(&Event) -> bool) -> Result<Value> {
    let (limit, fits) = (limit(query.limit)?, query.compile()?);
    let (session, kinds) = (query.session.clone(), query.event.iter().cloned().collect());
    let (before, (since, until)) = (query.before, query.span()?);
    let mut wish =
        Search { session, kinds, since, until, before, limit: MOST_ITEMS, ..Search::default() };
    let (mut newest, mut skipped) = (Vec::new(), 0);
    loop {
        let (found, searched) = search(wish.clone())?;
        newest.extend(found.into_iter().filter(|it| is_wanted(&it.entry.event) && fits(it)));
        skipped += searched.skipped;
        wish.before = searched.next;
        // One more tells that there is another page.
        if newest.len() > limit || searched.next.is_none() {
            let mut answer = paged("records", newest.iter().map(trace), limit);
            answer["skipped"] = skipped.into();
            return Ok(answer);
        }
    }
}

pub fn stats(query: &Query) -> Result<Value> {
    let (limit, fits) = (limit(query.limit)?, query.compile()?);
    let mut all = HashMap::<String, Stats>::new();
    for line in lines(&Command::AuditLog)? {
        let record = Record::parse(&line?)?;
        let Some(session) = &record.entry.session else { continue };
        let new = || Stats { session: session.clone(), seq: record.seq, ..Stats::default() };
        let stats = all.entry(session.clone()).or_insert_with(new);
        if let Event::SessionStarted { session, .. } = &record.entry.event {
            stats.command = Some(cut(&command_line(&session.command)));
        }
        if fits(&record) {
            stats.count(&record);
        }
    }
    let is_wanted =
        |it: &Stats| !it.events.is_empty() && query.before.is_none_or(|seq| it.seq < seq);
    let mut all: Vec<_> = all.into_values().filter(is_wanted).collect();
    all.sort_by_key(|stats| std::cmp::Reverse(stats.seq));
    Ok(paged("sessions", all.iter().map(|stats| json!(stats)), limit))
}

fn paged(key: &str, items: impl Iterator<Item = Value>, limit: usize) -> Value {
    let (items, has_more) = page(items, limit);
    let next = items.last().filter(|_| has_more).map(|last| &last["seq"]);
    json!({key: items, "next": next})
}

fn trace(record: &Record) -> Value {
    let Record { seq, time, entry, .. } = record;
    let mut trace = json!({
        "seq": seq, "time": time, "session": entry.session, "summary": cut(&record.summary()),
    });
    for (field, value) in record.journal_fields() {
        let key = field.trim_start_matches("VAULTSUDO_").to_lowercase();
        if ["event", "request", "outcome", "rule"].contains(&key.as_str()) {
            trace[key] = cut(&value).into();
        }
    }
    trace
}

impl Query {
    /// In the chain's own spelling, where times sort as their text does.
    fn span(&self) -> Result<(Option<String>, Option<String>)> {
        let moment = |key: &str, text: &Option<String>| {
            let moment = text.as_deref().map(str::parse::<Moment>).transpose();
            moment.map(|it| it.map(|it| it.to_string())).map_err(|cause| anyhow!("{key}: {cause}"))
        };
        let (since, until) = (moment("since", &self.since)?, moment("until", &self.until)?);
        ensure!(until.is_none() || since < until, "since must be earlier than until");
        Ok((since, until))
    }

    fn compile(&self) -> Result<impl Fn(&Record) -> bool> {
        let (since, until) = self.span()?;
        let text = self.text.as_deref().map(str::to_lowercase);
        Ok(move |record: &Record| {
            (self.session.is_none() || self.session == record.entry.session)
                && since.as_ref().is_none_or(|since| record.time >= *since)
                && until.as_ref().is_none_or(|until| record.time < *until)
                && self.event.as_ref().is_none_or(|event| event == record.kind())
                && text.as_ref().is_none_or(|it| record.summary().to_lowercase().contains(it))
        })
    }
}

impl Stats {
    fn count(&mut self, record: &Record) {
        if self.events.is_empty() {
            self.first.clone_from(&record.time);
        }
        self.last.clone_from(&record.time);
        self.violations += u64::from(is_violation(&record.entry.event));
        *self.events.entry(record.kind().into()).or_default() += 1;
        if let Event::Decided { decision, .. } = &record.entry.event {
            *self.decisions.entry(decision.as_str()).or_default() += 1;
        }
    }
}
