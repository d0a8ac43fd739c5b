//! The results of tool calls, as a client gives them back in its next request.

use serde_json::Value;

use crate::json::{self, items};

/// Where each dialect has its conversation, a message's parts, and an id.
const HISTORIES: [&str; 4] = ["/messages", "/input", "/contents", "/request/contents"];
const PARTS: [&str; 2] = ["content", "parts"];
const IDS: [&str; 5] = ["call_id", "tool_call_id", "tool_use_id", "toolUseId", "id"];

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The id of its call, or else the name of its tool.
    pub of: String,
    pub failed: bool,
    /// JSON.
    pub content: String,
}

/// Those since the model last spoke. A request that cannot be read has none.
pub fn results(request: &[u8]) -> Vec<Outcome> {
    let request = json::parse_mended(request).unwrap_or_default();
    let history = HISTORIES.iter().find_map(|at| request.pointer(at)).map_or(&[][..], items);
    let is_models = |message: &&Value| {
        ["assistant", "model"].iter().any(|role| message["role"] == *role)
            || message["type"].as_str().is_some_and(|kind| kind.ends_with("_call"))
    };
    let latest = history.iter().rev().take_while(|message| !is_models(message));
    let parts = latest.flat_map(|it| PARTS.iter().flat_map(|key| items(&it[key])).chain([it]));
    parts.filter_map(outcome).collect()
}

fn outcome(part: &Value) -> Option<Outcome> {
    let kind = part["type"].as_str().unwrap_or_default();
    let is_plain = kind == "tool_result"
        || kind.ends_with("_call_output")
        || ["tool", "function"].iter().any(|role| part["role"] == *role);
    let wrapped = ["functionResponse", "function_response", "toolResult"];
    let result = wrapped.iter().find_map(|key| part.get(key)).or(is_plain.then_some(part))?;
    let content = ["content", "output", "response"].iter().find_map(|key| result.get(key))?;
    let of = IDS.iter().chain(&["name", "tool_name"]).find_map(|key| result[key].as_str())?;
    let failed =
        result["is_error"] == true || result["status"] == "error" || content.get("error").is_some();
    Some(Outcome { of: of.into(), failed, content: content.to_string() })
}
