//! The chain tells the story, and shows tampering.

mod records;

use std::fs;

use vaultsudo_tests::{Host, SAM, Signal};

/// A machine whose chain has one approved delete in it.
fn with_history() -> Host {
    let host = Host::new().with_file("~/notes.txt", "");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request().approve();
    rm.succeeds();
    assert_eq!(request.result(), "done");
    host
}

#[test]
fn one_hash_ties_a_request_to_its_answer_and_its_outcome() {
    let host = with_history();
    let [asked, decided, finished] = ["asked", "decided", "finished"].map(|kind| host.events(kind));
    assert!(asked[0]["hash"].is_string());
    assert_eq!([&decided[0]["hash"], &finished[0]["hash"]], [&asked[0]["hash"]; 2]);
    assert_eq!(asked[0]["question"]["action"]["file"]["path"], "/home/sam/notes.txt");
    assert_eq!(host.events("session_started")[0]["session"]["uid"], SAM.uid);
    host.cli(&["audit", "log"]).succeeds().mentions("approved").mentions("delete ~/notes.txt");
}

#[test]
fn an_approval_is_in_the_chain_before_the_call_resumes() {
    let host = Host::new().with_file("~/notes.txt", "");
    let _rm = host.run("rm ~/notes.txt");
    let _approve = host.cli(&["approve", &host.next_request().id]);
    vaultsudo_tests::wait_until("the file to go", || !host.exists("~/notes.txt"));
    host.stop_daemon(Signal::KILL);
    assert_eq!(host.events("decided")[0]["decision"]["outcome"], "approved");
}

#[test]
fn a_user_verifies_through_the_daemon_and_root_without_it() {
    let host = with_history();
    host.bare("cat /srv/vaultsudo/audit/*").fails();
    host.bare("vaultsudo audit verify").succeeds();
    host.stop_daemon(Signal::KILL);
    host.cli(&["audit", "verify"]).succeeds();
}

fn verify_names(tamper: fn(&mut Vec<String>), finding: &str) {
    let host = with_history();
    host.stop_daemon(Signal::TERM);
    let chain = host.root().join("audit/00000000000000000001.jsonl");
    let text = fs::read_to_string(&chain).unwrap();
    let mut records = text.split_inclusive('\n').map(String::from).collect();
    tamper(&mut records);
    fs::write(&chain, records.concat()).unwrap();
    host.cli(&["audit", "verify"]).fails().mentions(finding);

    host.start_daemon();
    host.bare("vaultsudo audit verify").fails().mentions(finding);
}

cases! { verify_names:
    verify_names_a_changed_record(|records| records[2] = records[2].replace("sam", "pam"), "record 3 was changed");
    verify_names_a_dropped_record(|records| drop(records.remove(3)), "record 4 was dropped");
    verify_names_a_moved_record(|records| records.swap(2, 4), "record 3 was moved");
    verify_names_a_cut_tail(|records| records.truncate(4), "record 5 was dropped");
}
