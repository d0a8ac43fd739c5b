//! A page for the user's browser: asked for inside a session, and opened by `vaultsudo-run` outside.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::sync::broadcast;
use vaultsudo_common::Action;
use vaultsudo_common::page::Page;
use vaultsudo_common::request::{Process, Question};
use vaultsudo_common::warden::Outcome;

use crate::daemon::{Daemon, Guest};
use crate::deputy;
use crate::door::Connection;
use crate::peer::Peer;
use crate::requests::Case;

/// The approved pages of a session, if the peer is its `vaultsudo-run`.
pub fn pages(daemon: &Daemon, peer: &Peer, session: &str) -> Option<broadcast::Receiver<Page>> {
    let live = daemon.sessions.get(session)?;
    (live.dossier.client == peer.process.identity).then(|| live.pages.subscribe())
}

pub async fn browse(
    daemon: &Arc<Daemon>,
    guest: &Guest,
    asker: &Connection,
    page: Page,
    processes: Vec<Process>,
) -> Result<()> {
    let live = daemon.sessions.own(&guest.peer.party);
    let live = live.context("only a process inside a session needs to ask for a page")?;
    let turn = guest.seat.turn().await;
    let action = Action::Browse { page: page.clone() };
    let rule = live.policy(daemon.rulebook.refresh()).await?.judge(&action).citation();
    let case = Case::new(&live, Question::new(action, rule, processes));

    let act = |_| async {
        match live.pages.send(page) {
            Ok(_) => (Outcome::Done, Ok(())),
            Err(_) => {
                let cause = "vaultsudo-run is not listening, so nothing was opened. Try again.";
                (Outcome::Unused, Err(anyhow!(cause)))
            }
        }
    };
    deputy::ask(daemon, &live, case, asker, turn, act).await
}
