//! For what the agent asks of the daemon itself. Its word on the outcome is worth nothing, so the
//! daemon takes the warden's place at the gate.

use std::sync::Arc;

use anyhow::{Error, Result, bail};
use tokio::net::UnixStream;
use tokio::sync::MutexGuard;
use vaultsudo_common::request::Decision;
use vaultsudo_common::warden::{Answer, Outcome};
use vaultsudo_common::wire;

use crate::daemon::Daemon;
use crate::door::Connection;
use crate::gate;
use crate::requests::Case;
use crate::sessions::Live;

/// `act` runs only if the gate lets it, and gives what to record and what to tell the asker.
pub async fn ask<T, Acting: Future<Output = (Outcome, Result<T>)>>(
    daemon: &Arc<Daemon>,
    live: &Arc<Live>,
    case: Case,
    asker: &Connection,
    turn: MutexGuard<'_, ()>,
    act: impl FnOnce(Decision) -> Acting,
) -> Result<T> {
    let wish = case.question.action.describe(live.dossier.session.home.as_path());
    let hear = |Answer { decision, .. }| async move {
        if !decision.lets_through() {
            return (None, Err(Error::msg(decision.explain(&wish))));
        }
        let (outcome, result) = act(decision).await;
        (Some(outcome), result)
    };
    stand_in(daemon, live, case, asker, turn, hear).await?
}

/// `hear` gets every answer, and gives the outcome of one that lets the call through.
pub async fn stand_in<T, Hearing: Future<Output = (Option<Outcome>, T)>>(
    daemon: &Arc<Daemon>,
    live: &Arc<Live>,
    case: Case,
    asker: &Connection,
    turn: MutexGuard<'_, ()>,
    hear: impl FnOnce(Answer) -> Hearing,
) -> Result<T> {
    let (ours, gates) = UnixStream::pair()?;
    let gates = asker.beside(gates);
    let warden = async {
        // Owned here, so that the gate sees a hang-up when this ends.
        let ours = ours;
        let answer: Answer = tokio::select! {
            answer = wire::receive_async(&ours, wire::LARGE) => answer?.0,
            () = asker.hang_up() => bail!("the asker has gone"),
        };
        let (outcome, result) = hear(answer).await;
        if let Some(outcome) = outcome {
            wire::send_async(&ours, &outcome, &[]).await?;
        }
        Ok(result)
    };
    tokio::join!(gate::ask(daemon, live.clone(), case, &gates, turn), warden).1
}
