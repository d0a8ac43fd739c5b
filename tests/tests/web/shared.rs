//! The server on a machine with several users.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use vaultsudo_tests::{ALEX, Host, Passkey, ROOT, Response, SAM, Web, assert_mentions};

/// As a new approver for that user.
fn sign_in(host: &Host, web: &Web, name: &str, user: &str) -> Response {
    let passkey = Passkey::new(host, name, "ES256");
    passkey.enrol(&host.invite(&[name, "--for", user])).unwrap();
    let challenge = web.post("/login/challenge", json!({})).is(200);
    let assertion = passkey.sign(&json!({"challenge": challenge}));
    web.post("/login/passkey", json!({"assertion": assertion}))
}

#[test]
fn a_users_server_admits_only_their_approvers() {
    let host = Host::new();
    let refusal = sign_in(&host, &Web::start(&host), "lee", "alex").is(409);
    assert_mentions(&refusal.to_string(), "does not answer for uid 47001");
}

#[test]
fn an_approver_on_roots_server_knows_only_of_their_own_users() {
    const WORK: &str = "mkdir ~/granted; mkdir ~/held";
    let host = Host::new();
    let web = Web::start_as(&host, ROOT);
    let [kim, lee] = [("kim", "sam"), ("lee", "alex")].map(|(name, user)| {
        sign_in(&host, &web, name, user).is(200)["token"].as_str().unwrap().to_owned()
    });
    let stream = web.open("GET /api/events", &web.headers(&kim).each_ref().map(|it| &**it), "");
    let mut stream = BufReader::new(stream).lines().map(Result::unwrap);
    stream.find(|line| line == "event: connected").unwrap();

    let _alexs = host.session(&[], WORK).user(ALEX).start();
    let granted = host.next_request().id;
    host.cli(&["approve", &granted, "--always"]).succeeds();
    let held = host.next_request();
    let (request, session) = (&held.id, held.json["session"].as_str().unwrap());
    let _sams = host.run("mkdir ~/sams");
    let is_sams = |line: &String| line.contains("sams") && line.contains(r#""type":"asked""#);
    let streamed = String::from_iter(stream.take_while(|line| !is_sams(line)));
    assert!(!streamed.contains(session) && !streamed.contains("alex"), "{streamed}");

    let call = |token: &str, line: &str| web.send_with(token, line, "{}");
    let get = |token: &str, path: &str| call(token, &format!("GET /api/{path}"));
    for (path, mark) in
        [("requests", session), ("sessions", session), ("audit", session), ("grants", &granted)]
    {
        assert_mentions(&get(&lee, path).is(200).to_string(), mark);
        assert!(!get(&kim, path).is(200).to_string().contains(mark), "{path}");
    }
    let records = get(&kim, "audit").is(200)["records"].take();
    let records = records.as_array().unwrap();
    assert!(!records.is_empty() && records.iter().all(|it| it["uid"] == SAM.uid));
    let seq = get(&lee, "audit").is(200)["records"][0]["seq"].take();
    for (path, status) in [
        (format!("requests/{request}"), 404),
        (format!("sessions/{session}"), 404),
        (format!("sessions/{session}/scopes"), 409),
        (format!("audit/{seq}"), 404),
    ] {
        get(&kim, &path).is(status);
        get(&lee, &path).is(200);
    }
    let risk = format!("sessions/{session}/risk");
    assert_eq!(get(&kim, &risk).is(200)["now"], Value::Null);
    assert_ne!(get(&lee, &risk).is(200)["now"], Value::Null);
    get(&kim, "status").is(200);
    get(&kim, "usage").is(403);
    web.get("/usage");

    let wish = json!({"hash": held.json["hash"]}).to_string();
    let challenge = format!("POST /api/requests/{request}/challenge");
    assert_eq!([&kim, &lee].map(|it| web.send_with(it, &challenge, &wish).status), [409, 200]);
    call(&kim, &format!("POST /api/requests/{request}/deny")).is(409);
    for path in [format!("grants/{granted}/revoke"), format!("sessions/{session}/kill")] {
        call(&kim, &format!("POST /api/{path}")).is(409);
        assert!(held.is_open());
        call(&lee, &format!("POST /api/{path}")).is(200);
    }
}

#[test]
fn no_user_can_take_a_low_port_unless_root_lets_them() {
    let host = Host::new();
    let bind = |port: u16| {
        let bind = format!("import socket; socket.socket().bind(('127.0.0.1', {port}))");
        host.command(&["python3", "-c", &bind]).user(ALEX).start()
    };
    bind(7707).succeeds();
    fs::write(host.root().join("web.toml"), "version = 1\nport = 707").unwrap();
    bind(707).fails().mentions("Permission denied");
    host.command(&["vaultsudo", "web"]).user(ALEX).start().fails().mentions("keeps the page for");

    let as_root = |script: &str| host.command(&["sh", "-c", script]).user(ROOT).start();
    let lax = "echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start; vaultsudo web";
    as_root(&format!("unshare --net sh -c '{lax}'")).fails().mentions("any user could take port");

    let lend = vaultsudo_tests::example("web", "setpriv").replacen("sudo", "exec env", 1);
    let server = as_root(&format!("USER=sam; {lend}"));
    server.says("http://localhost:707/");
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    assert_mentions(&status, "CapPrm:\t0000000000000000");
    let me = r#"curl -sS -H "Authorization: Bearer $(vaultsudo web token)" localhost:707/api/me"#;
    host.bare(me).succeeds().mentions("owner");
}
