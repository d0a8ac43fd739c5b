//! Amazon's event streams: two lengths, a checksum, headers, a payload and another checksum.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::Payload;
use crate::{Fault, json};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const STRING: u8 = 7;
/// The event of `invoke`, which wraps one in the model's own dialect.
const CHUNK: &str = "chunk";
const BROKEN: &str = "its event stream is broken";

pub fn length(rest: &[u8]) -> Result<Option<usize>, Fault> {
    let Some(prelude) = rest.get(..PRELUDE) else { return Ok(None) };
    let (total, headers) = (number(&prelude[..4]), number(&prelude[4..8]));
    if !is_intact(prelude) || total < headers.saturating_add(PRELUDE + CHECKSUM) {
        return Err(BROKEN.into());
    }
    Ok(Some(total).filter(|total| *total <= rest.len()))
}

/// An event of `converse` becomes `{"NAME": PAYLOAD}`, as SDKs present it.
pub fn open(raw: &[u8]) -> Result<Option<Payload<'_>>, Fault> {
    let (headers, body) = raw[PRELUDE..raw.len() - CHECKSUM].split_at(number(&raw[4..8]));
    let name = event_type(headers).filter(|_| is_intact(raw)).ok_or(BROKEN)?;
    let text = match name {
        None => return Ok(None),
        Some(CHUNK) => {
            let wrapper = json::parse(body)?;
            let inner = wrapper["bytes"].as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
            inner.ok_or(BROKEN)?
        }
        Some(name) => {
            json::parse(body)?;
            [format!("{{{}:", Value::from(name)).as_bytes(), body, b"}"].concat()
        }
    };
    Ok(Some(Payload { name, text: text.into() }))
}

pub fn seal(name: Option<&str>, value: &Value, text: &[u8]) -> Vec<u8> {
    if name == Some(CHUNK) {
        return event(CHUNK, json!({"bytes": BASE64_STANDARD.encode(text)}).to_string().as_bytes());
    }
    let fields = value.as_object().into_iter().flatten();
    fields.flat_map(|(name, body)| event(name, body.to_string().as_bytes())).collect()
}

pub fn event(name: &str, body: &[u8]) -> Vec<u8> {
    message("event", name, body)
}

pub fn exception(body: &[u8]) -> Vec<u8> {
    message("exception", "modelStreamErrorException", body)
}

fn message(kind: &str, name: &str, body: &[u8]) -> Vec<u8> {
    let header = |(key, value): (&str, &str)| {
        let length = (value.len() as u16).to_be_bytes();
        [&[key.len() as u8], key.as_bytes(), &[STRING], &length, value.as_bytes()].concat()
    };
    let key = format!(":{kind}-type");
    let headers = [(&*key, name), (":content-type", "application/json"), (":message-type", kind)];
    let headers = headers.map(header).concat();
    let lengths = [PRELUDE + headers.len() + body.len() + CHECKSUM, headers.len()];
    let mut message = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    message.extend(checksum(&message));
    message.extend([&headers, body].concat());
    message.extend(checksum(&message));
    message
}

/// `None` if the headers are broken, and `Some(None)` for an error or an exception.
fn event_type(mut headers: &[u8]) -> Option<Option<&str>> {
    let mut found = None;
    while let Some(&length) = headers.split_off_first() {
        let key = headers.split_off(..usize::from(length))?;
        let length = match *headers.split_off_first()? {
            0 | 1 => 0,
            kind @ 2..=5 => 1 << (kind - 2),
            6 | STRING => number(headers.split_off(..2)?),
            8 => 8,
            9 => 16,
            _ => return None,
        };
        let value = headers.split_off(..length)?;
        if key == b":event-type" && found.replace(str::from_utf8(value).ok()?).is_some() {
            return None;
        }
    }
    Some(found)
}

fn is_intact(bytes: &[u8]) -> bool {
    bytes.split_last_chunk().is_some_and(|(covered, sum)| checksum(covered) == *sum)
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}
