//! The one spelling of a JSON value that is hashed.

use serde::Serialize;

/// RFC 8785. Fails for what JSON cannot hold, such as NaN.
pub fn canonical(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json_canonicalizer::to_vec(value)
}
