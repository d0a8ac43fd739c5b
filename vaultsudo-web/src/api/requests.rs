//! The open requests, and answering them.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use vaultsudo_common::approver::Order;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;
use vaultsudo_common::{Digest, intent};

use crate::Shared;
use crate::answer::{Answer, Failure, Json, answer, done, extended};
use crate::logins::{Owner, SignIn, Who};

const SUMMARY_BYTES: usize = 300;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// Not optional, so that nothing unseen is approved.
    pub hash: Digest,
    #[serde(default)]
    pub reach: Reach,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Denial {
    note: Option<String>,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/requests", get(list))
        .route("/requests/{id}", get(show))
        .route("/requests/{id}/approve", post(approve))
        .route("/requests/{id}/deny", post(deny))
}

/// A line of the queue, of bounded size. It has no hash, since it is not the whole action.
pub fn brief(request: &Request) -> Value {
    let Request { id, summary, kind, session, rule, waiting, expires_in_ms, .. } = request;
    let shown = &summary[..summary.floor_char_boundary(SUMMARY_BYTES)];
    json!({
        "id": id,
        "summary": shown,
        "cut": shown.len() < summary.len(),
        "kind": kind,
        "session": session,
        "rule": rule.name,
        "waiting": waiting,
        "expires_in_ms": expires_in_ms,
    })
}

async fn list(State(app): State<Shared>) -> Answer {
    let pick = |reply| if let Reply::Opened(it) = reply { Some(brief(&it)) } else { None };
    answer(app.daemon.list(&Command::Pending, pick).await?)
}

async fn show(State(app): State<Shared>, Path(id): Path<String>) -> Answer {
    let pick = |reply| match reply {
        Reply::Opened(request) if request.id == id => Some(request),
        _ => None,
    };
    let request = app.daemon.list(&Command::Pending, pick).await?.pop().ok_or_else(|| {
        Failure::missing(format!("no request {id} is open. It was answered, or has expired."))
    })?;
    answer(extended(&request, json!({"intent": intent::lines(&request)})))
}

/// The daemon takes this for the owner's word, so an approver's token must not be enough.
async fn approve(
    State(app): State<Shared>,
    _: Owner,
    Path(id): Path<String>,
    Json(Approval { hash, reach }): Json<Approval>,
) -> Answer {
    app.daemon.done(&Command::Approve { id, hash: Some(hash), reach }).await?;
    done()
}

async fn deny(
    State(app): State<Shared>,
    who: Who,
    Path(id): Path<String>,
    Json(Denial { note }): Json<Denial>,
) -> Answer {
    let note = note.filter(|it| !it.trim().is_empty());
    match who {
        Who::Owner => app.daemon.done(&Command::Deny { id, note }).await?,
        Who::Approver(SignIn { ticket, .. }) => {
            app.daemon.approvers(Order::Deny { ticket, id, note }).await?;
        }
    }
    done()
}
