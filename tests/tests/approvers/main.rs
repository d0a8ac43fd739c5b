//! Registered approvers, their assertions, and rules that demand them.

mod assertions;
mod ciba;
mod demands;
mod provider;
mod registry;

use std::fmt::Debug;

use serde_json::{Value, json};
use vaultsudo_tests::{Host, assert_mentions};

fn once() -> Value {
    json!("once")
}

/// With a rule on `~/data/ledger` that has these keys too.
fn host_demanding(keys: &str) -> Host {
    let host = Host::new().with_file("~/data/ledger", "keep").with_file("~/data/notes", "keep");
    host.with_policy(&rule("ledger", keys))
}

fn rule(name: &str, keys: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nverdict = 'ask'\nwrite = ['~/data/ledger']\n{keys}\n")
}

#[track_caller]
fn refused<T: Debug>(result: Result<T, String>, why: &str) {
    assert_mentions(&result.unwrap_err(), why);
}
