//! The grants in force.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use serde_json::json;
use vaultsudo_common::client::{Command, Reply};

use crate::Shared;
use crate::answer::{Answer, answer, done, extended};

pub fn routes() -> Router<Shared> {
    Router::new().route("/grants", get(list)).route("/grants/{id}/revoke", post(revoke))
}

async fn list(State(app): State<Shared>) -> Answer {
    let pick = |reply| {
        let Reply::Grant(grant) = reply else { return None };
        let left = grant.term.remaining().map(|left| left.as_millis() as u64);
        Some(extended(&grant, json!({"summary": grant.summary(), "expires_in_ms": left})))
    };
    answer(app.daemon.list(&Command::Grants, pick).await?)
}

async fn revoke(State(app): State<Shared>, Path(id): Path<String>) -> Answer {
    app.daemon.done(&Command::Revoke { id }).await?;
    done()
}
