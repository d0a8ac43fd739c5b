//! Starts a session. Someone is waiting for a prompt, so nothing here waits for disk or bus.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, fchown};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, sockopt};
use tokio::net::UnixStream;
use vaultsudo_common::broker::MAX_SECRETS;
use vaultsudo_common::client::{COMMAND_BYTES, Launch};
use vaultsudo_common::record::Event;
use vaultsudo_common::session::{Account, Blueprint, Charter, Keeper, Places, Session};
use vaultsudo_common::{Bytes, wire};
use vaultsudo_policy::{Policy, Shelf};

use crate::advice::Advise;
use crate::closers::Passed;
use crate::daemon::Daemon;
use crate::elevation::Heritage;
use crate::layers::{self, Layers};
use crate::peer::Peer;
use crate::process::Process;
use crate::rulebook::Edition;
use crate::sessions::{self, Dossier, Live};
use crate::tools::scopes;
use crate::{broker, id, launcher, limits, lsm, places, secrets, throttle, view};

/// What a session's record says stood around it. It does not start without all three.
const WALLS: [&str; 3] = ["floor", "supervisor", "cgroup-hooks"];

pub async fn launch(
    daemon: &Arc<Daemon>,
    client: &Peer,
    gid: u32,
    order: Launch,
    fds: Vec<Passed>,
) -> Result<Session> {
    check_order(&order)?;
    check_user_namespace(&client.process)?;
    let control = control_channel(fds)?;
    let user = Account { uid: client.party.uid, gid, groups: client.groups.clone() };

    let base = daemon.rulebook.refresh();
    let (places, layers, edition) = view::survey(&client.process, &user, {
        let (daemon, order, base) = (daemon.clone(), order.clone(), base.clone());
        move |view| {
            let workspace = order.workspace.as_ref();
            let places = view.places(&order.home, workspace, &daemon.layout, &daemon.programs)?;
            let layers = Arc::new(Layers::first(&Shelf::read(view, &places))?);
            let edition = layers.under(&base, order.profile.as_deref())?;
            Ok((places, layers, edition))
        }
    })
    .await?;
    let is_in_workspace =
        |path: &Path| places.workspace.as_ref().is_some_and(|top| path.starts_with(top.as_path()));
    ensure!(
        order.disguises.iter().all(|it| is_in_workspace(it.path.as_path())),
        "only a file in the workspace can be given stand-ins"
    );
    let envelope = broker::envelope(daemon, user.uid, order.secrets).await?;
    let recorded = weight(order.command.clone(), &places);
    daemon.throttles.admit_launch(user.uid, recorded + edition.unkept()).await;
    edition.keep().await;
    let (launcher, launcher_process) = launcher::connect(&daemon.layout).await?;

    let undo = crate::undo::prepare(&daemon.layout, &user)?;
    let id = crate::undo::fresh_id(daemon, &user);
    let live = daemon.sessions.admit(Dossier {
        version: sessions::VERSION,
        cgroup: daemon.cgroups.place(&launcher_process, &id)?,
        session: Session {
            id,
            uid: client.party.uid,
            parent: None,
            rights: None,
            command: order.command,
            workspace: places.workspace.clone(),
            home: places.home.clone(),
            profile: order.profile,
            untrusted_rules: layers.lower.untrusted,
            timeout_ms: order.timeout_ms,
            observe: order.observe,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        },
        drill: order.drill,
        user,
        places,
        supervisor_token: id::token(),
        gateway_token: id::token(),
        client: client.process.identity,
        keeper: None,
        heritage: Heritage {
            proxies: order.proxies,
            trust: order.trust,
            disguises: order.disguises,
        },
        sibling: None,
    })?;
    live.current.layers.send_replace(layers);

    let plan = async {
        let mut plan = plan(daemon, &live, base).await?;
        let scope = order.scope.as_ref().map(|name| plan.policy.scope(name));
        scopes::begin(daemon, &live, scope.transpose().map_err(anyhow::Error::msg)?)?;
        plan.blueprint.charter.models = order.models;
        // A drill's project is gone in a moment.
        plan.blueprint.charter.undo = undo.filter(|_| !order.drill);
        Ok(plan)
    };
    let (client, control) = (client.process.as_fd(), control.as_fd());
    build(daemon, &live, Order { launcher, client, control, envelope }, plan).await
}

/// What it takes to build a session that has been admitted, besides its blueprint.
pub struct Order<'a> {
    pub launcher: UnixStream,
    pub client: BorrowedFd<'a>,
    pub control: BorrowedFd<'a>,
    pub envelope: File,
}

/// A blueprint, and the session's rules that it was drawn from.
pub struct Plan {
    pub blueprint: Blueprint,
    edition: Arc<Edition>,
    policy: Arc<Policy>,
}

/// `plan` surveys the caller's files on another thread, while this one makes the cgroups.
pub async fn build(
    daemon: &Arc<Daemon>,
    live: &Arc<Live>,
    order: Order<'_>,
    plan: impl Future<Output = Result<Plan>>,
) -> Result<Session> {
    let Order { launcher, client, control, envelope } = order;
    let prepared = async {
        let (plan, folders) = tokio::join!(plan, async { prepare(daemon, live) });
        let Plan { blueprint, edition, .. } = plan?;
        anyhow::Ok((blueprint, folders?, edition.sealed()?, lsm::raise(daemon, live).await?))
    };
    let (blueprint, folders, rules, lsm) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            sessions::clear_away(daemon, live).await;
            return Err(error);
        }
    };
    let [cgroup, ledger] = folders.each_ref().map(File::as_fd);
    let fds = [client, control, cgroup, ledger, envelope.as_fd(), rules.as_fd()];
    let session = live.dossier.session.clone();
    let walls =
        WALLS.into_iter().chain(lsm.is_ok().then_some(lsm::NAME)).map(String::from).collect();
    let started = Event::SessionStarted {
        session: session.clone(),
        drill: live.dossier.drill,
        walls,
        walls_off: lsm.err().map(|cause| format!("{}: {cause}", lsm::NAME)).into_iter().collect(),
        policy: blueprint.charter.policy,
    };
    daemon.recorder.queue([live.entry(started)]);
    crate::sentinel::inherit(daemon, live);
    scopes::record_first(daemon, live);

    let keeper = place_order(&launcher, &blueprint, &fds).await;
    // A keeper that has already ended has told the client why.
    let process = keeper.as_ref().ok().and_then(|keeper| Process::open(keeper.pid, None).ok());
    if let Some(process) = &process {
        let dossier = Dossier { keeper: Some(process.identity), ..live.dossier.clone() };
        if let Err(error) = dossier.save(&daemon.layout) {
            daemon.journal.warn(format!("{error:#}. A restart will end that session."));
        }
    }
    tokio::spawn(sessions::attend(daemon.clone(), live.clone(), process));
    keeper.map(|_| session)
}

/// What the client's text takes in the record of the session's start.
pub fn weight(mut command: Vec<Bytes>, places: &Places) -> usize {
    let redactor = secrets::redactor("");
    redactor.command(&mut command);
    let mut paths = Vec::from_iter(places.workspace.iter().chain([&places.home]).cloned());
    paths.iter_mut().for_each(|path| redactor.text(path));
    throttle::stored_bytes(&(command, paths))
}

fn check_order(order: &Launch) -> Result<()> {
    ensure!(!order.command.is_empty(), "there is no command to run");
    ensure!(
        order.command.iter().map(|word| word.0.len().max(1)).sum::<usize>() <= COMMAND_BYTES,
        "the command's description is over the limit of {COMMAND_BYTES} bytes"
    );
    ensure!(
        limits::TIMEOUT_MS.contains(&order.timeout_ms),
        "the timeout must be between 1 ms and 24 hours. Choose another with --timeout."
    );
    ensure!(order.disguises.len() <= MAX_SECRETS, "over {MAX_SECRETS} files have secrets in them");
    order.disguises.iter().try_for_each(|it| places::check_spelling(&it.path))?;
    std::iter::once(&order.home).chain(&order.workspace).try_for_each(places::check_spelling)
}

/// A session starts from its caller's mounts. In a user namespace anyone can arrange those, and
/// root would build on them.
fn check_user_namespace(client: &Process) -> Result<()> {
    let theirs = client.inspect("ns/user", fs::read_link).context("cannot inspect the caller")?;
    ensure!(
        theirs == fs::read_link("/proc/self/ns/user")?,
        "the caller is in another user namespace than the daemon. Run vaultsudo-run outside that \
         container or sandbox, or start a daemon inside it."
    );
    Ok(())
}

fn control_channel<Fd: AsFd>(fds: Vec<Fd>) -> Result<Fd> {
    let only = <[Fd; 1]>::try_from(fds).ok().map(|[fd]| fd);
    only.filter(|fd| sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX))
        .context("a launch must come with one descriptor, a unix socket")
}

/// Applies the session's rules to its folders.
pub async fn plan(daemon: &Daemon, live: &Live, base: Arc<Edition>) -> Result<Plan> {
    let (edition, policy) = (live.edition(&base)?, live.policy(base).await?);
    let blueprint = blueprint(daemon, live, &edition, &policy);
    Ok(Plan { blueprint, edition, policy })
}

fn blueprint(daemon: &Daemon, live: &Live, edition: &Edition, policy: &Policy) -> Blueprint {
    let dossier = &live.dossier;
    Blueprint {
        charter: Charter {
            proxies: dossier.heritage.proxies.clone(),
            trust: dossier.heritage.trust.clone(),
            models: Vec::new(),
            undo: None,
            session: dossier.session.clone(),
            places: dossier.places.clone(),
            policy: edition.digest,
            token: dossier.supervisor_token.clone(),
        },
        gateway_token: dossier.gateway_token.clone(),
        wardens: daemon.layout.wardens().into(),
        trust: daemon.layout.trust().into(),
        user: dossier.user.clone(),
        gateway_user: daemon.gateway_user.clone(),
        client: dossier.client.pid,
        zones: policy.zones(),
        masks: policy.masks(),
        private: policy.private_folders(),
        unmasked: policy.unmasked(),
        disguises: dossier.heritage.disguises.clone(),
        approved: None,
        // A drill's project is gone in a moment, and its layer would stay.
        caches: if dossier.drill { Vec::new() } else { policy.caches() },
        layer: dossier.cache_layer(&daemon.layout).into(),
    }
}

/// Returns the session's cgroup, with the hooks on it, and the project's ledger.
fn prepare(daemon: &Daemon, live: &Live) -> Result<[File; 2]> {
    let (user, cgroup) = (live.dossier.runs_as(), &live.dossier.cgroup);
    // First, so that whatever a crash leaves, the next daemon knows of it.
    live.dossier.save(&daemon.layout)?;
    live.current.layers.borrow().save(&layers::path(&daemon.layout, &live.dossier.session.id))?;
    cgroup.create()?;
    daemon.hooks.attach(cgroup.path())?;

    let path = live.dossier.ledger(&daemon.layout);
    let open_ledger = || {
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result?,
        }
        let ledger = File::open(&path)?;
        fchown(&ledger, Some(user.uid), Some(user.gid)).map(|()| ledger)
    };
    let ledger = open_ledger().with_context(|| format!("cannot make {}", path.display()))?;
    Ok([File::open(cgroup.path())?, ledger])
}

async fn place_order(
    launcher: &UnixStream,
    blueprint: &Blueprint,
    fds: &[BorrowedFd<'_>],
) -> Result<Keeper> {
    let exchange = async {
        wire::send_async(launcher, blueprint, fds).await?;
        wire::receive_async(launcher, wire::SMALL).await
    };
    let answer = tokio::time::timeout(launcher::PATIENCE, exchange).await;
    let (keeper, _) = answer
        .unwrap_or_else(|late| Err(late.into()))
        .advise("the launcher did not start the session", "See the daemon's log.")?;
    Ok(keeper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_an_order_is_bounded() {
        let good = Launch {
            proxies: Vec::new(),
            models: Vec::new(),
            trust: Default::default(),
            secrets: Vec::new(),
            disguises: Vec::new(),
            command: vec!["sh".into()],
            workspace: None,
            home: "/home/sam".into(),
            profile: None,
            scope: None,
            timeout_ms: 90_000,
            drill: false,
            observe: false,
        };
        check_order(&good).unwrap();
        for bad in [
            Launch { command: Vec::new(), ..good.clone() },
            Launch { command: vec!["x".repeat(COMMAND_BYTES + 1).as_str().into()], ..good.clone() },
            Launch { workspace: Some("shop".into()), ..good.clone() },
            Launch { home: "".into(), ..good.clone() },
            Launch { timeout_ms: 0, ..good.clone() },
            Launch { timeout_ms: u64::MAX, ..good.clone() },
        ] {
            assert!(check_order(&bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_a_unix_socket_is_a_control_channel() {
        let (socket, _) = std::os::unix::net::UnixStream::pair().unwrap();
        assert!(control_channel(vec![socket]).is_ok());
        assert!(control_channel(vec![File::open("/").unwrap()]).is_err());
        assert!(control_channel(Vec::<File>::new()).is_err());
    }
}
