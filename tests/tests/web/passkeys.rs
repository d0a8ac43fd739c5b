//! Passkeys in Chromium, with its virtual authenticator.

use serde_json::{Value, json};
use vaultsudo_tests::{Browser, Host, Request, Web, assert_mentions};

const RULES: &str = "\
    [[rule]]\nname = 'books'\nverdict = 'ask'\nwrite = ['~/ledger']\n\
    approvers = ['kim', 'lee', 'max']\nquorum = 2\n\
    [[rule]]\nname = 'vault'\nverdict = 'ask'\nwrite = ['~/vault']\nhardware = true\n";

fn host() -> Host {
    let host = Host::new().with_policy(RULES);
    ["~/ledger", "~/vault", "~/notes"].into_iter().fold(host, |host, it| host.with_file(it, "keep"))
}

/// Enrols a new approver with a browser and an authenticator of their own, and signs them in.
fn approver(host: &Host, name: &str, is_synced: bool) -> Browser {
    let browser = Browser::start(&[]);
    browser.call("WebAuthn.enable", json!({}));
    let options = json!({
        "protocol": "ctap2", "transport": "usb", "hasResidentKey": true,
        "hasUserVerification": true, "isUserVerified": true,
        "defaultBackupEligibility": is_synced, "defaultBackupState": is_synced,
    });
    browser.call("WebAuthn.addVirtualAuthenticator", json!({"options": options}));
    browser.open(&host.invite(&[name, "--for", "sam"])).shows(&format!("passkey for {name}"));
    browser.click("Create a passkey").shows("is enrolled");
    let fingerprint = browser.eval("document.querySelector('code').innerText");
    host.cli(&["approver", "list"]).succeeds().mentions(fingerprint.as_str().unwrap());
    browser.click("Sign in with a passkey").shows("Connected");
    browser
}

fn read<'a>(browser: &'a Browser, web: &Web, request: &Request) -> &'a Browser {
    let place = web.url(&format!("/requests/{}", request.id));
    browser.open(&place).shows(request.json["hash"].as_str().unwrap())
}

/// An assertion for the request, made as the page makes one, and not sent.
fn assertion(browser: &Browser, web: &Web, request: &Request) -> Value {
    let wish = json!({"hash": request.json["hash"]});
    let challenge = web.post(&format!("/requests/{}/challenge", request.id), wish).is(200);
    browser.eval(&format!("import('/passkeys.js').then((it) => it.assert({challenge}))"))
}

#[test]
fn approvers_enrol_sign_in_deny_and_approve_alone_and_together() {
    let host = host();
    let web = Web::start(&host);
    let (kim, lee) = (approver(&host, "kim", false), approver(&host, "lee", true));
    lee.resize(360, 700);

    let rm = host.run("rm ~/notes");
    read(&lee, &web, &host.next_request()).click("Approve once").shows("Approved");
    rm.succeeds();

    let rm = host.run("rm ~/vault");
    let request = host.next_request();
    read(&lee, &web, &request).click("Approve once").shows("No passkey answered");
    read(&kim, &web, &request).click("Approve once").shows("Approved");
    rm.succeeds();

    let rm = host.run("rm ~/ledger");
    let request = host.next_request();
    read(&kim, &web, &request).click("Approve once").shows("Your signature is on record");
    read(&lee, &web, &request).shows("kim by hardware key, once").click("Deny").shows("Denied");
    rm.fails();
    assert_eq!(host.events("decided")[2]["decision"]["by"]["proof"], json!({"sign_in": "lee"}));

    let rm = host.run("rm ~/ledger");
    let request = host.next_request();
    read(&kim, &web, &request).shows("2 of kim, lee, max").click("Approve once");
    read(&lee, &web, &request).shows("kim by hardware key, once");
    assert!(request.is_open() && host.exists("~/ledger"));
    lee.click("Approve once").shows("Approved");
    rm.succeeds();

    let key = host.root().join("audit.pub");
    let verify = format!(
        "vaultsudo audit export ~/bundle && vaultsudo audit verify ~/bundle --key {}",
        key.display()
    );
    host.bare(&verify).succeeds().mentions("approved by kim by hardware key; lee by passkey");
    assert_eq!([kim.errors(), lee.errors()].concat(), [""; 0]);
}

#[test]
fn a_replayed_assertion_one_for_another_action_and_a_suspended_approvers_all_fail() {
    let host = host();
    let web = Web::start(&host);
    let kim = approver(&host, "kim", false);
    let _ledger = host.run("rm ~/ledger");
    let ledger = host.next_request();
    let _notes = host.run("rm ~/notes");
    let notes = host.next_request();
    let send = |request: &Request, assertion: &Value| {
        web.post(&format!("/requests/{}/sign", request.id), json!({"assertion": assertion}))
    };
    let refused = |request: &Request, assertion: &Value, why| {
        assert_mentions(&send(request, assertion).is(409).to_string(), why);
    };

    let signed = assertion(&kim, &web, &ledger);
    refused(&notes, &signed, "made for something else");
    let mut relabelled = signed.clone();
    relabelled["terms"] = assertion(&kim, &web, &notes)["terms"].take();
    refused(&notes, &relabelled, "made for other terms");
    assert_eq!(send(&ledger, &signed).is(200)["approved"], false);
    refused(&ledger, &signed, "already used");

    // Neither the owner's token nor an approver's stands in for a signature.
    let wish = |request: &Request| json!({"hash": request.json["hash"]});
    let by_token = web.post(&format!("/requests/{}/approve", ledger.id), wish(&ledger));
    assert_mentions(&by_token.is(409).to_string(), "needs 2 of kim, lee, max");
    let token = kim.eval("localStorage.getItem('vaultsudo-token')");
    let as_kim = |line: &str, body: &str| web.send_with(token.as_str().unwrap(), line, body);
    as_kim(&format!("POST /api/requests/{}/approve", notes.id), &wish(&notes).to_string()).is(403);
    for call in ["GET /api/policy", "GET /api/policy/file?file=user"] {
        as_kim(call, "").is(403);
    }
    for verb in ["review", "save", "propose", "draft"] {
        as_kim(&format!("POST /api/policy/{verb}"), "").is(403);
    }
    assert_eq!(as_kim("GET /api/me", "").is(200), json!({"role": "approver", "name": "kim"}));

    let signed = assertion(&kim, &web, &notes);
    host.cli(&["approver", "suspend", "kim"]).succeeds();
    refused(&notes, &signed, "kim is suspended");
    as_kim("GET /api/requests", "").is(401);
    kim.open("about:blank").open(&web.url("/"));
    kim.shows("Sign in to").click("Sign in with a passkey").shows("kim is suspended");
    assert!(ledger.is_open() && notes.is_open());
    assert_eq!([host.read("~/ledger"), host.read("~/notes")], ["keep"; 2]);
}
