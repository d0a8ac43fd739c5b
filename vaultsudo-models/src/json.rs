//! JSON that every reader would take the same way, and edits that leave the rest of its text alone.
//!
//! A reply is only edited, so `serde_json`'s tree serves. A call's arguments are hashed, and are read
//! again by `vaultsudo-tools`, which keeps every digit.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::Fault;

/// A parsed value takes many times the room of its text.
const MAX_VALUES: usize = 1 << 20;

/// Refuses a key that is given twice, since readers differ in which they keep.
pub fn parse(text: &[u8]) -> Result<Value, Fault> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = Strict(&Cell::new(MAX_VALUES)).deserialize(&mut reader);
    let whole = value.and_then(|value| reader.end().map(|()| value));
    whole.map_err(|error| format!("its JSON is broken: {error}"))
}

/// Reads half a surrogate pair as U+FFFD. JavaScript leaves one wherever it cuts a text short.
pub fn parse_mended(text: &[u8]) -> Result<Value, Fault> {
    parse(text).or_else(|fault| parse(&mended(text).ok_or(fault)?))
}

/// `None` if it has no half of a surrogate pair.
pub(crate) fn mended(text: &[u8]) -> Option<Vec<u8>> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut at, mut mended) = (0, None);
    while let Some(found) = text.iter().skip(at).position(|byte| *byte == b'\\') {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.get_or_insert_with(|| text.to_vec())[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// The text of `new`, in which all that is unchanged from `old` has the bytes that it had in `text`.
pub fn edited(text: &[u8], old: &Value, new: &Value) -> Vec<u8> {
    let fresh = |value: &Value| value.to_string().into_bytes();
    let (brackets, members): (_, Vec<_>) = match (old, new) {
        _ if old == new => return text.into(),
        (Value::Object(old), Value::Object(new)) => {
            let member = |key: &[u8], value: Vec<u8>| [key, b":", &value].concat();
            let texts = children(text);
            let kept = texts.as_chunks().0.iter().filter_map(|&[key, value]| {
                let name: String = serde_json::from_slice(key).ok()?;
                Some(member(key, edited(value, old.get(&name)?, new.get(&name)?)))
            });
            let added = new.iter().filter(|(name, _)| !old.contains_key(*name));
            let added = added.map(|(name, it)| member(&fresh(&name.as_str().into()), fresh(it)));
            (b"{}", kept.chain(added).collect())
        }
        (Value::Array(old), Value::Array(new)) => {
            let all: Vec<_> = old.iter().zip(children(text)).collect();
            let mut olds = all.iter().copied();
            let member = |item| match old.len() == new.len() {
                true => olds.next().map(|own| {
                    // It may have moved.
                    let same = [&own].into_iter().chain(&all).find(|(old, _)| *old == item);
                    let (old, text) = same.copied().unwrap_or(own);
                    edited(text, old, item)
                }),
                false => olds.find(|(old, _)| *old == item).map(|(_, text)| text.into()),
            };
            let kept: Vec<_> = new.iter().map(member).collect();
            let or_fresh = |(kept, item): (Option<_>, _)| kept.unwrap_or_else(|| fresh(item));
            (b"[]", kept.into_iter().zip(new).map(or_fresh).collect())
        }
        _ => return fresh(new),
    };
    [&brackets[..1], &members.join(&b','), &brackets[1..]].concat()
}

/// Makes each object under one of `keys` a string of its own text, if parsing may have rounded a number
/// in it.
pub(crate) fn keep_exact(value: &mut Value, text: &[u8], keys: &[&str]) {
    match value {
        _ if !has_fraction(value) => {}
        Value::Array(list) => {
            list.iter_mut()
                .zip(children(text))
                .for_each(|(item, text)| keep_exact(item, text, keys));
        }
        Value::Object(fields) => {
            for &[key, text] in children(text).as_chunks().0 {
                let key: String = serde_json::from_slice(key).unwrap_or_default();
                match fields.get_mut(&key) {
                    Some(field @ Value::Object(_)) if keys.contains(&&*key) => {
                        *field = String::from_utf8_lossy(text).into();
                    }
                    field => field.into_iter().for_each(|field| keep_exact(field, text, keys)),
                }
            }
        }
        _ => {}
    }
}

fn has_fraction(value: &Value) -> bool {
    match value {
        Value::Array(list) => list.iter().any(has_fraction),
        Value::Object(fields) => fields.values().any(has_fraction),
        other => other.is_f64(),
    }
}

/// The texts of a sound array's items, or of an object's keys and values in turn.
fn children(text: &[u8]) -> Vec<&[u8]> {
    let (mut rest, mut found) = (text.trim_ascii_start(), Vec::new());
    // Each follows one bracket, comma or colon.
    while let Some(next) = rest.get(1..).map(<[u8]>::trim_ascii_start) {
        let mut values = serde_json::Deserializer::from_slice(next).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { break };
        let (child, after) = next.split_at(values.byte_offset());
        found.push(child);
        rest = after.trim_ascii_start();
    }
    found
}

/// A list's items. Anything else has none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut(list: Option<&mut Value>) -> &mut [Value] {
    list.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Holds how many more values there is room for.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        let full = || Error::custom(format!("it has over {MAX_VALUES} values"));
        self.0.set(self.0.get().checked_sub(1).ok_or_else(full)?);
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = fields.next_key()? {
            if object.insert(key, fields.next_value_seed(self)?).is_some() {
                return Err(Error::custom("a key is given twice"));
            }
        }
        Ok(object.into())
    }
}
