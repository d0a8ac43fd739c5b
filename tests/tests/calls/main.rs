//! Black-box tests of tool calls: `check`, the hooks, scopes, and the daemon's side of them.

mod bad_input;
mod check;
mod definitions;
mod hooks;
mod scopes;

use serde_json::{Value, json};
use vaultsudo_tests::{Job, Output};

const MERGE: &str = "mcp__github__merge_pull_request";

/// A command line that gives this JSON to `vaultsudo ARGUMENTS`.
fn piped(input: &Value, arguments: &str) -> String {
    format!("printf %s '{}' | vaultsudo {arguments}", input.to_string().replace('\'', r"'\''"))
}

fn check(tool: &str, arguments: Value) -> String {
    piped(&json!({"tool": tool, "arguments": arguments}), "check")
}

fn hook(tool: &str, arguments: Value) -> String {
    let event =
        json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments});
    piped(&event, "hook claude")
}

/// "never tool-force-push" for each answer.
#[track_caller]
fn verdicts(output: &Output) -> Vec<String> {
    let answers = output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let words = |it: Value| format!("{} {}", it["verdict"], it["rule"]).replace('"', "");
    answers.map(words).collect()
}

/// Of a single `check`, whose status must agree.
#[track_caller]
fn verdict(job: Job) -> String {
    let output = job.finish();
    let [verdict] = &verdicts(&output)[..] else { panic!("{output:#?}") };
    assert_eq!(output.status.success(), verdict.starts_with("allow"), "{output:#?}");
    verdict.clone()
}
