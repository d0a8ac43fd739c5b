//! The dialog that appears by itself, in the login session of `vaultsudo-run`.

use std::sync::Arc;

use anyhow::Result;
use vaultsudo_common::request::{Approver, Channel, Decision, Proof};

use crate::daemon::Daemon;
use crate::polkit::{self, Response};
use crate::requests::Pending;
use crate::{authority, bus};

pub async fn raise(daemon: Arc<Daemon>, pending: Arc<Pending>) {
    // polkit authorises root without asking, which would approve all that a root session wants.
    if pending.uid() == 0 || pending.live.dossier.drill || !polkit::fits_a_dialog(&pending) {
        return;
    }
    // One dialog at a time for each user, since failed ones count towards locking the account.
    let Some(seat) = daemon.dialogs.take(pending.uid()) else { return };
    let _turn = tokio::select! {
        biased;
        _ = pending.closed() => return,
        turn = seat.turn() => turn,
    };
    if let Err(error) = show(&daemon, &pending).await {
        let id = &pending.id;
        daemon.journal.warn(format!("no dialog for request {id}, which stays open: {error:#}"));
    }
}

async fn show(daemon: &Arc<Daemon>, pending: &Arc<Pending>) -> Result<()> {
    let Some(polkit) = bus::polkit(daemon).await? else { return Ok(()) };
    let by = Approver { uid: pending.uid(), via: Channel::Prompt, proof: Proof::Polkit };
    let client = pending.live.dossier.client;
    match polkit.ask(by.uid, client, pending, std::future::pending()).await? {
        // If it does not take effect, the chain and the agent are told why.
        Response::Authorised => drop(authority::grant(daemon, pending, by).await),
        Response::Refused => {
            daemon.requests.decide(pending, Decision::Denied { by, note: None });
        }
        Response::NoAgent | Response::Withdrawn => {}
    }
    Ok(())
}
