//! Anthropic's messages, also on Bedrock and Vertex. The vendor runs the tools of `server_tool_use`
//! and `mcp_tool_use` blocks itself.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Dialect, STRAY, end_plainly, is_left_out, replace_blocked};
use crate::Fault;
use crate::calls::{Calls, Id, Mark};
use crate::json::{items, items_mut};

#[derive(Default)]
pub struct Messages {
    blocks: u64,
    /// By their index.
    calls: HashMap<u64, Id>,
    /// The indices of the blocks that were left out.
    gaps: Vec<u64>,
}

const DISORDER: &str = "its blocks are out of order";

pub fn claims(event: &Value) -> bool {
    let kind = event["type"].as_str().unwrap_or_default();
    kind.starts_with("message") || kind.starts_with("content_block_") || event["content"].is_array()
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

/// The client drops such a block, and the next one has its index.
fn ends_incomplete(event: &Value) -> bool {
    event["type"] == "content_block_stop" && event["incomplete"] == true
}

/// Where the event has a whole message, if it has one.
fn message_at(event: &Value) -> &'static str {
    if event["type"] == "message_start" { "/message" } else { "" }
}

impl Messages {
    fn begin(&mut self, block: &Value, calls: &mut Calls) -> Result<Option<Id>, Fault> {
        self.blocks += 1;
        if !is_call(block) {
            return Ok(None);
        }
        let call = calls.begin(&block["id"], &block["name"])?;
        calls.state(call, &block["input"])?;
        self.calls.insert(self.blocks - 1, call);
        Ok(Some(call))
    }
}

impl Dialect for Messages {
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let index = event["index"].as_u64();
        let call = index.and_then(|index| self.calls.get(&index).copied());
        match (event["type"].as_str().unwrap_or_default(), call) {
            // Some clients go by a block's index, and others by its place.
            ("content_block_start", _) if index != Some(self.blocks) => {
                return Err(DISORDER.into());
            }
            _ if ends_incomplete(event) => {
                let last = self.blocks.checked_sub(1).filter(|last| index == Some(*last));
                self.blocks = last.ok_or(DISORDER)?;
                if let Some(call) = self.calls.remove(&self.blocks) {
                    calls.slot(call)?.is_cut_off = true;
                    calls.close(call);
                }
            }
            ("content_block_start", _) => drop(self.begin(&event["content_block"], calls)?),
            ("content_block_delta", Some(call)) => {
                calls.mark(call);
                calls.append(call, &event["delta"]["partial_json"])?;
            }
            ("content_block_delta", None) if index.is_none_or(|index| index >= self.blocks) => {
                if event["delta"].get("partial_json").is_some() {
                    return Err(STRAY.into());
                }
            }
            ("content_block_stop", Some(call)) => calls.close(call),
            ("message_delta", _) => calls.close_all(),
            _ => {
                let message = event.pointer(message_at(event)).unwrap_or_default();
                for block in items(&message["content"]) {
                    self.begin(block, calls)?.into_iter().for_each(|call| calls.close(call));
                }
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, mut event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value> {
        if let Some(index) = event["index"].as_u64() {
            let is_start = event["type"] == "content_block_start";
            if is_start && marks.first().is_some_and(|mark| is_left_out(mark.call, calls)) {
                self.gaps.push(index);
            }
            if self.gaps.contains(&index) {
                self.gaps.pop_if(|_| ends_incomplete(&event));
                return Vec::new();
            }
            let before = self.gaps.iter().filter(|gap| **gap < index).count();
            event["index"] = (index - before as u64).into();
        }
        let note = marks.first().and_then(|mark| calls.note(mark.call));
        match (event["type"].as_str().unwrap_or_default(), note) {
            ("content_block_start", Some(note)) => {
                let (index, delta) = (&event["index"], json!({"type": "text_delta", "text": note}));
                let delta = json!({"type": "content_block_delta", "index": index, "delta": delta});
                event["content_block"] = json!({"type": "text", "text": ""});
                return vec![event, delta];
            }
            ("content_block_delta", Some(_)) => return Vec::new(),
            _ => {}
        }
        let message = message_at(&event);
        let blocks = items_mut(event.pointer_mut(&format!("{message}/content")));
        let blocks = blocks.iter_mut().filter(|block| is_call(block));
        replace_blocked(blocks, marks, calls, |note| json!({"type": "text", "text": note}));
        if calls.all_blocked(calls.ids()) {
            for at in ["/stop_reason", "/delta/stop_reason", "/message/stop_reason"] {
                end_plainly(event.pointer_mut(at), &["tool_use"], "end_turn");
            }
        }
        vec![event]
    }
}
