//! Runs `gpg` in a home of the session's own, with the user's public keys and the filtered agent.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use vaultsudo_common::keys::{SPARE_GPG, SYSTEM_GPG, Service};
use vaultsudo_common::{Digest, mounts};

use super::{hand_over, real, receive, send};
use crate::messages::{Errand, Files};

pub fn gpg(arguments: Vec<OsString>) -> Result<i32> {
    let mut command = Command::new(if is_over_gpg() { spare()? } else { real("gpg")? });
    let usual = Path::new(&env::var_os("HOME").unwrap_or_default()).join(".gnupg");
    let has_own = env::var_os("GNUPGHOME").is_some_and(|it| !it.is_empty() && usual != it)
        || arguments.iter().any(|it| it.as_encoded_bytes().starts_with(b"--homedir"));
    // A test suite's `HOME` is not the user's either.
    if !has_own && is_masked(&usual) {
        // The cgroup's name tells this session from the project's others.
        let session = Digest::of(&fs::read("/proc/self/cgroup")?).to_string();
        let home = env::temp_dir().join(format!("gnupg-{session:.16}"));
        if !home.exists() {
            furnish(&home).with_context(|| format!("cannot fill {}", home.display()))?;
        }
        command.env("GNUPGHOME", home);
    }
    hand_over(command.args(arguments))
}

/// An upgrade deletes the file that is bound there, and the kernel then says so in its name.
pub fn is_over_gpg() -> bool {
    let program = env::current_exe().unwrap_or_default();
    program.to_string_lossy().trim_end_matches(" (deleted)") == SYSTEM_GPG
}

/// It is found by its mount, since the caller may have cleared the environment.
fn spare() -> Result<PathBuf> {
    let mut points = mounts::read("/proc/self/mountinfo")?.into_iter().map(|mount| mount.point);
    let found = points.find(|point| point.ends_with(SPARE_GPG) && point.is_file());
    found.context("this sandbox hides the real gpg; let it see /run/vaultsudo")
}

fn is_masked(folder: &Path) -> bool {
    let flags = rustix::fs::statvfs(folder).map(|it| it.f_flag);
    flags.is_ok_and(|flags| flags.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

fn furnish(home: &Path) -> Result<()> {
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let holder = send(&Errand::Keyring)?;
    for (name, size) in receive::<Files>(&holder)?.0 {
        io::copy(&mut (&holder).take(size), &mut File::create(draft.path().join(name))?)?;
    }
    // Assuan follows a file like this to the real socket.
    let detour = format!("%Assuan%\nsocket={}\n", Service::GpgAgent.socket());
    fs::write(draft.path().join("S.gpg-agent"), detour)?;
    // Another `gpg` may have been quicker.
    Ok(fs::rename(draft.path(), home)
        .or_else(|error| if home.exists() { Ok(()) } else { Err(error) })?)
}
