//! Sessions' cgroups: `<launcher's cgroup>/vaultsudo-<hash of root>/<session>/<role>`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::session::{AGENT, GATEWAY, SUPERVISOR};
use vaultsudo_common::{Bytes, Digest};

use crate::advice::Advise;
use crate::process::Process;

const ROLES: [&str; 3] = [AGENT, SUPERVISOR, GATEWAY];
const PREFIX: &str = "vaultsudo-";
const HASH_DIGITS: usize = 16;
/// Killed processes leave in their own time: these pauses add up to eight seconds.
const PAUSES_MS: [u64; 13] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096];

/// This daemon's part of the cgroup2 hierarchy.
pub struct Tree {
    /// Where the hierarchy is mounted, and which of its cgroups shows there.
    mount: PathBuf,
    mount_root: PathBuf,
    name: String,
}

/// Where a process is, as far as VaultSudo is concerned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Whereabouts {
    Outside,
    Session(String),
    /// In a session that this daemon cannot name, such as another daemon's.
    OtherSession,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cgroup(Bytes);

impl Tree {
    pub fn find(layout: &Layout) -> Result<Self> {
        let mounts = mounts::read("/proc/self/mountinfo").context("cannot list the mounts")?;
        // No other can be hiding the latest.
        let latest = mounts.into_iter().rfind(|mount| mount.kind == "cgroup2");
        let Mount { root: mount_root, point: mount, .. } = latest.context(
            "cgroup2 is not mounted, and sessions live in it. Mount it with \
             `mount -t cgroup2 none /sys/fs/cgroup`.",
        )?;
        let hash = Digest::of(&Bytes::from(layout.run()).0).to_string();
        Ok(Self { mount, mount_root, name: format!("{PREFIX}{}", &hash[..HASH_DIGITS]) })
    }

    /// Names a session's cgroup, and does not make it.
    pub fn place(&self, launcher: &Process, session: &str) -> Result<Cgroup> {
        let own = self.folder_of(launcher).context("cannot find the launcher's cgroup")?;
        Ok(Cgroup(own.join(&self.name).join(session).into()))
    }

    /// Names a cgroup beneath the daemon's own, in which to try the LSM programs.
    pub fn for_trial(&self) -> Result<PathBuf> {
        let own = self.folder_of(&Process::open(std::process::id(), None)?)?;
        Ok(own.join(format!("{}-trial", self.name)))
    }

    /// Differs between daemons that run side by side.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn folder_of(&self, process: &Process) -> Result<PathBuf> {
        let path = PathBuf::from(path_of(process)?);
        let below = path.strip_prefix(&self.mount_root).with_context(|| {
            format!("the cgroup {} is not in {}", path.display(), self.mount.display())
        })?;
        Ok(self.mount.join(below))
    }

    pub fn locate(&self, process: &Process) -> io::Result<Whereabouts> {
        Ok(whereabouts(&path_of(process)?, &self.name))
    }
}

impl Cgroup {
    pub fn path(&self) -> &Path {
        self.0.as_path()
    }

    pub fn create(&self) -> Result<()> {
        let made = ROLES.iter().try_for_each(|role| fs::create_dir_all(self.path().join(role)));
        made.advise(
            &format!("cannot make the cgroup {}", self.0),
            "In a container, mount cgroup2 writable.",
        )
    }

    /// Stops the agent's processes, or lets them go on. The wardens keep running, to finish their
    /// records, and a frozen process can still be killed.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        fs::write(self.path().join(AGENT).join("cgroup.freeze"), if frozen { "1" } else { "0" })
            .with_context(|| format!("cannot freeze or thaw the cgroup {}", self.0))
    }

    /// Kills all that is in it and removes it. The keeper may be doing the same.
    pub async fn destroy(&self) -> Result<()> {
        let _ = fs::write(self.path().join("cgroup.kill"), "1");
        for pause in PAUSES_MS {
            if self.remove().is_ok() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        self.remove().with_context(|| format!("cannot remove the cgroup {}", self.0))
    }

    fn remove(&self) -> io::Result<()> {
        let roles = ROLES.iter().map(|role| self.path().join(role));
        for folder in roles.chain(iter::once(self.path().into())) {
            match fs::remove_dir(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result?,
            }
        }
        // The daemon's own folder goes with its last session.
        let _ = self.path().parent().map(fs::remove_dir);
        Ok(())
    }
}

fn path_of(process: &Process) -> io::Result<String> {
    let listing = process.inspect("cgroup", fs::read)?;
    // The cgroup2 line comes last.
    let line =
        listing.split(|&byte| byte == b'\n').rev().find_map(|line| line.strip_prefix(b"0::"));
    Ok(String::from_utf8_lossy(line.ok_or(ErrorKind::InvalidData)?).into_owned())
}

fn whereabouts(path: &str, own: &str) -> Whereabouts {
    let is_hash = |text: &str| text.len() == HASH_DIGITS && hex::decode(text).is_ok();
    let mut names = path.split('/');
    match (names.find(|name| name.strip_prefix(PREFIX).is_some_and(is_hash)), names.next()) {
        (None, _) => Whereabouts::Outside,
        (Some(daemon), Some(session)) if daemon == own => Whereabouts::Session(session.into()),
        (Some(_), _) => Whereabouts::OtherSession,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_daemons_session_is_inside_and_the_service_is_not() {
        let locate = |path| whereabouts(path, "vaultsudo-0123456789abcdef");
        assert_eq!(locate("/system.slice/vaultsudo-launcher.service"), Whereabouts::Outside);
        assert_eq!(
            locate("/vaultsudo-launcher.service/vaultsudo-0123456789abcdef/k3/agent"),
            Whereabouts::Session("k3".into())
        );
        assert_eq!(locate("/vaultsudo-ffffffffffffffff/k3/agent"), Whereabouts::OtherSession);
    }
}
