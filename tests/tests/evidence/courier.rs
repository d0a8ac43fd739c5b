//! Alerts and OTLP. Every receiver is on the scratch machine's loopback.

mod alerts;
mod export;
mod guards;
mod libraries;
mod sink;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use vaultsudo_tests::{Host, Signal, wait_for, wait_until};

const SETTINGS: &str = "/srv/vaultsudo/private/courier.toml";
const SECRET: &str = "whsec_aHVzaC1odXNoLWh1c2gtaHVzaC1odXNoLWh1c2gh";
const ROUTING_KEY: &str = "hush0hush1hush2hush3hush4hush5ab";
const VAULT: &str = "rule = [{ name = 'vault', verdict = 'never', write = ['~/vault'] }]";

/// `more` is further lines of its table.
fn receiver(name: &str, kind: &str, url: &str, more: &str) -> String {
    let secret = match kind {
        "webhook" => format!("secret = '{SECRET}'"),
        "pagerduty" => format!("secret = '{ROUTING_KEY}'"),
        _ => String::new(),
    };
    format!("[[receiver]]\nname = '{name}'\nkind = '{kind}'\nurl = '{url}'\n{secret}\n{more}\n")
}

fn write_settings(text: &str) {
    let draft = format!("{SETTINGS}.new");
    fs::write(&draft, format!("version = 1\n{text}")).unwrap();
    set_mode(&draft, 0o600);
    fs::rename(draft, SETTINGS).unwrap();
}

fn set_mode(path: &str, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Gives a daemon its first settings, and waits until it has taken them up by itself.
fn configure(host: &Host, text: &str) {
    write_settings(text);
    wait_until("the courier", || courier(host).is_some());
}

fn courier(host: &Host) -> Option<i32> {
    host.processes().into_iter().find(|it| it.program == "vaultsudo-courier").map(|it| it.pid)
}

fn signal_courier(host: &Host, signal: Signal) {
    let pid = wait_for("the courier", || courier(host));
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// Its lines, as stored.
fn chain(host: &Host) -> Vec<String> {
    let stored = fs::read_to_string(host.root().join("audit/00000000000000000001.jsonl"));
    stored.unwrap().lines().map(String::from).collect()
}
