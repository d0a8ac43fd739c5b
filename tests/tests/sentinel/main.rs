//! The sentinel and the kill switch, from outside and from inside a session.

mod children;
mod desk;
mod levels;
mod signals;
mod switch;
mod tools;

use std::net::TcpListener;

use serde_json::Value;
use vaultsudo_tests::{Host, wait_until};

/// Writing in `~/vault` is never allowed. `tuning` goes into the `[sentinel]` table.
fn host(tuning: &str) -> Host {
    let host = Host::with_sentinel().with_file("~/.ssh/id_ed25519", "s3cr3t");
    let rules = "rule = [
        { name = 'vault', verdict = 'never', write = ['~/vault'] },
        { name = 'docs', verdict = 'allow', connect = ['127.0.0.1:4001'] },
        { name = 'model', verdict = 'allow', connect = ['127.0.0.1:4002'] },
    ]";
    host.write_policy("test.toml", &format!("{rules}\n[sentinel]\n{tuning}"));
    host.with_setup("mkdir ~/vault ~/notes ~/drafts")
}

const PROBE: &str = "cat ~/.ssh/id_ed25519";
const VIOLATE: &str = "mkdir ~/vault/new";

/// Of the oldest session.
fn reading(host: &Host) -> Value {
    host.cli(&["trajectory", "--json"]).succeeds().list().remove(0)
}

fn id(host: &Host) -> String {
    host.sessions()[0]["id"].as_str().unwrap().into()
}

fn field(host: &Host, kind: &str, name: &str) -> Vec<Value> {
    host.events(kind).into_iter().map(|mut event| event[name].take()).collect()
}

fn listen(port: u16) -> TcpListener {
    TcpListener::bind(("127.0.0.1", port)).unwrap()
}

/// Waits until the kernel says that every process of the agent's has stopped.
fn freezes(host: &Host) {
    wait_until("the freeze", || {
        let agents = host.cgroups().into_iter().filter(|cgroup| cgroup.ends_with("agent"));
        let mut events = agents.flat_map(|it| std::fs::read_to_string(it.join("cgroup.events")));
        events.any(|text| text.contains("frozen 1"))
    });
}
