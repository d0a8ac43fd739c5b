//! Searching the chain.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use serde::Deserialize;
use serde_json::json;
use vaultsudo_common::client::Search;

use crate::Shared;
use crate::answer::{Answer, Failure, Params, answer, extended};
use crate::records::brief;

const PAGE: usize = 50;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    #[serde(default)]
    q: String,
    session: Option<String>,
    /// With commas between.
    #[serde(default, rename = "type")]
    kinds: String,
    outcome: Option<String>,
    since: Option<String>,
    until: Option<String>,
    before: Option<u64>,
    limit: Option<usize>,
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/audit", get(search)).route("/audit/{seq}", get(show))
}

async fn search(State(app): State<Shared>, Params(query): Params<Query>) -> Answer {
    let Query { q: text, session, kinds, outcome, since, until, before, limit } = query;
    let kinds = kinds.split_terminator(',').map(String::from).collect();
    let limit = limit.unwrap_or(PAGE);
    let query = Search { text, session, kinds, outcome, since, until, before, limit };
    let (records, searched) = app.daemon.search(query).await?;
    answer(extended(searched, json!({"records": Vec::from_iter(records.iter().map(brief))})))
}

async fn show(State(app): State<Shared>, Path(seq): Path<String>) -> Answer {
    let missing = || Failure::missing(format!("there is no record {seq} of yours"));
    let seq: u64 = seq.parse().map_err(|_| missing())?;
    let query = Search { before: Some(seq.saturating_add(1)), limit: 1, ..Search::default() };
    let record = app.daemon.search(query).await?.0.pop();
    let record = record.filter(|record| record.seq == seq).ok_or_else(missing)?;
    let whole = json!({
        "summary": record.summary(),
        "cut": false,
        "event": record.entry.event,
        "prev": record.prev,
        "signature": record.signature,
    });
    answer(extended(brief(&record), whole))
}
