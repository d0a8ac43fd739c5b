//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

pub trait Run {
    /// Shows the program's output as it comes. A failure is an error.
    fn run(&mut self) -> Result<()>;
    /// Returns what the program printed. A failure is an error that quotes its complaint.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", line(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{}`", line(self)))?;
        if !output.status.success() {
            let complaint = anyhow!("{}", String::from_utf8_lossy(&output.stderr).trim());
            return Err(complaint.context(format!("`{}` failed ({})", line(self), output.status)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}

fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// One error with a line for each failure, if there are any.
pub fn all_passed(failures: impl IntoIterator<Item = anyhow::Error>) -> Result<()> {
    let failures = Vec::from_iter(failures.into_iter().map(|it| format!("{it:#}")));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The words that run a command as root. sudo clears the environment, so variables go after these
/// as `NAME=VALUE`.
fn root_prefix() -> Result<&'static [&'static str]> {
    if is_root() {
        return Ok(&["env"]);
    }
    ensure!(
        on_path("sudo").is_some(),
        "the next step needs root, and there is no sudo. Install sudo, or run this as root."
    );
    Ok(&["sudo", "env"])
}

pub fn as_root() -> Result<Command> {
    let prefix = root_prefix()?;
    let mut command = Command::new(prefix[0]);
    command.args(&prefix[1..]);
    Ok(command)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Polls `look` until it finds something.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let start = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
