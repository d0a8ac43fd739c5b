//! MCP's stdio transport: one message on each line.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use vaultsudo_common::text::printable;
use vaultsudo_tools::{Json, mcp};

/// A result may hold an image. A client's message has the lower limit of [`Json::parse`], and is
/// read this far only to find its id.
const LINE_BYTES: usize = 64 << 20;

/// The lines that are not blank, until the input ends or fails. An error says why one is left out.
pub fn read(mut input: impl BufRead) -> impl Iterator<Item = Result<Vec<u8>, String>> {
    let mut is_cut = false;
    std::iter::from_fn(move || {
        if std::mem::take(&mut is_cut) {
            input.skip_until(b'\n').ok()?;
        }
        loop {
            let mut line = Vec::new();
            let length =
                input.by_ref().take(LINE_BYTES as u64).read_until(b'\n', &mut line).ok()?;
            is_cut = length == LINE_BYTES && !line.ends_with(b"\n");
            if length == 0 {
                return None;
            } else if is_cut {
                return Some(Err(format!("it is over the limit of {} MiB", LINE_BYTES >> 20)));
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                return Some(Ok(text.to_vec()));
            }
        }
    })
}

/// Enough of a message that was refused to tell who waits for it.
#[derive(Default, Deserialize)]
pub struct Sender {
    id: Option<Value>,
    pub method: Option<IgnoredAny>,
}

impl Sender {
    pub fn of(line: &[u8]) -> Self {
        let sender = serde_json::from_str(&String::from_utf8_lossy(line));
        sender.ok().filter(|_| line.starts_with(b"{")).unwrap_or_default()
    }

    /// As JSON.
    pub fn id(&self) -> Option<String> {
        self.id.as_ref().filter(|id| id.is_string() || id.is_number()).map(Value::to_string)
    }
}

/// Answers a client's line that cannot be used, so that none of its requests waits for ever.
pub fn refuse(line: &[u8], cause: &str) {
    let reason = format!("the message was refused: {}", printable(cause));
    tell(&reason);
    let senders = match Json::parse(line) {
        Ok(Json::List(batch)) if !batch.is_empty() => {
            batch.iter().map(|it| Sender::of(it.canonical().as_bytes())).collect()
        }
        _ => vec![Sender::of(line)],
    };
    let is_request = |it: &&Sender| it.method.is_some();
    let ids: Vec<_> = senders.iter().filter(is_request).filter_map(Sender::id).collect();
    ids.iter().for_each(|id| to_client(&mcp::error(id, &reason)));
    // A notification takes no answer.
    if !senders.iter().any(|it| is_request(&it)) {
        to_client(&mcp::error("null", &reason));
    }
}

/// A client that has gone also closes our input, which ends the server.
pub fn to_client(json: &str) {
    let _ = io::stdout().lock().write_all(mcp::one_line(json).as_bytes());
}

/// Clients keep a server's standard error in their log.
pub fn tell(message: &str) {
    let _ = io::stderr().write_all(format!("vaultsudo: {}\n", printable(message)).as_bytes());
}
