//! Verdicts on one allowed tool call, over a kept connection.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use vaultsudo_common::client::{self, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tool::{Judgement, Order, Outside};
use vaultsudo_common::{Digest, wire};

/// Few enough that each gets a record of its own.
const CALLS: usize = 2000;
const TOOL: &str = "mcp:github/get_issue";

/// The median and the 99th percentile in microseconds: on the socket, then through `check --stream`.
pub fn measure() -> Result<()> {
    let ([a, b], [c, d]) = (on_the_socket()?, through_check()?);
    println!("{a} {b} {c} {d}");
    Ok(())
}

fn on_the_socket() -> Result<[f64; 2]> {
    let daemon = wire::connect(&Layout::from_env().socket())?;
    let outside = Outside { home: "/".into(), workspace: None, scope: None };
    wire::send(&daemon, &client::Command::Tools { outside, processes: Vec::new() }, &[])?;
    ensure!(matches!(wire::receive(&daemon)?, Reply::Tools(_)), "the daemon refused");
    let field = |path, value| json!({"path": path, "value": value, "is_text": true, "cut": 0});
    let call = serde_json::from_value(json!({
        "name": TOOL, "via": "check", "operations": [], "category": "other", "verb": "read",
        "is_walled": false, "effects": [], "flags": [], "omitted": 0, "content": Digest::default(),
        "fields": [field("issue", "7"), field("repo", "shop")],
    }))?;
    let order = Order::Call { call, patience_ms: None };
    percentiles(|| {
        wire::send(&daemon, &order, &[])?;
        Ok(wire::receive::<Judgement>(&daemon)?.may_run())
    })
}

fn through_check() -> Result<[f64; 2]> {
    let mut check = Command::new("vaultsudo");
    let mut check =
        check.args(["check", "--stream"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = check.stdin.take().zip(check.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(output).lines();
    let line = format!("{}\n", json!({"tool": TOOL, "arguments": {"issue": "7", "repo": "shop"}}));
    let figures = percentiles(move || {
        input.write_all(line.as_bytes())?;
        Ok(answers.next().context("check has ended")??.contains("\"allow\""))
    });
    check.wait()?;
    figures
}

fn percentiles(mut is_allowed: impl FnMut() -> Result<bool>) -> Result<[f64; 2]> {
    let mut times = Vec::with_capacity(CALLS);
    for _ in 0..CALLS {
        let before = Instant::now();
        ensure!(is_allowed()?, "the call was not allowed");
        times.push(before.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok([times[CALLS / 2], times[CALLS * 99 / 100]])
}
