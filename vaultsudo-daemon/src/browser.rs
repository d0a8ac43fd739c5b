//! A page for the user's browser: asked for inside a session, and opened by `vaultsudo-run` outside.

use std::os::unix::fs::symlink;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::UnixStream;
use tokio::sync::broadcast;
use vaultsudo_common::layout::OPENER;
use vaultsudo_common::page::Page;
use vaultsudo_common::request::{Process, Question};
use vaultsudo_common::warden::{Answer, Outcome};
use vaultsudo_common::{Action, wire};

use crate::daemon::{Daemon, Guest};
use crate::door::Connection;
use crate::gate;
use crate::peer::Peer;
use crate::requests::Case;

/// Puts `vaultsudo` where sessions find it as their `xdg-open`.
pub fn install(daemon: &Daemon) -> Result<()> {
    let folder = daemon.layout.stand_ins();
    crate::folders::make_own(&folder, 0o755)?;
    let _ = std::fs::remove_file(folder.join(OPENER));
    symlink(daemon.programs.join("vaultsudo"), folder.join(OPENER))
        .with_context(|| format!("cannot make a link in {}", folder.display()))
}

/// The approved pages of a session, if the peer is its `vaultsudo-run`.
pub fn pages(daemon: &Daemon, peer: &Peer, session: &str) -> Option<broadcast::Receiver<Page>> {
    let live = daemon.sessions.get(session)?;
    (live.dossier.client == peer.process.identity).then(|| live.pages.subscribe())
}

/// The asker is the agent, whose word on the outcome is worth nothing. So the daemon itself takes
/// the warden's place at the gate.
pub async fn browse(
    daemon: &Arc<Daemon>,
    guest: &Guest,
    asker: &Connection,
    page: Page,
    processes: Vec<Process>,
) -> Result<()> {
    let party = &guest.peer.party;
    let live = daemon.sessions.of(party).filter(|live| live.is_seen_by(party));
    let live = live.context("only a process inside a session needs to ask for a page")?;
    let turn = guest.seat.turn().await;
    let action = Action::Browse { page: page.clone() };
    let wish = action.describe(live.dossier.session.home.as_path());
    let rule = live.policy(daemon.rulebook.refresh()).await?.judge(&action).citation();
    let case = Case::new(&live, Question::new(action, rule, processes));

    let (ours, gates) = UnixStream::pair()?;
    let gates = asker.beside(gates);
    let act = async {
        // Owned here, so that the gate sees a hang-up when this ends.
        let ours = ours;
        let answer: Answer = tokio::select! {
            answer = wire::receive_async(&ours, wire::LARGE) => answer?.0,
            () = asker.hang_up() => bail!("the asker has gone"),
        };
        ensure!(answer.decision.lets_through(), answer.decision.explain(&wish));
        let is_sent = live.pages.send(page).is_ok();
        let outcome = if is_sent { Outcome::Done } else { Outcome::Unused };
        wire::send_async(&ours, &outcome, &[]).await?;
        ensure!(is_sent, "vaultsudo-run is not listening, so nothing was opened. Try again.");
        Ok(())
    };
    tokio::join!(gate::ask(daemon, live.clone(), case, &gates, turn), act).1
}
