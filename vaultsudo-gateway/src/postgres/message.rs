//! The messages of PostgreSQL's protocol: a tag, a length that counts itself, and a body.

use bytes::{BufMut, BytesMut};

use crate::sql::fields::{Fields, literal};

pub const HEADER: usize = 5;

/// The tag and the whole size of the message that comes next. A size under [`HEADER`] is invalid.
pub fn header(bytes: &[u8]) -> Option<(u8, usize)> {
    let [tag, length @ ..] = *bytes.first_chunk::<HEADER>()?;
    Some((tag, (u32::from_be_bytes(length) as usize).saturating_add(1)))
}

/// Whether these messages reach a `Sync` with nothing run but this portal.
pub fn ends_pipeline(mut bytes: &[u8], portal: &[u8]) -> bool {
    loop {
        let Some((tag, size)) = header(bytes) else { return false };
        let Some(body) = bytes.get(HEADER..size) else { return false };
        match tag {
            b'S' => return true,
            b'D' | b'H' | b'C' => {}
            b'E' if Fields(body).string() == Some(portal) => {}
            _ => return false,
        }
        bytes = &bytes[size..];
    }
}

pub fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    out.put_u8(tag);
    out.put_u32(4 + parts.iter().map(|part| part.len() as u32).sum::<u32>());
    parts.iter().for_each(|part| out.put_slice(part));
}

/// With the code for "insufficient privilege".
pub fn put_error(out: &mut BytesMut, severity: &str, text: &str) {
    let fields = format!("S{severity}\0V{severity}\0C42501\0M{}\0\0", text.replace('\0', ""));
    put(out, b'E', &[fields.as_bytes()]);
}

/// An error's fields, with its position in the statement moved back by `shift`.
pub fn shifted(body: &[u8], shift: usize) -> Vec<u8> {
    let moved = |field: &[u8]| {
        let position: usize = str::from_utf8(field.strip_prefix(b"P")?).ok()?.parse().ok()?;
        Some(format!("P{}", position.saturating_sub(shift).max(1)).into_bytes())
    };
    let fields = body.split(|&byte| byte == 0).map(|it| moved(it).unwrap_or_else(|| it.into()));
    fields.collect::<Vec<_>>().join(&0)
}

/// The names and values in a start-up packet, after its version.
pub fn settings(bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let (mut fields, mut all) = (Fields(bytes), Vec::new());
    loop {
        match fields.string()? {
            [] => return fields.0.is_empty().then_some(all),
            name => all.push((name, fields.string()?)),
        }
    }
}

/// A line for each parameter. `types` ends a `Parse`, and `bound` follows the names in a `Bind`.
pub fn parameters(types: &[u8], bound: &[u8]) -> Option<Vec<String>> {
    let mut fields = Fields(bound);
    let count = u16::from_be_bytes(fields.array()?);
    let (formats, _) = fields.take(2 * usize::from(count))?.as_chunks::<2>();
    let (types, _) = types.get(2..)?.as_chunks::<4>();
    let count = u16::from_be_bytes(fields.array()?);
    let line = |index: usize| {
        let is_binary = formats.get(index).or(formats.first()) == Some(&[0, 1]);
        let kind = types.get(index).filter(|_| is_binary).map(|oid| u32::from_be_bytes(*oid));
        let value = match usize::try_from(i32::from_be_bytes(fields.array()?)) {
            Ok(length) => fields.take(length).map(|it| number(kind, it).unwrap_or(literal(it)))?,
            Err(_) => "NULL".into(),
        };
        Some(format!("${} = {value}", index + 1))
    };
    (0..usize::from(count)).map(line).collect()
}

/// A binary value of the type with this OID.
fn number(kind: Option<u32>, value: &[u8]) -> Option<String> {
    Some(match kind? {
        16 => (value != [0]).to_string(),
        20 => i64::from_be_bytes(value.try_into().ok()?).to_string(),
        21 => i16::from_be_bytes(value.try_into().ok()?).to_string(),
        23 => i32::from_be_bytes(value.try_into().ok()?).to_string(),
        700 => f32::from_be_bytes(value.try_into().ok()?).to_string(),
        701 => f64::from_be_bytes(value.try_into().ok()?).to_string(),
        _ => return None,
    })
}
