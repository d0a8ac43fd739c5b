//! Lays the stand-in over the system's `gpg`. A login shell resets `PATH`, and `gpg.program` is often
//! a full path.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use vaultsudo_common::keys::{GPG_KEYS, PROGRAM, SPARE_GPG, SYSTEM_GPG};
use vaultsudo_common::session::Blueprint;

use crate::{floor, rights};

/// Call on the frozen floor, while the folder of certificates is still writable.
pub fn stand_in(blueprint: &Blueprint) -> Result<()> {
    let masks = blueprint.masks.iter().map(|mask| mask.as_path());
    let mut homes = masks.filter(|mask| mask.ends_with(".gnupg"));
    let has_keys = || Ok(homes.any(|home| home.join(GPG_KEYS).exists()));
    // An elevated command has no keyholder.
    if blueprint.approved.is_some() || !rights::with_file_access(&blueprint.user, has_keys)? {
        return Ok(());
    }
    let program = env::current_exe()?.with_file_name(PROGRAM);
    let (Ok(real), Ok(ours)) = (floor::pin(Path::new(SYSTEM_GPG)), floor::pin(&program)) else {
        return Ok(());
    };
    let spare = &blueprint.trust.as_path().join(SPARE_GPG);
    fs::create_dir(spare.with_file_name(""))?;
    fs::write(spare, "")?;
    let bind = |file: &OwnedFd, place: &OwnedFd| floor::attach(&floor::copy(file)?, place);
    bind(&real, &floor::pin(spare)?)?;
    Ok(bind(&ours, &real)?)
}
