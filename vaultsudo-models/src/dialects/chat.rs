//! OpenAI's chat completions, which Mistral and most other servers speak too. Ollama's own reply is one
//! choice with nothing around it.

use serde_json::{Value, json};

use super::{Dialect, end_plainly};
use crate::Fault;
use crate::calls::{Calls, Id, Mark};
use crate::json::{items, items_mut};

const LIST: &str = "tool_calls";
/// The older form, with one call to a message.
const LEGACY: &str = "function_call";
const DELTA: &str = "delta";
const BODIES: [&str; 2] = ["message", DELTA];

#[derive(Default)]
pub struct Chat {
    /// In the order in which they began.
    seen: Vec<Seen>,
}

struct Seen {
    call: Id,
    choice: u64,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Whole,
    Legacy,
    Index(u64),
}

pub fn claims(event: &Value) -> bool {
    has_choices(event) || event.get("type").is_none() && event["message"].is_object()
}

fn has_choices(event: &Value) -> bool {
    !items(&event["choices"]).is_empty()
}

fn number(item: &Value) -> Result<u64, Fault> {
    let index = Some(&item["index"]).filter(|index| !index.is_null());
    index.map_or(Some(0), Value::as_u64).ok_or_else(|| "an index in it is not a number".into())
}

/// Some servers send an empty one with each piece of text.
fn has_legacy_call(body: &Value) -> bool {
    let is_given = |value: &Value| !value.is_null() && value != "";
    is_given(&body[LEGACY]["name"]) || is_given(&body[LEGACY]["arguments"])
}

impl Chat {
    fn piece(
        &mut self,
        (choice, place): (u64, Place),
        entry: &Value,
        calls: &mut Calls,
    ) -> Result<(), Fault> {
        let (tool, key, is_text) = match (place, &entry["function"], &entry["custom"]) {
            (Place::Legacy, ..) => (entry, "arguments", false),
            (_, function, Value::Null) => (function, "arguments", false),
            (_, Value::Null, custom) => (custom, "input", true),
            _ => return Err("it has two tool calls in one entry".into()),
        };
        let id = entry["id"].as_str().filter(|id| !id.is_empty());
        let name = tool["name"].as_str().filter(|name| !name.is_empty());
        let latest = self.seen.iter().rfind(|it| (it.choice, it.place) == (choice, place));
        // Some servers give every call the index 0.
        let is_another = |seen: &&Seen| {
            let is_new =
                |name| name != calls.tool(seen.call) || id.is_some() && id != calls.id(seen.call);
            place == Place::Whole || name.is_some_and(is_new) && calls.has_arguments(seen.call)
        };
        let call = match latest.filter(|seen| !is_another(seen)) {
            Some(&Seen { call, .. }) => {
                calls.mark(call);
                calls.name(call, &tool["name"]).map(|()| call)?
            }
            None => {
                let call = calls.begin(&entry["id"], &tool["name"])?;
                self.seen.push(Seen { call, choice, place });
                call
            }
        };
        calls.slot(call)?.is_text |= is_text;
        calls.append(call, &tool[key])?;
        if place == Place::Whole {
            calls.close(call);
        }
        Ok(())
    }

    fn of(&self, choice: u64) -> impl Iterator<Item = &Seen> {
        self.seen.iter().filter(move |seen| seen.choice == choice)
    }

    /// Clients use an index as a place in their list, so it must leave no gap.
    fn renumber(&self, entry: &mut Value, choice: u64, calls: &Calls) {
        let Some(index) = entry["index"].as_u64() else { return };
        let is_gap = |place: u64| {
            let there = self.of(choice).filter(|seen| seen.place == Place::Index(place));
            calls.all_blocked(there.map(|seen| seen.call))
        };
        let gaps = (0..index.min(crate::MAX_CALLS as u64)).filter(|place| is_gap(*place)).count();
        entry["index"] = (index - gaps as u64).into();
    }
}

impl Dialect for Chat {
    fn read(&mut self, event: &Value, calls: &mut Calls) -> Result<(), Fault> {
        let choices = match has_choices(event) {
            true => items(&event["choices"]),
            false => std::slice::from_ref(event),
        };
        for choice in choices {
            let number_of_choice = number(choice)?;
            for key in BODIES {
                let (body, is_streamed) = (&choice[key], key == DELTA);
                if !body[LIST].is_null() && !body[LIST].is_array() {
                    return Err("its tool calls are not a list".into());
                }
                for entry in items(&body[LIST]) {
                    let place =
                        if is_streamed { Place::Index(number(entry)?) } else { Place::Whole };
                    self.piece((number_of_choice, place), entry, calls)?;
                }
                match has_legacy_call(body) {
                    true if is_streamed => {
                        self.piece((number_of_choice, Place::Legacy), &body[LEGACY], calls)?;
                    }
                    true => {
                        let entry = json!({"function": body[LEGACY]});
                        self.piece((number_of_choice, Place::Whole), &entry, calls)?;
                    }
                    false => {}
                }
            }
            if choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()) {
                self.of(number_of_choice).for_each(|seen| calls.close(seen.call));
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, mut event: Value, marks: &[Mark], calls: &Calls) -> Vec<Value> {
        let mut marks = marks.iter();
        let choices = match has_choices(&event) {
            true => items_mut(event.get_mut("choices")),
            false => std::slice::from_mut(&mut event),
        };
        for choice in choices {
            let number = number(choice).unwrap_or_default();
            for key in BODIES {
                let Some(body) = choice.get_mut(key).filter(|it| it.is_object()) else { continue };
                let mut notes = Vec::new();
                let mut is_kept = || {
                    let mark = marks.next().expect("each piece was marked");
                    let note = calls.note(mark.call);
                    notes.extend(note.filter(|_| mark.is_first));
                    note.is_none()
                };
                let mut emptied = Vec::new();
                if let Some(Value::Array(list)) = body.get_mut(LIST) {
                    let had_calls = !list.is_empty();
                    list.retain(|_| is_kept());
                    list.iter_mut().for_each(|entry| self.renumber(entry, number, calls));
                    emptied.extend((had_calls && list.is_empty()).then_some(LIST));
                }
                emptied.extend((has_legacy_call(body) && !is_kept()).then_some(LEGACY));
                if let Some(fields) = body.as_object_mut() {
                    emptied.into_iter().for_each(|key| drop(fields.remove(key)));
                }
                notes.into_iter().for_each(|note| say(&mut body["content"], note));
            }
            if calls.all_blocked(self.of(number).map(|seen| seen.call)) {
                for key in ["finish_reason", "stop_reason"] {
                    end_plainly(choice.get_mut(key), &[LIST, LEGACY], "stop");
                }
            }
        }
        vec![event]
    }
}

fn say(content: &mut Value, note: &str) {
    match content {
        Value::String(text) => *text += note,
        Value::Array(parts) => parts.push(json!({"type": "text", "text": note})),
        _ => *content = note.into(),
    }
}
