//! `mcp --audit`.

use serde_json::{Value, json};
use vaultsudo_tests::{ALEX, Host, ROOT, SAM, assert_mentions};

use crate::Talk;

const SERVE: [&str; 3] = ["vaultsudo", "mcp", "--audit"];
const TOOLS: [&str; 4] = ["query_traces", "list_violations", "get_agent_stats", "list_policies"];

/// One session, with one denied call and one that is never allowed.
fn host() -> Host {
    let host = Host::new();
    let calls =
        r#"printf '{"tool":"%s"}\n' get_note send_note delete_repo | vaultsudo check --stream"#;
    host.denying(host.run(calls));
    host
}

fn ask(host: &Host, user: vaultsudo_tests::User, tool: &str, arguments: Value) -> Value {
    let talk = Talk(host.command(&SERVE).user(user).start());
    serde_json::from_str(&talk.call(1, tool, arguments).text(1, false)).unwrap()
}

#[test]
fn it_lists_counts_and_pages_the_users_own_records() {
    let host = host();
    let violations = &ask(&host, SAM, "list_violations", json!({"since": "1h"}))["records"];
    let events: Vec<_> = violations.as_array().unwrap().iter().map(|it| &it["event"]).collect();
    assert_eq!(events, ["never", "decided"]);
    assert_eq!(violations[0]["rule"], "tool-remote-deletion");

    let stats = &ask(&host, SAM, "get_agent_stats", json!({}))["sessions"][0];
    assert_eq!((&stats["violations"], &stats["decisions"]), (&json!(2), &json!({"denied": 1})));
    assert_eq!(stats["session"], violations[0]["session"]);
    assert_mentions(stats["command"].as_str().unwrap(), "bash");

    let (mut paged, mut before) = (Vec::new(), Value::Null);
    while paged.is_empty() || !before.is_null() {
        let page = ask(&host, SAM, "query_traces", json!({"limit": 2, "before": before}));
        paged.extend(page["records"].as_array().unwrap().clone());
        before = page["next"].clone();
    }
    assert!(paged.len() > 4);
    assert_eq!(json!(paged), ask(&host, SAM, "query_traces", json!({}))["records"]);

    for (filter, count) in [
        (json!({"text": "GET_NOTE", "event": "tool_call"}), 1),
        (json!({"session": "other"}), 0),
        (json!({"until": "1h"}), 0),
    ] {
        let records = &ask(&host, SAM, "query_traces", filter)["records"];
        assert_eq!(records.as_array().unwrap().len(), count);
    }
    assert_eq!(ask(&host, ALEX, "query_traces", json!({}))["records"], json!([]));
}

#[test]
fn it_lists_written_rules_first() {
    let host =
        Host::new().with_policy("rule = [{ name = 'mine', verdict = 'never', run = ['ed'] }]");
    let page = ask(&host, SAM, "list_policies", json!({"limit": 2}));
    let rules = page["rules"].as_array().unwrap();
    assert!(rules.iter().any(|rule| rule["run"] == json!(["ed"])) && page["next"] == 2, "{page}");
    let next = ask(&host, SAM, "list_policies", json!({"offset": 2}));
    assert_eq!(next["rules"][0]["origin"]["layer"], "built-in");
}

#[test]
fn no_session_gets_anything_not_even_roots() {
    let host = host();
    for user in [SAM, ROOT] {
        let talk = Talk(host.session(&[], &SERVE.join(" ")).user(user).start());
        for (id, tool) in (0..).zip(TOOLS) {
            assert_mentions(&talk.call(id, tool, json!({})).text(id, true), "inside a session");
        }
    }
}

#[test]
fn bad_arguments_are_refused_with_the_cause() {
    let host = Host::new();
    let talk = Talk(host.command(&SERVE).start());
    let cases = [
        (json!({"limit": 201}), "from 1 to 200"),
        (json!({"sesion": "a"}), "unknown field"),
        (json!({"since": "soon"}), "give a time"),
        (json!({"since": "1h", "until": "2h"}), "earlier than"),
    ];
    for (id, (arguments, cause)) in (0..).zip(cases) {
        assert_mentions(&talk.call(id, "query_traces", arguments).text(id, true), cause);
    }
    assert_eq!(talk.send(9, "resources/list", json!({})).answer(9)["error"]["code"], -32601);
}
