//! What a person outside sees of the sentinel, and may undo.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::watch;
use vaultsudo_common::record::Event;
use vaultsudo_common::sentinel::{Listed, Reading, Restraint};
use vaultsudo_common::session::Session;
use vaultsudo_common::time::BootTime;

use super::{State, parent, settings, update};
use crate::authority::{confirm, keep_sessions_out};
use crate::daemon::Daemon;
use crate::peer::{Party, Peer};
use crate::polkit;
use crate::sessions::Live;

pub fn listed(daemon: &Daemon, party: &Party, session: Session) -> Listed {
    let live = daemon.sessions.get(&session.id).filter(|_| !party.is_inside());
    let level = live.as_ref().map(|live| live.sentinel.state.lock().unwrap().trajectory.level);
    let frozen = live.map(|live| live.sentinel.restraint().frozen);
    Listed { session, level, frozen }
}

/// Starts with the restraint in force, unless the sentinel has never had anything on the session.
pub fn follow(daemon: &Daemon, party: &Party, id: &str) -> Option<watch::Receiver<Restraint>> {
    let live = daemon.sessions.get(id).filter(|_| !party.is_inside())?;
    let mut restraints = live.sentinel.restraint.subscribe();
    if *live.sentinel.state.lock().unwrap() != State::default() {
        restraints.mark_changed();
    }
    Some(restraints)
}

pub async fn next(restraints: &mut Option<watch::Receiver<Restraint>>) -> Option<Restraint> {
    let restraints = restraints.as_mut()?;
    restraints.changed().await.ok()?;
    Some(*restraints.borrow())
}

/// Of one session, or of all that the peer sees.
pub async fn readings(daemon: &Daemon, peer: &Peer, id: Option<&str>) -> Result<Vec<Reading>> {
    keep_sessions_out(daemon, peer, "read a session's trajectory").await?;
    let all = || daemon.sessions.list(&peer.party).into_iter().map(|session| session.id).collect();
    let ids: Vec<String> = id.map_or_else(all, |id| vec![id.into()]);
    ids.iter().map(|id| Ok(reading(daemon, &*daemon.sessions.find(&peer.party, id)?))).collect()
}

fn reading(daemon: &Daemon, live: &Live) -> Reading {
    let (settings, session) = (settings(daemon, live), &live.dossier.session);
    let trajectory = live.sentinel.state.lock().unwrap().trajectory.clone();
    Reading {
        session: session.id.clone(),
        score: trajectory.score,
        level: trajectory.level,
        turn: trajectory.turn,
        violations: trajectory.violations(BootTime::now().as_millis(), &settings),
        violation_limit: settings.get("violations").whole() as usize,
        frozen: live.sentinel.restraint().frozen,
        observe: session.observe,
        signals: trajectory.signals.into(),
    }
}

pub async fn reset(daemon: &Arc<Daemon>, peer: &Peer, id: &str) -> Result<()> {
    keep_sessions_out(daemon, peer, "reset a session's score").await?;
    let (live, by) = (daemon.sessions.find(&peer.party, id)?, Some(peer.party.uid));
    authenticate(daemon, peer, &format!("Reset the score of session {id}")).await?;
    let from = live.sentinel.state.lock().unwrap().trajectory.score;
    record(daemon, &live, Event::ScoreReset { from, by }).await?;
    update(daemon, &live, |state, now, settings| {
        Vec::from_iter(state.trajectory.reset(now, settings))
    });
    Ok(())
}

pub async fn resume(daemon: &Arc<Daemon>, peer: &Peer, id: &str) -> Result<()> {
    keep_sessions_out(daemon, peer, "resume a frozen session").await?;
    let live = daemon.sessions.find(&peer.party, id)?;
    ensure!(live.sentinel.restraint().frozen, "session {id} is not frozen, so it runs already");
    let live = parent(daemon, &live).filter(|it| it.sentinel.restraint().frozen).unwrap_or(live);
    let id = &live.dossier.session.id;
    authenticate(daemon, peer, &format!("Resume the frozen session {id}")).await?;
    record(daemon, &live, Event::Resumed { by: peer.party.uid }).await?;
    update(daemon, &live, |state, now, _| {
        state.trajectory.resume(now);
        Vec::new()
    });
    Ok(())
}

/// Both give an agent something back, so they take what an approval takes.
async fn authenticate(daemon: &Arc<Daemon>, peer: &Peer, summary: &str) -> Result<()> {
    confirm(daemon, peer, polkit::RESTORE, summary).await.map(drop)
}

async fn record(daemon: &Daemon, live: &Live, event: Event) -> Result<()> {
    let written = daemon.recorder.queue([live.entry(event)]).durable().await;
    written.map_err(|cause| anyhow!("that could not be recorded, so nothing has changed: {cause}"))
}
