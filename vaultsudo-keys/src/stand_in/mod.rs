//! What a session runs as `ssh`, `scp`, `sftp` and `gpg`. Each has the agent's rights and no more.

mod gpg;
mod ssh;

use std::env;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Error, Result};
use serde::de::DeserializeOwned;
use vaultsudo_common::keys::Service;
use vaultsudo_common::wire;

pub use self::gpg::{gpg, is_over_gpg};
pub use self::ssh::ssh;
use crate::holder::PATH;
use crate::messages::{Answer, Errand};

/// `scp` and `sftp` do not look for `ssh` on `PATH`.
pub fn copier(name: &str, arguments: Vec<OsString>) -> Result<i32> {
    let mut command = Command::new(real(name)?);
    if let Some(ssh) = programs("ssh").find(|program| is_this_one(program)) {
        command.arg("-S").arg(ssh);
    }
    hand_over(command.args(arguments))
}

/// The program that this one stands in for.
fn real(name: &str) -> Result<PathBuf> {
    // Otherwise it would take itself for the real one, again and again.
    env::current_exe().with_context(|| format!("the stand-in for {name} needs /proc"))?;
    let real = programs(name).find(|program| !is_this_one(program));
    real.with_context(|| format!("{name} is not installed"))
}

fn programs(name: &str) -> impl Iterator<Item = PathBuf> {
    let paths = [env::var_os("PATH").unwrap_or_default(), PATH.into()];
    let folders: Vec<_> = paths.iter().flat_map(env::split_paths).collect();
    folders.into_iter().map(move |folder| folder.join(name)).filter(|program| program.is_file())
}

fn is_this_one(program: &Path) -> bool {
    std::fs::canonicalize(program).ok() == env::current_exe().ok()
}

fn hand_over(command: &mut Command) -> Result<i32> {
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn send(errand: &Errand) -> Result<UnixStream> {
    let holder = UnixStream::connect(Service::StandIns.socket()).context(
        "cannot reach the keyholder; it serves only its own session, 64 calls at a time",
    )?;
    wire::send(&holder, errand, &[]).context(GONE)?;
    Ok(holder)
}

const GONE: &str = "the keyholder has stopped. Ask the user to start the session again";

fn receive<T: DeserializeOwned>(holder: &UnixStream) -> Result<(T, Vec<OwnedFd>)> {
    let (answer, fds) = wire::receive_with_fds::<Answer<T>>(holder).context(GONE)?;
    Ok((answer.map_err(Error::msg)?, fds))
}
