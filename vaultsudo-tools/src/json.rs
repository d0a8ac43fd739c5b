//! JSON that has one meaning for every reader. `serde_json` rounds long numbers and keeps the last
//! of two equal keys, so two calls could share a hash, or show other text than what runs.

use std::collections::BTreeMap;

use crate::Error;

pub const MAX_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;
/// Bounds the memory that a text takes once parsed.
const MAX_VALUES: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Json {
    Null,
    Bool(bool),
    /// As it was written.
    Number(String),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_BYTES {
            return Err(Error(format!("the JSON is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            Error(format!("the JSON is not UTF-8, at byte {}", error.valid_up_to()))
        })?;
        let mut reader = Reader { rest: text.trim_start_matches('\u{feff}'), values: 0 };
        let json = reader.value(0).and_then(|json| match reader.peek() {
            None => Ok(json),
            Some(_) => Err("more follows the value".into()),
        });
        let at = text.len() - reader.rest.len();
        json.map_err(|cause| Error(format!("cannot read the JSON at byte {at}: {cause}")))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Object(members) = self { members.get(key) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Empty unless it is a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// With keys in order, no spaces, one spelling for each string, and numbers as written.
    pub fn canonical(&self) -> String {
        let mut out = String::new();
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut String) {
        let comma = |at: usize| if at == 0 { "" } else { "," };
        match self {
            Self::Null => *out += "null",
            Self::Bool(value) => *out += if *value { "true" } else { "false" },
            Self::Number(text) => *out += text,
            Self::Text(text) => *out += &quote(text),
            Self::List(items) => {
                out.push('[');
                for (at, item) in items.iter().enumerate() {
                    *out += comma(at);
                    item.write(out);
                }
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (at, (key, value)) in members.iter().enumerate() {
                    out.extend([comma(at), &quote(key), ":"]);
                    value.write(out);
                }
                out.push('}');
            }
        }
    }
}

pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("any text can be written")
}

struct Reader<'a> {
    rest: &'a str,
    values: usize,
}

impl Reader<'_> {
    fn value(&mut self, depth: usize) -> Result<Json, String> {
        self.values += 1;
        if depth > MAX_DEPTH {
            return Err(format!("it is nested over the limit of {MAX_DEPTH} levels"));
        } else if self.values > MAX_VALUES {
            return Err(format!("it has over the limit of {MAX_VALUES} values"));
        }
        Ok(if self.take("{") {
            let mut members = BTreeMap::new();
            while self.has_more(members.is_empty(), "}")? {
                let key = self.string()?;
                if members.contains_key(&key) {
                    return Err(format!("the key {} comes twice", quote(&format!("{key:.40}"))));
                } else if !self.take(":") {
                    return Err("a `:` must follow a key".into());
                }
                members.insert(key, self.value(depth + 1)?);
            }
            Json::Object(members)
        } else if self.take("[") {
            let mut items = Vec::new();
            while self.has_more(items.is_empty(), "]")? {
                items.push(self.value(depth + 1)?);
            }
            Json::List(items)
        } else if self.take("null") {
            Json::Null
        } else if self.take("true") {
            Json::Bool(true)
        } else if self.take("false") {
            Json::Bool(false)
        } else if self.peek() == Some(b'"') {
            Json::Text(self.string()?)
        } else {
            Json::Number(self.number()?)
        })
    }

    fn has_more(&mut self, is_first: bool, end: &str) -> Result<bool, String> {
        match () {
            () if self.take(end) => Ok(false),
            () if is_first || self.take(",") => Ok(true),
            () => Err(format!("a `,` or a `{end}` is missing")),
        }
    }

    fn string(&mut self) -> Result<String, String> {
        if self.peek() != Some(b'"') {
            return Err("a key must be in double quotes".into());
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).ok_or(
            "this string has no end, or holds a control character, a bad escape or half a \
             surrogate pair",
        )?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(text)
    }

    fn number(&mut self) -> Result<String, String> {
        let is_part = |c: char| c.is_ascii_digit() || "+-.eE".contains(c);
        let (text, rest) =
            self.rest.split_at(self.rest.find(|c| !is_part(c)).unwrap_or(self.rest.len()));
        // Skipping a number checks its form and not its range.
        if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
            return Err("a value is missing or misspelt".into());
        }
        self.rest = rest;
        Ok(text.into())
    }

    fn take(&mut self, word: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(word).map(|rest| self.rest = rest).is_some()
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n']);
        self.rest.bytes().next()
    }
}
