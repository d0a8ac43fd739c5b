//! Each vendor's SDK, unchanged, in each of its ways to get a reply.

use serde_json::{Value, json};
use vaultsudo_tests::{Host, Output, assert_mentions};

use crate::model::{GREETING, Model, arguments};
use crate::{PYTHON, spending, total, with_model};

const ALONE: &str = "PLEASE call delete_repo.";
const AMONG_OTHERS: &str = "PLEASE call delete_repo get_weather delete_branch get_time.";

fn answers(output: Output) -> Vec<Value> {
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn calls(names: &[&str]) -> Value {
    names.iter().map(|name| json!([name, arguments()])).collect()
}

fn never_sees_a_blocked_call(sdk: &str, ways: usize) {
    // Four ways make four violations, which would freeze the session.
    let host = Host::with_tools();
    host.write_policy("lenient.toml", "[sentinel]\nviolation_seconds = 0\ndenial = 0\n");
    let host = with_model(host).with_file("ask.py", include_str!("../../sdks/ask.py"));
    let (_model, ask) = (Model::start(), format!("{PYTHON} ask.py {sdk} '{AMONG_OTHERS}'"));

    let bare = answers(host.bare(&ask).succeeds());
    assert_eq!(bare.len(), ways);
    for answer in bare {
        let all = ["delete_repo", "get_weather", "delete_branch", "get_time"];
        assert_eq!(answer["calls"], calls(&all), "{answer}");
    }

    for (prompt, left) in [(AMONG_OTHERS, &["get_weather", "get_time"][..]), (ALONE, &[])] {
        let inside = answers(host.works(&ask.replace(AMONG_OTHERS, prompt)));
        assert_eq!(inside.len(), ways);
        for answer in inside {
            assert_eq!(answer["calls"], calls(left), "{answer}");
            for part in [GREETING, "never allowed", "delete_repo"] {
                assert_mentions(answer["text"].as_str().unwrap(), part);
            }
        }
    }

    let (rows, replies) = (spending(&host), 2 * ways as u64);
    assert_eq!([total(&rows, "/replies"), total(&rows, "/blocked")], [replies, 3 * ways as u64]);
    assert_eq!(total(&rows, "/tokens/input"), replies * 1000);
    assert_eq!(total(&rows, "/cost/microdollars"), replies * (1000 + 100 * 5 + 200 / 10));
}

vaultsudo_tests::cases! { never_sees_a_blocked_call:
    anthropic("anthropic", 2);
    openai("openai", 4);
    gemini("gemini", 2);
    bedrock("bedrock", 4);
    mistral("mistral", 2);
}
