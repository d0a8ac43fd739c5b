//! Tool calls in a model's replies and in MCP over HTTP, through the vendors' own SDKs and curl.

mod mcp;
mod model;
mod replies;
#[allow(dead_code, reason = "the parsers' own tests use the rest")]
#[path = "../../../vaultsudo-models/tests/replies/script.rs"]
mod script;
mod sdks;
#[allow(dead_code, reason = "the wire suite uses the rest")]
#[path = "../wire/site.rs"]
mod site;

use serde_json::Value;
use vaultsudo_tests::Host;

/// The folder is read-only, and the second start is much quicker with its modules compiled.
const PYTHON: &str = "PYTHONPYCACHEPREFIX=$PWD/.compiled /srv/tools/sdks/bin/python";
const REACH: &str = "[[rule]]\nname = 'model'\nverdict = 'allow'\nconnect = ['127.0.0.1:4010']\n";

/// With a rule that makes the scripted server a model's host.
fn with_model(host: Host) -> Host {
    host.with_policy(&format!("{REACH}model = ['localhost:4010']"))
}

/// The rows of `models` in all the chain's records.
fn spending(host: &Host) -> Vec<Value> {
    let rows = |batch: Value| batch["models"].as_array().cloned().unwrap_or_default();
    host.events("activity").into_iter().flat_map(rows).collect()
}

fn total(rows: &[Value], pointer: &str) -> u64 {
    rows.iter().filter_map(|row| row.pointer(pointer)?.as_u64()).sum()
}
