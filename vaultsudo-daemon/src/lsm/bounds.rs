//! A session's zones and sockets in the kernel. They follow its rules and the host's mounts, and
//! nothing here touches a file system of the user's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use vaultsudo_common::Bytes;
use vaultsudo_common::kernel::lsm::kind::{HOST, SOCKET, ZONE};
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_hooks::Entry;
use vaultsudo_policy::Outline;

use super::{Shared, key, replace, rules, stamp, warn};
use crate::daemon::Daemon;
use crate::process::Process;
use crate::sessions::Live;
use crate::{folders, sys};

/// Mounts come and go in bursts, as when a container starts.
const REST: Duration = Duration::from_millis(50);

pub fn enter(daemon: &Daemon, live: &Live, lsm: &Shared) -> Result<()> {
    let enter = |entries: Vec<Entry>| {
        replace(&mut lsm.lock().unwrap(), key(live), &[ZONE, SOCKET, HOST], &entries)
    };
    let entered = entries(daemon, live).and_then(enter);
    live.ward.bounds.set(stamp(daemon, live), entered.is_err());
    entered
}

/// The kernel gives a removed file system's device number to the next one, which may be the
/// session's own.
pub async fn follow_mounts(daemon: &Daemon, live: &Live, lsm: &Shared) -> Result<()> {
    // It is ready at first, and again at each change.
    let changes = sys::watch(client(live)?.inspect("mountinfo", File::open)?.into())?;
    loop {
        changes.readable().await?.clear_ready();
        warn(daemon, live, enter(daemon, live, lsm));
        tokio::time::sleep(REST).await;
    }
}

fn entries(daemon: &Daemon, live: &Live) -> Result<Vec<Entry>> {
    let (theirs, ours) = (client_mounts(live)?, mounts::read("/proc/self/mountinfo")?);
    let mut outline = Outline::of(&rules(daemon, live)?, &live.dossier.places);
    outline.files.extend(SCRATCH.map(|folder| Path::new(folder).join("").into()));

    let mut entries = Vec::new();
    for (kind, starts) in [(ZONE, &outline.files), (SOCKET, &outline.sockets)] {
        entries.extend(starts.iter().flat_map(|start| Entry::beneath(kind, &theirs, &start.0)));
    }
    let names = outline.abstract_sockets.iter();
    entries.extend(names.map(|start| Entry::abstract_sockets(SOCKET, &start.0)));
    // A service's own folders may be behind a symlink, as /var/run is.
    let run = daemon.layout.run();
    let real = |path: PathBuf| anyhow::Ok(run.canonicalize()?.join(path.strip_prefix(run)?));
    let ledger = Bytes::from(real(live.dossier.ledger(&daemon.layout))?.join(""));
    entries.extend(Entry::beneath(ZONE, &ours, &ledger.0));
    let store = daemon.layout.undo().canonicalize()?.join(format!("{}/", live.dossier.user.uid));
    entries.extend(Entry::beneath(ZONE, &ours, &Bytes::from(store).0));
    for socket in [daemon.layout.socket(), folders::warden_socket(&daemon.layout)] {
        entries.extend(Entry::file(SOCKET, &ours, &real(socket)?));
    }
    // Last, so that a new mount has its zones before it needs them.
    entries.extend(Entry::hosts(&theirs));
    Ok(entries)
}

pub fn client(live: &Live) -> Result<Process> {
    Process::find(live.dossier.client).context("vaultsudo-run has ended")
}

/// The supervisor's view of the host.
pub fn client_mounts(live: &Live) -> Result<Vec<Mount>> {
    Ok(mounts::parse(&client(live)?.inspect("mountinfo", fs::read)?))
}
