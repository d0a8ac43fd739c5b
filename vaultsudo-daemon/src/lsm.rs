//! The LSM wall's life: from the daemon's start, and for each session from launch to its end.

mod bounds;
mod programs;
mod reports;
pub mod tickets;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;
use vaultsudo_common::Digest;
use vaultsudo_common::kernel::lsm::{SessionKey, Terms};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::{AGENT, SUPERVISOR};
use vaultsudo_common::time::BootTime;
use vaultsudo_hooks::{Entry, Lsm};

pub use self::reports::collect;
use crate::daemon::{self, Daemon};
use crate::limits;
use crate::process::Process;
use crate::sessions::Live;

pub const NAME: &str = "lsm";
/// How often a session's losses are recorded, and its lapsed tickets cleared away.
const TICK: Duration = Duration::from_secs(2);
/// How soon entries that could not be made are tried again. `never` programs are looked for as
/// often, since an upgrade gives one a new inode.
const RENEWAL: Duration = Duration::from_secs(30);
/// How long a launch waits for that search.
const FIRST_SEARCH: Duration = Duration::from_secs(5);

type Shared = Arc<Mutex<Lsm>>;

/// Empty until the programs have been tried.
#[derive(Default)]
pub struct Wall(watch::Sender<Option<Result<Shared, String>>>);

/// What the wall keeps for one session.
#[derive(Default)]
pub struct Ward {
    bounds: Freshness,
    programs: Arc<Freshness>,
    tickets: Mutex<tickets::Holders>,
    lost: Mutex<u64>,
}

/// The rules that some of the kernel's entries follow, and when to make them again regardless.
#[derive(Default)]
struct Freshness(Mutex<Option<(Digest, Option<Instant>)>>);

impl Freshness {
    fn holds_for(&self, rules: Digest) -> bool {
        let is_ahead = |renewal| Instant::now() < renewal;
        self.0.lock().unwrap().is_some_and(|(known, at)| known == rules && at.is_none_or(is_ahead))
    }

    fn set(&self, rules: Digest, needs_renewal: bool) {
        *self.0.lock().unwrap() = Some((rules, needs_renewal.then(|| Instant::now() + RENEWAL)));
    }
}

impl Wall {
    /// The wall for a new session, or why it is off.
    pub async fn proven(&self) -> Result<Shared, String> {
        let lsm = self.get().await?;
        let fault = lsm.lock().unwrap().fault();
        fault.map_or(Ok(lsm), Err)
    }

    async fn get(&self) -> Result<Shared, String> {
        let mut state = self.0.subscribe();
        let tried = state.wait_for(Option::is_some).await.expect("the sender is here");
        tried.clone().expect("waited for")
    }

    async fn around(&self, live: &Live) -> Option<Shared> {
        self.get().await.ok().filter(|lsm| lsm.lock().unwrap().is_attached(key(live)))
    }
}

pub async fn stop(daemon: &Daemon) {
    // The loader must be done with the pins.
    let _ = daemon.lsm.get().await;
    if !daemon.sessions.all().iter().any(|live| is_walled(live)) {
        Lsm::unpin(daemon.cgroups.name());
    }
}

fn is_walled(live: &Live) -> bool {
    Lsm::surrounds(&live.dossier.cgroup.path().join(SUPERVISOR))
}

/// What to tell the user of a session whose wall an earlier daemon raised, with maps that this one
/// does not have. Its allowed work goes on, so it is not ended.
pub async fn out_of_reach(daemon: &Daemon, live: &Live) -> Option<String> {
    if daemon.lsm.around(live).await.is_some() || !is_walled(live) {
        return None;
    }
    let cause = daemon.lsm.get().await.err();
    Some(format!(
        "the kernel will refuse approved deletes, renames and connections in session {}, because \
         this daemon cannot reach its LSM wall: {}. End that session, and start it again.",
        live.dossier.session.id,
        cause.as_deref().unwrap_or("its maps are of another version, or were unpinned")
    ))
}

fn key(live: &Live) -> SessionKey {
    *Digest::of(live.dossier.session.id.as_bytes()).0.first_chunk().expect("a digest is longer")
}

/// Loads the programs on another thread, so that the daemon's start does not wait for them.
pub async fn serve(daemon: Arc<Daemon>) {
    let tried = load(&daemon).await.map_err(|error| format!("{error:#}"));
    daemon.lsm.0.send_replace(Some(tried.clone()));
    if let Ok(lsm) = tried
        && let Err(error) = reports::follow(&daemon, &lsm).await
    {
        daemon.journal.warn(format!("the LSM wall's refusals will be recorded late: {error}"));
    }
}

async fn load(daemon: &Daemon) -> Result<Shared> {
    let (name, cgroup) = (daemon.cgroups.name().to_owned(), daemon.cgroups.for_trial()?);
    let folder = daemon.layout.private().join("trial");
    let mut lsm =
        tokio::task::spawn_blocking(move || Lsm::start(&name, &cgroup, &folder)).await??;
    daemon::relay_log(lsm.take_log().expect("nobody has taken it"))?;
    Ok(Arc::new(Mutex::new(lsm)))
}

/// Puts the wall around a session whose cgroups are still empty. The inner error says why the
/// session will run without it, and the outer one why it cannot start.
pub async fn raise(daemon: &Daemon, live: &Live) -> Result<Result<(), String>> {
    let lsm = match daemon.lsm.proven().await {
        Ok(lsm) => lsm,
        Err(cause) => return Ok(Err(cause)),
    };
    if let Err(error) = bounds::enter(daemon, live, &lsm) {
        return Ok(Err(format!("{error:#}")));
    }
    for role in [AGENT, SUPERVISOR] {
        let cgroup = live.dossier.cgroup.path().join(role);
        let attached = lsm.lock().unwrap().attach(key(live), &cgroup, role == SUPERVISOR);
        attached
            .with_context(|| format!("cannot attach the LSM programs to {}", cgroup.display()))?;
    }
    let search = tokio::time::timeout(FIRST_SEARCH, programs::enter(daemon, live, &lsm)).await;
    warn(daemon, live, search.context("a folder of programs is slow to answer").and_then(|it| it));
    Ok(Ok(()))
}

/// Brings the kernel's entries up to date. It comes before the supervisor gets new rules, but a
/// file system that hangs must not keep those back.
pub async fn refresh(daemon: &Daemon, live: &Live) {
    let refresh = async {
        let Some(lsm) = daemon.lsm.around(live).await else { return };
        if !live.ward.bounds.holds_for(stamp(daemon, live)) {
            warn(daemon, live, bounds::enter(daemon, live, &lsm));
        }
        warn(daemon, live, programs::enter(daemon, live, &lsm).await);
    };
    let _ = tokio::time::timeout(limits::SLOW_DISK, refresh).await;
}

fn warn(daemon: &Daemon, live: &Live, entered: Result<()>) {
    if let Err(error) = entered
        && Process::find(live.dossier.client).is_some()
    {
        let id = &live.dossier.session.id;
        daemon.journal.warn(format!("the LSM wall of session {id} is out of date: {error:#}"));
    }
}

/// Stands for the session's rules as they are now.
fn stamp(daemon: &Daemon, live: &Live) -> Digest {
    live.current.layers.borrow().stamp(&daemon.rulebook.follow().borrow())
}

fn rules(daemon: &Daemon, live: &Live) -> Result<Vec<Rule>> {
    let base = daemon.rulebook.follow().borrow().clone();
    Ok(live.edition(&base)?.rules.clone())
}

/// Makes these the session's only entries of those kinds.
fn replace(lsm: &mut Lsm, session: SessionKey, kinds: &[u32], entries: &[Entry]) -> Result<()> {
    const FOR_GOOD: Terms = Terms { until: u64::MAX, inode: 0 };
    // In this order, so that what both versions allow is never refused.
    let inserted = entries.iter().try_for_each(|it| lsm.insert(session, it.clone(), FOR_GOOD));
    let entries: HashSet<_> = entries.iter().collect();
    lsm.retain(session, |it, _| !kinds.contains(&it.kind) || entries.contains(it));
    inserted.context("the policy does not fit in the kernel")
}

/// Never returns. It does not rely on the supervisor, which could stop following the rules.
pub async fn keep_current(daemon: &Daemon, live: &Live) {
    if let Some(lsm) = daemon.lsm.around(live).await {
        let mounts = async { warn(daemon, live, bounds::follow_mounts(daemon, live, &lsm).await) };
        tokio::join!(mounts, tick(daemon, live, &lsm));
    } else if let Some(trouble) = out_of_reach(daemon, live).await {
        daemon.journal.warn(trouble);
    }
    std::future::pending().await
}

async fn tick(daemon: &Daemon, live: &Live, lsm: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        let now = BootTime::now().as_millis();
        lsm.lock().unwrap().retain(key(live), |_, terms| now < terms.until);
        collect(daemon, live).await;
        refresh(daemon, live).await;
    }
}

/// Once the session's cgroups are gone.
pub async fn release(daemon: &Daemon, live: &Live) {
    collect(daemon, live).await;
    if let Ok(lsm) = daemon.lsm.get().await {
        lsm.lock().unwrap().forget(key(live));
    }
}
