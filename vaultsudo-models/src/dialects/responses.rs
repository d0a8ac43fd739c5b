//! OpenAI's responses. A call comes as an item's start, its pieces and its end, and again in each
//! snapshot of the whole response.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{Dialect, STRAY};
use crate::Fault;
use crate::calls::{Calls, Id, Mark};
use crate::json::{items, items_mut};

const ADDED: &str = "response.output_item.added";
const DONE: &str = "response.output_item.done";
/// The events whose pieces spell an item's `arguments` or `input`.
const PIECES: [&str; 2] = ["response.function_call_arguments.", "response.custom_tool_call_input."];
/// The vendor has run these by the time that they are reported. Any other `*_call` is the client's.
const HOSTED: [&str; 8] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "clock_call",
    "multi_agent_call",
    "x_search_call",
];
/// The fields of a built-in tool's call that are not its arguments.
const LABELS: [&str; 7] = ["type", "id", "call_id", "status", "caller", "created_by", "execution"];

#[derive(Default)]
pub struct Responses {
    seen: Vec<Seen>,
}

struct Seen {
    call: Id,
    index: Option<u64>,
    item_id: Option<String>,
    /// Its start was streamed.
    was_added: bool,
}

struct Item<'a> {
    name: &'a str,
    server: Option<&'a str>,
    arguments: Cow<'a, Value>,
}

pub fn claims(event: &Value) -> bool {
    event["type"].as_str().is_some_and(|kind| kind.starts_with("response."))
        || event["output"].is_array()
}

fn call_in<'a>(item: &'a Value) -> Option<Item<'a>> {
    let kind = item["type"].as_str()?;
    // Codex gives each MCP server a namespace.
    let server = item["namespace"].as_str().and_then(|name| name.strip_prefix("mcp__"));
    let server = server.map(|name| name.trim_end_matches('_'));
    let name = match (item["namespace"].as_str(), item["name"].as_str().unwrap_or_default()) {
        // Codex's note to a sub-agent, which its bare name would not tell from one to a person.
        (Some("collaboration"), "send_message") => "collaboration.send_message",
        (_, name) => name,
    };
    let named = |key: &str, server: Option<&'a str>| Item {
        name,
        server,
        arguments: Cow::Borrowed(&item[key]),
    };
    let is_hosted = HOSTED.contains(&kind)
        || item["execution"] == "server"
        || kind == "shell_call" && item["environment"]["type"] == "container_reference";
    match kind {
        "function_call" => Some(named("arguments", server)),
        "custom_tool_call" => Some(named("input", server)),
        // The vendor runs it once the client agrees.
        "mcp_approval_request" => Some(named("arguments", item["server_label"].as_str())),
        _ if is_hosted => None,
        _ => {
            let name = kind.strip_suffix("_call")?;
            let mut fields = item.as_object()?.clone();
            fields.retain(|key, _| !LABELS.contains(&&**key));
            Some(Item { name, server: None, arguments: Cow::Owned(fields.into()) })
        }
    }
}

fn output_at(event: &Value) -> &'static str {
    if event["output"].is_array() { "/output" } else { "/response/output" }
}

impl Responses {
    fn begin(&mut self, event: &Value, raw: &Value, calls: &mut Calls) -> Result<Id, Fault> {
        let item = call_in(raw).ok_or(STRAY)?;
        let call = calls.begin(&raw["call_id"], &item.name.into())?;
        let slot = calls.slot(call)?;
        slot.server = item.server.map(Into::into);
        slot.is_text = raw["type"] == "custom_tool_call";
        let was_added = event["type"] == ADDED;
        // The start of a built-in tool's call has its fields, still empty.
        if !was_added || matches!(item.arguments, Cow::Borrowed(_)) {
            calls.state(call, &item.arguments)?;
        }
        let item_id = raw["id"].as_str().or(raw["call_id"].as_str()).map(String::from);
        calls.bytes += item_id.as_ref().map_or(0, String::len);
        let index = event["output_index"].as_u64();
        self.seen.push(Seen { call, index, item_id, was_added });
        Ok(call)
    }

    /// A call that is given whole. If it differs at all from each earlier one, it gets its own verdict.
    fn whole(&mut self, event: &Value, raw: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let Some(Item { name, server, arguments }) = call_in(raw) else { return Ok(()) };
        let is_copy = |seen: &&Seen| {
            calls.id(seen.call) == raw["call_id"].as_str().filter(|id| !id.is_empty())
                && calls.is_copy(seen.call, name, server, &arguments)
        };
        match self.seen.iter().find(is_copy) {
            Some(seen) => calls.mark(seen.call),
            None => self.begin(event, raw, calls).map(|call| calls.close(call))?,
        }
        Ok(())
    }

    /// The call whose start was streamed, and which this event is about.
    fn about(&self, event: &Value) -> Option<Id> {
        let id = event["item_id"].as_str().or(event["item"]["id"].as_str());
        let id = id.or(event["item"]["call_id"].as_str());
        let is_meant = |seen: &&Seen| match (event["output_index"].as_u64(), seen.index) {
            (Some(index), Some(own)) => index == own,
            _ => id == seen.item_id.as_deref() && (id.is_some() || event.get("item").is_some()),
        };
        self.seen.iter().filter(|seen| seen.was_added).rfind(is_meant).map(|seen| seen.call)
    }
}

impl Dialect for Responses {
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let (kind, raw) = (event["type"].as_str().unwrap_or_default(), &event["item"]);
        let is_piece = PIECES.iter().any(|start| kind.starts_with(start));
        if let Some(output) = event.pointer(output_at(event)).filter(|it| it.is_array()) {
            if is_piece || !raw.is_null() {
                return Err("it has two events in one".into());
            }
            items(output).iter().try_for_each(|raw| self.whole(event, raw, calls))?;
        } else {
            // A call that has ended may share its index with the next item, on a careless server.
            match (call_in(raw), self.about(event).filter(|call| calls.slot(*call).is_ok())) {
                (Some(_), _) if kind == ADDED => drop(self.begin(event, raw, calls)?),
                (Some(item), Some(call)) if kind == DONE => {
                    calls.mark(call);
                    calls.name(call, &item.name.into())?;
                    calls.state(call, &item.arguments)?;
                    let slot = calls.slot(call)?;
                    slot.server = item.server.map(Into::into).or(slot.server.take());
                    calls.close(call);
                }
                (Some(_), _) => self.whole(event, raw, calls)?,
                (None, Some(call)) if raw.is_null() => {
                    calls.mark(call);
                    if is_piece {
                        // Here a name comes without its namespace.
                        if event["name"].as_str() != calls.tool(call).split('.').next_back() {
                            calls.name(call, &event["name"])?;
                        }
                        calls.append(call, &event["delta"])?;
                        let whole = event.get("arguments").or(event.get("input"));
                        whole.map_or(Ok(()), |whole| calls.state(call, whole))?;
                    }
                }
                (None, _) if is_piece => return Err(STRAY.into()),
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, mut event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value> {
        let at = output_at(&event);
        if let Some(output) = event.pointer_mut(at).filter(|it| it.is_array()) {
            let found = items_mut(Some(output)).iter_mut().filter(|it| call_in(it).is_some());
            for (item, mark) in found.zip(marks) {
                if let Some(note) = calls.note(mark.call) {
                    *item = message(&self.seen[mark.call], Some(note));
                }
            }
            return vec![event];
        }
        match marks.first().and_then(|mark| Some((mark, calls.note(mark.call)?))) {
            Some((mark, note)) if mark.is_first => told(&event, &self.seen[mark.call], note),
            Some(_) => Vec::new(),
            None => vec![event],
        }
    }
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

/// With no text, it has only begun.
fn message(seen: &Seen, text: Option<&str>) -> Value {
    let own = seen.item_id.as_deref().unwrap_or_default();
    json!({
        "type": "message",
        "id": format!("msg_{}", own.split_once('_').map_or(own, |(_, rest)| rest)),
        "role": "assistant",
        "status": if text.is_some() { "completed" } else { "in_progress" },
        "content": Vec::from_iter(text.map(part)),
    })
}

/// All the events of a message, in place of a call's first.
fn told(first: &Value, seen: &Seen, note: &str) -> Vec<Value> {
    let done = message(seen, Some(note));
    let in_part = |kind: &str, key: &str, value: Value| {
        let (kind, id) = (format!("response.{kind}"), &done["id"]);
        json!({"type": kind, "item_id": id, "content_index": 0, "logprobs": [], key: value})
    };
    let mut events = vec![
        json!({"type": ADDED, "item": message(seen, None)}),
        in_part("content_part.added", "part", part("")),
        in_part("output_text.delta", "delta", note.into()),
        in_part("output_text.done", "text", note.into()),
        in_part("content_part.done", "part", part(note)),
        json!({"type": DONE, "item": done}),
    ];
    for event in &mut events {
        for key in ["output_index", "sequence_number"] {
            event[key] = first[key].as_u64().unwrap_or_default().into();
        }
    }
    events
}
