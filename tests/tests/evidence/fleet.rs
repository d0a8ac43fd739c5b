//! One `audit verify` over several hosts, and checkpoints that come back from a log.

use std::fs;

use serde_json::Value;
use vaultsudo_tests::{Daemon, Host, Job, ROOT, Signal, assert_mentions, wait_until};

const VERIFY: &str = "vaultsudo audit verify bundles --keys keys";
const CUT: &str = "It was rolled back, cut or replaced";

fn in_office(daemon: &Daemon, script: &str) -> Job {
    let script =
        format!("mkdir -p /srv/office/{{keys,bundles,checkpoints}}; cd /srv/office; {script}");
    daemon.command(&["bash", "-ec", &script]).user(ROOT).start()
}

fn collect(daemon: &Daemon, host: &str) {
    let script = format!(
        "cp -n $VAULTSUDO_ROOT/audit.pub keys/{host}.pub || :
         rm -f bundles/{host}.bundle; vaultsudo audit export bundles/{host}.bundle"
    );
    in_office(daemon, &script).succeeds();
}

/// Each host's name, status and cause. The exit status must agree with them.
fn verdicts(host: &Host, script: &str) -> Vec<String> {
    let output = in_office(host, &format!("{script} --json")).finish();
    let hosts = output.list();
    assert_eq!(output.status.success(), hosts.iter().all(|host| host["status"] == "ok"));
    let words =
        |host: &Value| ["host", "status", "cause"].map(|key| host[key].as_str().map(str::to_owned));
    hosts.iter().map(|host| Vec::from_iter(words(host).into_iter().flatten()).join(" ")).collect()
}

#[test]
fn each_host_must_answer_once_and_under_its_own_key() {
    let host = Host::new();
    let second = host.second_daemon();
    collect(&host, "a.example");
    host.cli(&["audit", "rotate"]).succeeds();
    collect(&host, "a.example");
    collect(&second, "b");
    assert_eq!(verdicts(&host, VERIFY), ["a.example ok", "b ok"]);
    let lines = in_office(&host, VERIFY).succeeds().stdout;
    assert!(lines.lines().nth(1).unwrap().starts_with("ok       b          every record ("));

    for (change, at, expected) in [
        ("rm bundles/b.bundle", 1, "b missing there is no b.bundle"),
        ("rm keys/b.pub", 1, "b failed there is no b.pub"),
        ("echo > keys/b.pub", 1, "is not a public key"),
        (
            "sed -i s/daemon_started/daemon_stopped/ bundles/b.bundle",
            1,
            "b failed line 2 was changed",
        ),
        ("rm bundles/b.bundle; mkfifo bundles/b.bundle", 1, "not a regular file"),
        ("truncate -s 1G bundles/b.bundle", 1, "over the limit"),
        ("cp bundles/b.bundle bundles/a.example.bundle", 0, "signed with the key of b"),
        ("cp bundles/a* bundles/b.bundle; cp /srv/vaultsudo/audit.pub keys/b.pub", 0, "same key"),
    ] {
        let found = verdicts(&host, &format!("cp -r . $(mktemp -d); cd $_; {change}; {VERIFY}"));
        assert_mentions(&found[at], expected);
    }
    let twice = verdicts(&host, &format!("{VERIFY} bundles/b.bundle"));
    assert!(twice[0] == "a.example ok" && twice[1].contains("given twice"), "{twice:?}");
    assert_eq!(verdicts(&host, &format!("{VERIFY} --made-since 1h")), ["a.example ok", "b ok"]);
    assert_mentions(&verdicts(&host, &format!("{VERIFY} --made-since 0s"))[0], "it is stale");

    in_office(&host, "vaultsudo audit verify bundles --keys bundles")
        .fails()
        .mentions("no HOST.pub");
    in_office(&host, "vaultsudo audit verify bundles/* --key keys/b.pub")
        .fails()
        .mentions("--keys");
    let odd = in_office(&host, &format!("touch bundles/$'\\e[2J\\nok'.bundle; {VERIFY}")).fails();
    assert!(odd.stdout.lines().count() == 3 && !odd.text().contains('\x1b'), "{odd:?}");
}

#[test]
fn the_logs_checkpoints_expose_a_host_that_cut_and_then_rewrote_its_chain() {
    let host = Host::new();
    host.stop_daemon(Signal::TERM);
    in_office(&host, "mkdir early; cp -a /srv/vaultsudo/{audit,state} early").succeeds();
    fs::write(host.root().join("tpm.toml"), "checkpoint_every = '50ms'").unwrap();
    host.start_daemon_under(&["sh", "-c", r#"exec "$@" 2> /srv/log"#, "sh"]);
    for _ in 0..3 {
        host.works("true");
    }
    let sent = || fs::read_to_string("/srv/log").unwrap().matches("checkpoint {").count();
    let before = sent();
    wait_until("an idle daemon's checkpoints", || sent() > before + 1);
    collect(&host, "web1");
    host.stop_daemon(Signal::TERM);
    let stopped = std::time::Instant::now();

    let compare = vaultsudo_tests::example("fleet", "--keys");
    let compare = compare.trim();
    assert_mentions(&verdicts(&host, compare)[0], "web1.checkpoints does not exist");
    let fifo = format!("mkfifo checkpoints/web1.checkpoints; {compare}");
    assert_mentions(&verdicts(&host, &fifo)[0], "not a regular file");
    let fetch = "rm checkpoints/*; grep 'checkpoint {' /srv/log > checkpoints/web1.checkpoints";
    in_office(&host, fetch).succeeds();
    in_office(&host, compare).succeeds().mentions("vouch for");

    in_office(&host, "rm -r /srv/vaultsudo/{audit,state}; cp -a early/* /srv/vaultsudo").succeeds();
    host.start_daemon();
    wait_until("the checkpoints to be a second old", || stopped.elapsed().as_secs() > 0);
    collect(&host, "web1");
    assert_eq!(verdicts(&host, VERIFY), ["web1 ok"]);
    assert_mentions(&verdicts(&host, compare)[0], CUT);

    for _ in 0..6 {
        host.works("true");
    }
    collect(&host, "web1");
    assert_mentions(&verdicts(&host, compare)[0], "History was rewritten");
    for what in ["", "bundles/web1.bundle --key keys/web1.pub"] {
        let one = format!("vaultsudo audit verify {what} --checkpoint checkpoints/*");
        in_office(&host, &one).fails().mentions("History was rewritten");
    }
}
