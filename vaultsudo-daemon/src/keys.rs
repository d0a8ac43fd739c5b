//! Puts the keyholder's stand-ins where sessions find them as `ssh` and `gpg`.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use vaultsudo_common::keys::{GNUPG, OPENSSH, PROGRAM};

use crate::daemon::Daemon;

pub fn install(daemon: &Daemon) -> Result<()> {
    for (folder, names) in [OPENSSH, GNUPG] {
        let folder = daemon.layout.stand_ins().join(folder);
        crate::folders::make_own(&folder, 0o755)?;
        for link in names.iter().map(|name| folder.join(name)) {
            let _ = std::fs::remove_file(&link);
            symlink(daemon.programs.join(PROGRAM), &link)
                .with_context(|| format!("cannot make the link {}", link.display()))?;
        }
    }
    Ok(())
}
