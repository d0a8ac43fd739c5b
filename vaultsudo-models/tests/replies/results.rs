//! The results that a request gives back.

use super::*;

#[test]
fn only_the_latest_results_are_found_in_each_dialect() {
    let in_parts = |key: &str, part: Value| json!({"role": "user", key: [{"text": "hi"}, part]});
    let anthropic =
        json!({"type": "tool_result", "tool_use_id": "a", "content": "x", "is_error": true});
    let converse =
        json!({"toolResult": {"toolUseId": "a", "content": [{"text": "x"}], "status": "error"}});
    let gemini = json!({"functionResponse": {"name": "a", "response": {"error": "x"}}});
    let assistant = json!({"role": "assistant"});
    for (key, turn, result, failed) in [
        ("messages", &assistant, in_parts("content", anthropic), true),
        ("messages", &assistant, in_parts("content", converse), true),
        ("contents", &json!({"role": "model"}), in_parts("parts", gemini), true),
        (
            "messages",
            &assistant,
            json!({"role": "tool", "tool_call_id": "a", "content": "x"}),
            false,
        ),
        ("messages", &assistant, json!({"role": "function", "name": "a", "content": "x"}), false),
        (
            "input",
            &json!({"type": "function_call"}),
            json!({"type": "function_call_output", "call_id": "a", "output": "x"}),
            false,
        ),
    ] {
        let request = json!({key: [turn, result, turn, result]}).to_string();
        let [found] = &vaultsudo_models::results(request.as_bytes())[..] else {
            panic!("{request}")
        };
        assert_eq!(
            (&*found.of, found.failed, found.content.contains("\"x\"")),
            ("a", failed, true)
        );
    }
}

#[test]
fn a_call_has_the_id_that_its_result_will_name() {
    for (dialect, form) in WAYS {
        let has_id = pass(turn(&["good"]).spell(dialect, form)).calls[0].id.is_some();
        assert_eq!(has_id, ![Dialect::Legacy, Dialect::Gemini].contains(&dialect), "{dialect:?}");
    }
}
