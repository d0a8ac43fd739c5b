//! Live sessions. They outlast the daemon, so each has a file from which the next one adopts it.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::page::Page;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::session::{Account, Places, Session};
use vaultsudo_policy::Policy;

use crate::cgroup::{Cgroup, Whereabouts};
use crate::daemon::Daemon;
use crate::elevation::{self, Heritage, Sibling};
use crate::grants::uses::{self, Uses};
use crate::layers::{self, Current, Layers};
use crate::lsm::{self, Ward};
use crate::peer::Party;
use crate::process::{Identity, Process};
use crate::prompt::Lull;
use crate::rulebook::Edition;
use crate::sentinel::{self, Sentinel};
use crate::throttle::Throttle;
use crate::tools::{self, scopes::Scopes};
use crate::view::{self, View};
use crate::{folders, limits};

pub const VERSION: u32 = 1;

/// All that a daemon needs to serve a session.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dossier {
    pub version: u32,
    pub session: Session,
    pub drill: bool,
    pub user: Account,
    pub places: Places,
    pub supervisor_token: String,
    pub gateway_token: String,
    pub cgroup: Cgroup,
    /// `vaultsudo-run`.
    pub client: Identity,
    /// Only the file has it, once the launcher has answered.
    pub keeper: Option<Identity>,
    #[serde(default)]
    pub heritage: Heritage,
    pub sibling: Option<Sibling>,
}

pub struct Live {
    pub dossier: Dossier,
    pub current: Current,
    pub throttle: Throttle,
    pub lull: Mutex<Lull>,
    /// Approved pages, on their way to `vaultsudo-run`.
    pub pages: broadcast::Sender<Page>,
    /// Held by the one request of this session that is in line for a dialog.
    pub dialog: tokio::sync::Mutex<()>,
    pub uses: Mutex<Uses>,
    pub ward: Ward,
    pub sentinel: Sentinel,
    pub tools: tools::State,
    /// Whether a drill has had its one approval with no password.
    pub was_waved_through: AtomicBool,
    /// Whether a sibling's command has ended.
    pub has_exited: AtomicBool,
    policy: Mutex<Option<(Digest, Arc<Policy>)>>,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Ending { killed_by: Option<u32> },
    Ended,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<Live>>>);

impl Sessions {
    pub fn admit(&self, dossier: Dossier) -> Result<Arc<Live>> {
        const REMEDY: &str = "End one with `vaultsudo kill`.";
        let all = self.all();
        let own = all.iter().filter(|live| live.dossier.session.uid == dossier.session.uid).count();
        ensure!(
            own < limits::scaled(limits::SESSIONS_PER_USER),
            "you have {own} sessions, the limit. {REMEDY}"
        );
        let total = all.len();
        ensure!(total < limits::SESSIONS, "the daemon has {total} sessions, its limit. {REMEDY}");
        Ok(self.insert(dossier))
    }

    fn insert(&self, dossier: Dossier) -> Arc<Live> {
        let live = Arc::new(Live::new(dossier));
        self.0.lock().unwrap().insert(live.dossier.session.id.clone(), live.clone());
        live
    }

    pub fn get(&self, id: &str) -> Option<Arc<Live>> {
        self.0.lock().unwrap().get(id).cloned()
    }

    /// The session that a party is in.
    pub fn of(&self, party: &Party) -> Option<Arc<Live>> {
        match &party.whereabouts {
            Whereabouts::Session(id) => self.get(id),
            Whereabouts::Outside | Whereabouts::OtherSession => None,
        }
    }

    /// The same, unless the party may not see it.
    pub fn own(&self, party: &Party) -> Option<Arc<Live>> {
        self.of(party).filter(|live| live.is_seen_by(party))
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        self.0.lock().unwrap().values().cloned().collect()
    }

    /// The sessions of its elevated commands.
    pub fn children(&self, parent: &Live) -> impl Iterator<Item = Arc<Live>> {
        let id = Some(&parent.dossier.session.id);
        self.all().into_iter().filter(move |it| it.dossier.session.parent.as_ref() == id)
    }

    /// Another user's session is reported as no session at all.
    pub fn find(&self, party: &Party, id: &str) -> Result<Arc<Live>> {
        self.get(id).filter(|live| live.is_seen_by(party)).with_context(|| {
            format!("there is no session {}. `vaultsudo sessions` lists yours.", id.escape_debug())
        })
    }

    /// `vaultsudo-run` does not wait for its session's last records, so whoever reads the chain next
    /// does. One that is stuck holds them up only so long.
    pub async fn let_end(&self, party: &Party) {
        let deadline = tokio::time::Instant::now() + limits::SLOW_END;
        for live in self.all() {
            let is_theirs = live.is_seen_by(party) && !live.is_visit();
            if is_theirs && Process::find(live.client()).is_none() {
                let _ = tokio::time::timeout_at(deadline, live.ended()).await;
            }
        }
    }

    /// Oldest first.
    pub fn list(&self, party: &Party) -> Vec<Session> {
        let mut seen = self.all();
        seen.retain(|live| live.is_seen_by(party));
        seen.sort_by_key(|live| (live.dossier.client.started, live.dossier.client.pid));
        seen.iter().map(|live| live.dossier.session.clone()).collect()
    }
}

impl Live {
    pub fn new(dossier: Dossier) -> Self {
        let phase = watch::Sender::new(Phase::Running);
        Self {
            dossier,
            current: Current::default(),
            throttle: Throttle::default(),
            lull: Mutex::default(),
            pages: broadcast::Sender::new(limits::PAGES),
            dialog: tokio::sync::Mutex::default(),
            uses: Mutex::default(),
            ward: Ward::default(),
            sentinel: Sentinel::default(),
            tools: tools::State::default(),
            was_waved_through: AtomicBool::new(false),
            has_exited: AtomicBool::new(false),
            policy: Mutex::default(),
            phase,
        }
    }

    pub fn entry(&self, event: Event) -> Entry {
        let session = &self.dossier.session;
        Entry { session: Some(session.id.clone()), uid: Some(session.uid), event }
    }

    pub fn is_seen_by(&self, party: &Party) -> bool {
        party.sees(self.dossier.session.uid, &self.dossier.session.id)
    }

    /// Whether this stands for callers outside any session. It then has no cgroup.
    pub fn is_visit(&self) -> bool {
        self.tools.visitors.is_some()
    }

    /// `vaultsudo-run`, or for a visit the caller that has been there longest.
    pub fn client(&self) -> Identity {
        let visitor = || self.tools.visitors.as_ref()?.lock().unwrap().present.first().copied();
        visitor().unwrap_or(self.dossier.client)
    }

    pub fn is_running(&self) -> bool {
        *self.phase.borrow() == Phase::Running
    }

    /// The daemon's rules, with this session's profile and lower layers.
    pub fn edition(&self, base: &Edition) -> Result<Arc<Edition>> {
        let Session { profile, rights, .. } = &self.dossier.session;
        let met = self.dossier.sibling.as_ref().map_or(&[][..], |it| &it.met);
        self.current.layers.borrow().lending(base, profile.as_deref(), rights.as_ref(), met)
    }

    /// All of those rules, applied to this session's folders.
    pub async fn policy(&self, edition: Arc<Edition>) -> Result<Arc<Policy>> {
        let stamp = self.current.layers.borrow().stamp(&edition);
        let known = self.policy.lock().unwrap().clone();
        if let Some((_, policy)) = known.filter(|(known, _)| *known == stamp) {
            return Ok(policy);
        }
        let places = self.dossier.places.clone();
        let edition = self.edition(&edition)?;
        edition.keep().await;
        let policy =
            Arc::new(self.survey(move |view| view.compile(&edition.rules, &places)).await?);
        *self.policy.lock().unwrap() = Some((stamp, policy.clone()));
        Ok(policy)
    }

    /// Looks at the files as the session's client does.
    pub async fn survey<T: Send + 'static>(
        &self,
        look: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = Process::find(self.client()).context("vaultsudo-run has ended")?;
        view::survey(&client, &self.dossier.user, look).await
    }

    /// Has [`attend`] end the session. The first reason given is the one recorded.
    pub fn end(&self, killed_by: Option<u32>) {
        if self.is_running() {
            self.phase.send_replace(Phase::Ending { killed_by });
        }
    }

    pub async fn ended(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Ended).await;
    }
}

impl Dossier {
    pub fn runs_as(&self) -> &Account {
        self.sibling.as_ref().map_or(&self.user, |sibling| &sibling.account)
    }

    /// A project's sessions share one. A drill has its own, which ends with it.
    pub fn ledger(&self, layout: &Layout) -> PathBuf {
        let (Session { id, workspace, .. }, uid) = (&self.session, self.runs_as().uid);
        let project = Digest::of(workspace.as_ref().map_or(&[], |path| &path.0));
        let name = if self.drill { format!("drill-{id}") } else { format!("{uid}-{project}") };
        folders::ledgers(layout).join(name)
    }

    /// A project's sessions share one, if they have the same home folder.
    pub fn cache_layer(&self, layout: &Layout) -> PathBuf {
        let Session { uid, workspace, home, .. } = &self.session;
        let workspace = workspace.as_ref().map_or(&[][..], |path| &path.0);
        layout.caches(*uid).join(Digest::of(&[&home.0[..], b"\0", workspace].concat()).to_string())
    }

    fn path(&self, layout: &Layout) -> PathBuf {
        folders::sessions(layout).join(&self.session.id).with_extension("json")
    }

    /// One write, in place: replacing a file makes ext4 flush it, and the text only ever grows.
    pub fn save(&self, layout: &Layout) -> Result<()> {
        let (path, text) = (self.path(layout), serde_json::to_vec(self)?);
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(&text))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn load(path: &Path) -> Result<Self> {
        let dossier: Self = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(dossier.version == VERSION, "version {} is unknown", dossier.version);
        Ok(dossier)
    }
}

/// Takes over the sessions that an earlier daemon left, and clears away those that have ended.
pub async fn adopt(daemon: &Arc<Daemon>) -> Result<()> {
    let mut dead = Vec::new();
    for file in fs::read_dir(folders::sessions(&daemon.layout))? {
        let path = file?.path();
        let with_layers = |it: Dossier| {
            let (layout, id) = (&daemon.layout, &it.session.id);
            Ok((Layers::load(layout, id)?, Scopes::load(layout, id)?, it))
        };
        match Dossier::load(&path).and_then(with_layers) {
            Ok((layers, scopes, dossier)) => {
                // After a reboot another process can match, but the cgroup is gone.
                let keeper = dossier.keeper.filter(|_| dossier.cgroup.path().exists());
                let keeper = keeper.and_then(Process::find);
                let live = daemon.sessions.insert(dossier);
                live.current.layers.send_replace(Arc::new(layers));
                *live.tools.scopes.lock().unwrap() = scopes;
                dead.extend(keeper.is_none().then(|| live.clone()));
                tokio::spawn(attend(daemon.clone(), live, keeper));
            }
            Err(error) => daemon.journal.warn(format!(
                "cannot adopt the session in {}: {error}. If it still runs, it cannot ask for \
                 anything: end it, and remove that file.",
                path.display()
            )),
        }
    }
    sentinel::adopt(daemon);
    for live in dead {
        live.ended().await;
    }
    Ok(())
}

/// Waits for the session to end or be killed, and then makes sure that nothing of it is left.
pub async fn attend(daemon: Arc<Daemon>, live: Arc<Live>, keeper: Option<Process>) {
    let mut phase = live.phase.subscribe();
    if let Some(keeper) = keeper {
        tokio::select! {
            () = keeper.ended() => {}
            () = layers::keep_current(&daemon, &live) => {}
            () = lsm::keep_current(&daemon, &live) => {}
            () = sentinel::keep_current(&daemon, &live) => {}
            _ = phase.wait_for(|phase| *phase != Phase::Running) => keeper.terminate(),
        }
    }
    let killed_by = match *phase.borrow() {
        Phase::Ending { killed_by } => killed_by,
        Phase::Running | Phase::Ended => None,
    };
    live.end(None);
    elevation::end_siblings(&daemon, &live);
    daemon.requests.end_session(&live);
    daemon.grants.end_session(&live.dossier.session.id);
    uses::flush(&daemon.recorder, &live);
    tools::flush(&daemon.recorder, &live);
    lsm::collect(&daemon, &live).await;
    let record = daemon.recorder.queue([live.entry(Event::SessionEnded { killed_by })]);
    clear_away(&daemon, &live).await;
    record.settled().await;
    live.phase.send_replace(Phase::Ended);
}

pub async fn clear_away(daemon: &Daemon, live: &Live) {
    let destroyed = live.dossier.cgroup.destroy().await;
    if live.dossier.drill {
        let ledger = live.dossier.ledger(&daemon.layout);
        // The service may not write in a folder that it has given away.
        let remove =
            move || chown(&ledger, Some(0), None).and_then(|()| fs::remove_dir_all(&ledger));
        let _ = tokio::task::spawn_blocking(remove).await;
    }
    match destroyed {
        Ok(()) => {
            lsm::release(daemon, live).await;
            // While the file is there, the next daemon records the end if this one could not.
            let _ = tokio::time::timeout(limits::SLOW_DISK, daemon.recorder.flush()).await;
            sentinel::forget(&daemon.layout, live);
            let _ = fs::remove_file(layers::path(&daemon.layout, &live.dossier.session.id));
            let _ = fs::remove_file(live.dossier.path(&daemon.layout));
            let _ = fs::remove_file(tools::scopes::path(&daemon.layout, &live.dossier.session.id));
        }
        // The file stays, so that the next daemon tries again.
        Err(error) => daemon.journal.warn(format!("{error:#}")),
    }
    daemon.sessions.0.lock().unwrap().remove(&live.dossier.session.id);
    elevation::held::release(daemon, live);
}
