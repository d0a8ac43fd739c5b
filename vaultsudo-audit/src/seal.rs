//! The frame around a record or a head note: `{"hash":"…","sig":"…","body":{"v":1,…}}`.
//!
//! The hash is of the body's bytes as stored, and the frame has one spelling. So no byte of a line
//! is free to change, and checking one never depends on how a type serialises.

use std::fmt::Write;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::Serialize;
use vaultsudo_common::Digest;

const HASH: &str = r#"{"hash":""#;
const SIGNATURE: &str = r#"","sig":""#;
const BODY: &str = r#"","body":"#;
/// How each body of this version begins.
const VERSION: &str = r#"{"v":1,"#;

/// What a signature is for. One made for either purpose is worthless for the other.
#[derive(Clone, Copy)]
pub enum Purpose {
    Record,
    Head,
}

impl Purpose {
    fn message(self, hash: Digest) -> Vec<u8> {
        let domain: &[u8] = match self {
            Self::Record => b"vaultsudo-audit-record-v1\0",
            Self::Head => b"vaultsudo-audit-head-v1\0",
        };
        [domain, &hash.0].concat()
    }
}

/// A line whose hash matches its body.
pub struct Sealed<'a> {
    pub hash: Digest,
    pub signature: Signature,
    pub body: &'a str,
}

/// Returns the line, without a newline, and its hash and signature. `fields` must be a struct.
pub fn seal(
    fields: &impl Serialize,
    purpose: Purpose,
    key: &SigningKey,
) -> (String, Digest, Signature) {
    let json = serde_json::to_string(fields).expect("a body is plain data");
    let mut body = String::from(VERSION);
    // Only printable ASCII is stored, so a line is safe to `cat` and to copy to the journal.
    for c in json[1..].chars() {
        match c {
            ' '..='~' => body.push(c),
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                write!(body, "\\u{unit:04x}").expect("writing to a String cannot fail");
            }),
        }
    }
    let hash = Digest::of(body.as_bytes());
    let signature = key.sign(&purpose.message(hash));
    let signed = hex::encode(signature.to_bytes());
    (format!("{HASH}{hash}{SIGNATURE}{signed}{BODY}{body}}}"), hash, signature)
}

impl<'a> Sealed<'a> {
    pub fn open(line: &'a [u8]) -> Result<Self, &'static str> {
        let sealed = Self::split(line).ok_or("the line does not have the form of a record")?;
        if Digest::of(sealed.body.as_bytes()) != sealed.hash {
            return Err("its content does not match its hash");
        }
        Ok(sealed)
    }

    pub fn is_signed(&self, purpose: Purpose, key: &VerifyingKey) -> bool {
        key.verify_strict(&purpose.message(self.hash), &self.signature).is_ok()
    }

    pub fn has_known_version(&self) -> bool {
        self.body.starts_with(VERSION)
    }

    fn split(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let (hash, rest) = take_hex(line.strip_prefix(HASH)?)?;
        let (signature, rest) = take_hex(rest.strip_prefix(SIGNATURE)?)?;
        let body = rest.strip_prefix(BODY)?.strip_suffix('}')?;
        let sealed =
            Self { hash: Digest(hash), signature: Signature::from_bytes(&signature), body };
        body.bytes().all(|byte| matches!(byte, b' '..=b'~')).then_some(sealed)
    }
}

/// Lower case only: a second spelling would be a change that nothing catches.
fn take_hex<const N: usize>(text: &str) -> Option<([u8; N], &str)> {
    let (digits, rest) = text.split_at_checked(2 * N)?;
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    (!digits.bytes().any(|digit| digit.is_ascii_uppercase())).then_some((bytes, rest))
}
