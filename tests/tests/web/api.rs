use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;

use serde_json::{Value, json};
use vaultsudo_tests::{ALEX, Host, ROOT, Signal, Web, assert_mentions, wait_for, wait_until};

/// The stream of `/api/events`.
struct Events(BufReader<TcpStream>);

impl Events {
    fn open(web: &Web, token: &str) -> Self {
        let headers = web.headers(token);
        let socket = web.open("GET /api/events", &headers.each_ref().map(String::as_str), "");
        let mut events = Self(BufReader::new(socket));
        events.next("connected").unwrap();
        events
    }

    /// None once the stream has ended.
    fn next(&mut self, name: &str) -> Option<Value> {
        let mut lines = self.0.by_ref().lines().map(Result::unwrap);
        lines.find(|line| *line == format!("event: {name}"))?;
        serde_json::from_str(lines.next()?.strip_prefix("data: ")?).ok()
    }
}

#[test]
fn an_approval_needs_the_hash_of_the_action() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let web = Web::start(&host);
    let rm = host.run("rm ~/notes.txt");
    let id = host.next_request().id;
    assert_eq!(web.get("/requests")[0]["id"], *id);
    let approve = |body| web.post(&format!("/requests/{id}/approve"), body);
    assert_mentions(&approve(json!({})).is(400).to_string(), "hash");
    assert_mentions(
        &approve(json!({"hash": "0".repeat(64)})).is(409).to_string(),
        "another action",
    );
    assert!(host.exists("~/notes.txt"));

    let request = web.get(&format!("/requests/{id}"));
    let shown = host.cli(&["show", &id]).succeeds().stdout;
    for line in request["intent"].as_array().unwrap() {
        assert_mentions(&shown, line["text"].as_str().unwrap());
    }
    approve(json!({"hash": request["hash"]})).is(200);
    rm.succeeds();
    assert!(!host.exists("~/notes.txt"));
}

#[test]
fn a_grant_is_made_listed_and_revoked() {
    let host = Host::new().with_file("~/old/a", "");
    let web = Web::start(&host);
    let _job = host.run("touch ~/old/b; sleep 600");
    let request = host.next_request();
    let approval = json!({"hash": request.json["hash"], "reach": {"for": 300_000}});
    web.post(&format!("/requests/{}/approve", request.id), approval).is(200);
    let grant = &web.get("/grants")[0];
    assert!((1..=300_000).contains(&grant["expires_in_ms"].as_u64().unwrap()));
    web.post(&format!("/grants/{}/revoke", request.id), json!({})).is(200);
    assert_eq!(host.cli(&["grants", "--json"]).succeeds().list(), Vec::<Value>::new());
}

#[test]
fn the_stream_brings_requests_and_records_and_outlasts_the_daemon() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let web = Web::start(&host);
    let mut events = Events::open(&web, &web.token);
    host.stop_daemon(Signal::TERM);
    events.next("disconnected").unwrap();
    assert_mentions(
        &web.send_with(&web.token, "GET /api/requests", "").is(503).to_string(),
        "doctor",
    );
    host.start_daemon();
    events.next("connected").unwrap();

    // Records can overtake a request's news, so the session ends only once that has been read.
    let rm = host.run("rm ~/notes.txt || { read; false; }");
    let id = events.next("opened").unwrap()["id"].as_str().unwrap().to_owned();
    web.post(&format!("/requests/{id}/deny"), json!({"note": "leave it"})).is(200);
    assert_eq!(events.next("closed").unwrap()["decision"]["note"], "leave it");
    rm.fails().mentions("leave it");
    while events.next("record").unwrap()["type"] != "session_ended" {}
}

#[test]
fn signing_out_ends_the_token_and_its_stream() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let web = Web::start(&host);
    let code = json!({"code": web.link.rsplit('/').next()}).to_string();
    let login = || web.send_with("none", "POST /api/login", &code);
    let token = login().is(200)["token"].as_str().unwrap().to_owned();
    login().is(401);
    let mut events = Events::open(&web, &token);
    web.send_with(&token, "POST /api/logout", "").is(200);
    web.send_with(&token, "GET /api/me", "").is(401);
    let _rm = host.run("rm ~/notes.txt");
    assert_eq!(events.next("opened"), None);
}

#[test]
fn a_session_is_listed_with_its_scopes_and_risk_and_is_killed() {
    let host = Host::with_sentinel().with_file("~/.aws/credentials", "secret");
    let web = Web::start(&host);
    let mut job = host.run("cat ~/.aws/credentials; sleep 600");
    let id = wait_for("the session", || Some(web.get("/sessions")[0]["id"].as_str()?.to_owned()));
    let point =
        wait_for("a signal", || web.get(&format!("/sessions/{id}/risk"))["curve"].get(0).cloned());
    assert_eq!(
        (&point["signal"]["signal"], &point["score"]),
        (&json!("secret_probe"), &json!(2.0))
    );
    let scopes = web.get(&format!("/sessions/{id}/scopes"));
    assert_mentions(&scopes["writable"].to_string(), "/home/sam/project");
    assert_mentions(&scopes["unreadable"].to_string(), "/home/sam/.aws");
    assert_eq!(web.get("/sessions?ended=true"), json!([]));

    web.post(&format!("/sessions/{id}/kill"), json!({})).is(200);
    assert!(!job.status().success());
    assert_eq!(web.get("/sessions?ended=true")[0]["id"], *id);
    assert_eq!(web.get(&format!("/sessions/{id}"))["running"], false);
}

#[test]
fn a_search_finds_only_the_users_own_records() {
    let host = Host::new();
    host.session(&[], "echo Alexandrite").user(ALEX).start().succeeds();
    host.run("echo Samphire").succeeds();
    let found = |web: &Web, query: &str| {
        web.get(&format!("/audit?type=session_started&{query}"))["records"].take()
    };
    let mut web = Web::start_as(&host, ROOT);
    let theirs = found(&web, "q=alexandrite")[0]["seq"].as_u64().unwrap();
    web.server.signal(Signal::TERM);
    web.server.status();

    let old = web.token;
    let web = Web::start(&host);
    web.send_with(&old, "GET /api/me", "").is(401);
    assert_eq!(found(&web, "q=alexandrite"), json!([]));
    web.send_with(&web.token, &format!("GET /api/audit/{theirs}"), "").is(404);
    let own = &found(&web, "q=ECHO+samph")[0];
    assert_eq!(web.get(&format!("/audit/{}", own["seq"]))["event"]["type"], "session_started");
    assert_eq!(found(&web, "until=2001-01-01T00:00:00Z"), json!([]));
    for (query, status) in [("since=noon", 409), ("limit=0", 409), ("limit=x", 400), ("z=1", 400)] {
        web.send_with(&web.token, &format!("GET /api/audit?{query}"), "").is(status);
    }
}

#[test]
fn the_chains_status_shows_an_altered_record() {
    let host = Host::new();
    let web = Web::start(&host);
    wait_until("the chain to verify", || web.get("/chain")["state"] == "verified");
    let segment = host.root().join("audit/00000000000000000001.jsonl");
    let text = std::fs::read_to_string(&segment).unwrap();
    std::fs::write(&segment, text.replacen("daemon_started", "daemon_stopped", 1)).unwrap();
    web.post("/chain/verify", json!({})).is(200);
    wait_until("the chain to fail", || web.get("/chain")["state"] == "failed");
}
