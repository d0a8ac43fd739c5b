//! Runs test suites on Debian's kernels, in QEMU guests that cannot write to this machine.

mod apt;
mod arch;
mod foreign;
mod init;
mod kernel;
mod qemu;
mod share;
mod store;
mod verdict;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::cargo::{self, target, workspace};
use crate::command::all_passed;
use crate::suite::{Suite, real};
use crate::{setup, tools};
use arch::Arch;
use foreign::Foreign;
use kernel::{Kernel, Series};

const PACKAGES: &[&str] = &["bubblewrap", "busybox-static", "cpio", "kmod"];
const CPUS: u8 = 2;
/// The suites that cannot run outside a guest.
const GUEST_ONLY: [&str; 2] = ["guest", "lsm"];
/// Of these, only the tests that depend most on the kernel's version and settings.
const SAMPLED: [(&str, &[&str]); 2] = [("session", SMOKE), ("hooks", HOOKS)];
const HOOKS: &[&str] = &["only_plain_tcp_and_udp_sockets_can_be_made", "packets_above_64_kib_pass"];
/// Between them these use most of what a session needs of the kernel.
const SMOKE: &[&str] = &[
    "crashes::a_session_asks_again_after_the_daemon_is_killed",
    "holds::an_approval_is_used_once",
    "holds::an_approved_connection_does_not_cover_the_next",
    "holds::other_threads_run_during_a_hold",
    "lifetime::a_double_fork_does_not_outlive_the_session",
    "ordinary::nested_bwrap",
    "run_rules::a_plain_push",
    "secrets::a_folder_made_after_launch",
];

#[derive(Args)]
pub struct Options {
    /// Only this kernel
    #[arg(long)]
    kernel: Option<Series>,
    /// A test program, such as session, lsm, hooks or gateway. May be repeated
    #[arg(long, value_name = "NAME", default_values = ["session", "lsm"])]
    suite: Vec<String>,
    /// Take the programs from this folder, and do not build them
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// The guest's processor. Another than this machine's gets a debug build and a small Debian
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
    /// The guest's processors, and so the tests that run at once
    #[arg(long, default_value_t = CPUS, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// Only tests with this in their name, and options for the test programs
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    filter: Vec<OsString>,
}

/// What every guest of one run is given.
pub struct Plan {
    arch: Arch,
    cpus: u8,
    /// Holds the guest's `usr` and `etc`.
    system: PathBuf,
    programs: PathBuf,
    tools: Option<PathBuf>,
    suites: Vec<Suite>,
}

/// A folder of this machine, and its place in the guest.
struct Lent {
    folder: PathBuf,
    place: PathBuf,
}

pub fn vm(options: Options) -> Result<()> {
    let Options { kernel, suite, programs, arch, cpus, filter } = options;
    apt::check_host()?;
    setup::for_building()?;
    install(arch)?;
    let plan = if arch == Arch::HOST {
        setup::packages(setup::TESTING)?;
        let programs = programs.map_or_else(cargo::build_for_tests, Ok)?;
        let suites = Suite::build(native_build(), &suite, &filter)?;
        Plan { cpus, ..Plan::native(&programs, &tools::install()?, suites)? }
    } else {
        let foreign = Foreign::fetch(arch)?;
        let suites = Suite::build(foreign.build(), &suite, &filter)?;
        let programs = real(&programs.unwrap_or_else(|| foreign.programs()))?;
        Plan { arch, cpus, system: foreign.system, programs, tools: None, suites }
    };
    plan.run_on(kernel.as_ref().map_or(Series::value_variants(), std::slice::from_ref))
}

/// The part of `cargo xtask test` that runs in guests. There is none if `filter` leaves no test.
pub fn for_tests(programs: &Path, tools: &Path, filter: &[OsString]) -> Result<Option<Plan>> {
    let names = GUEST_ONLY.into_iter().chain(SAMPLED.map(|(name, _)| name));
    let names = names.map(String::from).collect::<Vec<_>>();
    let mut suites = Vec::new();
    for mut suite in Suite::build(native_build(), &names, filter)? {
        let mut tests = suite.list()?;
        if let Some((_, sample)) = SAMPLED.iter().find(|(name, _)| *name == suite.name) {
            tests.retain(|test| sample.contains(&test.as_str()));
            let is_whole = tests.len() == sample.len() || !filter.is_empty();
            ensure!(is_whole, "a test named in SAMPLED, in {}, no longer exists", file!());
            suite.arguments = tests.iter().map(OsString::from).chain(["--exact".into()]).collect();
        }
        if !tests.is_empty() {
            // For the reason that `batch` gives.
            suite.arguments.push("--test-threads=1".into());
            suites.push(suite);
        }
    }
    if suites.is_empty() {
        return Ok(None);
    }
    apt::check_host()?;
    install(Arch::HOST)?;
    Plan::native(programs, tools, suites).map(Some)
}

fn install(arch: Arch) -> Result<()> {
    setup::packages(&[PACKAGES, &[arch.facts().qemu_package]].concat())?;
    share::install()
}

fn native_build() -> Command {
    let mut build = cargo::cargo();
    build.arg("build");
    build
}

impl Plan {
    fn native(programs: &Path, tools: &Path, suites: Vec<Suite>) -> Result<Self> {
        let (programs, tools) = (real(programs)?, Some(real(tools)?));
        Ok(Self { arch: Arch::HOST, cpus: CPUS, system: "/".into(), programs, tools, suites })
    }

    /// All at once, since each guest runs one test at a time.
    pub fn run_on_each_kernel(&self) -> Result<()> {
        let kernels = self.fetch(Series::value_variants())?;
        thread::scope(|scope| {
            let guests = Vec::from_iter(kernels.iter().map(|it| scope.spawn(|| self.boot(it))));
            all_passed(
                guests
                    .into_iter()
                    .filter_map(|it| it.join().expect("a guest's thread panicked").err()),
            )
        })
    }

    /// A failure on one kernel does not keep the next from running.
    fn run_on(&self, kernels: &[Series]) -> Result<()> {
        all_passed(self.fetch(kernels)?.iter().filter_map(|kernel| self.boot(kernel).err()))
    }

    fn fetch(&self, kernels: &[Series]) -> Result<Vec<Kernel>> {
        kernels.iter().map(|&series| Kernel::fetch(series, self.arch)).collect()
    }

    fn boot(&self, kernel: &Kernel) -> Result<()> {
        eprintln!("xtask: booting Linux {}", kernel.release);
        let mut outcome = qemu::run(self, kernel);
        if outcome.as_ref().is_err_and(verdict::blames_the_emulator) {
            eprintln!("xtask: QEMU ran code that the kernel had replaced, so booting once more");
            outcome = qemu::run(self, kernel);
        }
        outcome.with_context(|| format!("on Linux {}", kernel.release))
    }

    /// All that a guest sees of this machine. The tests have some of these paths compiled in.
    fn lent(&self) -> Result<Vec<Lent>> {
        let mut lent = Vec::new();
        for name in ["usr", "etc"] {
            lent.push(Lent { folder: self.system.join(name), place: Path::new("/").join(name) });
        }
        let ours = [workspace(), target()?, store::folder()?, setup::sysroot()?];
        for folder in ours.iter().chain([&self.programs]).chain(&self.tools) {
            lent.push(Lent { folder: real(folder)?, place: real(folder)? });
        }
        lent.sort_by(|a, b| a.place.cmp(&b.place));
        lent.dedup_by(|inner, outer| inner.place.starts_with(&outer.place));
        Ok(lent)
    }
}
