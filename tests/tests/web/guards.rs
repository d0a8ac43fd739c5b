//! Who can reach the server, and who cannot.

use std::fs;

use serde_json::json;
use vaultsudo_tests::{Host, ROOT, Signal, Web, assert_mentions};

/// Prints `bound` if it could bind that address and port.
fn bind(family: &str, address: &str, port: u16) -> String {
    let bind = format!("socket.socket(socket.{family}).bind(('{address}', {port}))");
    format!("python3 -c \"import socket; {bind}; print('bound')\"")
}

/// Every path that docs/web.md does not list as open, as `METHOD /api/PATH`.
fn documented() -> Vec<String> {
    let rows =
        include_str!("../../../docs/web.md").lines().filter_map(|row| row.strip_prefix("| `"));
    let rows = rows.filter(|row| !row.to_lowercase().contains("no token"));
    let paths = rows.filter_map(|row| row.split(['`', '?']).next());
    paths.filter(|it| it.contains(" /api/")).map(String::from).collect()
}

#[test]
fn every_documented_path_needs_a_token_in_its_header() {
    let host = Host::new();
    let web = Web::start(&host);
    let named = format!("Host: {}", web.host);
    let cookie = format!("Cookie: token={}", web.token);
    let lines = documented();
    assert!(lines.len() > 15);
    for line in lines {
        web.send(&format!("{line}?token={}", web.token), &[&named, &cookie], "").is(401);
        web.send_with(&"0".repeat(64), &line, "").is(401);
    }
    assert_eq!(web.get("/me"), json!({"role": "owner"}));
    let code = json!({"code": web.link.rsplit('/').next()}).to_string();
    let login = web.send("POST /api/login", &[&named], &code);
    assert!(login.status == 200 && !login.head.to_lowercase().contains("cookie"));
}

#[test]
fn host_and_origin_must_be_exact_even_with_a_token() {
    let host = Host::new();
    fs::write(host.root().join("web.toml"), "version = 1\norigin = 'https://desk.example'")
        .unwrap();
    let web = Web::start(&host);
    let [ours, token] = web.headers(&web.token);
    let status =
        |headers: &[&str]| web.send("GET /api/me", &[&[&*token], headers].concat(), "").status;
    for name in ["localhost:7707", "127.0.0.1:7707", "desk.example"] {
        assert_eq!(status(&[&format!("Host: {name}")]), 200, "{name}");
    }
    for name in
        ["evil.example:7707", "localhost", "localhost.evil.example:7707", "desk.example:7707"]
    {
        assert_eq!(status(&[&format!("Host: {name}")]), 421, "{name}");
    }
    assert_eq!([status(&[]), status(&[&ours, "Host: evil.example"])], [421; 2]);
    assert_eq!(status(&[&ours, "Origin: https://desk.example"]), 200);
    for origin in
        ["null", "http://localhost:3000", "http://desk.example", "https://desk.example.evil"]
    {
        assert_eq!(status(&[&ours, &format!("Origin: {origin}")]), 403, "{origin}");
    }
    assert_eq!(status(&[&ours, "Sec-Fetch-Site: same-site"]), 403);
    assert_eq!(web.post("/requests/x/deny", json!({"note": "n".repeat(300_000)})).status, 413);
    host.command(&["vaultsudo", "web", "link", "--remote"])
        .start()
        .succeeds()
        .mentions("https://desk.example/#/login/");
}

#[test]
fn a_session_can_neither_serve_nor_sign_in() {
    let host = Host::new();
    let web = Web::start(&host);
    for command in ["vaultsudo web", "vaultsudo web token", "vaultsudo web link", "vaultsudo-web"] {
        host.run(command).fails().mentions("nothing inside a session may");
    }
    assert_eq!(host.events("trespass").len(), 4);
    let look = format!("grep -rl {} /srv/vaultsudo /run /tmp /home", web.token);
    host.command(&["bash", "-c", &look]).user(ROOT).start().succeeds();
    assert_eq!(host.session(&[], &look).user(ROOT).start().finish().stdout, "");
}

#[test]
fn a_session_cannot_reach_the_port_whatever_policy_allows() {
    let allow = "[[rule]]\nname = 'all'\nverdict = 'allow'\nconnect = ['*:*']";
    let host = Host::new().with_policy(allow);
    let web = Web::start(&host);
    for address in ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::ffff:127.0.0.1]"] {
        let [named, token] = web.headers(&web.token);
        let curl = format!("curl -sS -H '{named}' -H '{token}' 'http://{address}:7707/api/me'");
        host.bare(&curl).succeeds().mentions("owner");
        assert_eq!(host.run(&curl).fails().mentions("vaultsudo-web").stdout, "");
    }
}

#[test]
fn a_session_cannot_take_the_port_while_it_is_free() {
    let never = "[[rule]]\nname = 'closed'\nverdict = 'never'\nconnect = ['listen:*']";
    let host = Host::new().with_policy(never);
    for (family, address) in [("AF_INET", "127.0.0.1"), ("AF_INET", ""), ("AF_INET6", "::1")] {
        host.bare(&bind(family, address, 7707)).succeeds();
        host.run(&bind(family, address, 7707)).fails().mentions("vaultsudo-web");
    }
    host.works(&bind("AF_INET", "127.0.0.1", 7708));
}

#[test]
fn web_toml_moves_the_port_and_closes_the_origin() {
    let host = Host::new();
    let settings = host.root().join("web.toml");
    fs::write(&settings, "version = 1\nport = 7800\norigin = 'https://desk.example'").unwrap();
    let is_closed = || {
        host.run(&bind("AF_INET", "", 7800)).fails().mentions("vaultsudo-web");
        host.run("curl -sS https://desk.example").fails().mentions("vaultsudo-web");
    };
    is_closed();
    assert_eq!(Web::start(&host).host, "localhost:7800");
    host.command(&["vaultsudo", "web"]).start().fails().mentions("vaultsudo web link");

    fs::write(&settings, "version = 1\nport = 80").unwrap();
    host.command(&["vaultsudo", "web"]).start().fails().mentions("web.toml: port must be from");
    is_closed();
}

#[test]
fn roots_server_has_no_capability() {
    let host = Host::new();
    let web = Web::start_as(&host, ROOT);
    let status = fs::read_to_string(format!("/proc/{}/status", web.server.pid())).unwrap();
    for line in ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert_mentions(&status, line);
    }
}

#[test]
fn nobody_is_sent_to_the_port_of_a_server_that_has_ended() {
    let host = Host::new();
    let mut web = Web::start(&host);
    let ask = |what| host.command(&["vaultsudo", "web", what]).start();
    ask("link").succeeds();
    web.server.signal(Signal::KILL);
    web.server.status();
    for what in ["link", "token"] {
        ask(what).fails().mentions("not being served");
    }
}
