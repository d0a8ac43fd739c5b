//! The tarball: one folder, with the files and a script that installs them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{Draft, VERSION, write};
use crate::command::Run;

pub fn wrap(draft: &Draft) -> Result<PathBuf> {
    let script = draft.fill(include_str!("../../../packaging/install.sh"), &[]);
    write(&draft.scratch.join("install.sh"), &script, 0o755)?;

    let folder = format!("vaultsudo-{VERSION}");
    let name = format!("{folder}-{}.{}.tar.gz", draft.options.revision, std::env::consts::ARCH);
    let gzip = if draft.options.quick { "gzip --fast" } else { "gzip --best" };
    Command::new("tar")
        .args(["--create", "--file", &name, "--use-compress-program", gzip])
        .args(["--sort=name", "--owner=root:0", "--group=root:0"])
        // `S` leaves the targets of links alone.
        .args([&format!("--transform=s,^,{folder}/,S"), "install.sh", "files"])
        .current_dir(draft.scratch)
        .run()?;
    Ok(draft.scratch.join(name))
}
