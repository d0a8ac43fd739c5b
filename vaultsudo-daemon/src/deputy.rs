//! For what the agent asks of the daemon itself. Its word on the outcome is worth nothing, so the
//! daemon takes the warden's place at the gate.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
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
    let (ours, gates) = UnixStream::pair()?;
    let gates = asker.beside(gates);
    let warden = async {
        // Owned here, so that the gate sees a hang-up when this ends.
        let ours = ours;
        let answer: Answer = tokio::select! {
            answer = wire::receive_async(&ours, wire::LARGE) => answer?.0,
            () = asker.hang_up() => bail!("the asker has gone"),
        };
        ensure!(answer.decision.lets_through(), answer.decision.explain(&wish));
        let (outcome, result) = act(answer.decision).await;
        wire::send_async(&ours, &outcome, &[]).await?;
        result
    };
    tokio::join!(gate::ask(daemon, live.clone(), case, &gates, turn), warden).1
}
