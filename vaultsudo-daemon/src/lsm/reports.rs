//! From the kernel's ring buffer to the chain. The kernel rations the reports, and counts the rest.

use std::collections::HashMap;
use std::io;

use vaultsudo_common::Bytes;
use vaultsudo_common::kernel::lsm::{Report, kind};
use vaultsudo_common::mounts::Mount;
use vaultsudo_common::record::Event;
use vaultsudo_hooks::Entry;

use super::bounds::client_mounts;
use super::{Shared, key};
use crate::daemon::Daemon;
use crate::sessions::Live;
use crate::sys;

pub async fn follow(daemon: &Daemon, lsm: &Shared) -> io::Result<()> {
    let doorbell = sys::watch(lsm.lock().unwrap().doorbell()?)?;
    loop {
        drain(daemon, lsm);
        doorbell.readable().await?.clear_ready();
    }
}

/// Records the waiting reports, and the session's count of losses if it has grown.
pub async fn collect(daemon: &Daemon, live: &Live) {
    let Some(lsm) = daemon.lsm.around(live).await else { return };
    drain(daemon, &lsm);
    let total = lsm.lock().unwrap().lost(key(live));
    if std::mem::replace(&mut *live.ward.lost.lock().unwrap(), total) < total {
        daemon.recorder.queue([live.entry(Event::KernelLost { total })]);
    }
}

fn drain(daemon: &Daemon, lsm: &Shared) {
    let mut reports = HashMap::<_, Vec<_>>::new();
    while let Some(report) = lsm.lock().unwrap().next_report() {
        reports.entry(report.key.session).or_default().push(report);
    }
    if reports.is_empty() {
        return;
    }
    for live in daemon.sessions.all() {
        let Some(reports) = reports.remove(&key(&live)) else { continue };
        let mounts = client_mounts(&live).unwrap_or_default();
        let event = |report| Event::KernelRefused { summary: describe(report, &mounts) };
        daemon.recorder.queue(reports.iter().map(|report| live.entry(event(report))));
    }
}

fn describe(Report { key, command, pid, supervises }: &Report, mounts: &[Mount]) -> String {
    let text = |bytes: &[u8]| Bytes::from(bytes.split(|&byte| byte == 0).next().unwrap_or(bytes));
    let name = text(&key.name);
    let object = match Entry::path(key, mounts) {
        _ if key.device == 0 && name.0.is_empty() => "an address".into(),
        _ if key.device == 0 => format!("@{name}"),
        _ if name.0.is_empty() => "a file whose path could not be read".into(),
        Some(path) => Bytes::from(path).to_string(),
        None => format!("{name} of device {}:{}", key.device >> 20, key.device & 0xf_ffff),
    };
    let verb = match key.kind {
        kind::RUN => "run",
        kind::DELETE => "delete",
        kind::MOVE_FROM => "move",
        kind::MOVE_TO => "move a file to",
        _ => "connect to",
    };
    let role = if *supervises == 0 { "agent" } else { "supervisor" };
    format!("the {role}'s process {pid} ({}) tried to {verb} {object}", text(command))
}
