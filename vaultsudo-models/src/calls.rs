//! The tool calls of one reply, from their first piece to their verdict.

use serde_json::Value;

use crate::{Fault, json};

pub const MAX_CALLS: usize = 512;
const NAME_BYTES: usize = 1024;
/// Some proxies keep a signature in one.
const ID_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: Option<String>,
    pub name: String,
    /// The tool's MCP server, where the dialect names that apart.
    pub server: Option<String>,
    /// The JSON of an object, or of a string if the tool takes free text.
    pub arguments: Result<String, Fault>,
}

/// Stands for one call in [`Calls`].
pub type Id = usize;

/// A place in an event that belongs to a call. A dialect meets them in the same order when it reads
/// the event and when it rewrites it.
#[derive(Clone, Copy)]
pub struct Mark {
    pub call: Id,
    pub is_first: bool,
}

#[derive(Default)]
pub struct Calls {
    all: Vec<Slot>,
    /// So many have a verdict, which they get in order.
    judged: usize,
    open: usize,
    /// Those of the event that is being read.
    pub marks: Vec<Mark>,
    /// How much text they hold.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Slot {
    id: Option<String>,
    name: String,
    pub server: Option<String>,
    /// Its input is free text, and not JSON.
    pub is_text: bool,
    /// The server says that it stopped before the call's end.
    pub is_cut_off: bool,
    /// The arguments as they were streamed, and as they were given whole. A client may use either.
    pieces: String,
    whole: String,
    is_contradicted: bool,
    is_open: bool,
    /// Why it is blocked.
    note: Option<String>,
}

impl Calls {
    /// Marks it too.
    pub fn begin(&mut self, id: &Value, name: &Value) -> Result<Id, Fault> {
        let call = self.all.len();
        if call == MAX_CALLS {
            return Err(format!("it has over {MAX_CALLS} tool calls"));
        }
        let id = id.as_str().filter(|id| !id.is_empty()).map(String::from);
        if id.as_ref().is_some_and(|id| id.len() > ID_BYTES) {
            return Err(format!("a tool call's id is over {ID_BYTES} bytes"));
        }
        self.bytes += id.as_ref().map_or(0, String::len);
        self.all.push(Slot { id, is_open: true, ..Slot::default() });
        self.open += 1;
        self.marks.push(Mark { call, is_first: true });
        self.name(call, name).map(|()| call)
    }

    /// For a call that comes in one piece.
    pub fn whole(&mut self, id: &Value, name: &Value, arguments: &Value) -> Result<Id, Fault> {
        let call = self.begin(id, name)?;
        self.state(call, arguments)?;
        self.close(call);
        Ok(call)
    }

    pub fn mark(&mut self, call: Id) {
        self.marks.push(Mark { call, is_first: false });
    }

    /// Clients differ on whether a second name replaces the first or is added to it.
    pub fn name(&mut self, call: Id, name: &Value) -> Result<(), Fault> {
        let (own, name) = (&mut self.slot(call)?.name, text(name));
        if name.len() > NAME_BYTES {
            return Err(format!("a tool's name is over {NAME_BYTES} bytes"));
        } else if own.is_empty() {
            *own = name;
        } else if !name.is_empty() && *own != name {
            return Err("a tool call changes its name".into());
        }
        Ok(())
    }

    pub fn append(&mut self, call: Id, piece: &Value) -> Result<(), Fault> {
        let piece = text(piece);
        self.bytes += piece.len();
        self.slot(call).map(|slot| slot.pieces += &piece)
    }

    /// Gives all of its arguments.
    pub fn state(&mut self, call: Id, arguments: &Value) -> Result<(), Fault> {
        let whole = text(arguments);
        self.bytes += whole.len();
        let slot = self.slot(call)?;
        match &*slot.whole {
            "" | "{}" => slot.whole = whole,
            earlier => slot.is_contradicted |= !is_same(earlier, &whole),
        }
        Ok(())
    }

    /// Fails once the call is complete, since its verdict may have been given.
    pub fn slot(&mut self, call: Id) -> Result<&mut Slot, Fault> {
        let slot = Some(&mut self.all[call]).filter(|slot| slot.is_open);
        slot.ok_or_else(|| "a tool call goes on after its end".into())
    }

    pub fn close(&mut self, call: Id) {
        self.open -= usize::from(std::mem::take(&mut self.all[call].is_open));
    }

    pub fn close_all(&mut self) {
        (self.judged..self.all.len()).for_each(|call| self.close(call));
    }

    pub fn are_complete(&self) -> bool {
        self.open == 0
    }

    pub fn id(&self, call: Id) -> Option<&str> {
        self.all[call].id.as_deref()
    }

    pub fn tool(&self, call: Id) -> &str {
        &self.all[call].name
    }

    pub fn has_arguments(&self, call: Id) -> bool {
        !self.all[call].given().is_empty()
    }

    /// Whether a later copy says the same as this call.
    pub fn is_copy(&self, call: Id, name: &str, server: Option<&str>, arguments: &Value) -> bool {
        let slot = &self.all[call];
        (&*slot.name, slot.server.as_deref()) == (name, server)
            && is_same(slot.given(), &text(arguments))
    }

    /// The first with no verdict.
    pub fn next(&self) -> Option<Call> {
        let slot = self.all.get(self.judged)?;
        let (id, name, server) = (slot.id.clone(), slot.name.clone(), slot.server.clone());
        Some(Call { id, name, server, arguments: slot.arguments() })
    }

    pub fn are_judged(&self) -> bool {
        self.judged == self.all.len()
    }

    pub fn settle(&mut self, note: Option<String>) {
        self.all[self.judged].note = note;
        self.judged += 1;
    }

    /// Why it is blocked, if it is.
    pub fn note(&self, call: Id) -> Option<&str> {
        self.all[call].note.as_deref()
    }

    /// Whether there is a call among them, and none goes through.
    pub fn all_blocked(&self, calls: impl IntoIterator<Item = Id>) -> bool {
        let mut calls = calls.into_iter().peekable();
        calls.peek().is_some() && calls.all(|call| self.note(call).is_some())
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.all.len()
    }
}

impl Slot {
    fn given(&self) -> &str {
        if self.pieces.is_empty() { &self.whole } else { &self.pieces }
    }

    fn arguments(&self) -> Result<String, Fault> {
        let is_stated = !["", "{}"].contains(&&*self.whole);
        if self.is_contradicted || is_stated && !is_same(self.given(), &self.whole) {
            return Err("the reply gives two versions of its arguments".into());
        }
        match self.given() {
            _ if self.is_cut_off => Err("it is cut off".into()),
            _ if self.name.is_empty() => Err("it has no name".into()),
            text if self.is_text => Ok(Value::from(text).to_string()),
            text if text.trim_ascii().is_empty() => Ok("{}".into()),
            text => match json::parse(text.as_bytes())? {
                Value::Object(_) => Ok(text.into()),
                _ => Err("its arguments are not a JSON object".into()),
            },
        }
    }
}

/// Dialects give arguments as an object, or as a string that spells one.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn is_same(one: &str, other: &str) -> bool {
    let parse = |text: &str| json::parse(if text.is_empty() { b"{}" } else { text.as_bytes() });
    one == other || parse(one).is_ok_and(|one| parse(other) == Ok(one))
}
