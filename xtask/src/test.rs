//! `cargo xtask test`. Most tests spend much of their time waiting for another process, so they
//! run side by side. The guests go last, since a starved one spends its time polling.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;

use crate::cargo::{build_for_tests, cargo};
use crate::command::{Run, all_passed, as_root};
use crate::suite::Suite;
use crate::{batch, setup, tools, vm};

/// How many more tests run at once than there are processors.
const WAITING: usize = 3;
/// It uses up what the kernel allows one user of inotify and fanotify.
const ALONE: &str = "load";

pub fn all(filter: &[OsString]) -> Result<()> {
    let sets_threads = filter.iter().any(|it| it.to_string_lossy().starts_with("--test-threads"));
    ensure!(!sets_threads, "in place of --test-threads, set RUST_TEST_THREADS");
    let (programs, tools) = prepare()?;
    let mut compile = cargo();
    compile.args(["test", "--no-run"]);
    let mut suites = Suite::all(compile, filter)?;
    // The black-box suites are the longest, so they start first.
    suites.sort_by_key(|suite| (!suite.folder.ends_with("tests"), suite.name.clone()));
    let command = |suite: &Suite| command(suite, &programs, &tools);
    if filter.iter().any(|option| option == "--list") {
        return suites.iter().try_for_each(|suite| command(suite)?.run());
    }
    let guests = vm::for_tests(&programs, &tools, filter)?;
    let parts = suites.iter().map(batch::split).collect::<Result<Vec<_>>>()?.concat();
    let (alone, shared): (Vec<_>, Vec<_>) = parts.into_iter().partition(|it| it.name == ALONE);

    let width = match env::var("RUST_TEST_THREADS") {
        Ok(text) => text.parse().context("RUST_TEST_THREADS must be a number above 0")?,
        Err(_) => thread::available_parallelism()?.saturating_add(WAITING),
    };
    let mut failures = batch::run_all(&shared, width.get(), command);
    failures.extend(batch::run_all(&alone, width.get(), command));
    failures.extend(guests.and_then(|guests| guests.run_on_each_kernel().err()));
    let mut examples = cargo();
    examples.args(["test", "--workspace", "--doc", "--quiet", "--"]).args(filter);
    failures.extend(examples.run().err());
    all_passed(failures)
}

/// The folders of the programs and of the tools, which download while the programs build.
fn prepare() -> Result<(PathBuf, PathBuf)> {
    // Before the build starts, since the tests run the programs as other users.
    rustix::process::umask(Mode::from(0o022));
    // First, so that only one thread runs apt.
    setup::for_building()?;
    thread::scope(|scope| {
        let tools = scope.spawn(|| setup::packages(setup::TESTING).and_then(|()| tools::install()));
        Ok((build_for_tests()?, tools.join().expect("installing does not panic")?))
    })
}

pub fn frameworks() -> Result<()> {
    let (programs, tools) = prepare()?;
    tools::install_libraries("frameworks")?;
    let suite = one("frameworks", &[])?;
    command(&suite, &programs, &tools)?.run()
}

pub fn attacks() -> Result<()> {
    let (programs, tools) = prepare()?;
    let suite = one("hostile", &["--ignored", "--nocapture", "docs::publish"])?;
    command(&suite, &programs, &tools)?.run()
}

fn one(name: &str, arguments: &[&str]) -> Result<Suite> {
    let mut compile = cargo();
    compile.arg("build");
    let arguments: Vec<_> = arguments.iter().map(OsString::from).collect();
    Suite::build(compile, &[name.into()], &arguments)?.pop().context("cargo built no such suite")
}

fn command(suite: &Suite, programs: &Path, tools: &Path) -> Result<Command> {
    let mut command = as_root()?;
    // sudo has a PATH of its own, without the toolchain and the other sandboxes.
    command
        .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH")?))
        .arg(format!("CARGO_MANIFEST_DIR={}", suite.folder.display()))
        .arg(format!("VAULTSUDO_BIN={}", programs.display()))
        .arg(format!("VAULTSUDO_TOOLS={}", tools.display()))
        .arg(&suite.program)
        .args(&suite.arguments)
        .current_dir(&suite.folder);
    Ok(command)
}
