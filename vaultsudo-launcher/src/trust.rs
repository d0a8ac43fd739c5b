//! Gives a session bundles of certificate authorities that have its own in them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind};
use vaultsudo_common::session::Blueprint;
use vaultsudo_common::trust::{ADDED, ALL, system_bundle_path};

use crate::disguises;
use crate::floor::{self, FROZEN};

/// Runs as root in the session's mount namespace, once the floor is built.
pub fn lay(blueprint: &Blueprint) -> Result<()> {
    let (folder, trust) = (blueprint.trust.as_path(), &blueprint.charter.trust);
    let added = [trust.certificate.as_bytes(), trust.roots.as_bytes()].join(&b'\n');
    mount("vaultsudo-trust", folder, "tmpfs", MountFlags::NOEXEC, c"mode=755")
        .with_context(|| format!("cannot mount on {}", blueprint.trust))?;
    fs::write(folder.join(ADDED), &added)?;
    let mut all = File::create(folder.join(ALL))?;
    let system = system_bundle_path();
    if let Some(Ok(mut system)) = system.map(File::open) {
        // Within the kernel, since it is large.
        io::copy(&mut system, &mut all)?;
    }
    all.write_all(&[&b"\n"[..], &added[..]].concat())?;
    // A mount with a file open for writing cannot be made read-only.
    drop(all);
    for name in [ADDED, ALL] {
        fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o444))?;
    }
    fs::create_dir(folder.join(disguises::FOLDER))?;
    if blueprint.approved.is_some() {
        fs::create_dir(folder.join(vaultsudo_common::elevation::TMPDIR))?;
    }
    crate::gpg::stand_in(blueprint).context("cannot stand in for gpg")?;
    floor::restrict(folder, FROZEN)?;
    match system {
        Some(system) => mount_bind(folder.join(ALL), system)
            .with_context(|| format!("cannot mount on {}", system.display())),
        None => Ok(()),
    }
}
