//! Runs test suites on Debian's kernels, in QEMU guests that cannot write to this machine.

mod apt;
mod init;
mod kernel;
mod qemu;
mod share;
mod suite;
mod verdict;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::cargo::{self, target, workspace};
use crate::{setup, tools};
use kernel::{Kernel, Series};
use suite::Suite;

const PACKAGES: &[&str] = &["bubblewrap", "busybox-static", "cpio", "kmod", "qemu-system-x86"];

#[derive(Args)]
pub struct Options {
    /// Only this kernel
    #[arg(long)]
    kernel: Option<Series>,
    /// A test program, such as session, lsm, hooks or gateway. May be repeated
    #[arg(long, value_name = "NAME", default_values = ["session"])]
    suite: Vec<String>,
    /// Take the programs from this folder, in place of a release build
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// The guest's processors, and so the tests that run at once
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// Only tests with this in their name, and options for the test programs
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    filter: Vec<OsString>,
}

/// What every guest of one run is given.
struct Plan {
    suites: Vec<Suite>,
    programs: PathBuf,
    tools: PathBuf,
    cpus: u8,
}

pub fn vm(options: Options) -> Result<()> {
    apt::check_host()?;
    setup::for_building()?;
    setup::packages(setup::TESTING)?;
    let programs = options.programs.map_or_else(|| cargo::build(&[]), Ok)?;
    let plan = Plan {
        programs: real(&programs)?,
        tools: real(&tools::install()?)?,
        suites: Suite::build(&options.suite, &options.filter)?,
        cpus: options.cpus,
    };
    plan.run_on(options.kernel.as_ref().map_or(Series::value_variants(), std::slice::from_ref))
}

impl Plan {
    /// A failure on one kernel does not keep the next from running.
    fn run_on(&self, kernels: &[Series]) -> Result<()> {
        setup::packages(PACKAGES)?;
        let mut failures = Vec::new();
        for &series in kernels {
            let kernel = Kernel::fetch(series)?;
            eprintln!("xtask: booting Linux {}", kernel.release);
            if let Err(error) = qemu::run(self, &kernel) {
                failures.push(format!("on Linux {}: {error:#}", kernel.release));
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    /// The folders that a guest sees, each at its own path, parents first.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let system = ["/usr".into(), "/etc".into(), setup::sysroot()?];
        let ours = [workspace(), target()?, store()?, self.programs.clone(), self.tools.clone()];
        let mut folders =
            system.iter().chain(&ours).map(|f| real(f)).collect::<Result<Vec<_>>>()?;
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(folders)
    }
}

/// Where the kernels and apt's lists are kept.
fn store() -> Result<PathBuf> {
    let folder = target()?.join("vm");
    fs::create_dir_all(&folder)?;
    real(&folder)
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}
