//! `cargo xtask`: everything builds as the user, and only the steps that need root go through sudo.

mod batch;
mod bench;
mod cargo;
mod command;
mod daemon;
mod go;
mod install;
mod javascript;
mod package;
mod python;
mod run;
mod servers;
mod setup;
mod suite;
mod test;
mod tools;
mod vm;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, runs, tests and installs VaultSudo. Each command first installs what is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Only install what a build needs
    Setup,
    /// Build the programs into target/release
    Build,
    /// Run a command under a private daemon
    Run {
        /// The command, after any options for vaultsudo-run
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Run every test as root, and some again on Debian's kernels in QEMU
    Test {
        /// Only tests with this in their name, and options for the test programs
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filter: Vec<OsString>,
    },
    /// Run black-box tests on Debian's kernels, in QEMU
    Vm(vm::Options),
    /// Run the hostile suite, also under the other sandboxes on PATH, and update docs/attacks.md
    Attacks,
    /// Run LangChain, CrewAI, LlamaIndex and smolagents against a scripted model
    Frameworks,
    /// Check formatting, and run the linters and type checkers of each language
    Lint,
    /// Time VaultSudo beside a bare run and the other sandboxes on PATH
    Bench(bench::Options),
    /// Install the service
    Install {
        /// Install beneath this folder, and leave the running system alone
        #[arg(long, value_name = "DIR")]
        destdir: Option<PathBuf>,
        /// Take the programs from this folder, and build nothing
        #[arg(long, value_name = "DIR")]
        programs: Option<PathBuf>,
    },
    /// Build a .deb, an .rpm and a tarball
    Package(package::Options),
    /// The part of `run` that needs root
    #[command(hide = true)]
    StartDaemon,
    /// Outlives `start-daemon`, to stop the daemon later
    #[command(hide = true)]
    KeepDaemon,
    /// The part of `bench` that needs root
    #[command(hide = true)]
    Measure(bench::Options),
}

fn main() -> ExitCode {
    let task = Task::parse();
    // As with vaultsudo-run, 125 tells a session that never started from a command that failed.
    let failure = if matches!(task, Task::Run { .. }) { 125 } else { 1 };
    match perform(task) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::from(failure)
        }
    }
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Setup => setup::for_building(),
        Task::Build => cargo::build(&[]).map(drop),
        Task::Run { command } => run::run(&command),
        Task::Test { filter } => test::all(&filter),
        Task::Vm(options) => vm::vm(options),
        Task::Attacks => test::attacks(),
        Task::Frameworks => test::frameworks(),
        Task::Lint => cargo::lint(),
        Task::Bench(options) => bench::bench(&options),
        Task::Install { destdir, programs } => install::install(destdir, programs),
        Task::Package(options) => package::package(&options),
        Task::StartDaemon => run::start_daemon(),
        Task::KeepDaemon => run::keep_daemon(),
        Task::Measure(options) => bench::measure(&options),
    }
}
