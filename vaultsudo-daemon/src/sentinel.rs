//! Keeps each session's trajectory, and acts on it. [`signals`] and [`tools`] say what counts, [`switch`] freezes,
//! and [`operator`] has what a person may do about either.

pub mod operator;
mod pace;
pub mod signals;
mod store;
mod switch;
pub mod tools;

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use vaultsudo_common::Digest;
use vaultsudo_common::grant::Grant;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::sentinel::{Level, Restraint};
use vaultsudo_common::time::BootTime;
use vaultsudo_policy::sentinel::{Settings, Trajectory, restriction};
use vaultsudo_policy::stack;

pub use self::store::forget;
use crate::daemon::Daemon;
use crate::process::Process;
use crate::sessions::Live;
use crate::{alarm, throttle};

/// One session's.
#[derive(Default)]
pub struct Sentinel {
    state: Mutex<State>,
    pub restraint: watch::Sender<Restraint>,
    /// With the stamp of the rules that they come from.
    settings: Mutex<Option<(Digest, Arc<Settings>)>>,
    pace: Mutex<pace::Pace>,
    stirred: Notify,
}

/// What outlasts the daemon.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    trajectory: Trajectory,
    /// The grants that the kill switch took from this session.
    withheld: Vec<String>,
}

impl Sentinel {
    pub fn restraint(&self) -> Restraint {
        *self.restraint.borrow()
    }

    pub fn withholds(&self, grant: &Grant) -> bool {
        self.restraint().suspended || self.state.lock().unwrap().withheld.contains(&grant.id)
    }

    /// The answer to any question, while nobody may be asked.
    pub fn refusal(&self) -> Option<Decision> {
        let Restraint { restricted, frozen, .. } = self.restraint();
        (restricted || frozen).then(|| Decision::Never { rule: restriction() })
    }
}

pub fn settings(daemon: &Daemon, live: &Live) -> Arc<Settings> {
    let (edition, layers) =
        (daemon.rulebook.follow().borrow().clone(), live.current.layers.borrow());
    let (stamp, mut known) = (layers.stamp(&edition), live.sentinel.settings.lock().unwrap());
    known.take_if(|(known, _)| *known != stamp);
    let read = || (stamp, Arc::new(Settings::of(&stack(&edition.rules, None, &layers.lower))));
    known.get_or_insert_with(read).1.clone()
}

/// The one way to change a session's state: it is recorded, saved and in force when this returns.
fn update(
    daemon: &Daemon,
    live: &Live,
    change: impl FnOnce(&mut State, u64, &Settings) -> Vec<Event>,
) {
    if !live.is_running() {
        return;
    }
    let (now, settings) = (BootTime::now().as_millis(), settings(daemon, live));
    let mut state = live.sentinel.state.lock().unwrap();
    let before = state.clone();
    let mut events = state.trajectory.advance(now, &settings);
    events.extend(change(&mut state, now, &settings));
    // Reports cost an agent nothing, so their signals must not be a way to fill the disk.
    let affords = |it: &Event| {
        daemon.throttles.affords_activity(live.dossier.session.uid, throttle::weight(it.clone()))
    };
    events.retain(|event| !matches!(event, Event::Signal(_)) || affords(event));
    if !events.is_empty() {
        daemon.recorder.queue(events.into_iter().map(|event| live.entry(event)));
    }
    if *state != before {
        store::save(daemon, live, &state);
        drop(state);
        enforce(daemon, live);
    }
}

fn enforce(daemon: &Daemon, live: &Live) {
    let Trajectory { level, frozen, .. } = live.sentinel.state.lock().unwrap().trajectory;
    let frozen = frozen || parent(daemon, live).is_some_and(|it| it.sentinel.restraint().frozen);
    let level = if live.dossier.session.observe { Level::Calm } else { level };
    let (suspended, restricted) = (frozen || level >= Level::High, level == Level::Critical);
    let (old, new) = (live.sentinel.restraint(), Restraint { suspended, restricted, frozen });
    live.sentinel.stirred.notify_one();
    if old == new {
        return;
    }
    live.sentinel.restraint.send_replace(new);
    if old.frozen != frozen {
        switch::apply(daemon, live, frozen);
        daemon.sessions.children(live).for_each(|child| enforce(daemon, &child));
    }
    if let Some(refusal) = live.sentinel.refusal() {
        for pending in daemon.requests.all().iter().filter(|it| std::ptr::eq(&*it.live, live)) {
            daemon.requests.decide(pending, refusal.clone());
        }
    }
}

/// Takes up what an earlier daemon knew. All states come first, since a child follows its parent.
pub fn adopt(daemon: &Daemon) {
    let mut all = daemon.sessions.all();
    all.retain(|live| live.dossier.cgroup.path().exists());
    for live in &all {
        *live.sentinel.state.lock().unwrap() = store::load(daemon, live).unwrap_or_default();
    }
    for live in &all {
        enforce(daemon, live);
        // That daemon may have ended between saving a resumption and carrying it out.
        if !live.sentinel.restraint().frozen {
            let _ = live.dossier.cgroup.freeze(false);
        }
    }
}

/// Gives a child session its share of its parent's score, and none of the grants that that has lost.
pub fn inherit(daemon: &Daemon, live: &Live) {
    let Some(parent) = parent(daemon, live) else { return };
    let State { trajectory, withheld } = parent.sentinel.state.lock().unwrap().clone();
    update(daemon, live, |state, now, settings| {
        state.withheld = withheld;
        state.trajectory.inherit((&parent.dossier.session.id, &trajectory), now, settings)
    });
    enforce(daemon, live);
}

fn parent(daemon: &Daemon, live: &Live) -> Option<Arc<Live>> {
    daemon.sessions.get(live.dossier.session.parent.as_ref()?)
}

/// Lets the turns pass. It never returns, and costs nothing before the first signal.
pub async fn keep_current(daemon: &Daemon, live: &Live) {
    live.sentinel.stirred.notified().await;
    let (mut editions, mut layers) = (daemon.rulebook.follow(), live.current.layers.subscribe());
    loop {
        update(daemon, live, |_, _, _| Vec::new());
        let settings = settings(daemon, live);
        let due = live.sentinel.state.lock().unwrap().trajectory.due(&settings);
        tokio::select! {
            () = live.sentinel.stirred.notified() => {}
            _ = editions.changed() => {}
            _ = layers.changed() => {}
            () = sleep_until(due.filter(|_| live.is_running())) => {}
            // The init, which would end the session with its client, is frozen too.
            () = client_ended(live), if live.sentinel.restraint().frozen && live.is_running() => {
                live.end(None);
            }
        }
    }
}

async fn sleep_until(due: Option<u64>) {
    let Some(due) = due else { return pending().await };
    let wait = Duration::from_millis(due.saturating_sub(BootTime::now().as_millis()));
    if alarm::until(BootTime::after(wait)).await.is_err() {
        tokio::time::sleep(wait).await;
    }
}

async fn client_ended(live: &Live) {
    if let Some(client) = Process::find(live.dossier.client) {
        client.ended().await;
    }
}
