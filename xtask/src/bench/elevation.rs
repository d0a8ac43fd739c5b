//! How much later a command starts through `sudo` under a grant than bare.

use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::contender::{CONTENDERS, vaultsudo};
use super::report::median;
use super::stage::{Medium, Stage};
use crate::command::{Run, wait_for};

const PER_ROUND: u32 = 20;
const TARGET_MS: f64 = 15.0;

/// Prints the microseconds from before each start until `date` read the clock. The first is not
/// timed, since it asks.
const STARTS: &str = r#"set -e; count=$1; shift; "$@" +%s%6N >/dev/null
for ((i = 0; i < count; i++)); do
    before=${EPOCHREALTIME/./}; after=$("$@" +%s%6N); echo $((after - before)); sleep 0.05
done"#;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let _daemon = stage.daemon()?;
    let count = (rounds * PER_ROUND).to_string();
    let script = ["bash", "-c", STARTS, "starts", &count];
    let bare = stage.under(&CONTENDERS[0], Medium::Tmpfs)?.args(script).arg("date").read()?;

    let mut session = stage.under(vaultsudo(), Medium::Tmpfs)?;
    session.args(script).args(["sudo", "date"]).stdin(Stdio::null());
    let mut session = session.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let id = wait_for("sudo to ask", || {
        ensure!(session.try_wait()?.is_none(), "sudo did not ask");
        let pending = stage.root.command("vaultsudo").args(["pending", "--json"]).read()?;
        Ok(serde_json::from_str::<Value>(&pending)?[0]["id"].as_str().map(str::to_owned))
    })?;
    stage.root.command("vaultsudo").args(["approve", &id, "--session"]).read()?;
    let elevated = session.wait_with_output()?;
    ensure!(elevated.status.success(), "sudo failed under its grant");

    let (bare, elevated) = (typical(&bare)?, typical(str::from_utf8(&elevated.stdout)?)?);
    let verdict = if elevated - bare <= TARGET_MS { "met" } else { "missed" };
    println!("Start of a command: {bare:.1} ms bare, {elevated:.1} ms through sudo under a grant");
    println!("Within {TARGET_MS} ms of bare: {verdict}");
    Ok(())
}

/// The median, in milliseconds.
fn typical(microseconds: &str) -> Result<f64> {
    Ok(median(microseconds.lines().map(str::parse).collect::<Result<_, _>>()?) / 1e3)
}
