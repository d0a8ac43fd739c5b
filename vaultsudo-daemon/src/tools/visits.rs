//! Callers outside any session. Those of one user, workspace and scope share a visit, which holds
//! their requests and grants as a session would. It has no processes, no walls and no file.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Error, Result};
use vaultsudo_common::record::Event;
use vaultsudo_common::session::{Account, Places, Session};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::tool::Outside;
use vaultsudo_policy::Shelf;

use super::scopes::{self, Scopes};
use crate::daemon::Daemon;
use crate::grants::uses;
use crate::layers::{self, Layers};
use crate::peer::Peer;
use crate::process::{Identity, Process};
use crate::sessions::{self, Dossier, Live};
use crate::{alarm, gate, id, limits, places, throttle, view};

/// Each with the name of its scope.
#[derive(Default)]
pub struct Visits(Mutex<Vec<(Arc<Live>, Option<String>)>>);

pub struct Visitors {
    /// Those that are connected, oldest first.
    pub present: Vec<Identity>,
    last_left: BootTime,
}

/// Keeps its visit going until dropped.
pub struct Visitor {
    pub live: Arc<Live>,
    identity: Identity,
}

pub async fn arrive(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    gid: u32,
    outside: Outside,
) -> Result<Visitor> {
    let Outside { home, workspace, scope } = outside;
    [&home].into_iter().chain(&workspace).try_for_each(places::check_spelling)?;
    let user = Account { uid: peer.party.uid, gid, groups: peer.groups.clone() };
    let (places, layers) = view::survey(&peer.process, &user, {
        let daemon = daemon.clone();
        move |view| {
            let places =
                view.places(&home, workspace.as_ref(), &daemon.layout, &daemon.programs)?;
            Ok((places.clone(), Layers::first(&Shelf::read(view, &places))?))
        }
    })
    .await?;

    let is_ours = |(live, name): &&(Arc<Live>, Option<String>)| {
        live.dossier.user.uid == user.uid && live.dossier.places == places && *name == scope
    };
    let known = daemon.visits.0.lock().unwrap().iter().find(is_ours).map(|(live, _)| live.clone());
    let is_new = known.is_none();
    let live = known.map_or_else(|| begin(daemon, peer, user, places, scope.clone()), Ok)?;
    live.current.layers.send_replace(Arc::new(layers));
    let visitor = Visitor { live: live.clone(), identity: peer.process.identity };
    visitors(&live, |all| all.present.push(visitor.identity));
    if is_new {
        let (session, policy) = (live.dossier.session.clone(), gate::policy_hash(daemon, &live));
        let started = Event::VisitStarted { session, policy };
        let weight = throttle::weight(started.clone());
        daemon.recorder.queue([live.entry(started)]);
        daemon.throttles.admit_launch(peer.party.uid, weight).await;
    }
    let policy = live.policy(daemon.rulebook.refresh()).await?;
    let scope = scope.map(|name| policy.scope(&name)).transpose().map_err(Error::msg)?;
    *live.tools.scopes.lock().unwrap() = Scopes::starting_with(scope);
    if is_new {
        scopes::record_first(daemon, &live);
    }
    Ok(visitor)
}

fn begin(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    user: Account,
    places: Places,
    scope: Option<String>,
) -> Result<Arc<Live>> {
    make_room(daemon, user.uid)?;
    let id = format!("out-{}", id::session(|_| false));
    let mut live = Live::new(Dossier {
        version: sessions::VERSION,
        // It is never made.
        cgroup: daemon.cgroups.place(&Process::open(std::process::id(), None)?, &id)?,
        session: Session {
            id,
            uid: user.uid,
            parent: None,
            rights: None,
            command: Vec::new(),
            workspace: places.workspace.clone(),
            home: places.home.clone(),
            profile: None,
            untrusted_rules: 0,
            timeout_ms: *limits::TIMEOUT_MS.end(),
            observe: false,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        },
        drill: false,
        user,
        places,
        supervisor_token: id::token(),
        gateway_token: id::token(),
        client: peer.process.identity,
        keeper: None,
        heritage: Default::default(),
        sibling: None,
    });
    live.tools.visitors =
        Some(Mutex::new(Visitors { present: Vec::new(), last_left: BootTime::now() }));
    let live = Arc::new(live);
    daemon.visits.0.lock().unwrap().push((live.clone(), scope));
    tokio::spawn(end_when_idle(daemon.clone(), live.clone()));
    Ok(live)
}

fn make_room(daemon: &Daemon, uid: u32) -> Result<()> {
    let mut own = all(daemon);
    own.retain(|live| live.dossier.user.uid == uid);
    if own.len() >= limits::VISITS_PER_USER {
        let idle = own.iter().filter_map(|live| Some((idle_since(live)?, live)));
        let (_, oldest) = idle.min_by_key(|(since, _)| *since).context(
            "you are checking tool calls in too many workspaces at once. End some of them.",
        )?;
        end(daemon, oldest);
    }
    Ok(())
}

async fn end_when_idle(daemon: Arc<Daemon>, live: Arc<Live>) {
    let id = live.dossier.session.id.clone();
    // One that made room for another is not kept in memory until then.
    drop(live);
    let find = || all(&daemon).into_iter().find(|live| live.dossier.session.id == id);
    while let Some(live) = find() {
        let until = idle_since(&live).unwrap_or_else(BootTime::now).plus(limits::VISIT_IDLE);
        if until.has_passed() {
            return end(&daemon, &live);
        }
        drop(live);
        if alarm::until(until).await.is_err() {
            tokio::time::sleep(limits::VISIT_IDLE).await;
        }
    }
}

/// For a daemon that stops.
pub fn end_all(daemon: &Daemon) {
    all(daemon).iter().for_each(|live| end(daemon, live));
}

fn end(daemon: &Daemon, live: &Arc<Live>) {
    let id = &live.dossier.session.id;
    daemon.visits.0.lock().unwrap().retain(|(other, _)| !Arc::ptr_eq(other, live));
    live.end(None);
    daemon.requests.end_session(live);
    daemon.grants.end_session(id);
    uses::flush(&daemon.recorder, live);
    super::flush(&daemon.recorder, live);
    daemon.recorder.queue([live.entry(Event::SessionEnded { killed_by: None })]);
    let _ = std::fs::remove_file(layers::path(&daemon.layout, id));
}

fn all(daemon: &Daemon) -> Vec<Arc<Live>> {
    daemon.visits.0.lock().unwrap().iter().map(|(live, _)| live.clone()).collect()
}

fn idle_since(live: &Live) -> Option<BootTime> {
    visitors(live, |all| all.present.is_empty().then_some(all.last_left))
}

fn visitors<T>(live: &Live, look: impl FnOnce(&mut Visitors) -> T) -> T {
    look(&mut live.tools.visitors.as_ref().expect("it is a visit").lock().unwrap())
}

impl Drop for Visitor {
    fn drop(&mut self) {
        visitors(&self.live, |all| {
            let place = all.present.iter().position(|it| *it == self.identity);
            all.present.remove(place.expect("it has arrived"));
            all.last_left = BootTime::now();
        });
    }
}
