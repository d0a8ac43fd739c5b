//! A session's scope. Its patterns are copied when it is set, so that no edit of a file widens it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_common::disk::optional;
use vaultsudo_common::durable;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;
use vaultsudo_common::rule::Citation;
use vaultsudo_common::tool::{Name, ScopeInUse, TaskScope};
use vaultsudo_policy::Fence;

use crate::daemon::Daemon;
use crate::peer::{Party, Peer};
use crate::sessions::Live;
use crate::{authority, folders};

const VERSION: u32 = 1;

#[derive(Clone, Default)]
pub struct Scopes {
    /// The name of the one that the session began with.
    first: Option<String>,
    current: Option<Arc<Fence>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    first: Option<String>,
    current: Option<TaskScope>,
}

impl Scopes {
    pub fn starting_with(scope: Option<TaskScope>) -> Self {
        Self::new(scope.as_ref().map(|scope| scope.name.clone()), scope)
    }

    fn new(first: Option<String>, current: Option<TaskScope>) -> Self {
        Self { first, current: current.map(|scope| Arc::new(Fence::new(scope))) }
    }

    pub fn load(layout: &Layout, session: &str) -> Result<Self> {
        let Some(text) = optional(fs::read(path(layout, session)))? else {
            return Ok(Self::default());
        };
        let Stored { version, first, current } = serde_json::from_slice(&text)?;
        ensure!(version == VERSION, "version {version} is unknown");
        Ok(Self::new(first, current))
    }

    /// The next daemon must not find the session unlimited.
    fn save(&self, layout: &Layout, session: &str) -> Result<()> {
        let stored = Stored { version: VERSION, first: self.first.clone(), current: self.scope() };
        durable::save(&path(layout, session), &stored)
            .map(drop)
            .context("cannot keep a copy of the scope")
    }

    fn scope(&self) -> Option<TaskScope> {
        self.current.as_ref().map(|fence| fence.scope.clone())
    }
}

pub fn path(layout: &Layout, session: &str) -> PathBuf {
    folders::layers(layout).join(session).with_extension("scope")
}

/// For a launch. With no scope, it costs nothing.
pub fn begin(daemon: &Daemon, live: &Live, scope: Option<TaskScope>) -> Result<()> {
    if scope.is_some() {
        let scopes = Scopes::starting_with(scope);
        scopes.save(&daemon.layout, &live.dossier.session.id)?;
        *live.tools.scopes.lock().unwrap() = scopes;
    }
    Ok(())
}

/// Follows the record of a session's start.
pub fn record_first(daemon: &Daemon, live: &Live) {
    if let scope @ Some(_) = live.tools.scopes.lock().unwrap().scope() {
        daemon
            .recorder
            .queue([live.entry(Event::ScopeSet { scope, by: live.dossier.session.uid })]);
    }
}

/// An elevated command is held to the scope of the session that asked for it.
fn of(daemon: &Daemon, live: &Live) -> Scopes {
    match live.dossier.session.parent.as_ref().and_then(|id| daemon.sessions.get(id)) {
        Some(parent) => of(daemon, &parent),
        None => live.tools.scopes.lock().unwrap().clone(),
    }
}

/// Those of the first scope and the current one.
pub fn names(daemon: &Daemon, live: &Live) -> (Option<String>, Option<String>) {
    let Scopes { first, current } = of(daemon, live);
    (first, current.map(|fence| fence.scope.name.clone()))
}

pub fn objection(daemon: &Daemon, live: &Live, name: &Name) -> Option<Citation> {
    of(daemon, live).current.filter(|fence| !fence.admits(name)).map(|fence| fence.citation())
}

pub fn in_use(daemon: &Daemon, party: &Party) -> Vec<ScopeInUse> {
    let with_scope = |session: String| {
        let scope = of(daemon, &*daemon.sessions.get(&session)?).scope()?;
        Some(ScopeInUse { session, scope })
    };
    daemon.sessions.list(party).into_iter().filter_map(|session| with_scope(session.id)).collect()
}

pub async fn change(
    daemon: &Daemon,
    peer: &Peer,
    session: &str,
    name: Option<String>,
) -> Result<()> {
    authority::keep_sessions_out(daemon, peer, "change a session's scope").await?;
    let live = daemon.sessions.find(&peer.party, session)?;
    if let Some(parent) = &live.dossier.session.parent {
        anyhow::bail!("that session has the scope of session {parent}. Change it there.");
    }
    let policy = live.policy(daemon.rulebook.refresh()).await?;
    let scope = name.map(|name| policy.scope(&name)).transpose().map_err(Error::msg)?;
    let set = Event::ScopeSet { scope: scope.clone(), by: peer.party.uid };
    let recorded = daemon.recorder.queue([live.entry(set)]).durable().await;
    recorded.map_err(Error::msg).context("the scope stays, since its change cannot be recorded")?;
    ensure!(live.is_running(), "that session has ended");
    let mut scopes = live.tools.scopes.lock().unwrap();
    let changed = Scopes::new(scopes.first.clone(), scope);
    changed.save(&daemon.layout, session)?;
    *scopes = changed;
    Ok(())
}
