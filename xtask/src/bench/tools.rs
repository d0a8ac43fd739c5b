//! The time from a tool call to its verdict in a session, by each way in.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::contender::{self, vaultsudo};
use super::report::{heading, medians, outcomes};
use super::stage::{Medium, Stage, numbers};
use crate::cargo::workspace;
use crate::command::Run;
use crate::tools::PYTHON;

/// Arguments of over 64 KiB would ask.
const TEXT_BYTES: (usize, usize) = (4000, 60_000);

/// Each prints the mean microseconds of a guarded function, after one call that starts its process.
const PYTHON_CLIENT: &str = r#"import json, time, vaultsudo
arguments = json.load(open("../call.json"))["arguments"]
call = vaultsudo.Client().guard(lambda **_: None, name="mcp:github/get_issue")
call(**arguments); began = time.perf_counter()
for _ in range(500): call(**arguments)
print((time.perf_counter() - began) * 1e6 / 500, end=" ")"#;
const JAVASCRIPT_CLIENT: &str = r#"import { readFileSync } from "node:fs";
import { guard } from "../clients/javascript/index.js";
const [args, call] = [JSON.parse(readFileSync("../call.json")).arguments, guard("mcp:github/get_issue", () => {})];
await call(args); const began = performance.now();
for (let i = 0; i < 500; i++) await call(args);
console.log(((performance.now() - began) * 1e3) / 500);"#;

const WAYS: [&str; 7] = [
    "`cat`, which only reads the call",
    "one `vaultsudo check`",
    "`vaultsudo hook claude`",
    "`vaultsudo hook codex`",
    "`vaultsudo hook gemini`",
    "the Python client",
    "the JavaScript client",
];
const SCRIPT: &str = r#"timed 50 'cat <../call.json'; timed 50 'vaultsudo check <../call.json'
for agent in claude codex gemini; do timed 50 "vaultsudo hook $agent <../$agent.json"; done
PYTHONPATH=../clients/python "$1" -B -c "$2"; node --input-type=module -e "$3""#;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    Command::new("cp")
        .arg("-r")
        .arg(workspace().join("clients"))
        .arg(Medium::Tmpfs.data())
        .run()?;
    Command::new("chmod").args(["-R", "a+rX"]).arg(Medium::Tmpfs.data().join("clients")).run()?;
    let [usual, slow, added] = measure_with(stage, rounds, 0)?;
    measure_with(stage, rounds, stage.scaled(TEXT_BYTES.0).min(TEXT_BYTES.1))?;
    outcomes(&[
        ("a verdict on a short call, median µs", 100.0, Some(usual)),
        ("the same, p99 µs", 500.0, Some(slow)),
        ("added to it by the MCP proxy, median µs", 200.0, Some(added)),
    ]);
    Ok(())
}

/// With so many bytes of text in the arguments. Returns the figures that have targets.
fn measure_with(stage: &Stage, rounds: u32, bytes: usize) -> Result<[f64; 3]> {
    let probe = |task| stage.probe(vaultsudo(), task)?.arg(bytes.to_string()).read();
    let [usual, slow, piped, piped_slow] = typical(stage, rounds, || probe("tools"))?;
    let [bare, bare_slow, proxied, proxied_slow] = typical(stage, rounds, || probe("mcp"))?;
    println!("\nWith {bytes} bytes of text in a call, and 16 times that in an MCP result:");
    heading(&["median µs", "p99 µs"]);
    println!("| a verdict on the socket | {usual:.0} | {slow:.0} |");
    println!("| through `check --stream` | {piped:.0} | {piped_slow:.0} |");
    println!("| an MCP call, straight to the server | {bare:.0} | {bare_slow:.0} |");
    println!("| through `vaultsudo mcp` | {proxied:.0} | {proxied_slow:.0} |");

    write_calls(&stage.probe(contender::bare(), "arguments")?.arg(bytes.to_string()).read()?)?;
    let clients = [PYTHON, PYTHON_CLIENT, JAVASCRIPT_CLIENT];
    let means: [f64; WAYS.len()] =
        typical(stage, rounds, || stage.script(vaultsudo(), SCRIPT)?.args(clients).read())?;
    heading(&["mean µs"]);
    WAYS.iter().zip(means).for_each(|(way, mean)| println!("| {way} | {mean:.0} |"));
    Ok([usual, slow, proxied - bare])
}

/// The call as `check` and each agent's hook take it.
fn write_calls(arguments: &str) -> Result<()> {
    let arguments: serde_json::Value = serde_json::from_str(arguments)?;
    let hook =
        |event, tool| json!({"hook_event_name": event, "tool_name": tool, "tool_input": arguments});
    for (name, call) in [
        ("call", json!({"tool": "mcp:github/get_issue", "arguments": arguments})),
        ("claude", hook("PreToolUse", "mcp__github__get_issue")),
        ("codex", hook("PreToolUse", "mcp__github__get_issue")),
        ("gemini", hook("BeforeTool", "mcp_github_get_issue")),
    ] {
        fs::write(Medium::Tmpfs.data().join(format!("{name}.json")), call.to_string())?;
    }
    Ok(())
}

fn typical<const N: usize>(
    stage: &Stage,
    rounds: u32,
    task: impl Fn() -> Result<String>,
) -> Result<[f64; N]> {
    let round = |_| {
        // A new daemon has a full allowance, so every call is recorded and none only counted.
        let _daemon = stage.daemon()?;
        numbers(&task()?)
    };
    Ok(medians(&(0..rounds).map(round).collect::<Result<Vec<_>>>()?))
}
