//! Server-sent events. A line ends in LF, CR or both, and a blank one ends the event.

use std::borrow::Cow;

use super::Payload;
use crate::Fault;

/// How far the event that has begun was searched for its end.
#[derive(Default)]
pub struct Scan {
    at: usize,
    line_start: usize,
}

impl Scan {
    pub fn length(&mut self, rest: &[u8]) -> Option<usize> {
        loop {
            let Some(found) = rest[self.at..].iter().position(is_line_end) else {
                self.at = rest.len();
                return None;
            };
            self.at += found;
            let is_blank = self.at == self.line_start;
            self.at += match rest[self.at..] {
                [b'\r'] => return None,
                [b'\r', b'\n', ..] => 2,
                _ => 1,
            };
            self.line_start = self.at;
            if is_blank {
                return Some(std::mem::take(self).at);
            }
        }
    }
}

pub fn open(raw: &[u8]) -> Result<Option<Payload<'_>>, Fault> {
    // Gemini puts a late error in bare, and its SDK reads any such text as a reply.
    if raw.starts_with(b"{") {
        return Ok(Some(Payload { name: None, text: raw.into() }));
    }
    let (mut name, mut data) = (None, None::<Cow<[u8]>>);
    for line in raw.split(is_line_end) {
        let mut halves = line.splitn(2, |byte| *byte == b':');
        let (field, value) = (halves.next(), halves.next().unwrap_or_default().trim_ascii());
        match (field, &mut data) {
            (Some(b"data"), Some(text)) => text.to_mut().extend([b"\n", value].concat()),
            (Some(b"data"), None) => data = Some(value.into()),
            (Some(b"event"), _) => name = str::from_utf8(value).ok(),
            (Some(b"" | b"id" | b"retry"), _) => {}
            _ => return Err("it is neither JSON nor a stream of events".into()),
        }
    }
    Ok(data.filter(|text| !text.trim_ascii().is_empty()).map(|text| Payload { name, text }))
}

/// Keeps the `id` of the event that it replaces, by which a client resumes.
pub fn seal(replaced: &[u8], name: Option<&str>, json: &[u8]) -> Vec<u8> {
    let ids = replaced.split(is_line_end).filter(|line| line.starts_with(b"id:"));
    let mut lines: Vec<Vec<u8>> = ids.map(Vec::from).collect();
    let one_line = |text: &[u8]| text.split(is_line_end).collect::<Vec<_>>().concat();
    lines.extend(name.map(|name| [b"event: ", &one_line(name.as_bytes())[..]].concat()));
    lines.push([b"data: ", &one_line(json)[..], b"\n\n"].concat());
    lines.join(&b'\n')
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
