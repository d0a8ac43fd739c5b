//! Tokens and cost, and each agent's baseline.

use std::cmp::Reverse;
use std::time::SystemTime;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Shared;
use crate::answer::{Answer, Failure, Params, answer};
use crate::totals::baseline::measures;
use crate::totals::book::{DAYS, Days};
use crate::totals::{Counts, hour};

const WEEK: usize = DAYS - 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    days: Option<usize>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    /// A session's.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(flatten)]
    counts: Counts,
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/usage", get(usage)).route("/baselines", get(baselines))
}

/// The dearest first.
fn rows<'a>(book: impl Iterator<Item = (&'a str, Days)>, days: usize) -> Vec<Row<'a>> {
    let sum = |all: Days| all.into_iter().take(days).fold(Counts::default(), Counts::plus);
    let rows = book.map(|(name, all)| Row { name, agent: None, counts: sum(all) });
    let mut rows: Vec<_> = rows.filter(|row| row.counts != Counts::default()).collect();
    rows.sort_by_key(|Row { counts, .. }| Reverse((counts.microdollars, counts.tokens)));
    rows
}

async fn usage(State(app): State<Shared>, Params(Query { days }): Params<Query>) -> Answer {
    let days = days.unwrap_or(WEEK);
    if !(1..=WEEK).contains(&days) {
        return Err(Failure::bad(format!("days must be from 1 to {WEEK}")));
    }
    let (totals, now) = (app.totals.lock().unwrap(), hour(SystemTime::now()));
    let agents = rows(totals.agents.days(now), days);
    let mut sessions = rows(totals.sessions.days(now), days);
    sessions.iter_mut().for_each(|row| row.agent = totals.agent_of(row.name));
    answer(json!({
        "complete": totals.is_complete(),
        "total": agents.iter().map(|row| row.counts).fold(Counts::default(), Counts::plus),
        "agents": agents,
        "sessions": sessions,
        "tools": rows(totals.tools.days(now), days),
    }))
}

async fn baselines(State(app): State<Shared>) -> Answer {
    let totals = app.totals.lock().unwrap();
    let agents = totals.agents.days(hour(SystemTime::now()));
    let agents = agents.filter(|(_, days)| *days != Days::default());
    let agents = agents.map(|(name, days)| json!({"name": name, "measures": measures(&days)}));
    answer(json!({"complete": totals.is_complete(), "agents": Vec::from_iter(agents)}))
}
