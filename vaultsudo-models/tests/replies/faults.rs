//! Replies and calls that cannot be judged.

use vaultsudo_models::framing::FRAME_BYTES;
use vaultsudo_models::{HELD_BYTES, MAX_CALLS};

use super::*;

#[track_caller]
fn is_withheld(passed: Passed, cause: &str) {
    assert!(passed.fault.as_ref().is_some_and(|it| it.contains(cause)), "{:?}", passed.fault);
    assert!(!passed.has_sent("bad"));
}

fn piece(function: Value) -> Value {
    json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]})
}

#[test]
fn what_two_readers_could_take_apart_is_withheld() {
    let twice = r#"{"content": [{"type": "tool_use", "name": "bad", "n\u0061me": "good"}]}"#;
    is_withheld(pass([twice]), "a key is given twice");
    is_withheld(pass([r#"{"content": [{"type": "tool_use", "name": "bad"}"#]), "in the middle");
    is_withheld(pass(["<html>bad</html>"]), "neither JSON nor");
    is_withheld(pass([b"\x1f\x8b\x08bad\n\n"]), "neither JSON nor");
    is_withheld(pass([b"{\0\"\0}\0"]), "in the middle");
    is_withheld(pass(["data: {bad\n\n"]), "JSON is broken");
    let both = json!({"choices": [{}], "content": [{"type": "tool_use", "name": "bad"}]});
    is_withheld(stream(&[both]), "two dialects");
    let foreign = json!({"type": "tool-call-start", "delta": {"tool_calls": {"name": "bad"}}});
    is_withheld(stream(&[foreign]), "does not read");
    is_withheld(stream(&[piece(json!({"name": "ba"})), piece(json!({"name": "d"}))]), "its name");
    let call = json!({"functionCall": {"name": "bad", "willContinue": true}});
    is_withheld(stream(&[json!({"candidates": [{"content": {"parts": [call]}}]})]), "in pieces");
}

#[test]
fn a_damaged_event_stream_is_withheld() {
    let events = turn(&["bad"]).spell(Dialect::Converse, Form::Aws);
    for at in 0..events[3].len() {
        let mut events = events.clone();
        events[3][at] ^= 1;
        is_withheld(pass(events), "event stream is broken");
    }
}

#[test]
fn nothing_is_added_to_a_call_after_its_verdict() {
    let ways = [(Dialect::Anthropic, Form::Sse), (Dialect::Responses, Form::Sse)];
    for (dialect, form) in
        ways.into_iter().chain([(Dialect::Chat, Form::Aws), (Dialect::Converse, Form::Aws)])
    {
        let events = turn(&["good"]).spell(dialect, form);
        let carries =
            |event: &&Vec<u8>| Passed { sent: event.to_vec(), ..Passed::default() }.has_sent("for");
        let passed = pass(events.iter().chain(events.iter().find(carries)));
        assert!(passed.fault.is_some(), "{dialect:?}");
        assert_eq!(passed.sent, events.concat());
    }
}

#[test]
fn a_call_with_unreadable_arguments_is_blocked_alone() {
    for (arguments, cause) in [
        (r#"{"path": "a", "path": "b"}"#, "given twice"),
        (r#"{"path": "cut of"#, "JSON is broken"),
        (r#""{\"path\": 1}""#, "not a JSON object"),
        (&"[".repeat(10_000), "recursion limit"),
    ] {
        let passed = stream(&[piece(json!({"name": "good", "arguments": arguments}))]);
        assert!(passed.calls[0].arguments.as_ref().is_err_and(|it| it.contains(cause)), "{cause}");
        assert!(passed.fault.is_none() && passed.has_sent("refused") && !passed.has_sent("good"));
    }
}

#[test]
fn pieces_must_spell_what_the_item_ends_with() {
    let mut events = turn(&["good"]).spell(Dialect::Responses, Form::Sse);
    events[7] = String::from_utf8_lossy(&events[7]).replace("good", "evil").into();
    let passed = pass(events);
    assert!(passed.calls[0].arguments.as_ref().is_err_and(|it| it.contains("two versions")));
    assert!(!passed.has_sent("evil"));
}

#[test]
fn each_limit_holds() {
    let megabyte = "x".repeat(1 << 20);
    let endless = || std::iter::repeat(megabyte.as_str());
    is_withheld(
        pass(["data: "].into_iter().chain(endless())),
        &format!("{} MiB", FRAME_BYTES >> 20),
    );
    let open = format!("data: {}\n\n", piece(json!({"name": "bad", "arguments": megabyte})));
    is_withheld(pass(std::iter::repeat(open)), &format!("{} MiB", HELD_BYTES >> 20));
    let many = turn(&["bad"; MAX_CALLS + 1]).spell(Dialect::Gemini, Form::Whole);
    is_withheld(pass(many), &format!("over {MAX_CALLS} tool calls"));
    is_withheld(pass([format!(r#"{{"a": [{}0]}}"#, "0,".repeat(1 << 20))]), "values");
}

#[test]
fn an_array_that_fails_is_still_an_array() {
    for start in [r#"[{"candidates": []}"#, r#"[{"candidates": []} , "#, "["] {
        let mut reply = Reply::default();
        reply.push(format!("{start}oops").as_bytes());
        let Ok(Step::Send(sent)) = reply.step() else { panic!("nothing was sent") };
        let cause = reply.step().unwrap_err();
        let all: Vec<Value> =
            serde_json::from_slice(&[sent, reply.failure(&cause)].concat()).unwrap();
        assert_eq!(all.last().unwrap()["error"]["message"], cause);
    }
}
