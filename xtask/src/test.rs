//! `cargo xtask test`. Most tests spend much of their time waiting for another process, so suites
//! run side by side. The guests go last, since a starved one spends its time polling.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;

use crate::cargo::{build_for_tests, cargo};
use crate::command::{Run, as_root};
use crate::suite::Suite;
use crate::{setup, tools, vm};

/// How many suites run at once.
const LANES: usize = 2;
/// It uses up what the kernel allows one user of inotify and fanotify.
const ALONE: &str = "load";

pub fn all(filter: &[OsString]) -> Result<()> {
    let (programs, tools) = prepare()?;
    let mut compile = cargo();
    compile.args(["test", "--no-run"]);
    let mut suites = Suite::all(compile, filter)?;
    // The black-box suites are the longest, so they start first.
    suites.sort_by_key(|suite| (!suite.folder.ends_with("tests"), suite.name.clone()));
    let (alone, shared): (Vec<_>, Vec<_>) = suites.iter().partition(|suite| suite.name == ALONE);
    let only_lists = filter.iter().any(|option| option == "--list");
    let guests = if only_lists { None } else { vm::for_tests(&programs, &tools, filter)? };

    let (queue, failures) = (Mutex::new(shared.into_iter()), Mutex::new(Vec::new()));
    let note = |result: Result<()>| failures.lock().unwrap().extend(result.err());
    let next = || queue.lock().unwrap().next();
    let run = |suite| note(run(suite, &programs, &tools));
    thread::scope(|scope| {
        for _ in 0..LANES {
            scope.spawn(|| std::iter::from_fn(next).for_each(run));
        }
    });
    alone.into_iter().for_each(run);
    guests.iter().for_each(|guests| note(guests.run_on_each_kernel()));
    note(cargo().args(["test", "--workspace", "--doc", "--quiet", "--"]).args(filter).run());

    let failures: Vec<_> = failures.into_inner()?.iter().map(|it| format!("{it:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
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

/// Prints what the suite said in one piece, when it has ended.
fn run(suite: &Suite, programs: &Path, tools: &Path) -> Result<()> {
    let mut log = tempfile::NamedTempFile::new()?;
    let file = log.reopen()?;
    let mut command = command(suite, programs, tools)?;
    let status = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).status()?;
    let mut text = format!("xtask: suite {}", suite.name).into_bytes();
    log.read_to_end(&mut text)?;
    io::stdout().write_all(&text)?;
    let causes = panics(&String::from_utf8_lossy(&text));
    ensure!(status.success(), "the suite {} failed ({status}){causes}", suite.name);
    Ok(())
}

/// Each panic's place and the start of its message, for a reader who has only the log's end.
fn panics(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let places = lines.windows(2).filter(|pair| pair[0].contains(" panicked at "));
    places.map(|pair| format!("\n  {} {:.300}", pair[0], pair[1])).collect()
}

fn command(suite: &Suite, programs: &Path, tools: &Path) -> Result<Command> {
    let threads = thread::available_parallelism()?.get() + 1;
    let threads = env::var("RUST_TEST_THREADS").unwrap_or(threads.to_string());
    let mut command = as_root()?;
    // sudo has a PATH of its own, without the toolchain and the other sandboxes.
    command
        .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH")?))
        .arg(format!("RUST_TEST_THREADS={threads}"))
        .arg(format!("CARGO_MANIFEST_DIR={}", suite.folder.display()))
        .arg(format!("VAULTSUDO_BIN={}", programs.display()))
        .arg(format!("VAULTSUDO_TOOLS={}", tools.display()))
        .arg(&suite.program)
        .args(&suite.arguments)
        .current_dir(&suite.folder);
    Ok(command)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_failure_is_summed_up_by_its_panics() {
        let log = "test a ... FAILED\n\nthread 'a' panicked at a.rs:1:2:\ngave up\n$ rm x\n";
        assert_eq!(super::panics(log), "\n  thread 'a' panicked at a.rs:1:2: gave up");
    }
}
