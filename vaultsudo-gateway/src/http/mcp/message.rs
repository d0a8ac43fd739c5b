//! What a client's message asks of the server. The agent wrote it, so whatever a server could read in
//! another way is refused.

use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::json;
use vaultsudo_common::tool::Name;
use vaultsudo_tools::Json;

const CALL: &str = "tools/call";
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

pub enum Message {
    Chatter,
    /// Or a method that is not known, which is judged as a tool of that name.
    Call {
        id: String,
        name: Name,
        arguments: Json,
    },
    /// JSON of some other protocol.
    Foreign,
}

pub fn read(server: &str, headers: &HeaderMap, text: &[u8]) -> Result<Message, String> {
    if text.is_empty() {
        return Ok(Message::Chatter);
    }
    let is_utf8 = headers.get_all(CONTENT_TYPE).iter().all(|kind| {
        let kind = String::from_utf8_lossy(kind.as_bytes()).to_lowercase().replace(['"', ' '], "");
        kind.split(';').skip(1).all(|parameter| ["charset=utf-8", ""].contains(&parameter))
    });
    if headers.contains_key(CONTENT_ENCODING) || !is_utf8 {
        return Err("it is compressed, or not in UTF-8".into());
    }
    match Json::parse(text).map_err(|cause| cause.to_string())? {
        Json::List(batch) => {
            let mut is_foreign = false;
            for message in &batch {
                match one(server, headers, message)? {
                    Message::Call { .. } => return Err("send each tool call on its own".into()),
                    Message::Foreign => is_foreign = true,
                    Message::Chatter => {}
                }
            }
            Ok(if is_foreign { Message::Foreign } else { Message::Chatter })
        }
        message => one(server, headers, &message),
    }
}

fn one(server: &str, headers: &HeaderMap, message: &Json) -> Result<Message, String> {
    // Go's decoder, for one, takes a key in any case.
    if !keys(message).any(|key| key.eq_ignore_ascii_case("jsonrpc")) {
        return Ok(Message::Foreign);
    } else if !keys(message).all(|key| KEYS.contains(&key)) {
        return Err("it has a key that JSON-RPC lacks".into());
    }
    // A router may go by these, and not by the body.
    let agrees = |header: &str, own: &str| match headers.get_all(header).iter().all(|it| it == own)
    {
        true => Ok(()),
        false => Err(format!("its {header} header says something else")),
    };
    let method = message.get("method").map(|it| it.text().ok_or("its method is not text"));
    let method = method.transpose()?;
    agrees("mcp-method", method.unwrap_or_default())?;
    let params = message.get("params").unwrap_or(&Json::Null);
    let (tool, arguments) = match method {
        None => return Ok(Message::Chatter),
        Some(it) if CHATTER.contains(&it) || it.starts_with("notifications/") => {
            return Ok(Message::Chatter);
        }
        Some(CALL) => {
            if keys(params).any(|key| !key.is_ascii() || is_misspelt(key)) {
                return Err("a key of its params could be taken for another".into());
            }
            let tool = params.get("name").and_then(Json::text).ok_or("it names no tool")?;
            agrees("mcp-name", tool)?;
            (tool.into(), params.get("arguments").unwrap_or(&Json::Null))
        }
        Some(other) => (other.replace('/', "_"), params),
    };
    let id = message.get("id").unwrap_or(&Json::Null).canonical();
    Ok(Message::Call { id, name: Name::mcp(server, &tool)?, arguments: arguments.clone() })
}

fn keys(object: &Json) -> impl Iterator<Item = &str> {
    let fields = if let Json::Object(fields) = object { Some(fields) } else { None };
    fields.into_iter().flatten().map(|(key, _)| key.as_str())
}

fn is_misspelt(key: &str) -> bool {
    ["name", "arguments"].iter().any(|own| key != *own && key.eq_ignore_ascii_case(own))
}

/// A result, and not an error, so that the model reads the reason. `id` is JSON.
pub fn failed_call(id: &str, reason: &str) -> String {
    let content = json!([{"type": "text", "text": format!("vaultsudo: {reason}")}]);
    let result = json!({"resultType": "complete", "content": content, "isError": true});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

pub fn error(id: &str, reason: &str) -> String {
    let error = json!({"code": REFUSED, "message": format!("vaultsudo: {reason}")});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}
