//! `vaultsudo approver`, and what suspending ends.

use std::fs;

use serde_json::json;
use vaultsudo_tests::{ALEX, Host, Passkey, Signal};

use crate::{host_demanding, once, refused};

#[test]
fn only_an_administrator_changes_it_and_each_change_is_recorded() {
    let host = Host::new();
    host.bare("vaultsudo approver add kim --for sam").fails().mentions("only root");
    host.run("vaultsudo approver list").fails().mentions("nothing inside a session");
    let add = |arguments: &[&str]| host.cli(&[&["approver", "add"], arguments].concat());
    add(&["kim"]).fails().mentions("--for USER");
    add(&["Kim\x1b", "--for", "sam"]).fails().mentions("small letters");
    add(&["kim", "--for", "nobody-at-all"]).fails().mentions("no user");
    add(&["kim", "--for", "sam", "--subject", "k"]).succeeds();
    add(&["kim", "--for", "alex"]).fails().mentions("exists");
    add(&["lee", "--for", "sam", "--subject", "k"]).fails().mentions("count twice");
    host.bare("vaultsudo approver suspend kim").fails().mentions("only root");

    host.cli(&["approver", "suspend", "kim"]).succeeds();
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    host.bare("vaultsudo approver list").succeeds().mentions("kim  suspended, for uid 47001");
    let list = host.command(&["vaultsudo", "approver", "list", "--json"]).user(ALEX).start();
    assert!(list.succeeds().list().is_empty());
    host.cli(&["approver", "resume", "kim"]).succeeds();
    host.cli(&["approver", "remove", "kim"]).succeeds();
    let changes = host.events("approver").into_iter().map(|it| it["change"]["kind"].clone());
    assert_eq!(Vec::from_iter(changes), ["added", "suspended", "resumed", "removed"]);

    fs::write(host.root().join("state/approvers.json"), r#"{"version":2,"approvers":[]}"#).unwrap();
    add(&["kim", "--for", "sam"]).fails().mentions("another version");
}

#[test]
fn a_link_enrols_once_and_a_key_serves_one_approver() {
    let host = Host::new();
    let [key, spare] = ["key", "spare"].map(|name| Passkey::new(&host, name, "ES256"));
    let (old, link) = (host.invite(&["kim", "--for", "sam"]), host.invite(&["kim"]));
    refused(key.enrol(&old), "has been used");
    key.enrol(&link).unwrap();
    refused(spare.enrol(&link), "has been used");

    let link = host.invite(&["lee", "--for", "sam"]);
    refused(key.enrol(&link), "cannot serve two");
    let renamed = Passkey::new(&host, "renamed", "ES256");
    let (from, to) = (&key.id, &renamed.id);
    host.bare(&format!("cp ~/{from}.key ~/{to}.key; cp ~/{from}.spki ~/{to}.spki")).succeeds();
    refused(renamed.enrol(&link), "cannot serve two");
    spare.enrol(&link).unwrap();
}

#[test]
fn an_approver_answers_only_for_their_users() {
    let host = Host::new().with_file("~/notes", "keep");
    let (_kim, lee) = (host.approver("kim"), Passkey::new(&host, "lee", "ES256"));
    lee.enrol(&host.invite(&["lee", "--for", "alex"])).unwrap();
    let _rm = host.run("rm ~/notes");
    refused(lee.approve(&host.next_request(), once()), "does not answer for uid 47001");
}

#[test]
fn suspending_ends_sign_ins_grants_and_signatures() {
    let host = host_demanding("quorum = 2");
    let [kim, lee, max] = ["kim", "lee", "max"].map(|name| host.approver(name));
    let assertion = kim.sign(&host.order(json!("begin_sign_in")).unwrap());
    let signed_in = host.order(json!({"sign_in": {"assertion": assertion}})).unwrap();
    let check = || host.order(json!({"check": {"ticket": signed_in["signed_in"]["ticket"]}}));
    let write = host.run("echo a > ~/data/notes");
    assert_eq!(kim.approve(&host.next_request(), json!("always")), Ok(true));
    write.succeeds();
    host.works("echo b > ~/data/notes");
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    assert_eq!(kim.approve(&request, once()), Ok(false));
    check().unwrap();

    host.cli(&["approver", "suspend", "kim"]).succeeds();
    refused(kim.approve(&request, once()), "kim is suspended");
    host.cli(&["approver", "resume", "kim"]).succeeds();
    refused(check(), "has ended");
    assert!(host.cli(&["grants", "--json"]).succeeds().list().is_empty());
    assert_eq!(lee.approve(&request, once()), Ok(false));
    assert_eq!(max.approve(&request, once()), Ok(true));
    rm.succeeds();
}

#[test]
fn removing_ends_an_approval_that_waits_for_a_retry() {
    let host = host_demanding("quorum = 1");
    let kim = host.approver("kim");
    let script = "rm ~/data/ledger; echo status=$?; read; rm ~/data/ledger";
    let rm = host.session(&["--timeout", "1s"], script).start();
    let request = host.next_request();
    rm.prints("status=1");
    assert_eq!(kim.approve(&request, once()), Ok(true));
    host.cli(&["approver", "remove", "kim"]).succeeds();
    rm.send("\n");
    rm.fails();
    assert!(host.exists("~/data/ledger"));
}
