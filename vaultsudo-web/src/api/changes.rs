//! What a session changed, and undoing it. This works on the user's own store, with their rights.

use std::io::{self, ErrorKind};

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use vaultsudo_common::client::Command;
use vaultsudo_common::undo::Deed;
use vaultsudo_common::{Digest, intent};
use vaultsudo_undo::{Change, Plan, Record, Scope, Store};

use crate::answer::{Answer, Failure, Json, Params, answer, extended};
use crate::logins::Owner;
use crate::{App, Shared, sight};

const LISTED: usize = 500;
const PATCH_LINES: usize = 2000;

/// A plan holds a model of all that the session touched, so there is one at a time.
static TURN: Mutex<()> = Mutex::const_new(());

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    #[serde(default)]
    checkpoint: u32,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    /// Of the plan that was shown.
    hash: Digest,
    #[serde(default)]
    checkpoint: u32,
    #[serde(default)]
    force: bool,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/sessions/{id}/changes", get(list))
        .route("/sessions/{id}/changes/{key}", get(patch))
        .route("/sessions/{id}/undo", get(plan).post(undo))
}

fn find(app: &App, id: &str) -> Result<Record, Failure> {
    let uid = rustix::process::geteuid().as_raw();
    let store = Store::at(&app.daemon.layout.undo_store(uid));
    store.record(id).filter(|_| sight::covers(Some(uid))).ok_or_else(|| {
        Failure::missing(format!(
            "nothing is kept of session {id}: it changed no file, has expired, or is another user's"
        ))
    })
}

/// Does `work` off the server's thread.
async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let turn = TURN.lock().await;
    let outcome = tokio::task::spawn_blocking(move || (work(), turn).0).await;
    outcome.map_err(Failure::refused)?.map_err(|error| match error.kind() {
        ErrorKind::ResourceBusy => {
            Failure::refused("the session is still running, or is being undone. Let it end first.")
        }
        _ => Failure::refused(format!("cannot use what was kept of the session: {error}")),
    })
}

fn scope(Query { checkpoint, force }: Query) -> Scope {
    Scope { checkpoint, paths: Vec::new(), force }
}

/// Names a change in a URL, whatever bytes its path has.
fn key(change: &Change) -> String {
    Digest::of(format!("{:?} {:?}", change.effect, change.path.0).as_bytes()).to_string()
}

fn hash(plan: &Plan) -> Digest {
    Digest::of(&serde_json::to_vec(&plan.changes).expect("changes are plain data"))
}

fn due(plan: &Plan) -> usize {
    plan.changes.iter().filter(|change| change.obstacle.is_none()).count()
}

fn describe(plan: &Plan) -> Value {
    let listed = plan.changes.iter().take(LISTED).map(|change| {
        let why = change.obstacle.map(|obstacle| obstacle.to_string());
        extended(change, json!({"key": key(change), "why": why}))
    });
    json!({"changes": Vec::from_iter(listed), "total": plan.changes.len(), "gaps": plan.gaps})
}

async fn list(
    State(app): State<Shared>,
    Path(id): Path<String>,
    Params(query): Params<Query>,
) -> Answer {
    let record = find(&app, &id)?;
    let work = move || {
        let all = record.checkpoints()?.into_iter().rev().take(LISTED).rev();
        let all = all.map(|it| json!({"number": it.number, "label": it.label}));
        let more = json!({"checkpoints": Vec::from_iter(all)});
        Ok(extended(describe(&record.changes(scope(query))?), more))
    };
    answer(apart(work).await?)
}

async fn patch(
    State(app): State<Shared>,
    Path((id, wanted)): Path<(String, String)>,
    Params(query): Params<Query>,
) -> Answer {
    let record = find(&app, &id)?;
    let work = move || {
        let plan = record.changes(scope(query))?;
        let change = plan.changes.iter().find(|change| key(change) == wanted);
        Ok(change.map(|change| plan.patch(change).unwrap_or_default()))
    };
    let patch = apart(work).await?;
    let patch = patch.ok_or_else(|| Failure::missing("the session has no such change now"))?;
    // The first two lines name the file, and a tab is the one control that code needs.
    let patch = patch.replace('\t', "    ");
    let mut lines = intent::diff(&patch).skip(2);
    let shown = Vec::from_iter(lines.by_ref().take(PATCH_LINES));
    answer(json!({"lines": shown, "cut": lines.next().is_some()}))
}

async fn plan(
    State(app): State<Shared>,
    _: Owner,
    Path(id): Path<String>,
    Params(query): Params<Query>,
) -> Answer {
    let record = find(&app, &id)?;
    let work = move || {
        let plan = record.plan(scope(query))?;
        Ok(extended(describe(&plan), json!({"hash": hash(&plan), "due": due(&plan)})))
    };
    answer(apart(work).await?)
}

async fn undo(
    State(app): State<Shared>,
    _: Owner,
    Path(id): Path<String>,
    Json(Order { hash: shown, checkpoint, force }): Json<Order>,
) -> Answer {
    let record = find(&app, &id)?;
    let plan = apart(move || record.plan(scope(Query { checkpoint, force }))).await?;
    if hash(&plan) != shown {
        return Err(Failure::refused("nothing was done: the plan has changed. Read it again."));
    }
    let (due, total) = (due(&plan), plan.changes.len());
    if due == 0 {
        return Err(Failure::refused("nothing was done: the plan has nothing to undo"));
    }
    let deed = Deed::Restore { checkpoint, changes: due as u64, forced: force };
    // Once it is on record, a client that hangs up must not stop it.
    let work = tokio::spawn(async move {
        app.daemon.done(&Command::Undo(Some((id, deed)))).await?;
        apart(move || plan.apply()).await
    });
    let outcome = work.await.map_err(Failure::refused)??;
    let problems = outcome.problems.iter().map(|it| json!({"path": it.path, "cause": it.cause}));
    let problems = Vec::from_iter(problems);
    answer(json!({"left": total - due, "problems": problems, "checkpoint": outcome.checkpoint}))
}
