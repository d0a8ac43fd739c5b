//! What the daemon checks of an assertion.

use serde_json::json;
use vaultsudo_tests::{Host, Passkey, Unsigned, cases};

use crate::{host_demanding, once, refused};

fn approves(algorithm: &'static str) {
    let host = Host::new().with_file("~/notes", "keep");
    let kim = Passkey::new(&host, "kim", algorithm);
    kim.enrol(&host.invite(&["kim", "--for", "sam"])).unwrap();
    let rm = host.run("rm ~/notes");
    assert_eq!(kim.approve(&host.next_request(), once()), Ok(true));
    rm.succeeds();
    assert!(!host.exists("~/notes"));
    host.cli(&["audit", "log"]).succeeds().mentions("approved by kim by hardware key");
}

cases! { approves:
    es256("ES256");
    eddsa("EdDSA");
    rs256("RS256");
}

#[test]
fn each_part_of_an_assertion_is_checked() {
    let host = host_demanding("quorum = 1");
    let (kim, rm) = (host.approver("kim"), host.run("rm ~/data/ledger"));
    let request = host.next_request();
    let challenge = || request.challenge(once()).unwrap();
    type Flaw = fn(&mut Unsigned);
    let flaws: [(Flaw, &str); 9] = [
        (|it| it.client["type"] = json!("webauthn.create"), "of another type"),
        (|it| it.client["challenge"] = json!("AAAA"), "for other terms"),
        (|it| it.client["origin"] = json!("http://localhost:3000"), "at another origin"),
        (|it| it.client["crossOrigin"] = json!(true), "another's frame"),
        (|it| it.site = "example.com", "another site"),
        (|it| it.flags = 0x04, "nobody present"),
        (|it| it.flags = 0x01, "no PIN"),
        (|it| it.counter = 1, "may have been copied"),
        (|it| it.counter = 0, "may have been copied"),
    ];
    for (flaw, why) in flaws {
        refused(request.submit(&kim.sign_with(&challenge(), flaw)), why);
    }

    let good = kim.sign(&challenge());
    let changed = |member: &str, value| {
        let mut assertion = good.clone();
        *assertion.pointer_mut(member).unwrap() = value;
        request.submit(&assertion)
    };
    let stranger = Passkey::new(&host, "stranger", "ES256").sign(&challenge());
    refused(request.submit(&stranger), "not enrolled");
    refused(changed("/signature", stranger["signature"].clone()), "does not hold");
    refused(changed("/terms/reach", json!("session")), "for other terms");
    refused(changed("/authenticator_data", json!("AAAA")), "too little");
    refused(changed("/client_data", json!("!")), "not base64url");
    refused(changed("/signature", json!("A".repeat(5000))), "over 4096");
    refused(
        request.submit(&kim.sign(&host.order(json!("begin_sign_in")).unwrap())),
        "something else",
    );
    refused(host.order(json!({"sign_in": {"assertion": good}})), "something else");

    let settings = host.root().join("web.toml");
    std::fs::write(&settings, "version = 1\nport = 7708\n").unwrap();
    refused(request.submit(&good), "origin that web.toml does not give");
    std::fs::remove_file(settings).unwrap();

    assert!(host.events("endorsed").is_empty() && host.exists("~/data/ledger"));
    assert_eq!(host.events("assertion_refused").len(), 18);
    let copied = format!("{} that names kim's key was refused: that key's counter", request.id);
    host.cli(&["audit", "log"]).succeeds().mentions(&copied).mentions("an unknown key");
    assert_eq!(request.submit(&good), Ok(true));
    rm.succeeds();
}

#[test]
fn an_assertion_serves_one_request_once_also_with_no_counter() {
    let host = host_demanding("quorum = 2");
    let kim = Passkey::new(&host, "kim", "ES256");
    // The next one is zero.
    kim.counter.set(u32::MAX);
    kim.enrol(&host.invite(&["kim", "--for", "sam"])).unwrap();
    let _ledger = host.run("rm ~/data/ledger");
    let ledger = host.next_request();
    let _notes = host.run("rm ~/data/notes");
    let notes = host.next_request();

    let assertion = kim.sign_with(&ledger.challenge(once()).unwrap(), |it| it.counter = 0);
    refused(notes.submit(&assertion), "something else");
    assert_eq!(ledger.submit(&assertion), Ok(false));
    refused(ledger.submit(&assertion), "already used");
    assert!(ledger.is_open() && notes.is_open());
}
