//! `cargo xtask run`.
//!
//! xtask becomes `vaultsudo-run`, so signals, job control and the exit status need no relay. Each
//! run holds a shared lock until it ends, however it ends, and a root process stops the daemon once
//! no run holds it. So runs at the same time share one daemon, and stopping needs no second sudo.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::command::{Run, as_root};
use crate::daemon::{Daemon, Root};
use crate::{cargo, install, setup};

/// The same for every run, so that the chain and the rules in its policy.d last.
fn root() -> Root {
    Root("/var/lib/vaultsudo-dev".into())
}

pub fn run(command: &[OsString]) -> Result<()> {
    cargo::build(&[])?;
    let root = root();
    if !root.programs().exists() {
        as_root()?.args(["install", "-d", "-m755"]).arg(&root.0).arg(root.programs()).run()?;
    }
    let lock = File::open(root.programs())?;
    lock.lock_shared()?;
    if root.is_served() {
        eprintln!("xtask: sharing the daemon of another run, and so the programs that it built");
    } else {
        as_root()?.arg(env::current_exe()?).arg("start-daemon").stdin(Stdio::null()).run()?;
    }
    explain(&root);

    let mut session = root.command("vaultsudo-run");
    restore_environment(&mut session)?;
    fcntl_setfd(&lock, FdFlags::empty())?;
    Err(session.args(command).exec()).context("cannot start vaultsudo-run")
}

fn explain(root: &Root) {
    let (folder, programs) = (root.0.display(), root.programs());
    let vaultsudo = format!("VAULTSUDO_ROOT={folder} {}/vaultsudo", programs.display());
    eprintln!("xtask: a private daemon is running, with its log in {}", root.log().display());
    eprintln!("When a call is held, answer it from another terminal:");
    for answer in ["pending", "approve ID", "deny ID"] {
        eprintln!("  {vaultsudo} {answer}");
    }
}

/// Takes out what cargo and rustup added on the way here.
fn restore_environment(session: &mut Command) -> Result<()> {
    for (name, _) in env::vars_os().filter(|(name, _)| cargo::describes_package(name)) {
        session.env_remove(name);
    }
    for name in ["CARGO", "RUST_RECURSION_COUNT", "RUSTUP_TOOLCHAIN_SOURCE"] {
        session.env_remove(name);
    }
    if env::var("RUSTUP_TOOLCHAIN_SOURCE").as_deref() != Ok("env") {
        session.env_remove("RUSTUP_TOOLCHAIN");
    }
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        if env::var_os(name).map(PathBuf::from) == env::home_dir().map(|home| home.join(default)) {
            session.env_remove(name);
        }
    }
    let added = [cargo::target()?, setup::sysroot()?.join("lib")];
    let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let own = env::split_paths(&libraries).filter(|at| !added.iter().any(|a| at.starts_with(a)));
    match env::join_paths(own)? {
        own if own.is_empty() => session.env_remove("LD_LIBRARY_PATH"),
        own => session.env("LD_LIBRARY_PATH", own),
    };
    Ok(())
}

/// Returns once the daemon listens, so that sudo lets go of the terminal before the session starts.
pub fn start_daemon() -> Result<()> {
    let root = root();
    rustix::process::umask(Mode::from(0o022));
    install::programs(&cargo::release()?, &root.programs())?;
    let mut keeper = root.spawn_logged(Command::new(env::current_exe()?).arg("keep-daemon"))?;
    root.wait_until_served(&mut keeper)
}

pub fn keep_daemon() -> Result<()> {
    let root = root();
    // Out of reach of the terminal's Ctrl-C and hang-up.
    rustix::process::setsid()?;
    // Declared first, so that it is held until the daemon has stopped, and a new run waits.
    let lock = File::open(root.programs())?;
    let mut daemon = Daemon(root.daemon().spawn()?);
    if root.wait_until_served(&mut daemon.0).is_err() {
        bail!("vaultsudod did not come to listen");
    }
    Ok(lock.lock()?)
}
