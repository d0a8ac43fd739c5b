//! The real filesystem server, behind the official client.

use serde_json::{Value, json};
use vaultsudo_tests::Host;

const SERVER: &str = "/srv/tools/mcp/node_modules/.bin/mcp-server-filesystem /home/sam";
const POLICY: &str = "
    [[scope]]
    name = 'reading'
    tools = ['mcp:files/read_text_file', 'mcp:files/list_directory']";

fn host() -> Host {
    Host::with_tools_alone()
        .with_file("client.mjs", include_str!("../../mcp/client.js"))
        .with_file("notes.txt", "the notes")
}

fn client(calls: &[(&str, Value)], server: &str) -> String {
    let quoted = |(name, arguments): &(_, _)| {
        format!("'{}' ", json!({"name": name, "arguments": arguments}))
    };
    format!("node client.mjs {}-- {server}", calls.iter().map(quoted).collect::<String>())
}

#[test]
fn reads_pass_writes_ask_and_a_key_is_refused() {
    let host = host().with_file("~/.ssh/id_rsa", "the key");
    let write = |name| ("write_file", json!({"path": host.path(name), "content": "new"}));
    let read = |name| ("read_text_file", json!({"path": host.path(name)}));
    let calls = [read("notes.txt"), read("~/.ssh/id_rsa"), write("denied"), write("approved")];

    let job = host.bare(&client(&calls, &format!("vaultsudo mcp --name files -- {SERVER}")));
    let request = host.next_request().mentions("files/write_file");
    job.says("waiting for approval");
    request.deny();
    host.next_request().approve();
    let output = job.succeeds().mentions("result: the notes").mentions("failed: vaultsudo: never");
    assert!(!output.text().contains("the key") && !host.exists("denied"));
    assert_eq!(host.read("approved"), "new");
    // The server's own greeting, on its standard error.
    output.mentions("Filesystem Server running on stdio");

    host.bare(&client(&calls, SERVER)).succeeds().mentions("result: the key");
    assert_eq!(host.read("denied"), "new");
}

#[test]
fn a_sessions_scope_filters_the_list_and_the_calls() {
    let host = host().with_policy(POLICY);
    let path = host.path("notes.txt");
    let calls = [
        ("write_file", json!({"path": path, "content": "x"})),
        ("read_text_file", json!({"path": path})),
    ];
    let script = client(&calls, &format!("vaultsudo mcp --name files -- {SERVER}"));
    let output = host.session(&["--scope", "reading"], &script).start().succeeds();
    let output = output.mentions("offered: read_text_file list_directory.");
    output.mentions("out-of-scope").mentions("result: the notes");
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn the_audit_server_speaks_to_the_official_client() {
    let script =
        client(&[("list_policies", json!({"text": "home-folder"}))], "vaultsudo mcp --audit");
    let output = host().bare(&script).succeeds().mentions(r#""verdict":"never""#);
    output.mentions("offered: query_traces list_violations get_agent_stats list_policies.");
}
