//! Whether the chain verifies, and how the daemon is. Verifying reads every record, so it runs in
//! the background and its result is kept.

use std::sync::Mutex;
use std::time::SystemTime;

use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use serde::Serialize;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::time::BootTime;

use crate::Shared;
use crate::answer::{Answer, Failure, answer};
use crate::daemon::mismatch;

/// A result older than this is not shown again.
const FRESH: std::time::Duration = std::time::Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct Verifier(Mutex<Option<(Finding, BootTime)>>);

#[derive(Clone, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Finding {
    Checking,
    Verified { at: String, detail: Vec<String> },
    Failed { at: String, detail: Vec<String> },
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/chain", get(async |State(app)| answer(finding(&app, false))))
        .route("/chain/verify", post(async |State(app)| answer(finding(&app, true))))
        .route("/status", get(status))
}

fn finding(app: &Shared, afresh: bool) -> Finding {
    let mut known = app.chain.0.lock().unwrap();
    match &*known {
        Some((Finding::Checking, _)) => {}
        Some((finding, made)) if !afresh && made.elapsed() < FRESH => return finding.clone(),
        _ => drop(tokio::spawn(verify(app.clone()))),
    }
    *known = Some((Finding::Checking, BootTime::now()));
    Finding::Checking
}

/// What `vaultsudo audit verify` would print.
pub async fn findings(app: &Shared) -> Result<String, Failure> {
    let command = Command::AuditVerify { key: None, checkpoints: Vec::new(), use_tpm: true };
    let Reply::Verified(text) = app.daemon.one(&command).await? else { return Err(mismatch()) };
    Ok(text)
}

async fn verify(app: Shared) {
    let found = findings(&app).await;
    let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let finding = match found {
        Ok(text) => Finding::Verified { at, detail: text.lines().map(String::from).collect() },
        Err(failure) => Finding::Failed { at, detail: vec![failure.to_string()] },
    };
    *app.chain.0.lock().unwrap() = Some((finding, BootTime::now()));
}

async fn status(State(app): State<Shared>) -> Answer {
    let Reply::Status(status) = app.daemon.one(&Command::Status).await? else {
        return Err(mismatch());
    };
    answer(status)
}
