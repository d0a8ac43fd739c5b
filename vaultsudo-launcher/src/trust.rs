//! Gives a session bundles of certificate authorities that have its own in them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind};
use vaultsudo_common::session::Blueprint;
use vaultsudo_common::trust::{ADDED, ALL, SYSTEM_BUNDLES, system_bundle};

use crate::disguises;
use crate::floor::{self, FROZEN};

/// Runs as root in the session's mount namespace, once the floor is built.
pub fn lay(blueprint: &Blueprint) -> Result<()> {
    let (folder, trust) = (blueprint.trust.as_path(), &blueprint.charter.trust);
    let added = [trust.certificate.as_bytes(), trust.roots.as_bytes()].join(&b'\n');
    let all = [system_bundle(), added.clone()].join(&b'\n');
    mount("vaultsudo-trust", folder, "tmpfs", MountFlags::NOEXEC, c"mode=755")
        .with_context(|| format!("cannot mount on {}", blueprint.trust))?;
    for (name, content) in [(ADDED, added), (ALL, all)] {
        fs::write(folder.join(name), content)?;
        fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o444))?;
    }
    fs::create_dir(folder.join(disguises::FOLDER))?;
    if blueprint.approved.is_some() {
        fs::create_dir(folder.join(vaultsudo_common::elevation::TMPDIR))?;
    }
    crate::gpg::stand_in(blueprint).context("cannot stand in for gpg")?;
    floor::restrict(folder, FROZEN)?;
    match SYSTEM_BUNDLES.iter().map(Path::new).find(|bundle| bundle.exists()) {
        Some(system) => mount_bind(folder.join(ALL), system)
            .with_context(|| format!("cannot mount on {}", system.display())),
        None => Ok(()),
    }
}
