//! Debian's cloud kernels, unpacked into the target folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::apt::Apt;
use super::arch::Arch;
use super::store;
use crate::command::Run;

#[derive(Clone, Copy, ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    /// Holds `boot` and `lib/modules`.
    pub tree: PathBuf,
}

impl Kernel {
    /// Downloads the series' newest kernel, unless one is there already.
    pub fn fetch(series: Series, arch: Arch) -> Result<Self> {
        let debian = arch.facts().debian;
        let metapackage = match series {
            Series::V6_1 => format!("linux-image-cloud-{debian}"),
            Series::V6_12 => format!("linux-image-6.12-cloud-{debian}"),
        };
        Self::at(&store::keep(&metapackage, |scratch, tree| {
            let apt = Apt::new(scratch, debian)?;
            apt.unpack(&apt.behind(&metapackage)?, tree)?;
            let release = Self::at(tree)?.release;
            Command::new("/sbin/depmod").arg("--basedir").arg(tree).arg(release).run()
        })?)
    }

    fn at(tree: &Path) -> Result<Self> {
        let modules = fs::read_dir(tree.join("lib/modules")).ok().and_then(|mut all| all.next());
        let modules = modules.with_context(|| format!("{} has no kernel", tree.display()))??;
        Ok(Self { release: modules.file_name().to_string_lossy().into(), tree: tree.into() })
    }

    pub fn image(&self) -> PathBuf {
        self.tree.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of these modules and of all that they need, in the order to load them.
    pub fn modules(&self, names: &[&str]) -> Result<Vec<PathBuf>> {
        let mut modprobe = Command::new("/sbin/modprobe");
        modprobe.args(["--show-depends", "--all", "--config", "/dev/null"]);
        modprobe.args(["--set-version", &self.release, "--dirname"]).arg(&self.tree);
        let mut files = Vec::new();
        for file in modprobe.args(names).read()?.lines().filter_map(|l| l.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}
