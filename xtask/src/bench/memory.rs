//! Memory of the idle daemon, and of each session.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::layout::PROGRAMS;

use super::contender::vaultsudo;
use super::stage::Stage;
use crate::daemon::Daemon;

pub const SESSIONS: u32 = 10;

/// In megabytes.
pub struct Memory {
    pub idle_daemon: f64,
    /// It alone pays for the code that later sessions share.
    pub first_session: f64,
    pub later_session: f64,
}

pub fn measure(stage: &Stage, daemon: &Daemon) -> Result<Memory> {
    let idle_daemon = megabytes(Path::new(&format!("/proc/{}", daemon.0.id())), "Rss:")?;
    let with_none = total(stage)?;
    let mut sessions = vec![idle_session(stage)?];
    let with_one = total(stage)?;
    for _ in 1..SESSIONS {
        sessions.push(idle_session(stage)?);
    }
    let with_all = total(stage)?;
    for mut session in sessions {
        // Closes its input, which ends it.
        session.wait()?;
    }
    let later_session = (with_all - with_one) / f64::from(SESSIONS - 1);
    Ok(Memory { idle_daemon, first_session: with_one - with_none, later_session })
}

fn idle_session(stage: &Stage) -> Result<Child> {
    let mut probe = stage.probe(vaultsudo(), "idle")?;
    let mut session = probe.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let output = session.stdout.as_mut().expect("it is piped");
    ensure!(BufReader::new(output).read_line(&mut String::new())? > 0, "a session did not start");
    Ok(session)
}

/// The PSS of every process that runs one of this daemon's programs. They are known by inode,
/// since some are in other mount namespaces.
fn total(stage: &Stage) -> Result<f64> {
    let inode = |file: &Path| fs::metadata(file).map(|file| (file.dev(), file.ino()));
    let ours = PROGRAMS.iter().map(|program| inode(&stage.root.programs().join(program)));
    let ours = ours.collect::<Result<Vec<_>, _>>()?;
    let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    processes
        .filter(|process| inode(&process.join("exe")).is_ok_and(|exe| ours.contains(&exe)))
        .map(|process| megabytes(&process, "Pss:"))
        .sum()
}

fn megabytes(process: &Path, field: &str) -> Result<f64> {
    let rollup = fs::read_to_string(process.join("smaps_rollup"))?;
    let line = rollup.lines().find_map(|line| line.strip_prefix(field));
    let line = line.with_context(|| format!("{} reports no {field}", process.display()))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}
