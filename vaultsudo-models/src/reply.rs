//! One reply on its way to the client.

use serde_json::Value;

use crate::calls::{Call, Calls, Mark};
use crate::dialects::{Dialect, Kind};
use crate::framing::{Cutter, Frame, Framing, Payload};
use crate::{Fault, Usage, json};

/// The most that a reply's calls and the frames that wait for them may take.
pub const HELD_BYTES: usize = 64 << 20;
const LAST_EVENTS: [&str; 4] =
    ["message_stop", "response.completed", "response.incomplete", "response.failed"];
/// One in so many keep-alives of OpenAI's responses is an event.
const SIGNS_PER_EVENT: u32 = 30;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// These bytes may go to the client.
    Send(Vec<u8>),
    /// Answer with [`Reply::settle`].
    Judge(Call),
    /// Answer with [`Reply::push`] or [`Reply::end`].
    Read,
    Done,
}

#[derive(Default)]
pub struct Reply {
    cutter: Cutter,
    dialect: Option<(Kind, Box<dyn Dialect>)>,
    calls: Calls,
    /// Each frame since the first of a call that has no verdict. Order is kept, so text waits too.
    held: Vec<Held>,
    held_bytes: usize,
    has_blocked: bool,
    /// An event has come on which a client may stop reading.
    has_last_event: bool,
    ready: Vec<u8>,
    fault: Option<Fault>,
    /// Its events have names.
    is_named: bool,
    /// The last byte sent that is not blank.
    last_sent: Option<u8>,
    /// How many keep-alives it has given.
    signs: u32,
    pub usage: Usage,
}

struct Held {
    frame: Frame,
    /// `None` if it is in no dialect.
    marks: Option<Vec<Mark>>,
}

impl Reply {
    pub fn push(&mut self, bytes: &[u8]) {
        self.cutter.push(bytes);
    }

    pub fn end(&mut self) {
        self.cutter.end();
    }

    /// After a fault, nothing that was held is ever sent.
    pub fn step(&mut self) -> Result<Step, Fault> {
        if self.fault.is_none() {
            self.fault = self.advance().err();
        }
        if !self.ready.is_empty() {
            self.last_sent = self.ready.trim_ascii_end().last().copied().or(self.last_sent);
            return Ok(Step::Send(std::mem::take(&mut self.ready)));
        }
        self.fault.clone().map_or(Ok(()), Err)?;
        Ok(match self.calls.are_complete().then(|| self.calls.next()).flatten() {
            Some(call) => Step::Judge(call),
            None if self.cutter.has_ended() => Step::Done,
            None => Step::Read,
        })
    }

    /// Gives the verdict on the call of the last step. A blocked one is replaced by the text of `Err`.
    pub fn settle(&mut self, verdict: Result<(), String>) {
        self.has_blocked |= verdict.is_err();
        // It may follow other text with nothing between.
        self.calls.settle(verdict.err().map(|note| format!("\n{note}\n")));
    }

    /// How much memory it takes.
    pub fn weight(&self) -> usize {
        self.cutter.weight() + self.held_bytes + self.calls.bytes
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether all is sent that a client waits for, with the bytes of the last step.
    pub fn is_over(&self) -> bool {
        self.has_last_event && !self.is_holding()
    }

    /// Bytes that the client skips, and that keep it from timing out.
    pub fn keep_alive(&mut self) -> Vec<u8> {
        self.signs += 1;
        match (self.cutter.framing(), self.dialect.as_ref().map(|it| it.0)) {
            (Framing::Sse, Some(Kind::Anthropic)) => {
                b"event: ping\ndata: {\"type\": \"ping\"}\n\n".into()
            }
            // Codex gives up after five minutes with no event. They are few, since a strict client may
            // not know this one.
            (Framing::Sse, Some(Kind::Responses)) if self.signs.is_multiple_of(SIGNS_PER_EVENT) => {
                b"event: keepalive\ndata: {\"type\": \"keepalive\"}\n\n".into()
            }
            // Its SDK takes a comment for JSON.
            (Framing::Sse, Some(Kind::Gemini)) => b"\n\n".into(),
            (Framing::Sse, _) => b": held by vaultsudo\n\n".into(),
            (Framing::Aws, _) => Framing::idle_aws_event(),
            (Framing::Objects | Framing::Unknown, _) => b" ".into(),
        }
    }

    /// What ends the reply with an error, after all that was sent.
    pub fn failure(&self, reason: &str) -> Vec<u8> {
        self.cutter.framing().failure(reason, self.is_named, self.last_sent)
    }

    /// Reads frames until a verdict or more bytes are needed.
    fn advance(&mut self) -> Result<(), Fault> {
        loop {
            if self.calls.are_judged() {
                self.release()?;
            } else if self.calls.are_complete() {
                return Ok(());
            }
            match self.cutter.cut()? {
                Some(frame) => self.hold(frame)?,
                None if self.cutter.has_ended() && self.is_holding() => self.calls.close_all(),
                None => return Ok(()),
            }
        }
    }

    fn hold(&mut self, frame: Frame) -> Result<(), Fault> {
        let marks = match frame.open()? {
            None => None,
            Some(payload) if *payload.text == *b"[DONE]" => {
                self.has_last_event = true;
                self.calls.close_all();
                None
            }
            Some(payload) if !payload.has_object() => None,
            Some(payload) => {
                self.is_named |= payload.name.is_some();
                let mut event = event(&payload)?;
                json::keep_exact(&mut event, &payload.text, &["input", "args", "arguments"]);
                let marks = self.read(&event)?;
                let has_call = marks.as_ref().is_some_and(|marks| !marks.is_empty());
                if has_call && json::mended(&payload.text).is_some() {
                    return Err("it has half a surrogate pair in or beside a tool call".into());
                }
                marks
            }
        };
        let marked = marks.as_deref().map_or(0, size_of_val);
        self.held_bytes += size_of::<Held>() + frame.raw.len() + marked;
        self.held.push(Held { frame, marks });
        match self.held_bytes + self.calls.bytes {
            ..=HELD_BYTES => Ok(()),
            _ => Err(format!("its tool calls are over the limit of {} MiB", HELD_BYTES >> 20)),
        }
    }

    fn read(&mut self, event: &Value) -> Result<Option<Vec<Mark>>, Fault> {
        self.usage.read(event);
        let is_last = LAST_EVENTS.iter().any(|kind| event["type"] == *kind);
        self.has_last_event |= is_last;
        let Some(kind) = Kind::of(event)? else { return Ok(None) };
        let (known, dialect) = self.dialect.get_or_insert_with(|| (kind, kind.start()));
        if *known != kind {
            return Err("it mixes two dialects".into());
        }
        dialect.read(event, &mut self.calls)?;
        if is_last {
            self.calls.close_all();
        }
        Ok(Some(std::mem::take(&mut self.calls.marks)))
    }

    fn release(&mut self) -> Result<(), Fault> {
        self.held_bytes = 0;
        for Held { frame, marks } in self.held.drain(..) {
            let edit = marks.zip(self.dialect.as_mut()).filter(|_| self.has_blocked);
            let Some((marks, (_, dialect))) = edit else {
                self.ready.extend(frame.raw);
                continue;
            };
            let payload = frame.open()?.expect("it was read before");
            let old = event(&payload)?;
            let new = dialect.rewrite(old.clone(), &marks, &self.calls);
            self.ready.extend(frame.edited(&payload, &old, &new));
        }
        Ok(())
    }
}

/// As in Anthropic's SDKs, an event with no `type` has its name for one.
fn event(payload: &Payload) -> Result<Value, Fault> {
    let mut event = json::parse_mended(&payload.text)?;
    let is_type = |name: &&str| name.contains(['_', '.']);
    if let Some((fields, name)) = event.as_object_mut().zip(payload.name.filter(is_type)) {
        fields.entry("type").or_insert_with(|| name.into());
    }
    Ok(event)
}
