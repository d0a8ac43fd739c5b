//! Keeps a user's sessions from changing what an elevated command names while it runs. A copy
//! mounted in the sibling would not do: a rename in the session takes a mount away with the name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::fchown;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use vaultsudo_common::disk::optional;
use vaultsudo_common::durable;
use vaultsudo_common::elevation::{ANY_HELD, held_file};

use crate::daemon::Daemon;
use crate::sessions::Live;

/// When this returns, no session of the user's can change the paths in the sibling's dossier.
pub async fn take(daemon: &Daemon, sibling: &Live) -> Result<()> {
    let uid = sibling.dossier.session.uid;
    publish(daemon, uid).context("cannot hold the files that the command names")?;
    let mut sessions = daemon.sessions.all();
    sessions.retain(|it| it.dossier.session.uid == uid && it.dossier.sibling.is_none());
    let ledgers: BTreeSet<_> =
        sessions.iter().map(|it| it.dossier.ledger(&daemon.layout)).collect();
    let ledgers = ledgers.iter().filter_map(|path| optional(File::open(path)).transpose());
    let ledgers = ledgers.collect::<Result<Vec<_>, _>>()?;
    // A supervisor has its ledger's turn from reading the list until its call is done.
    sibling.survey(move |_| Ok(ledgers.into_iter().try_for_each(|ledger| ledger.lock())?)).await
}

pub fn release(daemon: &Daemon, sibling: &Live) {
    if sibling.dossier.sibling.is_some()
        && let Err(error) = publish(daemon, sibling.dossier.session.uid)
    {
        daemon.journal.warn(format!("cannot release an elevated command's files: {error:#}"));
    }
}

fn publish(daemon: &Daemon, uid: u32) -> Result<()> {
    flag(daemon)?;
    let mut running = running(daemon);
    running.retain(|it| it.dossier.session.uid == uid);
    let dossiers = running.iter().map(|live| &live.dossier);
    let held: BTreeMap<_, _> =
        dossiers.filter_map(|it| Some((&it.session.id, &it.sibling.as_ref()?.held))).collect();
    let path = daemon.layout.wardens().join(held_file(uid));
    if held.is_empty() {
        return Ok(optional(fs::remove_file(path)).map(drop)?);
    }
    durable::replace(&path, &serde_json::to_vec(&held)?, |file| fchown(file, Some(uid), None))?;
    Ok(())
}

/// Tells supervisors whether there is any list to read. In place, since they have the file mapped.
pub fn flag(daemon: &Daemon) -> Result<()> {
    let path = daemon.layout.wardens().join(ANY_HELD);
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    Ok(file.write_all(&[u8::from(!running(daemon).is_empty())])?)
}

fn running(daemon: &Daemon) -> Vec<Arc<Live>> {
    let mut all = daemon.sessions.all();
    all.retain(|it| it.dossier.sibling.is_some() && !it.has_exited.load(Ordering::Relaxed));
    all
}
