//! `cargo xtask install`.

use std::env;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::Mode;
use vaultsudo_common::layout::PROGRAMS;

use crate::cargo;
use crate::command::{Run, as_root, is_root};

const LIBEXEC: &str = "usr/local/libexec/vaultsudo";
const LINKS: [(&str, &str); 3] = [
    ("vaultsudo", "usr/local/bin"),
    ("vaultsudo-run", "usr/local/bin"),
    ("vaultsudod", "usr/local/sbin"),
];
/// Each file of the source, and where it goes. polkit and D-Bus do not look in /usr/local.
const DATA: [(&str, &str); 7] = [
    ("systemd/vaultsudo.service", "usr/local/lib/systemd/system/vaultsudo.service"),
    (
        "systemd/vaultsudo-launcher.service",
        "usr/local/lib/systemd/system/vaultsudo-launcher.service",
    ),
    ("systemd/vaultsudo-courier.socket", "usr/local/lib/systemd/system/vaultsudo-courier.socket"),
    (
        "systemd/vaultsudo-courier@.service",
        "usr/local/lib/systemd/system/vaultsudo-courier@.service",
    ),
    ("systemd/vaultsudo.sysusers", "usr/local/lib/sysusers.d/vaultsudo.conf"),
    ("polkit/org.vaultsudo.policy", "usr/share/polkit-1/actions/org.vaultsudo.policy"),
    ("dbus/org.vaultsudo.Daemon1.conf", "usr/share/dbus-1/system.d/org.vaultsudo.Daemon1.conf"),
];

pub fn install(destdir: Option<PathBuf>, built: Option<PathBuf>) -> Result<()> {
    let built = built.map_or_else(|| cargo::build(&[]), Ok)?;
    match destdir {
        Some(destdir) => files(&built, &destdir),
        None if is_root() => {
            files(&built, Path::new("/"))?;
            announce()
        }
        None => {
            let mut workspace = std::ffi::OsString::from("CARGO_MANIFEST_DIR=");
            workspace.push(cargo::workspace().join("xtask"));
            let mut again = as_root()?;
            again.arg(workspace).arg(env::current_exe()?);
            again.args(["install", "--programs"]).arg(built).run()
        }
    }
}

fn files(built: &Path, top: &Path) -> Result<()> {
    rustix::process::umask(Mode::from(0o022));
    programs(built, &top.join(LIBEXEC))?;
    for (program, place) in LINKS {
        link(&Path::new("../libexec/vaultsudo").join(program), &top.join(place).join(program))?;
    }
    for (source, place) in DATA {
        copy(&cargo::workspace().join(source), &top.join(place), 0o644)?;
    }
    folder(&top.join("etc/vaultsudo/policy.d"))
}

/// Tells the running system about the new files.
fn announce() -> Result<()> {
    if !Path::new("/run/systemd/system").exists() {
        eprintln!("Installed. systemd is not running here, so start the daemon: sudo vaultsudod");
        return Ok(());
    }
    Command::new("systemd-sysusers").run()?;
    Command::new("systemctl").arg("daemon-reload").run()?;
    // polkit watches its own folder.
    if Command::new("systemctl").args(["is-active", "dbus.service"]).read().is_ok() {
        Command::new("systemctl").args(["reload", "dbus.service"]).run()?;
    }
    // Sessions outlast this, and a stopped unit stays stopped.
    let units = ["vaultsudo-launcher.service", "vaultsudo.service"];
    Command::new("systemctl").arg("try-restart").args(units).run()?;
    eprintln!("Installed. To start it now and at each boot: sudo systemctl enable --now vaultsudo");
    Ok(())
}

pub fn programs(built: &Path, place: &Path) -> Result<()> {
    PROGRAMS.iter().try_for_each(|program| copy(&built.join(program), &place.join(program), 0o755))
}

fn folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn copy(from: &Path, to: &Path, mode: u32) -> Result<()> {
    let mut source = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    replace(to, |draft| {
        let mut file = File::create_new(draft)?;
        io::copy(&mut source, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    })
}

fn link(target: &Path, name: &Path) -> Result<()> {
    replace(name, |draft| symlink(target, draft))
}

/// By rename, so that a running program is undisturbed and nobody starts half of one.
fn replace(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> Result<()> {
    let place = path.parent().expect("it is in a folder");
    folder(place)?;
    let draft = tempfile::Builder::new().make_in(place, make);
    draft
        .and_then(|draft| Ok(draft.persist(path)?))
        .with_context(|| format!("cannot install {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_second_install_replaces_the_programs_and_keeps_the_policy() {
        let (built, top) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let install = |version: &str| {
            for program in PROGRAMS {
                fs::write(built.path().join(program), version).unwrap();
            }
            files(built.path(), top.path()).unwrap();
        };
        let daemon = top.path().join("usr/local/sbin/vaultsudod");
        let policy = top.path().join("etc/vaultsudo/policy.d/mine.toml");

        install("old");
        fs::write(&policy, "mine").unwrap();
        let mut running = File::open(&daemon).unwrap();
        install("new");

        let mut still = String::new();
        running.read_to_string(&mut still).unwrap();
        assert_eq!(still, "old");
        assert_eq!(fs::read_to_string(&daemon).unwrap(), "new");
        assert_eq!(fs::read_to_string(&policy).unwrap(), "mine");
    }
}
