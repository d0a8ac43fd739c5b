//! Points the session at the filters for the user's keys, and starts the keyholder on first use.

use std::env;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::net::{RecvFlags, recv};
use vaultsudo_common::keys::{GNUPG, GPG_KEYS, Greeting, OPENSSH, PROGRAM, Remote, Service, Setup};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::{Bytes, wire};
use vaultsudo_git::Config;

use super::remotes::Watch;
use crate::{outside, sys};

const AGENT: &str = "SSH_AUTH_SOCK";
/// What `ssh` needs to log in, and `gpg-agent` to put a dialog on the desktop.
const KEPT: [&str; 7] = [
    AGENT,
    "USER",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
];

pub struct Keys {
    home: PathBuf,
    workspace: Option<PathBuf>,
}

impl Keys {
    /// `None` for a user with no sign of keys, whose session is left as it is.
    pub fn arrange(
        variables: &mut Vec<(Bytes, Bytes)>,
        home: &Path,
        workspace: Option<&Path>,
    ) -> Result<Option<Self>> {
        let has_ssh = agent().is_some() || home.join(".ssh").exists();
        let has_gpg = home.join(".gnupg").join(GPG_KEYS).exists();
        let stand_ins = path::absolute(Layout::from_env().stand_ins())?;
        if has_ssh {
            variables.retain(|(name, _)| name.0 != AGENT.as_bytes() && name.0 != b"SSH_AGENT_PID");
            variables.push((AGENT.into(), Service::SshAgent.socket().into()));
            // It outlasts a login shell, which resets `PATH`, and yields to `core.sshCommand`.
            if variables.iter().all(|(name, _)| name.0 != b"GIT_SSH") {
                variables.push(("GIT_SSH".into(), stand_ins.join(OPENSSH.0).join("ssh").into()));
            }
        }
        for (folder, _) in has_ssh.then_some(OPENSSH).into_iter().chain(has_gpg.then_some(GNUPG)) {
            for (_, path) in variables.iter_mut().filter(|(name, _)| name.0 == b"PATH") {
                path.0 = [stand_ins.join(folder).as_os_str().as_bytes(), b":", &path.0].concat();
            }
        }
        Ok((has_ssh || has_gpg)
            .then(|| Self { home: home.into(), workspace: workspace.map(Path::to_owned) }))
    }

    /// Returns the supervisor's end of the link. `git` is the workspace's configuration at launch.
    pub fn attend(self, git: &Config) -> Result<(UnixStream, Option<Watch>)> {
        let (watch, setup) = match Watch::begin(
            &self.home,
            self.workspace.as_ref().unwrap_or(&self.home),
            git,
        ) {
            Ok((watch, setup)) => (Some(watch), setup),
            Err(error) => {
                let urls = git.urls();
                if urls.iter().any(|url| Remote::parse(url).is_some()) {
                    super::tell(&format!(
                        "cannot keep notes on git remotes, so each fetch over SSH will ask: {error}"
                    ));
                }
                (None, Setup { urls, own: Vec::new() })
            }
        };
        let (ours, theirs) = UnixStream::pair()?;
        wire::send(&ours, &Greeting { agent: agent().map(Bytes::from) }, &[])?;
        let attend = move || {
            let is_wanted = matches!(recv(&ours, &mut [0], RecvFlags::PEEK), Ok((1.., _)));
            if is_wanted && let Err(error) = self.run(ours, &setup) {
                // The terminal may be raw.
                super::tell(&format!("your SSH and GPG keys cannot be used: {error:#}\r"));
            }
        };
        std::thread::Builder::new().spawn(attend).context("cannot start a thread")?;
        Ok((theirs, watch))
    }

    fn run(self, link: UnixStream, setup: &Setup) -> Result<()> {
        let program = env::current_exe()?.with_file_name(PROGRAM);
        let (ours, input) = UnixStream::pair()?;
        let mut command = outside::command(&program);
        command.env("HOME", &self.home);
        command.envs(KEPT.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.stdin(OwnedFd::from(input)).stdout(Stdio::null()).stderr(Stdio::null());
        sys::unblock_signals_in(&mut command);
        let spawned = command.spawn();
        drop(command);
        let mut keyholder = spawned.with_context(|| format!("cannot run {}", program.display()))?;
        wire::send(&ours, setup, &[link.as_fd()])?;
        drop(link);
        Ok(keyholder.wait().map(drop)?)
    }
}

fn agent() -> Option<PathBuf> {
    env::var_os(AGENT).map(PathBuf::from).filter(|path| path.is_absolute())
}
