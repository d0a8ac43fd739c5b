//! What the daemon holds, and its life from start to SIGTERM.

use std::future::pending;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::unistd::User;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use vaultsudo_audit::anchor::{Custody, Settings};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;
use vaultsudo_common::session::Account;
use vaultsudo_hooks::{Hooks, Log};

use crate::anchor::Anchor;
use crate::approvers::Approvers;
use crate::beacon::Beacon;
use crate::broker::{self, Broker};
use crate::bus::{self, Bus};
use crate::cgroup::{Tree, Whereabouts};
use crate::ciba::Ciba;
use crate::courier::{self, Courier};
use crate::folders::{self, Claim};
use crate::grants::{Grants, uses};
use crate::journal::Journal;
use crate::launcher::OwnLauncher;
use crate::lsm::{self, Wall};
use crate::peer::{Credentials, Party, Peer, Side};
use crate::process::Process;
use crate::recorder::Recorder;
use crate::requests::Requests;
use crate::rulebook::Rulebook;
use crate::seats::{Seat, Seats};
use crate::sessions::{self, Sessions};
use crate::throttle::Throttles;
use crate::{clients, limits, sys, wardens};

const GATEWAY_USER: &str = "vaultsudo";
const NOBODY: u32 = 65534;

/// Its tasks share one thread, so nothing changes between two of a task's `await`s.
pub struct Daemon {
    pub layout: Layout,
    /// The folder of this program and its siblings.
    pub programs: PathBuf,
    pub gateway_user: Account,
    pub cgroups: Tree,
    pub hooks: Hooks,
    pub lsm: Wall,
    pub journal: Journal,
    pub recorder: Recorder,
    pub anchor: Anchor,
    pub broker: Broker,
    pub ciba: Ciba,
    pub approvers: Approvers,
    pub courier: Courier,
    pub rulebook: Rulebook,
    pub sessions: Sessions,
    pub visits: crate::tools::visits::Visits,
    pub requests: Requests,
    pub grants: Arc<Grants>,
    pub throttles: Throttles,
    pub bus: Bus,
    /// Each user's line of requests that wait for a dialog.
    pub dialogs: Seats<u32>,
    processes: Seats<u32>,
    parties: Seats<Party>,
    sides: Seats<Side>,
    chores: Seats<u32>,
}

/// A client that was let in, and counts against its limits until dropped.
pub struct Guest {
    pub peer: Peer,
    pub seat: Seat,
    _process: Seat,
    _side: Seat,
}

pub async fn run(root: Option<&Path>, journal: Journal) -> Result<()> {
    let claim = Claim::stake(root)?;
    let (chain, custody) = Custody::open(&claim.layout)?;
    let interval = Settings::load(&claim.layout)?.interval;
    crate::secrets::open(&claim.layout)?;
    let recorder = Recorder::start(chain, journal.clone());
    let anchor = Anchor::start(custody, recorder.clone(), journal.clone()).await?;
    recorder.note(Event::DaemonStarted { version: env!("CARGO_PKG_VERSION").into() });
    let beacon = Beacon { recorder: recorder.clone(), journal: journal.clone() };
    tokio::spawn(beacon.clone().shine(interval));
    let result = match Daemon::new(&claim.layout, recorder.clone(), anchor.clone(), journal) {
        Ok(daemon) => serve(&Arc::new(daemon), &claim).await,
        Err(error) => Err(error),
    };
    recorder.flush().await;
    anchor.stop().await;
    beacon.stop().await;
    result
}

async fn serve(daemon: &Arc<Daemon>, claim: &Claim) -> Result<()> {
    let layout = &daemon.layout;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut reload = signal(SignalKind::hangup())?;

    // The service's sandbox would pass to a child and on to every session, so there the launcher
    // is a unit of its own. A container's manager sets the variable too, with no systemd inside.
    let has_units = layout.is_system()
        && std::env::var_os("NOTIFY_SOCKET").is_some()
        && Path::new("/run/systemd/system").is_dir();
    let mut launcher = match has_units {
        true => None,
        false => Some(OwnLauncher::start(&daemon.programs, layout).await?),
    };
    crate::stand_ins::install(daemon)?;
    // It first runs once every session is known, so that no waiting report is dropped.
    tokio::spawn(lsm::serve(daemon.clone()));
    sessions::adopt(daemon).await?;
    crate::elevation::held::flag(daemon).context("cannot tell sessions which files are held")?;
    daemon
        .grants
        .adopt(|id| daemon.sessions.get(id).is_some())
        .context("cannot read the grants")?;
    if let Err(error) = bus::polkit(daemon).await {
        daemon.journal.warn(format!("{error:#}. Until that is fixed, only root can approve."));
    }
    daemon.recorder.flush().await;
    daemon.anchor.checkpoint().await;
    tokio::spawn(broker::reseal(daemon.clone()));

    let wardens = wardens::serve(daemon, folders::listen(&folders::warden_socket(layout))?);
    let clients = clients::serve(daemon, folders::listen(&layout.socket())?);
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    daemon.say_ready();

    let keep_launcher = async {
        match &mut launcher {
            Some(launcher) => launcher.keep_running(&daemon.journal).await,
            None => pending().await,
        }
    };
    let follow_policy = async {
        let on_signal = async {
            while reload.recv().await.is_some() {
                daemon.courier.refresh();
                daemon.rulebook.refresh();
            }
        };
        tokio::join!(daemon.rulebook.watch(|| daemon.courier.refresh()), on_signal)
    };
    let keep_bus = bus::stay_connected(daemon);
    tokio::select! {
        _ = async { tokio::join!(wardens, clients, keep_launcher, follow_policy, keep_bus) } => {}
        () = courier::serve(daemon, has_units) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    claim.remove_sockets();
    daemon.requests.stop().await;
    crate::tools::visits::end_all(daemon);
    // Sessions run on, but one whose client has gone is over, and is seen out.
    for live in daemon.sessions.all() {
        uses::flush(&daemon.recorder, &live);
        crate::tools::flush(&daemon.recorder, &live);
        if !live.is_running() || Process::find(live.dossier.client).is_none() {
            live.end(None);
            let _ = tokio::time::timeout(limits::SLOW_DISK, live.ended()).await;
        }
    }
    lsm::stop(daemon).await;
    if let Some(launcher) = launcher {
        launcher.stop().await;
    }
    Ok(())
}

impl Daemon {
    fn new(layout: &Layout, recorder: Recorder, anchor: Anchor, journal: Journal) -> Result<Self> {
        let mut programs = std::env::current_exe().context("cannot find this program's folder")?;
        programs.pop();
        let user = User::from_name(GATEWAY_USER).context("cannot look up the gateway's user")?;
        let (uid, gid) = user.map_or((NOBODY, NOBODY), |user| (user.uid.into(), user.gid.into()));
        let grants = Arc::new(Grants::new(layout, recorder.clone(), journal.clone()));
        let courier = Courier::new(layout, recorder.clone(), journal.clone());
        Ok(Self {
            layout: layout.clone(),
            programs,
            gateway_user: Account { uid, gid, groups: Vec::new() },
            broker: Broker::default(),
            ciba: Ciba::default(),
            approvers: Approvers::default(),
            rulebook: Rulebook::open(layout, recorder.clone(), journal.clone(), courier.implied())?,
            courier,
            cgroups: Tree::find(layout)?,
            hooks: load_hooks(&journal)?,
            lsm: Wall::default(),
            sessions: Sessions::default(),
            visits: Default::default(),
            requests: Requests::new(recorder.clone(), grants.clone()),
            grants,
            throttles: Throttles::default(),
            bus: Bus::new(layout),
            dialogs: Seats::new(limits::REQUESTS),
            processes: Seats::new(limits::CLIENTS_PER_PROCESS),
            parties: Seats::new(limits::scaled(limits::CLIENTS_PER_PARTY)),
            sides: Seats::new(limits::scaled(limits::CLIENTS_PER_SIDE)),
            chores: Seats::new(limits::CHORES_PER_USER),
            journal,
            recorder,
            anchor,
        })
    }

    pub fn identify(&self, credentials: Credentials) -> Result<Peer> {
        let mut peer = Peer::identify(credentials, &self.cgroups)?;
        let Party { uid, whereabouts, .. } = &mut peer.party;
        // A user can give a cgroup of their own any name, and each would be a party with limits of
        // its own.
        if let Whereabouts::Session(id) = whereabouts {
            let owner = self.sessions.get(id).map(|live| live.dossier.session.uid);
            if !owner.is_some_and(|owner| [owner, self.gateway_user.uid].contains(uid)) {
                *whereabouts = Whereabouts::OtherSession;
            }
        }
        Ok(peer)
    }

    pub fn admit(&self, peer: Peer) -> Result<Guest> {
        const FULL: &str = "you have too many connections to the daemon. Close some and try again.";
        let _process = self.processes.take(peer.process.identity.pid).context(FULL)?;
        let seat = self.parties.take(peer.party.clone()).context(FULL)?;
        let _side = self.sides.take(peer.party.side()).context(FULL)?;
        Ok(Guest { peer, seat, _process, _side })
    }

    /// Leave to do something slow for that peer.
    pub fn chore(&self, peer: &Peer) -> Result<Seat> {
        self.chores.take(peer.party.uid).context(
            "you have too many password prompts and checkpoints under way. Let one finish first.",
        )
    }

    fn say_ready(&self) {
        self.journal.info(format!("listening on {}", self.layout.socket().display()));
        let is_shut = |folder: &&Path| folder.metadata().is_ok_and(|found| found.mode() & 1 == 0);
        if let Some(folder) = self.layout.run().ancestors().find(is_shut) {
            let folder = folder.display();
            self.journal
                .warn(format!("other users cannot reach it until you `chmod o+x {folder}`"));
        }
    }
}

/// The hooks' own refusals, such as of UDP, raise no request. They go to the daemon's log.
fn load_hooks(journal: &Journal) -> Result<Hooks> {
    log::set_boxed_logger(Box::new(journal.clone()))?;
    log::set_max_level(log::LevelFilter::Info);
    let mut hooks = Hooks::load()?;
    relay_log(hooks.take_log().expect("nobody has taken it"))?;
    Ok(hooks)
}

pub fn relay_log(log: Log) -> Result<()> {
    let mut lines = sys::watch_log(log)?;
    tokio::spawn(async move {
        while let Ok(mut ready) = lines.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    });
    Ok(())
}
