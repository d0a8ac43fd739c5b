//! Building and linting.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use vaultsudo_common::layout::PROGRAMS;

use crate::command::Run;
use crate::{python, setup};

pub fn workspace() -> PathBuf {
    // Cargo does not rebuild after a checkout moves, so the compiled-in path comes second.
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&package).parent().expect("a member is inside its workspace").into()
}

/// The folder that this program was built in, wherever cargo is set to put it.
pub fn target() -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    Ok(xtask.ancestors().nth(2).context("xtask is not in a target folder")?.into())
}

pub fn release() -> Result<PathBuf> {
    Ok(target()?.join("release"))
}

fn ebpf_target() -> Result<PathBuf> {
    Ok(target()?.join("ebpf"))
}

/// Whether `cargo run` sets this variable to describe xtask's own package.
pub fn describes_package(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts watch these, and would run again after each plain `cargo build`.
    for (name, _) in env::vars_os().filter(|(name, _)| describes_package(name)) {
        cargo.env_remove(name);
    }
    cargo.envs(ebpf_target().map(|folder| ("VAULTSUDO_EBPF_TARGET", folder)));
    cargo.current_dir(workspace());
    cargo
}

/// Builds the programs and the `extra` binaries, and returns their folder.
pub fn build(extra: &[&str]) -> Result<PathBuf> {
    build_in("release", extra)
}

pub fn build_for_tests() -> Result<PathBuf> {
    build_in("quick", &[])
}

fn build_in(profile: &str, extra: &[&str]) -> Result<PathBuf> {
    setup::for_building()?;
    // Naming the whole workspace every time keeps the features, and so the dependencies, the same.
    let binaries = PROGRAMS.iter().chain(extra).flat_map(|name| ["--bin", name]);
    cargo().args(["build", "--profile", profile, "--workspace"]).args(binaries).run()?;
    Ok(target()?.join(profile))
}

pub fn lint() -> Result<()> {
    setup::for_building()?;
    let ebpf = workspace().join("vaultsudo-ebpf");
    python::lint()?;
    crate::javascript::lint()?;
    crate::go::lint()?;
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check"]).current_dir(&ebpf).run()?;
    cargo().args(["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]).run()?;
    // `--all-targets` leaves out the suites with `test = false`.
    cargo().args(["clippy", "--workspace", "--test", "*", "--", "-D", "warnings"]).run()?;
    // In the same target folder, so that the dependencies are mostly checked already.
    let fuzz = workspace().join("fuzz");
    cargo().args(["fmt", "--check"]).current_dir(&fuzz).run()?;
    cargo()
        .args(["clippy", "--no-default-features", "--", "-D", "warnings"])
        .env("CARGO_TARGET_DIR", target()?)
        .current_dir(&fuzz)
        .run()?;
    cargo()
        .args(["clippy", "--release", "--target", "bpfel-unknown-none", "-Z", "build-std=core"])
        .args(["--", "-D", "warnings"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", ebpf_target()?)
        .current_dir(&ebpf)
        .run()
}
