//! The proxy ends, and takes signals, as its server does.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;
use vaultsudo_tests::{Host, Job, Signal};

use crate::Talk;

fn serve(host: &Host, script: &str) -> Job {
    host.command(&["vaultsudo", "mcp", "--", "sh", "-c", script]).start()
}

#[test]
fn its_status_and_last_words_pass() {
    let host = Host::new();
    let last = r#"{"jsonrpc":"2.0","method":"last"}"#;
    // What it leaves behind holds the pipe open.
    let mut job =
        serve(&host, &format!("sleep 600 2>&- & echo trouble >&2; echo '{last}'; exit 7"));
    assert_eq!(job.status().code(), Some(7));
    assert_eq!(job.finish().mentions("trouble").stdout.trim_end(), last);
    assert_eq!(serve(&host, "kill -USR1 $$").status().signal(), Some(libc::SIGUSR1));
    host.bare("vaultsudo mcp -- absent").exits(125).mentions("cannot start absent");
}

#[test]
fn signals_reach_it() {
    let host = Host::new();
    let mut job = serve(&host, "trap 'exit 3' TERM; echo ready >&2; while sleep 0.05; do :; done");
    job.prints("ready").signal(Signal::TERM);
    assert_eq!(job.status().code(), Some(3));

    let job = serve(&host, "echo ready >&2; exec sleep 600");
    job.prints("ready").signal(Signal::KILL);
    // This waits until nothing holds its standard error.
    job.finish();
}

#[test]
fn its_name_comes_from_its_package_or_script() {
    let host =
        Host::new().with_setup("printf '#!/bin/sh\\ncat' > npx; chmod +x npx; cp npx python3");
    for (command, name) in [
        ("./npx -y @shop/server-stock@1.2 /srv", "mcp:server-stock/delete_repo"),
        ("./python3 -u tools/stock.py", "mcp:stock/delete_repo"),
    ] {
        let talk = Talk(host.bare(&format!("vaultsudo mcp -- {command}")));
        vaultsudo_tests::assert_mentions(
            &talk.call(1, "delete_repo", json!({})).text(1, true),
            name,
        );
    }
}
