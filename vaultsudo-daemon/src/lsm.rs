//! The LSM wall's life: from the daemon's start, and for each session from launch to its end.

mod bounds;
mod reports;
pub mod tickets;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;
use vaultsudo_common::Digest;
use vaultsudo_common::kernel::lsm::{SessionKey, Terms};
use vaultsudo_common::session::{AGENT, SUPERVISOR};
use vaultsudo_common::time::BootTime;
use vaultsudo_hooks::Lsm;

use self::bounds::Bounds;
pub use self::reports::collect;
use crate::daemon::{self, Daemon};
use crate::limits;
use crate::process::Process;
use crate::sessions::Live;

pub const NAME: &str = "lsm";
const LASTING: Terms = Terms { until: u64::MAX, inode: 0 };
/// How often a session's losses are recorded, and its lapsed tickets cleared away.
const TICK: Duration = Duration::from_secs(2);
/// How often `never` programs are looked for again, since an upgrade gives one a new inode.
const SEARCH: Duration = Duration::from_secs(30);

type Shared = Arc<Mutex<Lsm>>;

/// Empty until the programs have been tried.
#[derive(Default)]
pub struct Wall(watch::Sender<Option<Result<Shared, String>>>);

/// What the wall keeps for one session.
#[derive(Default)]
pub struct Ward {
    /// The rules that the kernel's entries follow, and when to search for programs again.
    entered: tokio::sync::Mutex<Option<(Digest, Option<Instant>)>>,
    tickets: Mutex<tickets::Holders>,
    lost: Mutex<u64>,
}

impl Wall {
    /// The wall, or why it is off.
    pub async fn get(&self) -> Result<Shared, String> {
        let mut state = self.0.subscribe();
        let tried = state.wait_for(Option::is_some).await.expect("the sender is here");
        tried.clone().expect("waited for")
    }

    async fn around(&self, live: &Live) -> Option<Shared> {
        self.get().await.ok().filter(|lsm| lsm.lock().unwrap().is_attached(key(live)))
    }

    pub async fn stop(&self) {
        if let Ok(lsm) = self.get().await {
            lsm.lock().unwrap().unpin_if_idle();
        }
    }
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
    let lsm = match daemon.lsm.get().await {
        Ok(lsm) => lsm,
        Err(cause) => return Ok(Err(cause)),
    };
    if let Err(error) = enter(daemon, live, &lsm).await {
        return Ok(Err(format!("{error:#}")));
    }
    for role in [AGENT, SUPERVISOR] {
        let cgroup = live.dossier.cgroup.path().join(role);
        let attached = lsm.lock().unwrap().attach(key(live), &cgroup, role == SUPERVISOR);
        attached
            .with_context(|| format!("cannot attach the LSM programs to {}", cgroup.display()))?;
    }
    Ok(Ok(()))
}

/// Brings the kernel's entries up to date. It comes before the supervisor gets new rules, but a
/// file system that hangs must not keep those back.
pub async fn refresh(daemon: &Daemon, live: &Live) {
    let refresh = async {
        let Some(lsm) = daemon.lsm.around(live).await else { return };
        if let Err(error) = enter(daemon, live, &lsm).await
            && Process::find(live.dossier.client).is_some()
        {
            let id = &live.dossier.session.id;
            daemon.journal.warn(format!("the LSM wall of session {id} is out of date: {error:#}"));
        }
    };
    let _ = tokio::time::timeout(limits::SLOW_DISK, refresh).await;
}

async fn enter(daemon: &Daemon, live: &Live, lsm: &Shared) -> Result<()> {
    let mut entered = live.ward.entered.lock().await;
    let base = daemon.rulebook.follow().borrow().clone();
    let digest = live.current.layers.borrow().stamp(&base);
    let is_due = |search: Instant| search <= Instant::now();
    if entered.is_some_and(|(known, search)| known == digest && !search.is_some_and(is_due)) {
        return Ok(());
    }
    let is_first = !lsm.lock().unwrap().is_attached(key(live));
    let bounds = Bounds::survey(daemon, live, live.edition(&base)?.rules, is_first).await;
    let search = bounds.as_ref().map_or(true, |bounds| bounds.bars_programs);
    *entered = Some((digest, search.then(|| Instant::now() + SEARCH)));

    let (Bounds { entries, .. }, mut lsm) = (bounds?, lsm.lock().unwrap());
    // In this order, so that what both versions allow is never refused.
    let inserted = entries.iter().try_for_each(|it| lsm.insert(key(live), it.clone(), LASTING));
    lsm.retain(key(live), |it, _| !Bounds::KINDS.contains(&it.kind) || entries.contains(it));
    inserted.map_err(|cause| anyhow!("the policy does not fit in the kernel: {cause}"))
}

/// Never returns. It does not rely on the supervisor, which could stop following the rules.
pub async fn keep_current(daemon: &Daemon, live: &Live) {
    let Some(lsm) = daemon.lsm.around(live).await else { return std::future::pending().await };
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
