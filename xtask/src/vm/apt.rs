//! Debian 12's packages, through an apt state of our own, so that this machine's stays as it is.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, on_path};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// Only Debian 12 has both kernels.
const SOURCES: [&str; 2] = [
    "http://deb.debian.org/debian bookworm main",
    "http://deb.debian.org/debian-security bookworm-security main",
];

pub fn check_host() -> Result<()> {
    ensure!(
        on_path("apt-get").is_some() && Path::new(KEYRING).exists(),
        "the guests' kernels come from Debian, which takes apt-get and {KEYRING}. \
         Run this on Debian 12 or 13."
    );
    Ok(())
}

pub struct Apt {
    state: PathBuf,
}

impl Apt {
    /// Fetches the lists of packages into the scratch folder `state`.
    pub fn new(state: &Path, architecture: &str) -> Result<Self> {
        let sources = SOURCES.map(|source| format!("deb [signed-by={KEYRING}] {source}\n"));
        fs::write(state.join("sources.list"), sources.concat())?;
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(state.join(folder))?;
        }
        // This machine's settings still apply, for its proxy. Its hooks are about its own state.
        let settings = format!(
            r#"#clear APT::Update;
            #clear APT::Architectures;
            #clear Acquire::IndexTargets::deb::DEP-11;
            APT {{ Architecture "{architecture}"; Architectures "{architecture}"; }};
            APT::Default-Release "";
            Acquire::Languages "none";
            Dir::State "{0}";
            Dir::State::status "/dev/null";
            Dir::Log "{0}";
            Dir::Cache "{0}";
            Dir::Cache::pkgcache "pkgcache.bin";
            Dir::Etc {{ SourceList "{0}/sources.list"; SourceParts "{0}/none"; }};
            Dir::Etc {{ Preferences "/dev/null"; PreferencesParts "{0}/none"; }};
            "#,
            state.display()
        );
        fs::write(state.join("apt.conf"), settings)?;
        let apt = Self { state: state.into() };
        apt.command("apt-get").args(["update", "--error-on=any"]).read()?;
        Ok(apt)
    }

    /// The package that a metapackage stands for.
    pub fn behind(&self, metapackage: &str) -> Result<String> {
        let relations = self.command("apt-cache").args(["depends", metapackage]).read()?;
        let name = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(name.with_context(|| format!("Debian 12 has no package {metapackage}"))?.into())
    }

    pub fn unpack(&self, package: &str, tree: &Path) -> Result<()> {
        let mut download = self.command("apt-get");
        download.args(["download", package]).current_dir(self.state.join("archives")).read()?;
        self.extract(tree)
    }

    pub fn unpack_with_dependencies(&self, packages: &[&str], tree: &Path) -> Result<()> {
        let mut download = self.command("apt-get");
        download.args(["install", "--download-only", "--yes", "--no-install-recommends"]);
        download.args(packages).read()?;
        self.extract(tree)
    }

    /// The files of all that was downloaded. No package's scripts run.
    fn extract(&self, tree: &Path) -> Result<()> {
        let files = self.state.join("files.tar");
        for archive in fs::read_dir(self.state.join("archives"))? {
            let archive = archive?.path();
            if archive.extension().is_some_and(|extension| extension == "deb") {
                let mut dpkg = Command::new("dpkg-deb");
                dpkg.arg("--fsys-tarfile").arg(archive).stdout(File::create(&files)?).run()?;
                let mut tar = Command::new("tar");
                tar.args(["--extract", "--keep-directory-symlink", "--preserve-permissions"]);
                tar.arg("--file").arg(&files).current_dir(tree).run()?;
            }
        }
        Ok(())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("--config-file").arg(self.state.join("apt.conf"));
        command
    }
}
