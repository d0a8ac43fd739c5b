//! Enrolling, signing in and approving by passkey. This only carries messages: the daemon checks.

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use vaultsudo_common::approver::{Assertion, Order, PublicKey, Response};

use super::requests::Approval;
use crate::Shared;
use crate::answer::{Answer, Json, answer};
use crate::daemon::mismatch;
use crate::logins::{SignIn, Who};

/// Callers with no token must not use up this process's connections to the daemon.
pub(super) static STRANGERS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invitation {
    code: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Enrolment {
    code: String,
    key: PublicKey,
    assertion: Assertion,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asserted {
    assertion: Assertion,
}

pub fn open() -> Router<Shared> {
    Router::new()
        .route("/enrol/challenge", post(begin_enrolment))
        .route("/enrol", post(enrol))
        .route(
            "/login/challenge",
            post(async |State(app): State<Shared>| stranger(&app, Order::BeginSignIn).await),
        )
        .route("/login/passkey", post(sign_in))
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/requests/{id}/challenge", post(begin_approval))
        .route("/requests/{id}/sign", post(approve))
}

async fn begin_enrolment(State(app): State<Shared>, Json(it): Json<Invitation>) -> Answer {
    stranger(&app, Order::BeginEnrolment { code: it.code }).await
}

async fn enrol(State(app): State<Shared>, Json(it): Json<Enrolment>) -> Answer {
    stranger(&app, Order::Enrol { code: it.code, key: it.key, assertion: it.assertion }).await
}

async fn sign_in(State(app): State<Shared>, Json(it): Json<Asserted>) -> Answer {
    stranger(&app, Order::SignIn { assertion: it.assertion }).await
}

async fn begin_approval(
    State(app): State<Shared>,
    Path(id): Path<String>,
    Json(Approval { hash, reach }): Json<Approval>,
) -> Answer {
    relay(&app, Order::BeginApproval { id, hash, reach }).await
}

async fn approve(
    State(app): State<Shared>,
    Path(id): Path<String>,
    Json(Asserted { assertion }): Json<Asserted>,
) -> Answer {
    relay(&app, Order::Approve { id, assertion }).await
}

async fn stranger(app: &Shared, order: Order) -> Answer {
    let _turn = STRANGERS.acquire().await;
    relay(app, order).await
}

async fn relay(app: &Shared, order: Order) -> Answer {
    match app.daemon.approvers(order).await? {
        Response::Challenge(challenge) => answer(challenge),
        Response::Enrolled(credential) => answer(
            json!({"factor": credential.factor(), "fingerprint": credential.key.to_string()}),
        ),
        Response::SignedIn { name, ticket, users } => answer(
            json!({"token": app.logins.admit(Who::Approver(SignIn { name, ticket, users }))}),
        ),
        Response::Endorsed(progress) => answer(progress),
        _ => Err(mismatch()),
    }
}
