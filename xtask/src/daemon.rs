//! A private daemon, with its own copy of the programs. Starting one needs root.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::command::wait_for;

/// The folder given to `vaultsudod --root`.
pub struct Root(pub PathBuf);

impl Root {
    /// Root's own copies: any user can reach them, and a rebuild does not disturb them.
    pub fn programs(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    pub fn is_served(&self) -> bool {
        UnixStream::connect(self.0.join("run/daemon.sock")).is_ok()
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.programs().join(program));
        command.env("VAULTSUDO_ROOT", &self.0);
        command
    }

    /// Starts `command` with its output in a new log.
    pub fn spawn_logged(&self, command: &mut Command) -> Result<Child> {
        let log = File::create(self.log())?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).current_dir("/");
        command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// Returns once the daemon listens, or with its log if `starter` ends first.
    pub fn wait_until_served(&self, starter: &mut Child) -> Result<()> {
        wait_for("the daemon to listen", || {
            if starter.try_wait()?.is_some() {
                bail!("the daemon did not start:\n{}", fs::read_to_string(self.log())?.trim_end());
            }
            Ok(self.is_served().then_some(()))
        })
    }

    pub fn daemon(&self) -> Command {
        let mut daemon = self.command("vaultsudod");
        daemon.arg("--root").arg(&self.0);
        daemon
    }
}

/// Stops when dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait()
            && kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok()
        {
            _ = self.0.wait();
        }
    }
}
