//! `cargo xtask install`, and the one list of installed files.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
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
/// Beneath the prefix.
pub const DOCS: &str = "share/doc/vaultsudo";
const PAGES: [&str; 5] = ["CHANGELOG.md", "LICENSE", "README.md", "SECURITY.md", "docs"];

pub const AFTER_INSTALL: &str = include_str!("../../packaging/after-install.sh");

/// /usr belongs to the package manager.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefix {
    Local,
    Usr,
}

impl Prefix {
    pub fn path(self) -> &'static str {
        match self {
            Self::Local => "usr/local",
            Self::Usr => "usr",
        }
    }

    /// The lists above and the units are written for /usr/local.
    fn relocate(self, text: &str) -> String {
        text.replace(Self::Local.path(), self.path())
    }
}

pub fn install(destdir: Option<PathBuf>, built: Option<PathBuf>) -> Result<()> {
    let built = built.map_or_else(|| cargo::build(&[]), Ok)?;
    match destdir {
        Some(destdir) => files(&built, &destdir, Prefix::Local),
        None if is_root() => {
            files(&built, Path::new("/"), Prefix::Local)?;
            let status = Command::new("sh").args(["-ec", AFTER_INSTALL]).status()?;
            ensure!(status.success(), "the files are installed, but systemd was not told");
            Ok(())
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

/// Lays out all that is installed, beneath `top`.
pub fn files(built: &Path, top: &Path, prefix: Prefix) -> Result<()> {
    rustix::process::umask(Mode::from(0o022));
    let at = |place: &str| top.join(prefix.relocate(place));
    programs(built, &at(LIBEXEC))?;
    for (program, place) in LINKS {
        link(&Path::new("../libexec/vaultsudo").join(program), &at(place).join(program))?;
    }
    for (source, place) in DATA {
        let text = fs::read_to_string(cargo::workspace().join(source));
        let text = text.with_context(|| format!("cannot read {source}"))?;
        write(&mut prefix.relocate(&text).as_bytes(), &at(place), 0o644)?;
    }
    let prefix = top.join(prefix.path());
    for name in PAGES {
        copy_all(&cargo::workspace().join(name), &prefix.join(DOCS).join(name))?;
    }
    generated(built, &prefix.join("share"))?;
    folder(&top.join("etc/vaultsudo/policy.d"))
}

/// The man pages and completions, which `vaultsudo` writes.
fn generated(built: &Path, share: &Path) -> Result<()> {
    let made = tempfile::tempdir()?;
    Command::new(built.join("vaultsudo")).arg("manual").arg(made.path()).run()?;
    copy_all(made.path(), share)
}

fn copy_all(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return copy(from, to, 0o644);
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_all(&from.join(&name), &to.join(name))
    })
}

pub fn programs(built: &Path, place: &Path) -> Result<()> {
    PROGRAMS.iter().try_for_each(|program| copy(&built.join(program), &place.join(program), 0o755))
}

pub fn folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn copy(from: &Path, to: &Path, mode: u32) -> Result<()> {
    let mut source = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    write(&mut source, to, mode)
}

fn write(source: &mut impl Read, to: &Path, mode: u32) -> Result<()> {
    replace(to, |draft| {
        let mut file = File::create_new(draft)?;
        io::copy(source, &mut file)?;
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
    use super::*;

    #[test]
    fn a_second_install_replaces_the_programs_and_keeps_the_policy() {
        let (built, top) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        // This one is run, for the man pages.
        symlink("/bin/true", built.path().join("vaultsudo")).unwrap();
        let install = |version: &str| {
            for program in PROGRAMS.into_iter().filter(|program| *program != "vaultsudo") {
                fs::write(built.path().join(program), version).unwrap();
            }
            files(built.path(), top.path(), Prefix::Local).unwrap();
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
