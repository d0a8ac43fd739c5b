//! Cuts a body into frames of at most one JSON text each. A body's first bytes tell its framing, since
//! clients do not go by its `Content-Type`.

mod aws;
mod objects;
mod sse;

use std::borrow::Cow;

use serde_json::Value;

use crate::{Fault, json};

/// The most that one event, or a reply that is not streamed, may take.
pub const FRAME_BYTES: usize = 32 << 20;
const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// Only blanks have come.
    #[default]
    Unknown,
    /// Server-sent events.
    Sse,
    /// One object, or several in an array or on lines.
    Objects,
    /// `application/vnd.amazon.eventstream`
    Aws,
}

pub struct Frame {
    framing: Framing,
    pub raw: Vec<u8>,
}

/// What a frame carries.
pub struct Payload<'a> {
    /// That of its event.
    pub name: Option<&'a str>,
    pub text: Cow<'a, [u8]>,
}

#[derive(Default)]
pub struct Cutter {
    framing: Framing,
    buffer: Vec<u8>,
    /// Where the next frame starts in `buffer`.
    start: usize,
    lines: sse::Scan,
    objects: objects::Scan,
    has_ended: bool,
}

impl Cutter {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// How much memory it takes.
    pub fn weight(&self) -> usize {
        self.buffer.capacity()
    }

    /// `None` until more is pushed.
    pub fn cut(&mut self) -> Result<Option<Frame>, Fault> {
        let rest = &self.buffer[self.start..];
        let Some(first) = rest.first() else { return Ok(None) };
        if self.framing == Framing::Unknown && *first != BOM[0] && !first.is_ascii_whitespace() {
            self.framing = match first {
                b'{' | b'[' => Framing::Objects,
                // The top byte of a length.
                0 | 1 => Framing::Aws,
                _ => Framing::Sse,
            };
        }
        let length = match self.framing {
            Framing::Unknown if rest.starts_with(BOM) => Some(BOM.len()),
            Framing::Unknown if BOM.starts_with(rest) => None,
            Framing::Unknown if *first == BOM[0] => return Err("it is not text".into()),
            Framing::Unknown => Some(rest.len() - rest.trim_ascii_start().len()),
            // Some clients take a last event that lacks its blank line.
            Framing::Sse => self.lines.length(rest).or(self.has_ended.then_some(rest.len())),
            Framing::Objects => self.objects.length(rest)?,
            Framing::Aws => aws::length(rest)?,
        };
        match length {
            _ if length.unwrap_or(rest.len()) > FRAME_BYTES => {
                Err(format!("one part of it is over the limit of {} MiB", FRAME_BYTES >> 20))
            }
            None if self.has_ended => Err("it ends in the middle".into()),
            None => Ok(None),
            Some(length) => {
                self.start += length;
                Ok(Some(Frame { framing: self.framing, raw: rest[..length].into() }))
            }
        }
    }
}

impl Payload<'_> {
    /// Otherwise it is a heartbeat, an address or the like, in which no client finds a message.
    pub fn has_object(&self) -> bool {
        self.text.contains(&b'{')
    }
}

impl Frame {
    pub fn open(&self) -> Result<Option<Payload<'_>>, Fault> {
        match self.framing {
            Framing::Sse => sse::open(&self.raw),
            Framing::Aws => aws::open(&self.raw),
            Framing::Objects if self.raw.starts_with(b"{") => {
                Ok(Some(Payload { name: None, text: self.raw[..].into() }))
            }
            Framing::Objects | Framing::Unknown => Ok(None),
        }
    }

    /// The frames that carry `new` in place of `old`, which is what this one carries.
    pub fn edited(&self, payload: &Payload, old: &Value, new: &[Value]) -> Vec<u8> {
        if matches!(new, [only] if only == old) {
            return self.raw.clone();
        }
        let seal = |event: &Value| {
            let text = json::edited(&payload.text, old, event);
            match self.framing {
                Framing::Sse => {
                    let name = payload.name.map(|name| event["type"].as_str().unwrap_or(name));
                    sse::seal(&self.raw, name, &text)
                }
                Framing::Aws => aws::seal(payload.name, event, &text),
                Framing::Objects | Framing::Unknown => text,
            }
        };
        let frames: Vec<_> = new.iter().map(seal).collect();
        match self.framing {
            // Its commas stay.
            Framing::Objects if frames.is_empty() => b"{}".into(),
            Framing::Objects => frames.join(&b','),
            _ => frames.concat(),
        }
    }
}

impl Framing {
    /// What ends a body with an error. `last` is the last byte sent that is not blank.
    pub fn failure(self, reason: &str, is_named: bool, last: Option<u8>) -> Vec<u8> {
        let reason = Value::from(reason);
        // Each SDK finds the fields that it looks for. Gemini's wants `error` first.
        let error = format!(r#"{{"type":"api_error","code":502,"message":{reason}}}"#);
        let text = format!(r#"{{"error":{error},"type":"error","message":{reason}}}"#);
        match (self, last) {
            (Self::Sse, _) => sse::seal(b"", is_named.then_some("error"), text.as_bytes()),
            (Self::Aws, _) => aws::exception(text.as_bytes()),
            (_, Some(b'[' | b',')) => format!("{text}]").into(),
            (_, Some(b'}')) => format!(",{text}]").into(),
            _ => text.into(),
        }
    }

    /// What carries one more JSON text.
    pub fn carrying(self, text: String) -> Vec<u8> {
        if self == Self::Sse { sse::seal(b"", None, text.as_bytes()) } else { text.into() }
    }

    /// An event that no client knows, which each skips.
    pub(crate) fn idle_aws_event() -> Vec<u8> {
        aws::event("keepAlive", b"{}")
    }
}
