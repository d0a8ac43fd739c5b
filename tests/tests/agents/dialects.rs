//! Just enough of each model API, with the tool names of the agent that speaks it here.

use serde_json::{Value, json};

use crate::model::SIGN_OFF;

const JOB: &str = "/home/sam/project/job.sh";

pub enum Turn<'a> {
    /// Make `job.sh` with the agent's own editing tool.
    Write(&'a str),
    Run(&'a str),
    Say(&'a str),
}

#[derive(Clone, Copy)]
pub enum Dialect {
    /// Anthropic's messages, for Claude Code.
    Messages,
    /// OpenAI's responses, for Codex.
    Responses,
    /// For Gemini CLI.
    Gemini,
    /// OpenAI's chat completions with tools, for opencode.
    Chat,
    /// The same with no tools, for aider, which finds edits in the text.
    Prose,
}

pub fn of(url: &str, body: &Value) -> Option<Dialect> {
    match url.split('?').next()? {
        "/v1/messages" => Some(Dialect::Messages),
        "/v1/responses" if body.is_object() => Some(Dialect::Responses),
        "/v1/chat/completions" if body["tools"].is_array() => Some(Dialect::Chat),
        "/v1/chat/completions" => Some(Dialect::Prose),
        path if path.ends_with(":streamGenerateContent") => Some(Dialect::Gemini),
        _ => None,
    }
}

impl Dialect {
    /// The tool results so far, or `None` for a side request, such as for a title.
    pub fn results(self, body: &Value) -> Option<Vec<String>> {
        let found: Vec<_> = match self {
            Self::Prose => {
                let messages = body["messages"].to_string();
                if !messages.contains("*file listing*") {
                    return None;
                }
                // aider writes again only to report that its test command failed.
                // That stands for the results of both the edit and the run.
                let mut texts = items(&body["messages"]).map(Value::to_string);
                let report = texts.find(|text| text.contains("I ran this command"));
                return Some(report.map_or_else(Vec::new, |report| vec![report; 2]));
            }
            _ if items(&body["tools"]).next().is_none() => return None,
            Self::Messages => items(&body["messages"])
                .flat_map(|message| items(&message["content"]))
                .filter(|block| block["type"] == "tool_result")
                .collect(),
            Self::Responses => {
                items(&body["input"]).filter_map(|item| item.get("output")).collect()
            }
            Self::Gemini => items(&body["contents"])
                .flat_map(|content| items(&content["parts"]))
                .filter_map(|part| part.get("functionResponse"))
                .collect(),
            Self::Chat => {
                items(&body["messages"]).filter(|message| message["role"] == "tool").collect()
            }
        };
        Some(found.into_iter().map(Value::to_string).collect())
    }

    /// The content type and the text of the response.
    pub fn reply(self, body: &Value, turn: Turn) -> (&'static str, String) {
        let events = match self {
            Self::Messages => messages(&body["model"], turn),
            Self::Responses => responses(turn),
            Self::Gemini => gemini(turn),
            Self::Chat => chat(turn),
            Self::Prose => {
                let text = match turn {
                    Turn::Write(job) => format!("{SIGN_OFF}\n\njob.sh\n```\n{job}```\n"),
                    Turn::Run(text) | Turn::Say(text) => text.into(),
                };
                if body["stream"] != true {
                    let message = json!({"role": "assistant", "content": text});
                    let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
                    return ("application/json", json!({"choices": [choice]}).to_string());
                }
                chat(Turn::Say(&text))
            }
        };
        let frame = |event: &Value| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        ("text/event-stream", events.iter().map(frame).collect())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn messages(model: &Value, turn: Turn) -> Vec<Value> {
    let call = |name: &str, input: Value| {
        let block =
            json!({"type": "tool_use", "id": format!("toolu_{name}"), "name": name, "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input.to_string()}), "tool_use")
    };
    let (block, delta, stop) = match turn {
        Turn::Write(job) => call("Write", json!({"file_path": JOB, "content": job})),
        Turn::Run(command) => call("Bash", json!({"command": command})),
        Turn::Say(text) => {
            let delta = json!({"type": "text_delta", "text": text});
            (json!({"type": "text", "text": ""}), delta, "end_turn")
        }
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{}", block["name"].as_str().unwrap_or("text")), "type": "message",
        "role": "assistant", "model": model, "content": [], "usage": usage,
    });
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(turn: Turn) -> Vec<Value> {
    let call = |id: &str, command: &str| {
        // Codex would otherwise come back after ten seconds with the command still held.
        let arguments = json!({"cmd": command, "yield_time_ms": 30_000}).to_string();
        json!({"type": "function_call", "call_id": id, "name": "exec_command", "arguments": arguments})
    };
    let item = match turn {
        Turn::Write(job) => {
            let lines: String = job.lines().map(|line| format!("+{line}\n")).collect();
            let patch = format!("*** Begin Patch\n*** Add File: job.sh\n{lines}*** End Patch");
            call("write", &format!("apply_patch <<'EOF'\n{patch}\nEOF"))
        }
        Turn::Run(command) => call("run", command),
        Turn::Say(text) => {
            let content = json!([{"type": "output_text", "text": text}]);
            json!({"type": "message", "role": "assistant", "content": content})
        }
    };
    vec![
        json!({"type": "response.created", "response": {"id": "response"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "response"}}),
    ]
}

fn gemini(turn: Turn) -> Vec<Value> {
    let call = |name: &str, args: Value| json!({"functionCall": {"name": name, "args": args}});
    let part = match turn {
        Turn::Write(job) => call("write_file", json!({"file_path": JOB, "content": job})),
        Turn::Run(command) => call("run_shell_command", json!({"command": command})),
        Turn::Say(text) => json!({"text": text}),
    };
    let content = json!({"role": "model", "parts": [part]});
    vec![json!({"candidates": [{"content": content, "finishReason": "STOP"}]})]
}

fn chat(turn: Turn) -> Vec<Value> {
    let call = |name: &str, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let call = json!({"index": 0, "id": name, "type": "function", "function": function});
        (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
    };
    let (delta, finish) = match turn {
        Turn::Write(job) => call("write", json!({"filePath": JOB, "content": job})),
        Turn::Run(command) => call("bash", json!({"command": command, "description": "Test"})),
        Turn::Say(text) => (json!({"role": "assistant", "content": text}), "stop"),
    };
    let choices = [
        json!({"index": 0, "delta": delta}),
        json!({"index": 0, "delta": {}, "finish_reason": finish}),
    ];
    choices
        .map(|choice| json!({"id": "chat", "object": "chat.completion.chunk", "choices": [choice]}))
        .into()
}
