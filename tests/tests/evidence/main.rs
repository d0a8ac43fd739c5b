//! Reading, exporting and pruning the chain, as root and as users.

mod courier;
mod demo;
mod fleet;
mod reports;
mod second_verifier;
mod signed_policy;

use std::fs;

use serde_json::Value;
use vaultsudo_tests::{ALEX, Host, Job, Signal, wait_until};

const KEY: &str = "/srv/vaultsudo/audit.pub";

/// Sam's delete of notes.txt was approved and that of `=1+1;=2` denied. Then Alex ran something.
fn with_history() -> Host {
    let host = Host::new().with_file("~/notes.txt", "").with_file("~/=1+1;=2", "");
    host.approving(host.run("rm ~/notes.txt"));
    host.denying(host.run("rm ~/=1*"));
    host.session(&[], "echo alexs-business").user(ALEX).start().succeeds();
    host
}

fn as_alex(host: &Host, script: &str) -> Job {
    host.command(&["sh", "-c", script]).user(ALEX).start()
}

fn first_session(host: &Host) -> String {
    host.events("session_started")[0]["session"]["id"].as_str().unwrap().into()
}

fn listed(host: &Host, options: &str) -> Vec<Value> {
    let output = host.bare(&format!("vaultsudo audit log --jsonl {options}")).succeeds();
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn types(host: &Host, options: &str) -> Vec<String> {
    let records = listed(host, options);
    records.iter().map(|record| record["event"]["type"].as_str().unwrap().into()).collect()
}

#[test]
fn a_bundle_tells_a_sessions_story_with_no_daemon_and_survives_no_change() {
    let host = with_history();
    let session = first_session(&host);
    as_alex(&host, &format!("vaultsudo audit export b --session {session}"))
        .fails()
        .mentions("no record of session");
    host.run("vaultsudo audit export b").fails().mentions("inside a session");
    host.bare(&format!("vaultsudo audit export ~/one --session {session}")).succeeds();
    host.bare("vaultsudo audit export ~/all --since 1h").succeeds();
    host.bare("vaultsudo audit export ~/all").fails().mentions("exists");
    host.cli(&["audit", "export", "/home/sam/everyone"]).succeeds();
    host.stop_daemon(Signal::KILL);

    let verify = |name: &str| host.bare(&format!("vaultsudo audit verify ~/{name} --key {KEY}"));
    let told = verify("one").succeeds().mentions("approved by uid 0").mentions("done: ");
    assert!(!told.stdout.contains("denied") && !told.stdout.contains("warning"), "{}", told.stdout);
    verify("all").succeeds().mentions("denied by uid 0");
    let everyone = host.cli(&["audit", "verify", "/home/sam/everyone", "--key", KEY]).succeeds();
    assert!(!everyone.mentions("alexs-business").stdout.contains("warning"));
    assert!(!host.read("~/all").contains("alex"));
    assert!(host.read("~/one").lines().nth(1).unwrap().contains("git-hooks"));

    host.write("~/forged", &host.read("~/one").replace("notes.txt", "other.txt"));
    verify("forged").fails().mentions("was changed");
    host.bare("vaultsudo audit verify ~/one").fails().mentions("--key");
}

/// The keeper is stopped, so the session outlasts its `vaultsudo-run` for as long as the test likes.
#[test]
fn readers_wait_for_the_last_records_of_a_session_that_is_ending() {
    let host = Host::new();
    let session = host.run("echo ready; read line");
    session.prints("ready");
    let all = host.processes();
    let supervisor = all.iter().find(|it| it.program == "vaultsudo-supervisor").unwrap();
    let keeper = all.iter().find(|it| it.pid == supervisor.parent).unwrap();
    keeper.signal(Signal::STOP);
    session.send("\n");
    session.succeeds();

    let export = host.bare("vaultsudo audit export ~/all");
    let log = host.bare("vaultsudo audit log --jsonl");
    let roots = host.cli(&["audit", "log", "--jsonl"]);
    // Another user is not held up. Meanwhile those three have time to miss the end.
    as_alex(&host, "vaultsudo audit log; sleep 0.5").succeeds();
    assert_eq!(host.sessions().len(), 1);
    keeper.signal(Signal::CONT);
    log.succeeds().mentions("session_ended");
    roots.succeeds().mentions("session_ended");
    export.succeeds();
    assert!(host.read("~/all").contains("session_ended"));
}

#[test]
fn a_running_sessions_policy_is_kept_when_the_administrator_changes_it() {
    let host = Host::new();
    let session = host.run("echo ready; sleep 600");
    session.prints("ready");
    host.write_policy("late.toml", "[[rule]]\nname='late'\nverdict='never'\nwrite=['/opt/x']\n");
    wait_until("the session's new policy to be kept", || {
        let files = fs::read_dir(host.root().join("audit/policies")).unwrap();
        let mut texts = files.flat_map(|file| fs::read_to_string(file.unwrap().path()));
        // Only a session's rules have the second.
        texts.any(|text| text.contains(r#""late""#) && text.contains("vaultsudo-user-policy"))
    });
}

#[test]
fn the_log_filters_and_shows_a_user_only_their_own() {
    let host = with_history();
    let all = listed(&host, "");
    assert!(all.iter().all(|record| record["uid"] == vaultsudo_tests::SAM.uid));
    let session = first_session(&host);
    let of_session = listed(&host, &format!("--session {session}"));
    assert_eq!(
        of_session,
        Vec::from_iter(all.iter().filter(|it| it["session"] == *session).cloned())
    );
    as_alex(&host, &format!("vaultsudo audit log --session {session}"))
        .succeeds()
        .mentions("no record");

    assert_eq!(types(&host, "--path ../notes.txt"), ["asked", "decided", "finished"]);
    assert_eq!(types(&host, "--path ~/notes"), [""; 0]);
    assert_eq!(types(&host, "--path ~ --verdict denied,approved"), ["decided"; 2]);
    let denied = listed(&host, "--verdict denied");
    assert!(denied.len() == 1 && denied[0]["summary"].as_str().unwrap().contains("=1+1"));
    let time = denied[0]["time"].as_str().unwrap();
    let (before, after) = (format!("--until {time}"), format!("--since {time}"));
    assert!(listed(&host, &after).contains(&denied[0]));
    assert!(listed(&host, &before).starts_with(&all[..3]));
    assert!(!listed(&host, &before).contains(&denied[0]));

    let csv = host.bare("vaultsudo audit log --csv --verdict denied").succeeds().stdout;
    assert!(csv.starts_with("seq,time,session,") && csv.ends_with("=1+1;'=2 (0 B)\"\r\n"), "{csv}");
}

#[test]
fn followers_go_on_across_pruning_and_hold_up_no_approval() {
    let host = with_history();
    let user = host.bare("exec vaultsudo audit log --follow");
    let root = host.cli(&["audit", "log", "--follow"]);
    user.prints("denied by");
    root.prints("alexs-business");
    host.bare("vaultsudo audit prune --before 0s").fails().mentions("only root");
    host.cli(&["audit", "prune", "--before", "1d"]).succeeds().mentions("Nothing was pruned");
    host.cli(&["audit", "prune", "--before", "2999-01-01"]).succeeds().mentions("pruned by uid 0");
    assert!(!fs::exists(host.root().join("audit/00000000000000000001.jsonl")).unwrap());

    host.write("~/later.txt", "");
    user.signal(Signal::STOP);
    host.approving(host.run("rm ~/later.txt"));
    user.signal(Signal::CONT);
    for follower in [&user, &root] {
        follower.prints("delete ~/later.txt");
        assert_eq!(follower.printed().matches("denied by").count(), 1);
    }
    assert!(!user.printed().contains("alex"));
    host.bare("vaultsudo audit verify").succeeds().mentions("pruned");
}
