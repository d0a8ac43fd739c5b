//! Reads the TOML files of settings. Some hold secrets, so an error quotes no value.

use std::fmt;

use serde::de::DeserializeOwned;

/// How serde begins a complaint that quotes the value.
const QUOTING: [&str; 3] = ["invalid type", "invalid value", "unknown variant"];

#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub cause: String,
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let quotes = QUOTING.iter().any(|start| error.message().starts_with(start));
        let cause = match error.message().rsplit_once(", expected ").filter(|_| quotes) {
            Some((_, wanted)) => format!("expected {wanted}"),
            None => error.message().into(),
        };
        Mistake { line: before.matches('\n').count() + 1, cause }
    })
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

impl std::error::Error for Mistake {}

/// Wraps what `remote = "Self"` derives, so that a word is read in any letter case.
#[macro_export]
macro_rules! in_any_case {
    ($($word:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $word {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let word = <String as serde::Deserialize>::deserialize(from)?.to_lowercase();
                Self::deserialize(serde::de::IntoDeserializer::into_deserializer(word))
            }
        }

        impl serde::Serialize for $word {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, to)
            }
        }
    )*};
}
