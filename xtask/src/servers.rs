//! The servers whose packages would start a service. They are unpacked, and no script of theirs runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::Mode;

use crate::cargo::target;
use crate::command::Run;
use crate::setup;

pub fn folder() -> Result<PathBuf> {
    Ok(target()?.join("tools/servers"))
}

/// Does nothing if they are there.
pub fn install() -> Result<()> {
    let folder = folder()?;
    if folder.join("usr/sbin/sshd").exists() {
        return Ok(());
    }
    eprintln!("xtask: unpacking nginx, sshd, PostgreSQL and PgBouncer");
    unpack(&folder).with_context(|| {
        format!(
            "cannot unpack the servers. Without apt, make {} with nginx and sshd in usr/sbin, \
             and `postgres` as a link to PostgreSQL's bin folder",
            folder.display()
        )
    })
}

fn unpack(folder: &Path) -> Result<()> {
    setup::update();
    let version = dependencies("postgresql")?
        .iter()
        .find_map(|name| name.strip_prefix("postgresql-")?.parse::<u32>().ok())
        .context("apt knows no PostgreSQL server")?;
    let packages = [
        "nginx".into(),
        "openssh-server".into(),
        "pgbouncer".into(),
        format!("postgresql-{version}"),
        format!("postgresql-client-{version}"),
    ];

    // The tests run them as other users.
    rustix::process::umask(Mode::from(0o022));
    let tools = folder.parent().expect("it is in the tools' folder");
    fs::create_dir_all(tools)?;
    let staging = tempfile::tempdir_in(tools)?;
    let tree = staging.path().join("tree");
    for package in &packages {
        let needed = dependencies(package)?;
        // Only JIT compilation needs LLVM, and the tests turn that off.
        let is_library = |name: &&str| name.starts_with("lib") && !name.starts_with("libllvm");
        setup::packages(&needed.iter().map(String::as_str).filter(is_library).collect::<Vec<_>>())?;
    }
    Command::new("apt-get").arg("download").args(&packages).current_dir(staging.path()).read()?;
    for archive in fs::read_dir(staging.path())?.collect::<Result<Vec<_>, _>>()? {
        Command::new("dpkg-deb").arg("--extract").arg(archive.path()).arg(&tree).run()?;
    }
    symlink(format!("usr/lib/postgresql/{version}/bin"), tree.join("postgres"))?;
    // A folder that lacks a server goes with the staging folder.
    _ = fs::rename(folder, staging.path().join("old"));
    Ok(fs::rename(tree, folder)?)
}

fn dependencies(package: &str) -> Result<Vec<String>> {
    let listed = Command::new("apt-cache").env("LC_ALL", "C").args(["depends", package]).read()?;
    let names = listed.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(names.map(String::from).collect())
}
