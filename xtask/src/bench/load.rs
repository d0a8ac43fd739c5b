//! How long `vaultsudo pending` and `why` take while many calls are held.

use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::contender::{bare, vaultsudo};
use super::stage::{Medium, Stage, typical_time};
use crate::command::{Run, wait_for};

const SESSIONS: usize = 10;
const CALLS: usize = 100;
/// A user may have few more.
const MOST_SESSIONS: usize = 100;
const PER_ROUND: u32 = 5;

/// Medians in milliseconds, from the program's start to its exit.
pub struct Listing {
    pub text: f64,
    pub json: f64,
    pub why: f64,
    pub sessions: usize,
    pub calls: usize,
}

/// Ends its sessions when dropped, by closing their input.
struct Crowd(Vec<Child>);

pub fn measure(stage: &Stage, rounds: u32) -> Result<Listing> {
    let pending = |options: &[&str]| {
        let mut command = stage.root.command("vaultsudo");
        command.arg("pending").args(options);
        command
    };
    let held = || -> Result<usize> {
        Ok(serde_json::from_str::<Vec<Value>>(&pending(&["--json"]).read()?)?.len())
    };
    let sessions = stage.scaled(SESSIONS).min(MOST_SESSIONS);
    let calls = stage.scaled(CALLS);
    let mut why = stage.under(bare(), Medium::Tmpfs)?;

    let mut crowd = Crowd(Vec::new());
    let script = format!("for n in $(seq {}); do mkdir ~/$0-$n & done; read _", calls / sessions);
    for number in 0..sessions {
        let mut session = stage.under(vaultsudo(), Medium::Tmpfs)?;
        session.args(["sh", "-c", &script, &number.to_string()]);
        crowd.0.push(session.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    }
    wait_for("every call to be held", || Ok((held()? == calls).then_some(())))?;

    let runs = rounds * PER_ROUND;
    let listing = Listing {
        text: typical_time(runs, &mut pending(&[]))?,
        json: typical_time(runs, &mut pending(&["--json"]))?,
        why: typical_time(runs, why.args(["vaultsudo", "why"]))?,
        sessions,
        calls,
    };
    ensure!(held()? == calls, "some calls were no longer held when the listing was timed");
    Ok(listing)
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|session| _ = session.wait());
    }
}
