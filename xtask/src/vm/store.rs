//! `target/vm`, which keeps what was downloaded for the guests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cargo::target;
use crate::suite::real;

pub fn folder() -> Result<PathBuf> {
    let folder = target()?.join("vm");
    fs::create_dir_all(&folder)?;
    real(&folder)
}

/// The folder `name`. If it is missing, `fill` gets a scratch folder and the folder to fill, which
/// takes the name only once it is whole.
pub fn keep(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let store = folder()?;
    let kept = store.join(name);
    let turn = File::open(&store)?;
    turn.lock()?;
    if !kept.exists() {
        eprintln!("xtask: fetching {name}");
        let scratch = tempfile::tempdir_in(&store)?;
        let draft = scratch.path().join("draft");
        fs::create_dir(&draft)?;
        fill(scratch.path(), &draft)?;
        fs::rename(draft, &kept)?;
    }
    Ok(kept)
}
