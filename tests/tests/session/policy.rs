//! Policy files, good and broken.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_for, wait_until};

use crate::server::{Server, client};

const KEEP_NOTES: &str = "[[rule]]
name = 'keep-notes'
write = ['~/notes.txt']
verdict = 'never'
reason = 'They are the only copy.'
";

#[track_caller]
fn assert_notes_are_kept(host: &Host) {
    let output = host.unasked("rm ~/notes.txt").mentions("never allowed: delete ~/notes.txt");
    output.mentions("keep-notes: They are the only copy.");
    assert!(host.exists("~/notes.txt"));
}

#[test]
fn a_never_rule_refuses_with_no_question_and_is_recorded() {
    let host = Host::new().with_file("~/notes.txt", "keep").with_policy(KEEP_NOTES);
    assert_notes_are_kept(&host);
    assert_eq!(host.events("never")[0]["question"]["rule"]["name"], "keep-notes");
}

#[test]
fn never_beats_allow() {
    let allow = "[[rule]]\nname = 'notes'\nwrite = ['~/notes.txt']\nverdict = 'allow'\n";
    let host = Host::new().with_file("~/notes.txt", "");
    assert_notes_are_kept(&host.with_policy(&format!("{KEEP_NOTES}{allow}")));
}

#[test]
fn allow_rules_open_a_folder_and_a_port() {
    let host = Host::new().with_file("~/data/old", "").with_policy(
        "[[rule]]\nname = 'data'\nwrite = ['~/data/**']\nconnect = ['127.0.0.1:5000']\nverdict = 'allow'",
    );
    let server = Server::tcp("127.0.0.1:5000");
    let job = host.run(&client("AF_INET", "('127.0.0.1', 5000)"));
    server.serve();
    job.succeeds();
    host.works("rm ~/data/old; echo new > ~/data/new");
    assert_eq!(host.read("~/data/new"), "new\n");
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn never_rules_stop_a_program_and_a_port() {
    let host = Host::new().with_setup("ln -s /usr/bin/touch alias").with_policy(
        "[[rule]]\nname = 'no'\nrun = ['touch']\nconnect = ['127.0.0.1:5000']\nverdict = 'never'",
    );
    let server = Server::tcp("127.0.0.1:5000");
    for script in ["touch ran", "./alias ran", &client("AF_INET", "('127.0.0.1', 5000)")] {
        host.unasked(script).mentions("never allowed");
    }
    assert!(!host.exists("ran") && !server.was_reached());
}

#[test]
fn a_new_rule_reaches_a_live_session() {
    let host = Host::new();
    let mut shell = host.shell();
    shell.succeeds("echo 1 > frozen");
    host.write_policy("new.toml", &KEEP_NOTES.replace("~/notes.txt", "~/project/frozen"));
    let refusal = wait_for("the rule to apply", || shell.run("echo 1 > frozen").err());
    assert_mentions(&refusal, "keep-notes");

    std::fs::remove_file(host.root().join("policy.d/new.toml")).unwrap();
    wait_until("the rule to lapse", || shell.run("echo 2 > frozen").is_ok());
}

fn keeps_the_last_good_policy(broken: &str, place: &str, cause: &str) {
    let host = Host::new().with_file("~/notes.txt", "keep").with_policy(KEEP_NOTES);
    host.write_policy("test.toml", broken);
    let rejected = wait_for("the rejection", || host.events("policy_rejected").pop());
    assert_mentions(rejected["cause"].as_str().unwrap(), place);
    assert_mentions(rejected["cause"].as_str().unwrap(), cause);
    host.cli(&["doctor"]).fails().mentions(place);
    assert_notes_are_kept(&host);

    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    assert_notes_are_kept(&host);
}

cases! { keeps_the_last_good_policy:
    bad_toml_is_rejected("[[rule]]\nname = 'x'\nwrite = 'open\n", "test.toml:3", "string");
    an_unknown_verdict_is_rejected("[[rule]]\nname = 'x'\nwrite = ['/x']\nverdict = 'maybe'\n", "test.toml:4", "maybe");
    a_misspelt_key_is_rejected("[[rule]]\nname = 'x'\nwirte = ['/x']\nverdict = 'never'\n", "test.toml:3", "wirte");
    a_bad_port_is_rejected("[[rule]]\nname = 'x'\nverdict = 'never'\nconnect = ['10.0.0.1:99999']\n", "test.toml:4", "99999");
}
