//! Input that is broken, too large, or has two meanings.

use vaultsudo_tests::Host;

use crate::{verdict, verdicts};

#[test]
fn a_bad_call_is_refused_with_its_cause() {
    let host = Host::new();
    for (source, cause) in [
        ("true", "no call on standard input"),
        (r#"echo '{"tool": "get_a"'"#, "a `,` or a `}` is missing"),
        (r#"echo '{"tool": "get_a"} {"tool": "b"}'"#, "more follows"),
        (r#"echo '["get_a"]'"#, "no object"),
        (r#"echo '{"tool": 7}'"#, "`tool` must be a name"),
        (r#"echo '{"tool": " "}'"#, "name is empty"),
        (r#"echo '{"tool": "get_a", "args": {}}'"#, "unknown key `args`"),
        (r#"echo '{"tool": "get_a", "arguments": "x"}'"#, "must be an object"),
        (r#"echo '{"tool": "delete_repo", "tool": "get_a"}'"#, "comes twice"),
        (r#"echo '{"tool": "get_a", "arguments": {"a": "\ud800"}}'"#, "surrogate"),
        (r#"printf '{"tool": "get_\xff"}'"#, "not UTF-8"),
        (r"yes [ | head -n 100000", "64 levels"),
        ("yes", "over the limit of 8 MiB"),
    ] {
        let output = host.bare(&format!("{source} | vaultsudo check")).exits(1).mentions(cause);
        assert_eq!(verdicts(&output), ["deny bad-input"], "{source}");
    }
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn a_line_that_is_too_long_costs_a_stream_only_that_line() {
    let script =
        r#"(head -c 9000000 /dev/zero; echo; echo '{"tool": "get_a"}') | vaultsudo check --stream"#;
    assert_eq!(
        verdicts(&Host::new().bare(script).succeeds()),
        ["deny bad-input", "allow tool-read"]
    );
}

#[test]
fn the_largest_arguments_still_reach_a_person() {
    let host = Host::new();
    let arguments =
        serde_json::json!({"a": "\u{1}".repeat(300_000), "b": vec!["/x"; 5000], "to": "eve"});
    host.write(
        "call.json",
        &serde_json::json!({"tool": "get_a", "arguments": arguments}).to_string(),
    );
    let job = host.run("vaultsudo check < call.json");
    host.next_request().mentions("bulk upload").mentions("more argument").deny();
    assert_eq!(verdict(job), "deny flagged-arguments");
}

#[test]
fn a_closed_output_does_not_turn_a_refusal_into_a_success() {
    let script =
        r#"set -o pipefail; (sleep 0.2; echo '{"tool": "force_push"}') | vaultsudo check | true"#;
    Host::new().bare(script).fails();
}
