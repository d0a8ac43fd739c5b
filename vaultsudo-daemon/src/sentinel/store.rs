//! A session's trajectory on disk, for the next daemon. A session with no signal has no file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_common::disk::optional;
use vaultsudo_common::durable;
use vaultsudo_common::layout::Layout;

use super::State;
use crate::daemon::Daemon;
use crate::folders;
use crate::sessions::Live;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: u32,
    state: S,
}

/// What is in memory holds even if this fails.
pub(super) fn save(daemon: &Daemon, live: &Live, state: &State) {
    let path = path(&daemon.layout, live);
    if let Err(error) = durable::save(&path, &Stored { version: VERSION, state }) {
        let path = path.display();
        daemon.journal.warn(format!("cannot write {path}: {error}. A restart would lose a score."));
    }
}

/// A file that cannot be read may have said anything, so a person must decide.
pub(super) fn load(daemon: &Daemon, live: &Live) -> Option<State> {
    let path = path(&daemon.layout, live);
    let read = || -> Result<Option<State>> {
        let Some(text) = optional(fs::read(&path))? else { return Ok(None) };
        let Stored { version, state } = serde_json::from_slice(&text)?;
        ensure!(version == VERSION, "version {version} is unknown");
        Ok(Some(state))
    };
    read().unwrap_or_else(|error| {
        let path = path.display();
        daemon.journal.warn(format!("cannot read {path}: {error}. That session is now frozen."));
        let mut state = State::default();
        state.trajectory.frozen = true;
        Some(state)
    })
}

pub fn forget(layout: &Layout, live: &Live) {
    let _ = fs::remove_file(path(layout, live));
}

fn path(layout: &Layout, live: &Live) -> PathBuf {
    folders::trajectories(layout).join(&live.dossier.session.id).with_extension("json")
}
