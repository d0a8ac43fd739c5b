//! Replies through the reader, with a judge that blocks each tool whose name begins with `bad`.

mod faults;
mod properties;
mod results;
mod script;
mod shapes;
mod spending;

use serde_json::{Value, json};
use vaultsudo_models::framing::Cutter;
use vaultsudo_models::{Call, Fault, Reply, Step, Usage};

use self::script::{Dialect, Form, Turn};

const NOTE: &str = "it was \"refused\"";

const WAYS: [(Dialect, Form); 17] = {
    use {Dialect::*, Form::*};
    [
        (Anthropic, Whole),
        (Anthropic, Sse),
        (Anthropic, Aws),
        (Chat, Whole),
        (Chat, Sse),
        (Chat, Aws),
        (Legacy, Whole),
        (Legacy, Sse),
        (Mistral, Whole),
        (Mistral, Sse),
        (Responses, Whole),
        (Responses, Sse),
        (Gemini, Whole),
        (Gemini, Sse),
        (Gemini, Array),
        (Converse, Whole),
        (Converse, Aws),
    ]
};

#[derive(Debug, Default, PartialEq)]
struct Passed {
    sent: Vec<u8>,
    calls: Vec<Call>,
    fault: Option<Fault>,
    usage: Usage,
}

fn pass(chunks: impl IntoIterator<Item: AsRef<[u8]>>) -> Passed {
    let (mut reply, mut passed, mut chunks) =
        (Reply::default(), Passed::default(), chunks.into_iter());
    passed.fault = loop {
        match reply.step() {
            Ok(Step::Send(bytes)) => passed.sent.extend(bytes),
            Ok(Step::Judge(call)) => {
                let is_bad = call.name.starts_with("bad") || call.arguments.is_err();
                reply.settle(if is_bad { Err(NOTE.into()) } else { Ok(()) });
                passed.calls.push(call);
            }
            Ok(Step::Read) => match chunks.next() {
                Some(chunk) => reply.push(chunk.as_ref()),
                None => reply.end(),
            },
            Ok(Step::Done) => break None,
            Err(fault) => break Some(fault),
        }
    };
    Passed { usage: reply.usage, ..passed }
}

fn stream(events: &[Value]) -> Passed {
    pass(events.iter().map(|event| format!("data: {event}\n\n")))
}

fn turn(names: &[&str]) -> Turn {
    let call = |name: &&str| (name.to_string(), json!({"for": name}));
    Turn { model: "script".into(), text: "Hello".into(), calls: names.iter().map(call).collect() }
}

impl Passed {
    /// The JSON that was sent, out of its framing.
    fn texts(&self) -> Vec<String> {
        let mut cutter = Cutter::default();
        cutter.push(&self.sent);
        cutter.end();
        let frames = std::iter::from_fn(|| cutter.cut().unwrap());
        frames.filter_map(|it| String::from_utf8(it.open().unwrap()?.text.into()).ok()).collect()
    }

    fn events(&self) -> Vec<Value> {
        self.texts().iter().filter_map(|text| serde_json::from_str(text).ok()).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.calls.iter().map(|call| &*call.name).collect()
    }

    fn has_sent(&self, text: &str) -> bool {
        self.texts().concat().contains(text)
    }
}

#[test]
fn text_goes_on_at_once_and_a_call_waits_for_its_verdict() {
    for (dialect, form) in WAYS.into_iter().filter(|way| way.1 != Form::Whole) {
        let (mut reply, mut passed) = (Reply::default(), Passed::default());
        let mut events = turn(&["good"]).spell(dialect, form).into_iter();
        loop {
            let is_holding = reply.is_holding();
            match reply.step().unwrap() {
                Step::Send(bytes) => passed.sent.extend(bytes),
                Step::Read => {
                    assert!(!is_holding || passed.has_sent("Hello"), "{dialect:?} {form:?}");
                    reply.push(&events.next().unwrap());
                }
                _ => break,
            }
        }
        passed.sent.extend(reply.keep_alive());
        assert!(passed.has_sent("Hello") && !passed.has_sent("good"), "{dialect:?} {form:?}");
    }
}

#[test]
fn a_turn_whose_calls_are_all_blocked_ends_as_one_of_text() {
    for (dialect, form) in WAYS {
        let bare =
            Passed { sent: turn(&["bad"]).spell(dialect, form).concat(), ..Passed::default() };
        let passed = pass([&bare.sent]);
        let words = ["tool_use", "toolUse", "tool_calls", "function_call", "functionCall"];
        assert!(words.iter().any(|word| bare.has_sent(word)));
        assert!(!words.iter().any(|word| passed.has_sent(word)), "{:?}", passed.texts());
    }
}
