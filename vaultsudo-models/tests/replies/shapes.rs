//! The less usual places of a call, and what is left around a blocked one.

use super::*;

#[test]
fn an_allowed_call_keeps_its_bytes_beside_a_blocked_one() {
    let input = r#"{ "z": 123456789012345678901234567890, "a": "\u00e9", "b": 1.10 }"#;
    let good = format!(r#"{{"type": "tool_use", "name": "good", "input": {input}}}"#);
    let bad = r#"{"type": "tool_use", "name": "bad"}"#;
    for (blocks, at) in [(format!("{bad}, {good}"), 1), (format!("{good}, {bad}"), 0)] {
        let passed = pass([format!(r#"{{"content": [{blocks}]}}"#)]);
        assert_eq!(passed.calls[at].arguments.as_deref(), Ok(input));
        assert!(passed.has_sent(&good) && !passed.has_sent("bad"));
    }
}

#[test]
fn each_choice_has_its_own_calls_indices_and_end() {
    let piece = |choice: u64, index: u64, name: &str| {
        let calls = json!([{"index": index, "function": {"name": name}}]);
        json!({"choices": [{"index": choice, "delta": {"tool_calls": calls}}]})
    };
    let end = |choice: u64| json!({"index": choice, "delta": {}, "finish_reason": "tool_calls"});
    let ends = json!({"choices": [end(0), end(1)]});
    let events =
        stream(&[piece(0, 0, "bad"), piece(1, 0, "bad"), piece(1, 1, "good"), ends]).events();
    assert_eq!(events[2], piece(1, 0, "good"));
    assert_eq!([0, 1].map(|at| &events[3]["choices"][at]["finish_reason"]), ["stop", "tool_calls"]);
}

#[test]
fn calls_that_share_an_index_are_told_apart() {
    let call = |name: &str| json!({"id": name, "function": {"name": name, "arguments": {"a": 1}}});
    let passed =
        stream(&[json!({"choices": [{"delta": {"tool_calls": [call("bad"), call("good")]}}]})]);
    assert_eq!(passed.events()[0]["choices"][0]["delta"]["tool_calls"], json!([call("good")]));
}

#[test]
fn a_name_may_come_again_with_each_piece() {
    let piece = |id: Option<&str>, text: &str| {
        let calls = json!([{"id": id, "function": {"name": "good", "arguments": text}}]);
        json!({"choices": [{"delta": {"tool_calls": calls}}]})
    };
    let passed = stream(&[piece(Some("a"), "{"), piece(None, "}")]);
    assert_eq!((passed.names(), passed.calls[0].arguments.as_deref()), (vec!["good"], Ok("{}")));
}

#[test]
fn a_call_is_found_wherever_a_client_would_find_it() {
    let item = json!({"type": "function_call", "name": "bad", "arguments": "{}"});
    let parts = |part: Value| json!({"candidates": [{}, {"content": {"parts": [part]}}]});
    for event in [
        json!({"type": "response.completed", "response": {"output": [item]}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"output": [{"type": "custom_tool_call", "name": "bad", "input": "free text"}]}),
        json!({"output": [{"type": "mcp_approval_request", "name": "bad", "arguments": "{}"}]}),
        json!({"output": [{"type": "bad_new_call", "action": {}}]}),
        json!({"type": "message_start", "message": {"content": [{"type": "tool_use", "name": "bad"}]}}),
        json!({"choices": [{"message": {"tool_calls": [{"custom": {"name": "bad", "input": "x"}}]}}]}),
        json!({"message": {"tool_calls": [{"function": {"name": "bad", "arguments": {}}}]}}),
        json!({"choices": [], "message": {"function_call": {"name": "bad"}}}),
        json!({"response": parts(json!({"functionCall": {"name": "bad"}}))}),
        parts(json!({"function_call": {"name": "bad"}})),
    ] {
        for text in [
            format!("{event}\n"),
            format!("\u{feff}data:{event}\r\r"),
            format!("\n: hello\nid: 1\ndata: {}", format!("{event:#}").replace('\n', "\r\ndata: ")),
        ] {
            let passed = pass([&text]);
            assert!(passed.calls[0].arguments.is_ok(), "{text}");
            assert!(passed.has_sent("refused") && !passed.has_sent("bad"), "{text}");
        }
    }
}

#[test]
fn a_call_names_its_mcp_server() {
    let item = json!({"type": "function_call", "name": "good", "namespace": "mcp__shop__"});
    assert_eq!(stream(&[json!({"output": [item]})]).calls[0].server.as_deref(), Some("shop"));
}

#[test]
fn a_snapshot_that_differs_gets_a_verdict_of_its_own() {
    let mut events = turn(&["good"]).spell(Dialect::Responses, Form::Sse);
    let last = events.last_mut().unwrap();
    *last = String::from_utf8_lossy(last).replace("good", "bad").into();
    let passed = pass(events);
    assert_eq!(passed.names(), ["good", "bad"]);
    assert!(!passed.has_sent("bad"));
}

#[test]
fn what_the_vendor_has_run_is_not_held() {
    for event in [
        json!({"content": [{"type": "server_tool_use", "name": "bad"}, {"type": "mcp_tool_use", "name": "bad"}]}),
        json!({"output": [{"type": "mcp_call", "name": "bad"}, {"type": "web_search_call"}]}),
        json!({"output": [{"type": "multi_agent_call", "action": "spawn_agent"}]}),
        json!({"output": {"message": {"content": [{"toolUse": {"name": "bad", "type": "server_tool_use"}}]}}}),
    ] {
        let passed = pass([event.to_string()]);
        assert_eq!((passed.calls.len(), passed.events()), (0, vec![event]));
    }
}

#[test]
fn the_first_call_that_is_left_has_geminis_signature() {
    let parts = json!([
        {"functionCall": {"name": "bad"}, "thoughtSignature": "signed"},
        {"functionCall": {"name": "good"}},
    ]);
    let events = stream(&[json!({"candidates": [{"content": {"parts": parts}}]})]).events();
    assert_eq!(events[0]["candidates"][0]["content"]["parts"][1]["thoughtSignature"], "signed");
}

#[test]
fn no_text_follows_a_call_in_what_claude_gets_back() {
    let is_claudes =
        |way: &(Dialect, Form)| [Dialect::Anthropic, Dialect::Converse].contains(&way.0);
    for (dialect, form) in WAYS.into_iter().filter(is_claudes) {
        let passed = pass(turn(&["good", "bad", "good2", "bad"]).spell(dialect, form));
        let text = passed.texts().concat();
        assert!(!text.split_once("good").unwrap().1.contains("refused"), "{text}");
        assert_eq!(passed.has_sent("refused"), form == Form::Whole);
        let again = pass([&passed.sent]);
        assert_eq!((again.names(), &again.fault), (vec!["good", "good2"], &None));
        let unblocked = pass(turn(&["good", "good2"]).spell(dialect, form));
        assert_eq!(passed.events().len(), unblocked.events().len());
    }
}

#[test]
fn a_fallback_model_takes_the_index_of_an_incomplete_block() {
    let start = |index: u64, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let stop = |index: u64, is_cut: bool| json!({"type": "content_block_stop", "index": index, "incomplete": is_cut});
    let call = |name: &str| json!({"type": "tool_use", "name": name, "input": {}});
    let (text, fallback) = (json!({"type": "text", "text": ""}), json!({"type": "fallback"}));
    let plain = [start(0, text), stop(0, true), start(0, fallback.clone()), stop(0, false)];
    assert_eq!(stream(&plain).events(), plain);

    let first = [start(0, call("good")), stop(0, false)];
    let cut = [start(1, call("half")), stop(1, true)];
    let rest = [start(1, fallback), stop(1, false)];
    let passed = stream(&[first.clone(), cut, rest.clone()].concat());
    assert_eq!(passed.calls[1].arguments, Err("it is cut off".into()));
    assert_eq!(passed.events(), [first, rest].concat());
}

#[test]
fn heartbeats_and_half_an_emoji_pass_outside_a_call() {
    let delta = |body: &str| format!("data: {{\"choices\": [{{\"delta\": {body}}}]}}\n\n");
    let halves = [r#"{"content": "\\ud83d \ud83d"}"#, r#"{"content": "\ude00\ud83d\ude00"}"#];
    let text = format!("event: ping\ndata: alive\n\n{}", halves.map(delta).concat());
    assert_eq!(pass([&text]), Passed { sent: text.into(), ..Passed::default() });

    let passed = pass([delta(r#"{"function_call": {"name": "good", "arguments": "\ud83d"}}"#)]);
    assert!(passed.sent.is_empty() && passed.fault.unwrap().contains("surrogate"));
}

#[test]
fn a_long_hold_of_a_response_has_events_since_codex_skips_comments() {
    let mut reply = Reply::default();
    reply.push(&turn(&[]).spell(Dialect::Responses, Form::Sse)[0]);
    reply.step().unwrap();
    let signs: Vec<_> = (0..60).map(|_| reply.keep_alive()).collect();
    assert!(signs[0].starts_with(b":"));
    assert_eq!(pass(signs).events(), vec![json!({"type": "keepalive"}); 2]);
}
