//! Gemini's `generateContent`, also on Vertex and as Code Assist wraps it. A call comes whole.

use serde_json::{Value, json};

use super::Dialect;
use crate::Fault;
use crate::calls::{Calls, Mark};
use crate::json::{items, items_mut};

/// Google's JSON may spell a field either way, and SDKs take both.
const CALL: [&str; 2] = ["functionCall", "function_call"];
const IN_PIECES: [&str; 4] = ["partialArgs", "partial_args", "willContinue", "will_continue"];
const SIGNATURE: &str = "thoughtSignature";

#[derive(Default)]
pub struct Gemini {
    /// That of a blocked call, with its candidate's index. Only a turn's first call has one, and the
    /// server refuses a history whose first call has none.
    signature: Option<(Value, Value)>,
}

pub fn claims(event: &Value) -> bool {
    event.get("candidates").is_some() || event["response"].get("candidates").is_some()
}

fn candidates_at(event: &Value) -> &'static str {
    if event.get("candidates").is_some() { "/candidates" } else { "/response/candidates" }
}

fn calls_in(part: &Value) -> impl Iterator<Item = &Value> {
    CALL.iter().map(|key| &part[key]).filter(|call| !call.is_null())
}

impl Dialect for Gemini {
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let candidates = items(event.pointer(candidates_at(event)).unwrap_or_default());
        for part in candidates.iter().flat_map(|it| items(&it["content"]["parts"])) {
            for (count, call) in calls_in(part).enumerate() {
                if count > 0 {
                    return Err("it has two tool calls in one part".into());
                }
                let is_set = |key: &&str| call[key] == true || !items(&call[key]).is_empty();
                if IN_PIECES.iter().any(is_set) {
                    let remedy = "turn `streamFunctionCallArguments` off";
                    return Err(format!("it gives a call's arguments in pieces; {remedy}"));
                }
                calls.whole(&call["id"], &call["name"], &call["args"])?;
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, mut event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value> {
        let (mut marks, at) = (marks.iter(), candidates_at(&event));
        for candidate in items_mut(event.pointer_mut(at)) {
            let index = candidate["index"].clone();
            let parts = items_mut(candidate.pointer_mut("/content/parts")).iter_mut();
            for (part, mark) in parts.filter(|it| calls_in(it).next().is_some()).zip(&mut marks) {
                let own = part.get(SIGNATURE).cloned();
                if let Some(note) = calls.note(mark.call) {
                    self.signature = own.map(|own| (index.clone(), own)).or(self.signature.take());
                    *part = json!({"text": note});
                } else if let Some((_, signature)) = self.signature.take_if(|it| it.0 == index) {
                    part[SIGNATURE] = own.unwrap_or(signature);
                }
            }
        }
        vec![event]
    }
}
