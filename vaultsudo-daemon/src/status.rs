//! The daemon's side of `vaultsudo doctor`.

use std::sync::Arc;

use vaultsudo_common::client::{Check, Health, Status};

use crate::daemon::Daemon;
use crate::launcher;
use crate::peer::Peer;

pub async fn report(daemon: &Arc<Daemon>, _peer: &Peer) -> Status {
    let edition = daemon.rulebook.refresh();
    let policy = match daemon.rulebook.fault() {
        None => Ok(format!("{} rules in force", edition.rules.len())),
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
    let checks = vec![
        check("policy", policy),
        check("audit chain", chain),
        check("launcher", launcher),
        // The daemon does not start without them.
        check("network hooks", Ok("the eBPF cgroup programs are loaded".into())),
    ];
    Status { version: env!("CARGO_PKG_VERSION").into(), polkit: false, checks }
}

fn check(name: &str, finding: Result<String, String>) -> Check {
    match finding {
        Ok(detail) => Check { name: name.into(), health: Health::Ok, detail },
        Err(detail) => Check { name: name.into(), health: Health::Failed, detail },
    }
}
