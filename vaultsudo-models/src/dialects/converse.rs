//! Bedrock's `converse`, which Amazon's own models also speak through `invoke`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Dialect, STRAY, end_plainly, is_left_out, replace_blocked};
use crate::Fault;
use crate::calls::{Calls, Id, Mark};
use crate::json::{items, items_mut};

const START: &str = "contentBlockStart";
const DELTA: &str = "contentBlockDelta";
const STOP: &str = "contentBlockStop";
const END: &str = "messageStop";
const INDEX: &str = "contentBlockIndex";

#[derive(Default)]
pub struct Converse {
    /// The tools' blocks by their index, with `None` for a tool that Amazon runs.
    blocks: HashMap<Option<u64>, Option<Id>>,
}

pub fn claims(event: &Value) -> bool {
    event["output"].get("message").is_some()
        || [START, DELTA, STOP, END].iter().any(|name| event.get(name).is_some())
}

fn is_call(block: &Value) -> bool {
    block["toolUse"].is_object() && block["toolUse"]["type"] != "server_tool_use"
}

impl Dialect for Converse {
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let index = |name: &str| event[name][INDEX].as_u64();
        let (start, piece) = (&event[START]["start"], &event[DELTA]["delta"]["toolUse"]);
        let whole = &event["output"]["message"]["content"];
        if [start, piece, whole].iter().filter(|part| !part.is_null()).count() > 1 {
            return Err("it has two events in one".into());
        }
        for block in items(whole).iter().filter(|block| is_call(block)) {
            let tool = &block["toolUse"];
            calls.whole(&tool["toolUseId"], &tool["name"], &tool["input"])?;
        }
        if let Some(tool) = start.get("toolUse").filter(|tool| tool.is_object()) {
            let call = is_call(start)
                .then(|| calls.begin(&tool["toolUseId"], &tool["name"]))
                .transpose()?;
            if self.blocks.len() > crate::MAX_CALLS
                || self.blocks.insert(index(START), call).is_some()
            {
                return Err("its blocks are out of order, or too many".into());
            }
        }
        if !piece.is_null()
            && let Some(call) = *self.blocks.get(&index(DELTA)).ok_or(STRAY)?
        {
            calls.mark(call);
            calls.append(call, &piece["input"])?;
        }
        if let Some(&Some(call)) = event.get(STOP).and_then(|_| self.blocks.get(&index(STOP))) {
            calls.close(call);
        }
        if event.get(END).is_some() {
            calls.close_all();
        }
        Ok(())
    }

    fn rewrite(&mut self, mut event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value> {
        if let Some(blocks) =
            event.pointer_mut("/output/message/content").filter(|it| it.is_array())
        {
            let blocks = items_mut(Some(blocks)).iter_mut().filter(|block| is_call(block));
            replace_blocked(blocks, marks, calls, |note| json!({"text": note}));
        } else if let [mark] = marks
            && let Some(note) = calls.note(mark.call)
        {
            // A block of text has no start of its own.
            let text = json!({DELTA: {INDEX: event[START][INDEX], "delta": {"text": note}}});
            let is_told = mark.is_first && !is_left_out(mark.call, calls);
            return is_told.then_some(text).into_iter().collect();
        } else if let Some(stop) = event.get(STOP)
            && let Some(&Some(call)) = self.blocks.get(&stop[INDEX].as_u64())
            && marks.is_empty()
            && is_left_out(call, calls)
        {
            return Vec::new();
        }
        if calls.all_blocked(calls.ids()) {
            for at in ["/stopReason", "/messageStop/stopReason"] {
                end_plainly(event.pointer_mut(at), &["tool_use"], "end_turn");
            }
        }
        vec![event]
    }
}
