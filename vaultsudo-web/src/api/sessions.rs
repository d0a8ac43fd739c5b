//! Sessions, running and ended: what each may do, its risk, and ending or resuming it.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use vaultsudo_audit::Record;
use vaultsudo_common::client::{Command, Reply, Search};
use vaultsudo_common::record::Event;
use vaultsudo_common::request::program_name;
use vaultsudo_common::sentinel::{Listed, Milli};
use vaultsudo_common::session::Session;
use vaultsudo_common::text::command_line;

use crate::answer::{Answer, Failure, Params, answer, done, extended};
use crate::daemon::mismatch;
use crate::logins::Owner;
use crate::{App, Shared};

const ENDED: usize = 30;
const POINTS: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    #[serde(default)]
    ended: bool,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/sessions", get(list))
        .route("/sessions/{id}", get(show))
        .route("/sessions/{id}/scopes", get(scopes))
        .route("/sessions/{id}/risk", get(risk))
        .route("/sessions/{id}/kill", post(kill))
        .route("/sessions/{id}/resume", post(resume))
}

/// What totals and baselines go by.
pub fn agent(session: &Session) -> String {
    session.profile.clone().unwrap_or_else(|| program_name(&session.command))
}

fn describe(listed: &Listed, running: bool) -> Value {
    let (agent, line) = (agent(&listed.session), command_line(&listed.session.command));
    extended(listed, json!({"agent": agent, "command_line": line, "running": running}))
}

/// A visit is the tool calls of a program that runs outside any session.
fn describe_start(record: Record) -> Option<Value> {
    let visit = matches!(record.entry.event, Event::VisitStarted { .. });
    let listed = Listed { session: started(record)?, level: None, frozen: None };
    Some(extended(describe(&listed, false), json!({"visit": visit})))
}

async fn running(app: &App) -> Result<Vec<Listed>, Failure> {
    let pick = |reply| if let Reply::Session(listed) = reply { Some(listed) } else { None };
    app.daemon.list(&Command::Sessions, pick).await
}

fn starts() -> Search {
    Search {
        kinds: ["session_started", "visit_started"].map(String::from).into(),
        limit: ENDED,
        ..Search::default()
    }
}

pub fn started(record: Record) -> Option<Session> {
    match record.entry.event {
        Event::SessionStarted { session, .. } | Event::VisitStarted { session, .. } => {
            Some(session)
        }
        _ => None,
    }
}

/// The record with which the session began.
pub async fn start(app: &App, id: &str) -> Result<Option<Record>, Failure> {
    app.daemon.newest(Search { session: Some(id.into()), ..starts() }).await
}

async fn list(State(app): State<Shared>, Params(Query { ended }): Params<Query>) -> Answer {
    if !ended {
        return answer(Vec::from_iter(running(&app).await?.iter().map(|it| describe(it, true))));
    }
    // In this order, a session that has just started is not taken for one that has ended.
    let (records, running) = (app.daemon.search(starts()).await?.0, running(&app).await?);
    let has_ended = |record: &Record| {
        running.iter().all(|it| Some(&it.session.id) != record.entry.session.as_ref())
    };
    answer(Vec::from_iter(records.into_iter().filter(has_ended).filter_map(describe_start)))
}

async fn show(State(app): State<Shared>, Path(id): Path<String>) -> Answer {
    if let Some(listed) = running(&app).await?.iter().find(|it| it.session.id == id) {
        return answer(describe(listed, true));
    }
    let missing = || Failure::missing(format!("there is no session {id} of yours"));
    answer(start(&app, &id).await?.and_then(describe_start).ok_or_else(missing)?)
}

async fn scopes(State(app): State<Shared>, Path(session): Path<String>) -> Answer {
    let pick = |reply| match reply {
        Reply::Scope(in_use) if in_use.session == session => Some(in_use.scope),
        _ => None,
    };
    let task = app.daemon.list(&Command::Scopes, pick).await?.pop();
    let Reply::Bounds(bounds) = app.daemon.one(&Command::Bounds { session }).await? else {
        return Err(mismatch());
    };
    answer(extended(bounds, json!({"task": task})))
}

async fn risk(State(app): State<Shared>, Path(id): Path<String>) -> Answer {
    let pick = |reply| if let Reply::Reading(reading) = reply { Some(reading) } else { None };
    let readings = app.daemon.list(&Command::Trajectory { session: None }, pick).await?;
    let now = readings.into_iter().find(|reading| reading.session == id);
    let kinds = ["signal", "level_changed", "score_reset", "score_inherited"].map(String::from);
    let query =
        Search { session: Some(id), kinds: kinds.into(), limit: POINTS, ..Search::default() };
    let (records, searched) = app.daemon.search(query).await?;
    let curve = Vec::from_iter(records.iter().rev().filter_map(point));
    answer(json!({"now": now, "curve": curve, "whole": searched.next.is_none()}))
}

fn point(record: &Record) -> Option<Value> {
    let (score, signal, level) = match &record.entry.event {
        Event::Signal(it) => (it.score, Some(it), None),
        Event::LevelChanged { score, to, .. } => (*score, None, Some(to)),
        Event::ScoreInherited { score, .. } => (*score, None, None),
        Event::ScoreReset { .. } => (Milli(0), None, None),
        _ => return None,
    };
    Some(json!({"time": record.time, "score": score, "signal": signal, "level": level}))
}

async fn kill(State(app): State<Shared>, Path(session): Path<String>) -> Answer {
    app.daemon.done(&Command::Kill { session }).await?;
    done()
}

async fn resume(State(app): State<Shared>, _: Owner, Path(session): Path<String>) -> Answer {
    app.daemon.done(&Command::Resume { session }).await?;
    done()
}
