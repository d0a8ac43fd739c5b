//! A receiver made of OpenTelemetry's protobuf definitions, and of the libraries of Standard
//! Webhooks and Slack.

use serde_json::Value;
use vaultsudo_tests::{Host, Job, assert_mentions, wait_for};

use super::{SECRET, chain, configure, receiver, text, write_settings};

const CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=Company -keyout ca.key -out ca.pem
    $new -subj /CN=receiver -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

#[track_caller]
fn accepted(server: &Job, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(path, || {
        let printed = server.printed();
        let lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|it| it["path"] == path).map(|mut it| it["item"].take()).find(&is_wanted)
    })
}

#[test]
fn each_services_own_library_accepts_what_comes_over_tls() {
    let host = Host::with_tools_alone()
        .with_file("receive.py", include_str!("../../../receivers/receive.py"))
        .with_setup(CERTIFICATES);
    let server = host.bare(&format!("exec /srv/tools/receivers/bin/python receive.py {SECRET}"));
    server.says("listening");
    let all = [("webhook", "/webhook"), ("slack", "/slack"), ("otlp", "")]
        .map(|(kind, path)| receiver(kind, kind, &format!("https://127.0.0.1:4318{path}"), ""))
        .concat();
    let authority = host.root().join("private/ca.pem");
    std::fs::write(&authority, host.read("ca.pem")).unwrap();
    let trusting = format!("ca_file = '{}'\n{all}", authority.display());

    configure(&host, &all);
    host.cli(&["alert", "test", "slack"]).fails().mentions("UnknownIssuer");
    write_settings(&trusting.replace("whsec_a", "whsec_b"));
    host.cli(&["alert", "test", "webhook"]).fails().mentions("400 No matching signature");
    write_settings(&trusting);
    assert_eq!(host.cli(&["alert", "test", "--json"]).succeeds().list().len(), 3);

    // Escaped for Slack, the whole of it would be over a block's limit.
    let folder = format!("~/{}", vec!["&".repeat(200); 5].join("/"));
    host.write(&format!("{folder}/the-end"), "");
    let rm = host.run("rm ~/*/*/*/*/*/the-end");
    let request = host.next_request();
    let opened = accepted(&server, "/webhook", |it| it["type"] == "request.opened");
    assert_eq!(opened["data"]["request"], request.id);
    let message = accepted(&server, "/slack", |it| text(&it["text"]).contains(&request.id));
    assert_mentions(text(&message["blocks"][1]["text"]["text"]), "/the-end");
    let request = request.approve();
    rm.succeeds();

    let decided = accepted(&server, "/v1/logs", |it| it["name"] == "vaultsudo.decided");
    let said = ["service.name", "vaultsudo.outcome", "vaultsudo.request", "vaultsudo.action_hash"];
    let expected = ["vaultsudo", "approved", &request.id, text(&request.json["hash"])];
    assert_eq!(said.map(|key| text(&decided[key])), expected);
    assert_mentions(text(&decided["body"]), "approved by uid 0");
    let seq = decided["vaultsudo.seq"].as_u64().unwrap() as usize;
    assert_eq!(decided["vaultsudo.record"], chain(&host)[seq - 1]);
    assert!(!server.printed().contains("vaultsudo.session_started"));

    let head = accepted(&server, "/v1/logs", |it| it["name"] == "vaultsudo.signed_head");
    assert_mentions(text(&head["body"]), text(&head["vaultsudo.checkpoint"]));
    host.write("kept", text(&head["vaultsudo.checkpoint"]));
    host.cli(&["audit", "verify", "--checkpoint", "/home/sam/project/kept"]).succeeds();
}
