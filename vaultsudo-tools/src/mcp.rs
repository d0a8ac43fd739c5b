//! What an MCP client's message asks of its server, on any transport. The agent wrote it, so whatever
//! a server could read in another way is refused.

use serde_json::json;
use vaultsudo_common::tool::{Name, squash};

use crate::Json;

pub const CALL: &str = "tools/call";
const KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
/// These change nothing beyond the conversation, nor does any notification.
const CHATTER: [&str; 18] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "completion/complete",
    "tools/list",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "tasks/list",
    "tasks/get",
    "tasks/result",
    "tasks/cancel",
];
/// JSON-RPC leaves this code to applications.
const REFUSED: i32 = -32000;

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    Chatter,
    /// Or a method that is not known, which is judged as a tool of that name. `id` is JSON.
    Call {
        id: String,
        name: Name,
        arguments: Json,
    },
    /// JSON of some other protocol.
    Foreign,
}

/// One message, not a batch.
pub fn read(server: &str, message: &Json) -> Result<Message, String> {
    // Go's decoder, for one, takes a key in any case, and `ſ` for `s`.
    if !keys(message).any(|key| key.to_uppercase() == "JSONRPC") {
        return Ok(Message::Foreign);
    } else if !keys(message).all(|key| KEYS.contains(&key)) {
        return Err("it has a key that JSON-RPC lacks".into());
    }
    let method = message.get("method").map(|it| it.text().ok_or("its method is not text"));
    let params = message.get("params").unwrap_or(&Json::Null);
    let (tool, arguments) = match method.transpose()? {
        None => return Ok(Message::Chatter),
        Some(it) if CHATTER.contains(&it) || it.starts_with("notifications/") => {
            return Ok(Message::Chatter);
        }
        Some(CALL) => {
            if keys(params).any(|key| is_misspelt(key, &["name", "arguments"])) {
                return Err("a key of its params could be taken for another".into());
            }
            let tool = params.get("name").and_then(Json::text).ok_or("it names no tool")?;
            match params.get("arguments").unwrap_or(&Json::Null) {
                arguments @ (Json::Null | Json::Object(_)) => (tool.into(), arguments),
                _ => return Err("its arguments must be an object".into()),
            }
        }
        Some(other) if squash(other).contains(&squash(CALL)) => {
            return Err(format!("its method could be taken for `{CALL}`"));
        }
        Some(other) => (other.replace('/', "_"), params),
    };
    let id = message.get("id").filter(|id| is_exact(id));
    let id = id.ok_or("a tool call needs an id that is text, or a whole number below 2^53")?;
    let name = Name::mcp(server, &tool)?;
    Ok(Message::Call { id: id.canonical(), name, arguments: arguments.clone() })
}

/// Whether any server would give this id back as it is, so that the result can be told.
fn is_exact(id: &Json) -> bool {
    let Json::Number(text) = id else { return id.text().is_some() };
    text != "-0" && text.parse::<i64>().is_ok_and(|number| number.unsigned_abs() < 1 << 53)
}

fn keys(object: &Json) -> impl Iterator<Item = &str> {
    let fields = if let Json::Object(fields) = object { Some(fields) } else { None };
    fields.into_iter().flatten().map(|(key, _)| key.as_str())
}

/// Whether some decoder could take `key` for one of `own`, which it is not.
pub fn is_misspelt(key: &str, own: &[&str]) -> bool {
    !key.is_ascii() || own.iter().any(|own| key != *own && squash(key) == *own)
}

/// The same valid JSON, with its keys in their order, as exactly one line for any reader. Python
/// also ends a line at a carriage return, so one message could otherwise carry another.
pub fn one_line(json: &str) -> String {
    // The first two can only stand between values, and the rest only inside a string.
    const BREAKS: [(char, &str); 5] = [
        ('\r', ""),
        ('\n', ""),
        ('\u{85}', r"\u0085"),
        ('\u{2028}', r"\u2028"),
        ('\u{2029}', r"\u2029"),
    ];
    let mut line = json.trim_start_matches('\u{feff}').to_owned();
    for (end, spelling) in BREAKS {
        if line.contains(end) {
            line = line.replace(end, spelling);
        }
    }
    line + "\n"
}

/// `id` is JSON, here and below.
pub fn result(id: &str, result: &serde_json::Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

/// A result, and not an error, so that the model reads the reason.
pub fn failed_call(id: &str, reason: &str) -> String {
    let content = json!([{"type": "text", "text": format!("vaultsudo: {reason}")}]);
    result(id, &json!({"resultType": "complete", "content": content, "isError": true}))
}

pub fn error(id: &str, reason: &str) -> String {
    coded_error(id, REFUSED, reason)
}

pub fn coded_error(id: &str, code: i32, reason: &str) -> String {
    let error = json!({"code": code, "message": format!("vaultsudo: {reason}")});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}
