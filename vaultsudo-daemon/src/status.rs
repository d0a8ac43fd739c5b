//! The daemon's side of `vaultsudo doctor`.

use std::sync::Arc;

use vaultsudo_common::client::{Check, Health, Status};
use vaultsudo_common::layout::CACHE_FAULTS;

use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::{bus, dbus, launcher, lsm};

const NO_TPM: &str = "none is in use, so the key is in a file and a rollback would go unnoticed";

pub async fn report(daemon: &Arc<Daemon>, peer: &Peer) -> Status {
    let edition = daemon.rulebook.refresh();
    let own = daemon.sessions.all().into_iter().filter(|live| live.is_seen_by(&peer.party));
    let mut faults = own.filter_map(|live| live.current.fault.lock().unwrap().clone());
    let policy = match daemon.rulebook.fault().or_else(|| faults.next()) {
        None => {
            let signed = String::from_iter(edition.release.iter().map(|it| format!(", {it}")));
            Ok(format!("{} rules in force{signed}", edition.rules.len()))
        }
        Some(cause) => {
            Err(format!("{cause}. The last good policy stays in force until it is fixed."))
        }
    };
    let chain = match daemon.recorder.fault() {
        None => Ok(format!("written to {}", daemon.layout.audit().display())),
        Some(cause) => Err(format!("nothing can be approved while writes fail: {cause}")),
    };
    let launcher = match launcher::connect(&daemon.layout).await {
        Ok((_, process)) => Ok(format!("running as process {}", process.identity.pid)),
        Err(error) => Err(format!("{error:#}")),
    };
    let bus = match bus::link(daemon).await {
        Ok(None) => off("D-Bus", "there is no system bus for this daemon; its socket serves"),
        Ok(Some(link)) => {
            check("D-Bus", link.name_fault.map_or(Ok(format!("serving {}", dbus::NAME)), Err))
        }
        Err(error) => check("D-Bus", Err(format!("{error:#}"))),
    };
    let polkit = polkit(daemon, peer).await;
    let uses_polkit = polkit.health != Health::Off;
    let checks = vec![
        check("policy", policy),
        check("audit chain", chain),
        daemon.anchor.condition().map_or_else(|| off("TPM", NO_TPM), |it| check("TPM", it)),
        check("launcher", launcher),
        // The daemon does not start without them.
        check("network hooks", Ok("the eBPF cgroup programs are loaded".into())),
        lsm_wall(daemon, peer).await,
        caches(daemon, peer),
        bus,
        polkit,
    ];
    Status { version: env!("CARGO_PKG_VERSION").into(), polkit: uses_polkit, checks }
}

async fn lsm_wall(daemon: &Daemon, peer: &Peer) -> Check {
    const NAME: &str = "LSM wall";
    for live in daemon.sessions.all().into_iter().filter(|live| live.is_seen_by(&peer.party)) {
        if let Some(trouble) = lsm::out_of_reach(daemon, &live).await {
            return check(NAME, Err(trouble));
        }
    }
    match daemon.lsm.proven().await {
        Ok(_) => check(NAME, Ok("the eBPF LSM programs refused a trial delete".into())),
        Err(cause) => off(NAME, &format!("{cause}. The other walls do not need it.")),
    }
}

fn caches(daemon: &Daemon, peer: &Peer) -> Check {
    let folder = daemon.layout.caches(peer.party.uid);
    match std::fs::read_to_string(folder.join(CACHE_FAULTS)) {
        Ok(why) => off("caches", &format!("read-only in your latest session, so they ask: {why}")),
        Err(_) => check("caches", Ok(format!("each project's are kept in {}", folder.display()))),
    }
}

async fn polkit(daemon: &Arc<Daemon>, peer: &Peer) -> Check {
    let probe = match bus::polkit(daemon).await {
        Ok(None) => {
            return off("polkit", "not in use, so a session's user approves with no password");
        }
        Ok(Some(polkit)) => polkit.probe(peer.party.uid, peer.process.identity).await,
        Err(error) => Err(error),
    };
    let finding = probe.map(|()| "approvals are authenticated".into()).map_err(|error| {
        format!(
            "{error:#}. Only root can approve until polkit runs and org.vaultsudo.policy is \
             installed."
        )
    });
    check("polkit", finding)
}

fn off(name: &str, detail: &str) -> Check {
    Check { name: name.into(), health: Health::Off, detail: detail.into() }
}

fn check(name: &str, finding: Result<String, String>) -> Check {
    match finding {
        Ok(detail) => Check { name: name.into(), health: Health::Ok, detail },
        Err(detail) => Check { name: name.into(), health: Health::Failed, detail },
    }
}
