//! Approving through OpenID CIBA, against a real provider that can be made to lie.

use serde_json::{Value, json};
use vaultsudo_tests::{Host, Request, Signal, Web, assert_mentions, wait_for};

use crate::provider::{AUTHORITY, ISSUER, Provider, SECRET, configure, settings};
use crate::{once, rule};

/// Longer than a test waits, so that only a ping can bring the answer.
const NEVER: u32 = 600;

fn start(interval: u32, client: &str, more: &str) -> (Host, Provider) {
    let host = Host::with_tools_alone().with_file("~/data/ledger", "keep");
    let provider = Provider::start(&host, interval);
    configure(&host, &settings(client, more)).succeeds().mentions(ISSUER);
    (host, provider)
}

fn add(host: &Host, name: &str) {
    host.invite(&[name, "--for", "sam", "--subject", &format!("id|{name}")]);
}

/// Waits until the push to that approver is at that stage, and gives its cause.
#[track_caller]
fn reaches(host: &Host, request: &Request, name: &str, stage: &str) -> String {
    wait_for(&format!("the push to {name} to be {stage}"), || {
        let now = host.pending().into_iter().find(|it| it.id == request.id).expect("it is open");
        let mut pushes = now.json["pushes"].as_array().unwrap().iter();
        let push = pushes.find(|it| it["approver"] == name && it["stage"] == stage)?;
        Some(push["cause"].as_str().unwrap_or_default().into())
    })
}

#[test]
fn polling_outlasts_an_outage_and_brings_an_approval_that_is_on_record() {
    let (host, provider) = start(1, "EdDSA", "client_auth = 'POST'\nlogin_hint = 'Iss_Sub'");
    add(&host, "kim");
    provider.tell(json!({"outage": true}));
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    let binding = format!("{}-{:.12}", request.id, request.json["hash"].as_str().unwrap());
    provider.0.says(&format!("id|kim sees {binding}\n"));
    assert_mentions(&reaches(&host, &request, "kim", "stalled"), "503");
    assert!(host.exists("~/data/ledger"));

    provider.tell(json!({"outage": false, "who": "kim"}));
    rm.succeeds().mentions(&format!("kim is asked, and should see {binding}"));
    assert!(!host.exists("~/data/ledger") && host.events("granted").is_empty());
    let log = host.cli(&["audit", "log"]).succeeds().mentions(&binding);
    log.mentions(&format!("as id|kim at {ISSUER}")).mentions("approved by kim by CIBA");

    host.write("~/verify.py", include_str!("../../verifier/verify_bundle.py"));
    let key = host.root().join("audit.pub").display().to_string();
    let verify = format!(
        "vaultsudo audit export ~/b && vaultsudo audit verify ~/b --key {key} && \
         /usr/bin/python3 ~/verify.py ~/b {key}"
    );
    host.bare(&verify).succeeds();
    let bundle = host.read("~/b");
    assert!(bundle.contains(r#""kind":"ciba""#) && !bundle.contains(SECRET));
}

#[test]
fn a_ping_brings_an_approval_and_a_false_one_is_refused() {
    let (host, provider) = start(NEVER, "ES256", "mode = 'Ping'");
    host.invite(&["kim", "--for", "sam", "--subject", "id|kim", "--login", "kim@example.test"]);
    let (web, rm) = (Web::start(&host), host.run("rm ~/data/ledger"));
    let request = host.next_request();
    provider.0.says("id|kim sees");
    for token in ["guess", &web.token] {
        web.send_with(token, "POST /api/ciba/ping", r#"{"auth_req_id": "guess"}"#).is(401);
    }
    assert!(request.is_open());
    provider.tell(json!({"who": "kim"}));
    rm.succeeds();
    provider.0.says("the ping got 204");
    assert!(!host.exists("~/data/ledger"));
}

#[test]
fn a_refusal_denies_and_that_session_leaves_the_approver_alone() {
    let (host, provider) = start(1, "RS256", "");
    add(&host, "kim");
    provider.tell(json!({"who": "kim", "deny": true}));
    let rm = host.run("rm ~/data/ledger; echo again; rm ~/data/ledger");
    rm.says("again");
    host.cli(&["audit", "log"]).succeeds().mentions("denied by kim (CIBA)");
    let again = host.next_request();
    assert_mentions(&reaches(&host, &again, "kim", "waiting"), "refused this session");
    again.deny();
    rm.fails();
    assert_eq!(provider.0.printed().matches("id|kim sees").count(), 1);
    assert!(host.exists("~/data/ledger"));
}

#[test]
fn a_refusal_quiets_a_session_that_has_withdrawn_its_call() {
    let (host, provider) = start(1, "RS256", "");
    add(&host, "kim");
    let rm = host.run("rm ~/data/ledger & read; kill -9 $!; wait; read; rm ~/data/ledger");
    let first = host.next_request();
    provider.0.says("id|kim sees");
    rm.send("\n");
    wait_for("the call to be withdrawn", || (!first.is_open()).then_some(()));
    rm.send("\n");
    let again = host.next_request();
    provider.tell(json!({"who": "kim", "deny": true}));
    wait_for("the quiet period", || {
        reaches(&host, &again, "kim", "waiting").contains("refused this session").then_some(())
    });
    again.deny();
    rm.fails();
    assert_eq!(provider.0.printed().matches("id|kim sees").count(), 1);
}

#[test]
fn it_counts_towards_a_quorum_unless_suspended_and_never_as_hardware() {
    let (host, provider) = start(1, "PS256", "requests = 'Demanded'");
    host.write_policy("a.toml", &rule("ledger", "approvers = ['kim', 'lee', 'max']\nquorum = 2"));
    host.write_policy("b.toml", &rule("vault", "hardware = true").replace("ledger", "vault"));
    ["kim", "lee", "eve"].into_iter().for_each(|name| add(&host, name));
    let max = host.approver("max");
    for file in ["vault", "notes"] {
        let touch = host.run(&format!("touch ~/data/{file}"));
        assert_eq!(host.next_request().deny().json["pushes"], json!([]));
        touch.fails();
    }

    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    provider.0.says("id|kim sees").says("id|lee sees");
    host.cli(&["approver", "suspend", "lee"]).succeeds();
    ["kim", "lee"].into_iter().for_each(|who| provider.tell(json!({"who": who})));
    assert_mentions(&reaches(&host, &request, "lee", "failed"), "lee is suspended");
    wait_for("Kim's endorsement", || host.events("endorsed").pop());
    assert!(request.is_open() && !provider.0.printed().contains("id|eve"));
    assert_eq!(max.approve(&request, once()), Ok(true));
    rm.succeeds();
}

#[test]
fn a_yes_given_while_suspended_does_not_count_once_resumed() {
    let (host, provider) = start(1, "RS256", "");
    add(&host, "kim");
    provider.tell(json!({"outage": true}));
    let _rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    reaches(&host, &request, "kim", "stalled");
    host.cli(&["approver", "suspend", "kim"]).succeeds();
    provider.tell(json!({"who": "kim"}));
    host.cli(&["approver", "resume", "kim"]).succeeds();
    provider.tell(json!({"outage": false}));
    assert_mentions(&reaches(&host, &request, "kim", "failed"), "suspended or removed after");
    assert!(host.events("endorsed").is_empty() && host.exists("~/data/ledger"));
}

#[test]
fn a_lying_provider_approves_nothing() {
    const AUTH_REQ_ID: &str = "urn:openid:params:jwt:claim:auth_req_id";
    let claims = |claims: Value| json!({"claims": claims});
    let (past, future) = (1_000_000_000_u64, 100_000_000_000_u64);
    let lies = [
        ("key", json!({"stranger": true}), "signature that does not hold"),
        ("kid", json!({"header": {"kid": "other"}}), "does not publish"),
        ("none", json!({"header": {"alg": "none"}}), "the algorithm none"),
        ("hmac", json!({"header": {"alg": "HS256"}}), "the algorithm HS256"),
        ("typ", json!({"header": {"typ": "at+jwt"}}), "another type"),
        ("crit", json!({"header": {"crit": ["b64"]}}), "critical extension"),
        ("iss", claims(json!({"iss": "https://\u{1b}[2J.test"})), "another issuer"),
        ("aud", claims(json!({"aud": "other"})), "another client"),
        ("shared", claims(json!({"aud": ["RS256", "other"]})), "another client"),
        ("azp", claims(json!({"azp": "other"})), "another client"),
        ("sub", claims(json!({"sub": "id|kim"})), "another subject"),
        ("exp", claims(json!({"exp": past})), "has expired"),
        ("endless", claims(json!({"exp": null})), "lacks a claim"),
        ("old", claims(json!({"iat": past})), "older than the push"),
        ("early", claims(json!({"iat": future})), "from the future"),
        ("nbf", claims(json!({"nbf": future})), "from the future"),
        ("nonce", claims(json!({"nonce": "other"})), "another push"),
        ("id", claims(json!({AUTH_REQ_ID: "other"})), "another push"),
        ("pair", claims(json!({"at_hash": "other"})), "another access token"),
        ("acr", claims(json!({"acr": "weak"})), "acr is weak, and not strong"),
    ];
    let (host, provider) = start(1, "RS256", "acr = ['strong']");
    add(&host, "kim");
    for (who, lie, _) in &lies {
        add(&host, who);
        provider.tell(json!({"who": who, "acr": "strong", "lie": lie}));
    }
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    for (who, _, why) in &lies {
        assert_mentions(&reaches(&host, &request, who, "failed"), why);
    }
    assert!(host.events("endorsed").is_empty() && host.exists("~/data/ledger"));
    assert!(!rm.prints("no approval from iss").printed().contains('\u{1b}'));

    // Forged in the same way, with nothing false in it, a token counts.
    provider.tell(json!({"who": "kim", "acr": "strong", "lie": {}}));
    rm.succeeds();
}

#[test]
fn a_token_serves_one_request_even_if_it_names_none() {
    let (host, provider) = start(1, "RS256", "");
    add(&host, "kim");
    let bare =
        json!({"nonce": null, "at_hash": null, "urn:openid:params:jwt:claim:auth_req_id": null});
    provider.tell(json!({"who": "kim", "lie": {"claims": bare}}));
    host.run("touch ~/data/first").succeeds();

    provider.tell(json!({"who": "kim", "lie": {"replay": true}}));
    let _rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    assert_mentions(&reaches(&host, &request, "kim", "failed"), "already used");
    assert!(host.events("endorsed").len() == 1 && host.exists("~/data/ledger"));
}

#[test]
fn a_provider_that_is_wrong_or_gone_is_named_and_other_ways_stay_open() {
    let (host, Provider(mut provider)) = start(1, "RS256", "");
    add(&host, "kim");
    let good = settings("RS256", "");
    for (from, to, why) in [
        ("8443", "8443/", "not exactly the issuer"),
        ("ca_file", "#", "certificate"),
        (AUTHORITY, "/home/sam/provider/ca.pem", "other than root can change it"),
        ("https:", "http:", "must be https://"),
    ] {
        configure(&host, &good.replace(from, to)).fails().mentions(why);
    }
    host.bare("vaultsudo approver probe").fails().mentions("only root");

    configure(&host, &good.replace(SECRET, "stale")).succeeds();
    let rm = host.run("rm ~/data/ledger");
    rm.prints("invalid_client");
    host.next_request().deny();

    configure(&host, &good).succeeds();
    provider.send(&format!("{}\n", json!({"echo": true})));
    let rm = host.run("rm ~/data/ledger");
    rm.prints("Basic [the secret] is RS256:[the secret]");
    host.next_request().deny();

    provider.signal(Signal::KILL);
    provider.status();
    let cause = format!("no answer from {ISSUER}");
    configure(&host, &good).fails().mentions(&cause);
    let rm = host.run("rm ~/data/ledger");
    rm.prints(&format!("no approval from kim: {cause}"));
    let request = host.next_request();
    for view in ["pending", &format!("show {}", request.id), "why", "audit log"] {
        host.bare(&format!("vaultsudo {view}")).succeeds().mentions(&cause);
    }
    host.cli(&["doctor"]).fails().mentions(&format!("the last push to kim failed: {cause}"));
    assert!(host.exists("~/data/ledger"));
    request.approve();
    rm.succeeds();
}
