//! The audit chain: what appending and verifying cost, and what recording adds to an approval.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use vaultsudo_audit::{Chain, verify};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::wire;

use super::held;
use super::report::{median, outcomes, outcomes_at};
use super::stage::Stage;

const RECORDS: usize = 100_000;
const GROUP: usize = 1000;
/// On the disk that holds a real chain.
const DISK: &str = "/var/tmp";
/// A million syncs of a disk would take too long, and are not what verifying pays for.
const TMPFS: &str = "/dev/shm";

pub fn measure(scale: u32) -> Result<()> {
    let records = RECORDS * scale as usize;
    let (appending, grouped, memory) = append_and_verify(DISK, records, GROUP)?;
    let (_, separate, more_memory) = append_and_verify(TMPFS, records, 1)?;
    outcomes_at(
        scale,
        &[
            (
                &format!("appending {records} records in commits of {GROUP}, s"),
                10.0,
                Some(appending),
            ),
            ("verifying them, s", 3.0, Some(grouped)),
            ("verifying as many commits of one record, s", 3.0, Some(separate)),
            ("peak memory while verifying, MB", 50.0, Some(memory.max(more_memory))),
        ],
    );
    Ok(())
}

/// Approves through the socket, so that no program's start is counted.
pub fn approval(stage: &Stage, rounds: u32) -> Result<()> {
    let socket = Layout::under(&stage.root.0).socket();
    let resume = held::measure_by(stage, rounds, |id| {
        let daemon = wire::connect(&socket)?;
        let approve = Command::Approve { id: id.into(), hash: None, reach: Reach::default() };
        wire::send(&daemon, &approve, &[])?;
        ensure!(matches!(wire::receive(&daemon)?, Reply::Done), "the approval was refused");
        Ok(())
    })?;
    let sync = bare_sync(&stage.root.0)?;
    let name = format!("from an approval to the call's return, less a sync of {sync:.2}, ms");
    outcomes(&[(&name, 2.0, Some(resume - sync))]);
    Ok(())
}

/// The median time to append a record's worth of bytes to a file and sync it, in milliseconds.
fn bare_sync(folder: &Path) -> Result<f64> {
    let mut file = tempfile::tempfile_in(folder)?;
    let once = |_| {
        let start = Instant::now();
        file.write_all(&[b'x'; 800]).and_then(|()| file.sync_data())?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(median((0..101).map(once).collect::<Result<_>>()?))
}

/// Seconds to append, seconds to verify, and the megabytes that this process then needed.
fn append_and_verify(parent: &str, records: usize, group: usize) -> Result<(f64, f64, f64)> {
    let folder = tempfile::tempdir_in(parent)?;
    let layout = Layout::under(folder.path());
    let (mut chain, entries) = (Chain::open(&layout)?, vec![entry(); group]);
    let start = Instant::now();
    (0..records / group).try_for_each(|_| chain.append(&entries).map(drop))?;
    let appending = start.elapsed().as_secs_f64();

    // Resets the peak.
    fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    ensure!(verify(&layout)?.records == records as u64, "records are missing");
    let verifying = start.elapsed().as_secs_f64();
    Ok((appending, verifying, peak(std::process::id())?))
}

/// The most megabytes that a process has had in memory.
pub fn peak(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// Makes an unsigned line of about 700 bytes.
fn entry() -> Entry {
    let summary = "claude wants to delete ~/projects/shop/notes.txt ".repeat(8);
    Entry { session: Some("7k2f9x4d".into()), uid: Some(1000), event: Event::Trespass { summary } }
}
