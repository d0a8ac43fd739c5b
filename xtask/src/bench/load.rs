//! How long `vaultsudo pending` takes while many calls are held.

use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::contender::vaultsudo;
use super::report::median;
use super::stage::{Medium, Stage};
use crate::command::{Run, wait_for};

pub const SESSIONS: usize = 100;
pub const CALLS: usize = 1000;
const PER_ROUND: u32 = 5;

/// Medians in milliseconds, from the program's start to its exit.
pub struct Listing {
    pub text: f64,
    pub json: f64,
}

/// Ends its sessions when dropped, by closing their input.
struct Crowd(Vec<Child>);

pub fn measure(stage: &Stage, rounds: u32) -> Result<Listing> {
    let list =
        |options: &[&str]| stage.root.command("vaultsudo").arg("pending").args(options).read();
    let held =
        || Ok::<_, anyhow::Error>(serde_json::from_str::<Vec<Value>>(&list(&["--json"])?)?.len());

    let mut crowd = Crowd(Vec::new());
    let script = format!("for n in $(seq {}); do mkdir ~/$0-$n & done; read _", CALLS / SESSIONS);
    for number in 0..SESSIONS {
        let mut session = stage.under(vaultsudo(), Medium::Tmpfs)?;
        session.args(["sh", "-c", &script, &number.to_string()]);
        crowd.0.push(session.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    }
    wait_for("every call to be held", || Ok((held()? == CALLS).then_some(())))?;

    let time = |options| {
        let once = |_| {
            let start = Instant::now();
            list(options).map(|_| start.elapsed().as_secs_f64() * 1e3)
        };
        (0..rounds * PER_ROUND).map(once).collect::<Result<_>>().map(median)
    };
    let listing = Listing { text: time(&[])?, json: time(&["--json"])? };
    ensure!(held()? == CALLS, "some calls were no longer held when the listing was timed");
    Ok(listing)
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|session| _ = session.wait());
    }
}
