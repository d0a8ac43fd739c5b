//! Verdicts on one allowed tool call, over a kept connection.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use vaultsudo_common::client::{self, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tool::{Judgement, Order, Outside};
use vaultsudo_common::{Digest, wire};

use crate::prose;

/// Few enough that each gets a record of its own.
const CALLS: usize = 2000;
const LONG_CALLS: usize = 300;
const TOOL: &str = "mcp:github/get_issue";
const RESULT_BYTES: usize = 75;
/// A result has so many times the text of its call.
const RESULT_FACTOR: usize = 16;

/// With so many bytes of text, if any.
pub fn arguments(bytes: usize) -> Value {
    let mut arguments = json!({"issue": "7", "repo": "shop"});
    if bytes > 0 {
        arguments["note"] = prose(bytes).into();
    }
    arguments
}

/// The median and the 99th percentile in microseconds: on the socket, then through `check --stream`.
pub fn measure(bytes: usize) -> Result<()> {
    let ([a, b], [c, d]) = (on_the_socket(bytes)?, through_check(bytes)?);
    println!("{a} {b} {c} {d}");
    Ok(())
}

fn on_the_socket(bytes: usize) -> Result<[f64; 2]> {
    let daemon = wire::connect(&Layout::from_env().socket())?;
    let outside = Outside { home: "/".into(), workspace: None, scope: None };
    wire::send(&daemon, &client::Command::Tools { outside, processes: Vec::new() }, &[])?;
    ensure!(matches!(wire::receive(&daemon)?, Reply::Tools(_)), "the daemon refused");
    let field = |(path, value)| json!({"path": path, "value": value, "is_text": true, "cut": 0});
    let arguments = arguments(bytes);
    let fields: Vec<_> = arguments.as_object().into_iter().flatten().map(field).collect();
    let call = serde_json::from_value(json!({
        "name": TOOL, "via": "check", "operations": [], "category": "other", "verb": "read",
        "is_walled": false, "effects": [], "flags": [], "omitted": 0, "content": Digest::default(),
        "fields": fields,
    }))?;
    let order = Order::Call { call, patience_ms: None };
    percentiles(bytes, || {
        wire::send(&daemon, &order, &[])?;
        Ok(wire::receive::<Judgement>(&daemon)?.may_run())
    })
}

fn through_check(bytes: usize) -> Result<[f64; 2]> {
    let call = json!({"tool": TOOL, "arguments": arguments(bytes)});
    converse(Command::new("vaultsudo").args(["check", "--stream"]), &call, bytes, "\"allow\"")
}

/// The same figures for a call and its result: straight to [`serve`], then through `vaultsudo mcp`.
pub fn measure_proxy(bytes: usize) -> Result<()> {
    let params = json!({"name": "get_issue", "arguments": arguments(bytes)});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let (probe, mut proxy) = (std::env::current_exe()?, Command::new("vaultsudo"));
    let (server, result) = (["mcp-server", &bytes.to_string()], prose(RESULT_BYTES));
    let [a, b] = converse(Command::new(&probe).args(server), &call, bytes, &result)?;
    let [c, d] =
        converse(proxy.args(["mcp", "--"]).arg(probe).args(server), &call, bytes, &result)?;
    println!("{a} {b} {c} {d}");
    Ok(())
}

/// An MCP server that takes no time.
pub fn serve(bytes: usize) -> Result<()> {
    let result =
        json!({"content": [{"type": "text", "text": prose(RESULT_BYTES + RESULT_FACTOR * bytes)}]});
    let answer = json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string();
    std::io::stdin().lines().try_for_each(|line| line.map(|_| println!("{answer}")))?;
    Ok(())
}

fn converse(command: &mut Command, call: &Value, bytes: usize, expected: &str) -> Result<[f64; 2]> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(output).lines();
    let line = format!("{call}\n");
    let figures = percentiles(bytes, move || {
        input.write_all(line.as_bytes())?;
        Ok(answers.next().context("the program has ended")??.contains(expected))
    });
    child.wait()?;
    figures
}

fn percentiles(bytes: usize, mut is_allowed: impl FnMut() -> Result<bool>) -> Result<[f64; 2]> {
    let calls = if bytes == 0 { CALLS } else { LONG_CALLS };
    let mut times = Vec::with_capacity(calls);
    for _ in 0..calls {
        let before = Instant::now();
        ensure!(is_allowed()?, "the call was not allowed");
        times.push(before.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok([times[calls / 2], times[calls * 99 / 100]])
}
