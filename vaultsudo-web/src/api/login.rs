//! Signing in by link, and out.

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use crate::Shared;
use crate::answer::{Answer, Failure, Json, answer, done};
use crate::logins::Who;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    code: String,
}

pub fn open() -> Router<Shared> {
    Router::new().route("/login", post(login))
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/me", get(async |who: Who| answer(who))).route("/logout", post(logout))
}

async fn login(State(app): State<Shared>, Json(Link { code }): Json<Link>) -> Answer {
    if !app.logins.redeem(&code) {
        let cause = "this link has been used, or is too old. `vaultsudo web link` prints another.";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, cause));
    }
    answer(json!({"token": app.logins.admit(Who::Owner)}))
}

async fn logout(State(app): State<Shared>, headers: HeaderMap) -> Answer {
    app.logins.forget(&headers);
    done()
}
