//! What a request's body asks of the server. [`mcp::read`] reads each message, and its headers must agree.

use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use vaultsudo_tools::Json;
use vaultsudo_tools::mcp::{self, Message};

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
    let read = mcp::read(server, message)?;
    // A router may go by these, and not by the body.
    let agrees = |header: &str, own: &str| match headers.get_all(header).iter().all(|it| it == own)
    {
        true => Ok(()),
        false => Err(format!("its {header} header says something else")),
    };
    let method = message.get("method").and_then(Json::text).unwrap_or_default();
    if read != Message::Foreign {
        agrees("mcp-method", method)?;
    }
    if let (Message::Call { name, .. }, mcp::CALL) = (&read, method) {
        agrees("mcp-name", name.leaf())?;
    }
    Ok(read)
}
