//! `http` entries.

use vaultsudo_common::Digest;
use vaultsudo_common::action::Number;
use vaultsudo_common::http::{Request, Transport};

use super::*;

pub fn request(line: &str) -> Action {
    let mut words = line.split(' ');
    let (method, url) = (words.next().unwrap(), words.next().unwrap());
    let (scheme, rest) = url.split_once("://").unwrap();
    let (host, target) = rest.split_at(rest.find('/').unwrap());
    let (transport, port) =
        if scheme == "https" { (Transport::Tls, 443) } else { (Transport::Plain, 80) };
    let request = Request {
        method: method.into(),
        overrides: Vec::new(),
        transport,
        host: host.into(),
        port,
        target: target.into(),
        operations: words.map(String::from).collect(),
        size: Number(0),
        content: Some(Digest::of(b"")),
    };
    Action::Http { request: request.into() }
}

#[test]
fn doubt_about_a_path_goes_to_the_stricter_verdict() {
    let policy = policy(&[
        r#"name = "find", verdict = "allow", http = ["post,PUT a.test/v1/*/find", "* http://b.test"]"#,
        r#"name = "keep", verdict = "never", http = ["DELETE *.test/Repos/**/refs/*", "PUT a.test/a%2Fb json.isOn"]"#,
    ]);
    let cases = [
        ("GET https://a.test/x", "Allow http-read"),
        ("PUT https://a.test/a%2fb json.ison", "Never keep"),
        ("CONNECT http://b.test/c.test:443", "Ask http-write"),
        ("POST https://a.test/v1/x%2Fy/find?q=/", "Allow find"),
        ("POST https://a.test/v1/x/find/more", "Ask http-write"),
        ("POST https://a.test/v1/x/Find", "Ask http-write"),
        ("POST https://a.test/v1/%2e%2e/find", "Ask http-write"),
        ("POST https://a.test/v1/..%2Fx/find", "Ask http-write"),
        ("POST https://a.test/v1/x;/find", "Ask http-write"),
        ("POST http://a.test/v1/x/find", "Ask http-write"),
        ("GET http://a.test/", "Ask plain-http"),
        ("POST http://b.test/../x", "Allow find"),
        ("POST https://b.test/x", "Ask http-write"),
        ("DELETE https://a.test/repos/refs/x", "Never keep"),
        ("delete http://b.test/REPOS/a/refs/refs/b/", "Never keep"),
        ("DELETE https://a.test/x/../repos;v/a%2frefs\\b", "Never keep"),
        ("DELETE https://a.test/repos/a/refs/b%2fc", "Never keep"),
        ("DELETE https://a.test/repos/a/refs", "Ask http-write"),
    ];
    expect(&policy, &cases.map(|(line, expected)| (request(line), expected)));
}

#[test]
fn a_host_is_inspected_if_an_entry_could_restrict_it_or_names_it() {
    let policy = policy(&[
        r#"name = "a", verdict = "allow", http = ["POST a.test:443", "GET http://b.test", "PUT *"]"#,
        r#"name = "b", verdict = "ask", http = ["GET [::1]:8443/admin"]"#,
    ]);
    let inspects = |host, port| policy.inspects(host, port, Transport::Tls);
    assert!(inspects("a.test", 443) && inspects("::1", 8443));
    assert!(!inspects("a.test", 444) && !inspects("b.test", 443) && !inspects("c.test", 443));
}

#[test]
fn a_bad_entry_is_named() {
    for (entry, cause) in [
        ("a.test/x", "methods and the URL"),
        ("GET ftp://a.test", "scheme"),
        ("GET a.test/x?y=1", "query"),
        ("GET a..test", "the host must"),
    ] {
        let text = format!("rule = [{{ name = \"a\", verdict = \"ask\", http = [\"{entry}\"] }}]");
        let error = load(&[source(text)]).unwrap_err().to_string();
        assert!(error.contains(entry) && error.contains(cause), "{error}");
    }
}

#[test]
fn the_shipped_rules_pass_downloads_and_stop_what_cannot_be_undone() {
    let cases = [
        ("GET https://registry.npmjs.org/@a%2fb", "Allow http-read"),
        (
            "POST https://registry.npmjs.org/-/npm/v1/security/advisories/bulk",
            "Allow reading-posts",
        ),
        ("PUT https://registry.npmjs.org/@a%2fb", "Ask package-uploads"),
        ("PUT https://crates.io/api/v1/crates/new", "Ask package-uploads"),
        ("POST https://upload.pypi.org/legacy/", "Ask package-uploads"),
        ("POST https://api.github.com/graphql query", "Allow reading-posts"),
        ("POST https://api.github.com/graphql query mutation.addStar", "Ask http-write"),
        ("POST https://api.github.com/graphql query mutation.deleteRef", "Never remote-history"),
        ("POST https://api.github.com/graphql unreadable", "Never remote-history"),
        ("POST https://api.github.com/gists", "Ask http-write"),
        ("DELETE https://api.github.com/repos/a/b", "Never remote-history"),
        ("DELETE https://api.github.com/repositories/7/git/refs/heads/a/b", "Never remote-history"),
        ("DELETE https://api.github.com/repos/a/b/labels/c", "Ask http-write"),
        ("PATCH https://api.github.com/repos/a/b/git/refs/heads/c json.sha", "Ask http-write"),
        (
            "PATCH https://api.github.com/repos/a/b/git/refs/heads/c json.force",
            "Never remote-history",
        ),
        ("DELETE https://gitlab.com/api/v4/projects/a%2Fb", "Never remote-history"),
        (
            "DELETE https://gitlab.com/api/v4/projects/a%2Fb/repository/branches/c%2Fd",
            "Never remote-history",
        ),
        ("POST https://api.anthropic.com/v1/messages?beta=true", "Allow model-requests"),
        ("UPGRADE https://api.openai.com/v1/responses", "Allow model-requests"),
        ("POST https://api.anthropic.com/v1/files", "Ask model-storage"),
    ];
    expect(&policy(&[]), &cases.map(|(line, expected)| (request(line), expected)));
}

#[test]
fn a_models_host_and_path_tell_what_a_request_is_for() {
    let policy = policy(&[r#"name = "own", verdict = "allow", model = ["llm-*.test"]"#]);
    for (line, expected) in [
        ("POST https://api.anthropic.com/v1/messages?beta=true", "Turn(None)"),
        ("POST https://api.anthropic.com/v1/messages/count_tokens", "Other"),
        ("POST https://llm-2.test/v1//Chat/%63ompletions/", "Turn(None)"),
        ("POST https://other.test/v1/chat/completions", "Other"),
        ("GET https://api.openai.com/v1/responses/resp_1?stream=true", "Turn(None)"),
        ("UPGRADE https://chatgpt.com/backend-api/codex/responses", "TurnsOverWebSocket"),
        ("POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent", "Turn(None)"),
        (
            "POST https://eu-aiplatform.googleapis.com/v1/models/m@1:rawPredict",
            r#"Turn(Some("m@1"))"#,
        ),
        ("POST https://bedrock-runtime.x.amazonaws.com/model/m%3A0/invoke", r#"Turn(Some("m:0"))"#),
        ("POST https://api.openai.com/v1/conversations", "Other"),
        ("POST https://api.mistral.ai/v1/conversations", "Unread"),
        ("UPGRADE https://api.openai.com/v1/realtime", "Unread"),
        ("UPGRADE https://generativelanguage.googleapis.com/ws/a.BidiGenerateContent", "Unread"),
    ] {
        let action = request(line);
        let Action::Http { request } = &action else { unreachable!() };
        assert_eq!(format!("{:?}", policy.model_api(request)), expected, "{line}");
        let asks = brief(policy.judge(&action)) == "Ask unread-tool-calls";
        assert_eq!(asks, expected == "Unread", "{line}");
    }
}

#[test]
fn an_mcp_entry_allows_only_the_plainest_spelling_of_what_it_has_judged() {
    let policy = policy(&[r#"name = "shop", verdict = "allow", mcp = ["https://a.test/mcp"]"#]);
    for (line, server, ruling) in [
        ("POST https://a.test/mcp", Some("shop"), "Allow shop"),
        ("POST https://a.test/x/../MCP", Some("shop"), "Ask http-write"),
        ("PUT https://a.test/mcp", Some("shop"), "Ask http-write"),
        ("POST https://a.test/admin", None, "Ask http-write"),
    ] {
        let action = request(line);
        let Action::Http { request } = &action else { unreachable!() };
        assert_eq!((policy.mcp_server(request), &*brief(policy.judge(&action))), (server, ruling));
    }
    assert!(policy.inspects("a.test", 443, Transport::Tls));
    assert!(policy.carries_calls("mcp.b.test", 443));
    assert!(!policy.inspects("mcp.b.test", 443, Transport::Tls));
}
