//! Puts VaultSudo's programs where sessions find them as `xdg-open`, `ssh` and `gpg`, and as `sudo` on
//! a machine that has none.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use vaultsudo_common::elevation::SUDO;
use vaultsudo_common::keys::{self, GNUPG, OPENSSH};
use vaultsudo_common::layout::OPENER;

use crate::daemon::Daemon;
use crate::folders;

pub fn install(Daemon { layout, programs, .. }: &Daemon) -> Result<()> {
    let all: [(_, &[&str], _); 4] = [
        (layout.stand_ins(), &[OPENER], "vaultsudo"),
        (layout.stand_ins().join(OPENSSH.0), OPENSSH.1, keys::PROGRAM),
        (layout.stand_ins().join(GNUPG.0), GNUPG.1, keys::PROGRAM),
        (layout.missing_programs(), &[SUDO], "vaultsudo"),
    ];
    for (folder, names, program) in all {
        folders::make_own(&folder, 0o755)?;
        for link in names.iter().map(|name| folder.join(name)) {
            let _ = std::fs::remove_file(&link);
            symlink(programs.join(program), &link)
                .with_context(|| format!("cannot make the link {}", link.display()))?;
        }
    }
    Ok(())
}
