//! Where an OpenID provider says that an answer is ready. The daemon then fetches it, so a ping
//! carries nothing that could approve.

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use serde::Deserialize;
use vaultsudo_common::approver::{Order, Response};

use super::passkeys::STRANGERS;
use crate::answer::{Failure, Json};
use crate::daemon::mismatch;
use crate::{Shared, logins};

/// Providers may add members.
#[derive(Deserialize)]
struct Ping {
    auth_req_id: String,
}

pub fn open() -> Router<Shared> {
    Router::new().route("/ciba/ping", post(ping))
}

async fn ping(
    State(app): State<Shared>,
    headers: HeaderMap,
    Json(Ping { auth_req_id }): Json<Ping>,
) -> Result<StatusCode, Failure> {
    let unknown =
        || Failure::new(StatusCode::UNAUTHORIZED, "no push under way has that token and id");
    let token = logins::bearer(&headers).ok_or_else(unknown)?;
    let _turn = STRANGERS.acquire().await;
    match app.daemon.approvers(Order::Ping { token, auth_req_id }).await? {
        Response::Pinged { known: true } => Ok(StatusCode::NO_CONTENT),
        Response::Pinged { known: false } => Err(unknown()),
        _ => Err(mismatch()),
    }
}
