//! The keyholder. It runs as the user, outside the session, from the session's first use of a key
//! to its end. It decides nothing: each use goes to the supervisor as an action.

mod git;
mod gpg_agent;
mod gpg_keys;
mod hosts;
mod judge;
mod key_files;
mod key_scan;
mod logins;
mod settings;
mod ssh;
mod ssh_agent;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, io, thread};

use anyhow::{Context, Result};
use rustix::process::{self, DumpableBehavior, Signal};
use vaultsudo_common::keys::{Remote, Service, Setup, Visit};
use vaultsudo_common::wire;

use self::judge::Judge;
pub use self::ssh::Resolved;
use crate::messages::{Answer, Errand};

/// The user's own may lead into the workspace.
pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

struct Holder {
    home: PathBuf,
    /// Of the workspace's remotes and submodules, at launch.
    urls: Vec<String>,
    /// Those over SSH that no session has added.
    own: Vec<Remote>,
    git_hosts: Mutex<hosts::GitHosts>,
    approved: logins::Approved,
    key_files: key_files::KeyFiles,
    branches: vaultsudo_git::Branches,
    /// Held for a proof, which may take much memory.
    proving: Mutex<()>,
}

/// One connection from the session.
struct Guest {
    holder: &'static Holder,
    client: UnixStream,
    judge: Judge,
    visit: Visit,
}

pub fn run() -> Result<i32> {
    let (Setup { urls, own }, mut fds) = wire::receive_with_fds(io::stdin())
        .context("got no session on standard input. Start sessions with `vaultsudo-run`")?;
    let link = fds.pop().context("got no link to the supervisor")?;
    // With no terminal, nothing that starts here can prompt where the agent draws.
    process::setsid()?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let holder: &Holder = Box::leak(Box::new(Holder {
        home: env::var_os("HOME").context("HOME is not set")?.into(),
        urls,
        own,
        git_hosts: Mutex::default(),
        approved: logins::Approved::default(),
        key_files: key_files::KeyFiles::default(),
        branches: vaultsudo_git::Branches::default(),
        proving: Mutex::default(),
    }));
    while let Ok((visit, fds)) = wire::receive_with_fds(&link) {
        let Ok([client, pleas]) = <[_; 2]>::try_from(fds) else { continue };
        let guest = Guest { holder, client: client.into(), judge: Judge::new(pleas), visit };
        _ = thread::Builder::new().spawn(move || guest.serve());
    }
    holder.key_files.close();
    // The group is this process and what it has started.
    process::kill_current_process_group(Signal::TERM)?;
    Ok(0)
}

impl Guest {
    fn serve(&self) -> io::Result<()> {
        match self.visit.service {
            Service::SshAgent => ssh_agent::serve(self),
            Service::GpgAgent => gpg_agent::serve(self),
            Service::StandIns => match wire::receive(&self.client)? {
                Errand::Login { login, is_direct } => {
                    self.answer(logins::announce(self, login, is_direct))
                }
                Errand::Git(call) => self.answer(git::carry(self, &call)),
                Errand::Keyring => gpg_keys::send_keyring(self),
            },
        }
    }

    fn answer(&self, result: Result<impl serde::Serialize>) -> io::Result<()> {
        let answer: Answer<_> = result.map_err(|error| format!("{error:#}"));
        wire::send(&self.client, &answer, &[])
    }

    fn home(&self) -> &Path {
        &self.holder.home
    }
}

/// `vaultsudo-run` has cleared the environment of all but what these programs need.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", PATH).env("SSH_ASKPASS_REQUIRE", "never");
    command.stdin(Stdio::null()).stderr(Stdio::null());
    command
}

/// What the command prints, if it succeeds.
fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::piped()).output();
    let output = output.with_context(|| format!("cannot run {program} from {PATH}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    anyhow::ensure!(output.status.success(), "{program} failed: {}", complaint.trim_end());
    Ok(output.stdout)
}
