//! The time from an approval to the held call's return.

use std::process::Stdio;

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;

use super::contender::vaultsudo;
use super::report::median;
use super::stage::{Stage, numbers};
use crate::command::{Run, wait_for};

const PER_ROUND: u32 = 5;

/// The median, in milliseconds.
pub fn measure(stage: &Stage, rounds: u32) -> Result<f64> {
    measure_by(stage, rounds, |id| {
        stage.root.command("vaultsudo").args(["approve", id]).read().map(drop)
    })
}

pub fn measure_by(stage: &Stage, rounds: u32, approve: impl Fn(&str) -> Result<()>) -> Result<f64> {
    Ok(median((0..rounds * PER_ROUND).map(|_| resume(stage, &approve)).collect::<Result<_>>()?))
}

fn resume(stage: &Stage, approve: impl Fn(&str) -> Result<()>) -> Result<f64> {
    let mut delete = stage.probe(vaultsudo(), "delete")?;
    delete.arg(stage.precious_file()?).stdin(Stdio::null());
    let mut delete = delete.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let id = wait_for("the delete to be held", || {
        ensure!(delete.try_wait()?.is_none(), "a delete outside the workspace was not held");
        let pending = stage.root.command("vaultsudo").args(["pending", "--json"]).read()?;
        Ok(serde_json::from_str::<Value>(&pending)?[0]["id"].as_str().map(str::to_owned))
    })?;

    let now = clock_gettime(ClockId::Monotonic);
    approve(&id)?;
    let output = delete.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the approved delete failed: {complaint}");
    let [resumed] = numbers(&String::from_utf8_lossy(&output.stdout))?;
    Ok((resumed - now.tv_sec as f64 - now.tv_nsec as f64 / 1e9) * 1e3)
}
