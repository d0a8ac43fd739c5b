//! Each vendor's way to spell a tool call. An event's own shape tells its dialect, since one host or
//! one path may serve several.

mod anthropic;
mod chat;
mod converse;
mod gemini;
mod responses;

use serde_json::Value;

use crate::Fault;
use crate::calls::{Calls, Id, Mark};

pub trait Dialect: Send + Sync {
    /// Notes the calls that this event begins, adds to, repeats or ends.
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault>;

    /// What stands for the event once a call is blocked: text takes the call's place.
    fn rewrite(&mut self, event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Anthropic,
    Chat,
    Converse,
    Gemini,
    Responses,
}

const STRAY: &str = "it has a piece of a tool call that never began";

impl Kind {
    /// `None` for an event that carries no call in any dialect, such as an error.
    pub fn of(event: &Value) -> Result<Option<Self>, Fault> {
        let claims = [
            (Self::Anthropic, anthropic::claims(event)),
            (Self::Chat, chat::claims(event)),
            (Self::Converse, converse::claims(event)),
            (Self::Gemini, gemini::claims(event)),
            (Self::Responses, responses::claims(event)),
        ];
        let mut kinds = claims.into_iter().filter(|it| it.1).map(|it| it.0);
        match (kinds.next(), kinds.next()) {
            (_, Some(_)) => Err("it mixes two dialects".into()),
            (None, _) if has_foreign_call(event) => {
                Err("it has tool calls in a dialect that VaultSudo does not read".into())
            }
            (kind, _) => Ok(kind),
        }
    }

    pub fn start(self) -> Box<dyn Dialect> {
        match self {
            Self::Anthropic => Box::<anthropic::Messages>::default(),
            Self::Chat => Box::<chat::Chat>::default(),
            Self::Converse => Box::<converse::Converse>::default(),
            Self::Gemini => Box::<gemini::Gemini>::default(),
            Self::Responses => Box::<responses::Responses>::default(),
        }
    }
}

fn has_foreign_call(value: &Value) -> bool {
    const WORDS: [&str; 6] =
        ["tool_calls", "toolCalls", "tool_use", "toolUse", "function_call", "functionCall"];
    let is_call = |(key, value): (&String, &Value)| match value {
        Value::String(kind) => key == "type" && WORDS.contains(&&**kind),
        Value::Array(list) if list.is_empty() => false,
        Value::Array(_) | Value::Object(_) => WORDS.contains(&&**key) || has_foreign_call(value),
        _ => false,
    };
    match value {
        Value::Array(list) => list.iter().any(has_foreign_call),
        Value::Object(fields) => fields.iter().any(is_call),
        _ => false,
    }
}

/// Turns a reason to stop that promises calls into the one for an ordinary end.
fn end_plainly(reason: Option<&mut Value>, for_calls: &[&str], plain: &str) {
    if let Some(reason) = reason.filter(|it| for_calls.iter().any(|word| **it == *word)) {
        *reason = plain.into();
    }
}

/// Puts `text(note)` among `blocks` for each blocked call, ahead of the calls that are left. Claude
/// refuses a history in which text follows a call, and so every later turn.
fn replace_blocked<'a>(
    blocks: impl Iterator<Item = &'a mut Value>,
    marks: &[Mark],
    calls: &Calls,
    text: impl Fn(&str) -> Value,
) {
    let (mut places, mut notes, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for (block, mark) in blocks.zip(marks) {
        match calls.note(mark.call) {
            Some(note) => notes.push(text(note)),
            None => kept.push(block.take()),
        }
        places.push(block);
    }
    for (place, block) in places.into_iter().zip(notes.into_iter().chain(kept)) {
        *place = block;
    }
}

/// Whether a blocked call leaves no text in a stream, which has sent an allowed call before it.
fn is_left_out(call: Id, calls: &Calls) -> bool {
    calls.note(call).is_some() && (0..call).any(|earlier| calls.note(earlier).is_none())
}
