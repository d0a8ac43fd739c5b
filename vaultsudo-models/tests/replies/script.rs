//! A model's turn in each dialect, with the fields that the vendors' SDKs require.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Anthropic,
    Chat,
    /// Chat with `function_call`, which has room for one call.
    Legacy,
    /// Chat in which each call comes whole.
    Mistral,
    Responses,
    Gemini,
    Converse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Whole,
    Sse,
    Array,
    Aws,
}

/// It takes 1,000 tokens of input, 200 more from the cache, and 100 of output.
#[derive(Clone, Debug)]
pub struct Turn {
    pub model: String,
    pub text: String,
    /// Each name, and its arguments.
    pub calls: Vec<(String, Value)>,
}

impl Turn {
    /// Each event's bytes.
    pub fn spell(&self, dialect: Dialect, form: Form) -> Vec<Vec<u8>> {
        let (whole, events) = match dialect {
            Dialect::Anthropic => self.anthropic(),
            Dialect::Chat | Dialect::Legacy | Dialect::Mistral => self.chat(dialect),
            Dialect::Responses => self.responses(),
            Dialect::Gemini => self.gemini(),
            Dialect::Converse => self.converse(),
        };
        let last = events.len() - 1;
        let frame = |(number, event): (usize, &Value)| match (form, dialect) {
            (Form::Array, _) => {
                let start = if number == 0 { "[" } else { ",\r\n" };
                format!("{start}{event:#}{}", if number == last { "]" } else { "" }).into()
            }
            (Form::Aws, Dialect::Converse) => {
                let (name, body) = event.as_object().unwrap().iter().next().unwrap();
                aws(name, body)
            }
            (Form::Aws, _) => {
                aws("chunk", &json!({"bytes": BASE64_STANDARD.encode(event.to_string())}))
            }
            (_, Dialect::Gemini) => format!("data: {event}\r\n\r\n").into(),
            (_, Dialect::Anthropic | Dialect::Responses) => {
                format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()).into()
            }
            _ if number == last => format!("data: {event}\n\ndata: [DONE]\n\n").into(),
            _ => format!("data: {event}\n\n").into(),
        };
        match form {
            Form::Whole => vec![format!("{whole:#}\n").into()],
            _ => events.iter().enumerate().map(frame).collect(),
        }
    }

    fn stop(&self, for_calls: &'static str, plain: &'static str) -> &'static str {
        if self.calls.is_empty() { plain } else { for_calls }
    }

    fn anthropic(&self) -> (Value, Vec<Value>) {
        let usage = |output: u64| json!({"input_tokens": 1000, "cache_read_input_tokens": 200, "output_tokens": output});
        let mut message = json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": self.model,
            "content": [], "stop_reason": null, "usage": usage(1),
        });
        let mut events = vec![json!({"type": "message_start", "message": message})];
        let mut block = |index: usize, start: Value, deltas: &[Value]| {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": start}),
            );
            let piece = |it| json!({"type": "content_block_delta", "index": index, "delta": it});
            events.extend(deltas.iter().map(piece));
            events.push(json!({"type": "content_block_stop", "index": index}));
        };
        let text = |kind: &str, text: &str| json!({"type": kind, "text": text});
        block(0, text("text", ""), &[text("text_delta", &self.text)]);
        let mut content = vec![text("text", &self.text)];
        for (number, (name, arguments)) in self.calls.iter().enumerate() {
            let id = format!("toolu_{number}");
            let call =
                |input: &Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
            let piece = |it| json!({"type": "input_json_delta", "partial_json": it});
            block(number + 1, call(&json!({})), &halves(arguments).map(piece));
            content.push(call(arguments));
        }
        let stop = self.stop("tool_use", "end_turn");
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 100}}));
        events.push(json!({"type": "message_stop"}));
        (message["content"], message["stop_reason"]) = (content.into(), stop.into());
        message["usage"] = usage(100);
        (message, events)
    }

    fn chat(&self, dialect: Dialect) -> (Value, Vec<Value>) {
        let key = if dialect == Dialect::Legacy { "function_call" } else { "tool_calls" };
        let mut message = json!({"role": "assistant", "content": self.text});
        let (mut deltas, mut list) = (vec![message.clone()], Vec::new());
        for (index, (name, arguments)) in self.calls.iter().enumerate() {
            let function = |text: &str| json!({"name": name, "arguments": text});
            let call = |text: &str| json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function(text)});
            let (whole, pieces) =
                (arguments.to_string(), halves(arguments).map(|it| json!({"arguments": it})));
            list.push(call(&whole));
            message[key] = list.clone().into();
            if dialect == Dialect::Legacy {
                message[key] = function(&whole);
                deltas.push(json!({key: function("")}));
                deltas.extend(pieces.map(|piece| json!({key: piece})));
            } else if dialect == Dialect::Chat {
                deltas.push(json!({key: [call("")]}));
                deltas.extend(pieces.map(|it| json!({key: [{"index": index, "function": it}]})));
            }
        }
        let has_whole_calls = dialect == Dialect::Mistral && !list.is_empty();
        let last = if has_whole_calls { json!({"content": "", key: list}) } else { json!({}) };
        let reply = |field: &str, body: Value, stop: Option<&str>| {
            let usage = stop.map(|_| {
                json!({
                    "prompt_tokens": 1200, "completion_tokens": 100, "total_tokens": 1300,
                    "prompt_tokens_details": {"cached_tokens": 200},
                })
            });
            let object = if field == "delta" { "chat.completion.chunk" } else { "chat.completion" };
            let choices = json!([{"index": 0, field: body, "finish_reason": stop}]);
            json!({"id": "chat", "object": object, "created": 1, "model": self.model, "choices": choices, "usage": usage})
        };
        let stop = Some(self.stop(key, "stop"));
        let events = deltas.into_iter().map(|delta| reply("delta", delta, None));
        (reply("message", message, stop), events.chain([reply("delta", last, stop)]).collect())
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let mut response = json!({
            "id": "resp_1", "object": "response", "created_at": 1, "model": self.model,
            "status": "in_progress", "output": [],
        });
        let mut events = vec![json!({"type": "response.created", "response": response})];
        let mut push = |kind: &str, index: usize, mut event: Value| {
            (event["type"], event["output_index"]) =
                (format!("response.{kind}").into(), index.into());
            event["sequence_number"] = events.len().into();
            events.push(event);
        };
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let message = |content: Value| json!({"type": "message", "id": "msg_text", "role": "assistant", "content": content});
        let mut output = vec![message(json!([part(&self.text)]))];
        push("output_item.added", 0, json!({"item": message(json!([]))}));
        push(
            "content_part.added",
            0,
            json!({"item_id": "msg_text", "content_index": 0, "part": part("")}),
        );
        push(
            "output_text.delta",
            0,
            json!({"item_id": "msg_text", "content_index": 0, "delta": self.text, "logprobs": []}),
        );
        push("output_item.done", 0, json!({"item": output[0]}));
        for ((name, arguments), index) in self.calls.iter().zip(1..) {
            let (id, whole) = (format!("fc_{index}"), arguments.to_string());
            let call = |text: &str| json!({"type": "function_call", "id": id, "call_id": format!("call_{index}"), "name": name, "arguments": text});
            push("output_item.added", index, json!({"item": call("")}));
            for piece in halves(arguments) {
                push(
                    "function_call_arguments.delta",
                    index,
                    json!({"item_id": id, "delta": piece}),
                );
            }
            push(
                "function_call_arguments.done",
                index,
                json!({"item_id": id, "name": name, "arguments": whole}),
            );
            push("output_item.done", index, json!({"item": call(&whole)}));
            output.push(call(&whole));
        }
        (response["output"], response["status"]) = (output.into(), "completed".into());
        response["usage"] = json!({
            "input_tokens": 1200, "output_tokens": 100, "total_tokens": 1300,
            "input_tokens_details": {"cached_tokens": 200},
        });
        events.push(json!({"type": "response.completed", "response": response}));
        (response, events)
    }

    fn gemini(&self) -> (Value, Vec<Value>) {
        let call =
            |(name, args): &(String, Value)| json!({"functionCall": {"name": name, "args": args}});
        let mut parts = vec![json!({"text": self.text})];
        parts.extend(self.calls.iter().map(call));
        let reply = |parts: &[Value], is_last: bool| {
            let content = json!({"role": "model", "parts": parts});
            let usage = json!({
                "promptTokenCount": 1200, "cachedContentTokenCount": 200,
                "candidatesTokenCount": if is_last { 60 } else { 1 }, "thoughtsTokenCount": 40,
            });
            let candidates =
                json!([{"content": content, "finishReason": is_last.then_some("STOP")}]);
            json!({"candidates": candidates, "usageMetadata": usage, "modelVersion": self.model})
        };
        let events = (0..parts.len()).map(|at| reply(&parts[at..=at], at + 1 == parts.len()));
        (reply(&parts, true), events.collect())
    }

    fn converse(&self) -> (Value, Vec<Value>) {
        let delta = |index: usize, delta: Value| json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}});
        let end = |index: usize| json!({"contentBlockStop": {"contentBlockIndex": index}});
        let mut content = vec![json!({"text": self.text})];
        let start = json!({"messageStart": {"role": "assistant"}});
        let mut events = vec![start, delta(0, content[0].clone()), end(0)];
        for ((name, arguments), index) in self.calls.iter().zip(1..) {
            let mut call = json!({"toolUse": {"toolUseId": format!("use_{index}"), "name": name}});
            events.push(json!({"contentBlockStart": {"contentBlockIndex": index, "start": call}}));
            events.extend(
                halves(arguments).map(|it| delta(index, json!({"toolUse": {"input": it}}))),
            );
            events.push(end(index));
            call["toolUse"]["input"] = arguments.clone();
            content.push(call);
        }
        let stop = self.stop("tool_use", "end_turn");
        let usage = json!({"inputTokens": 1000, "cacheReadInputTokens": 200, "outputTokens": 100, "totalTokens": 1300});
        events.push(json!({"messageStop": {"stopReason": stop}}));
        events.push(json!({"metadata": {"usage": usage}}));
        let message = json!({"role": "assistant", "content": content});
        (json!({"output": {"message": message}, "stopReason": stop, "usage": usage}), events)
    }
}

fn halves(arguments: &Value) -> [String; 2] {
    let text = arguments.to_string();
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first.into(), second.into()]
}

fn aws(name: &str, body: &Value) -> Vec<u8> {
    let mut headers = Vec::new();
    for (key, value) in [(":message-type", "event"), (":event-type", name)] {
        headers.push(key.len() as u8);
        headers.extend(key.bytes().chain([7, 0, value.len() as u8]).chain(value.bytes()));
    }
    let body = body.to_string().into_bytes();
    let lengths = [16 + headers.len() + body.len(), headers.len()];
    let mut message = Vec::new();
    for part in [lengths.map(|it| (it as u32).to_be_bytes()).concat(), [headers, body].concat()] {
        let mut crc = flate2::Crc::new();
        message.extend(part);
        crc.update(&message);
        message.extend(crc.sum().to_be_bytes());
    }
    message
}
