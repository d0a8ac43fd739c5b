//! The frame around a body: `{"hash":"…","body":{"v":1,…}}`, with `"key"` and `"sig"` after the
//! hash if it is signed.
//!
//! The hash is of the body's bytes as stored, and the frame has one spelling. So no byte of a line
//! is free to change, and checking one never depends on how a type serialises.

use std::fmt::Write;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::Serialize;
use vaultsudo_common::Digest;

const HASH: &str = r#"{"hash":""#;
const KEY: &str = r#"","key":""#;
const SIGNATURE: &str = r#"","sig":""#;
const BODY: &str = r#"","body":"#;
/// How each body of this version begins.
pub const VERSION: &str = r#"{"v":1,"#;

/// What a signature is for. One made for any purpose is worthless for the others.
#[derive(Clone, Copy)]
pub enum Purpose {
    Manifest,
    Record,
    Head,
    Checkpoint,
}

impl Purpose {
    fn message(self, hash: Digest) -> Vec<u8> {
        let domain: &[u8] = match self {
            Self::Manifest => b"vaultsudo-audit-manifest-v1\0",
            Self::Record => b"vaultsudo-audit-record-v1\0",
            Self::Head => b"vaultsudo-audit-head-v1\0",
            Self::Checkpoint => b"vaultsudo-audit-checkpoint-v1\0",
        };
        [domain, &hash.0].concat()
    }
}

/// A line whose hash matches its body.
pub struct Sealed<'a> {
    pub hash: Digest,
    /// The key and the signature, in hexadecimal and unchecked.
    pub signed: Option<(&'a str, &'a str)>,
    pub body: &'a str,
    frame: &'a str,
}

/// Returns a signed line, without a newline. `fields` must be a struct.
pub fn seal(fields: &impl Serialize, purpose: Purpose, key: &SigningKey) -> String {
    frame(fields, Some((purpose, key))).0
}

/// Returns the line, its hash and its link.
pub fn frame(
    fields: &impl Serialize,
    signer: Option<(Purpose, &SigningKey)>,
) -> (String, Digest, Digest) {
    let json = serde_json::to_string(fields).expect("a body is plain data");
    let body = [VERSION, &to_ascii(json)[1..]].concat();
    let hash = Digest::of(body.as_bytes());
    let mut line = format!("{HASH}{hash}");
    if let Some((purpose, key)) = signer {
        let signature = hex::encode(key.sign(&purpose.message(hash)).to_bytes());
        line.extend([KEY, &hex::encode(key.verifying_key()), SIGNATURE, &signature]);
    }
    line += BODY;
    let link = Digest::of(line.as_bytes());
    line.reserve_exact(body.len() + 1);
    line.extend([&body, "}"]);
    (line, hash, link)
}

/// Only printable ASCII is stored, so a line is safe to `cat` and to copy to the journal.
pub fn to_ascii(json: String) -> String {
    if is_printable(json.as_bytes()) {
        return json;
    }
    let mut ascii = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            ' '..='~' => ascii.push(c),
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                write!(ascii, "\\u{unit:04x}").expect("writing to a String cannot fail");
            }),
        }
    }
    ascii
}

impl<'a> Sealed<'a> {
    pub fn open(line: &'a [u8]) -> Result<Self, &'static str> {
        let sealed = Self::split(line).ok_or("the line does not have the form of a record")?;
        if Digest::of(sealed.body.as_bytes()) != sealed.hash {
            return Err("its content does not match its hash");
        }
        Ok(sealed)
    }

    /// The key that the line names, if its signature holds. Whether to trust it is another matter.
    pub fn signer(&self, purpose: Purpose) -> Option<VerifyingKey> {
        let (key, signature) = self.signed?;
        let (key, signature) = (parse_key(key)?, Signature::from_bytes(&from_hex(signature)?));
        key.verify_strict(&purpose.message(self.hash), &signature).is_ok().then_some(key)
    }

    /// What the next record's `prev` must be. It covers the signature as well as the hash, so the
    /// last signature of a chain vouches for every byte before it.
    pub fn link(&self) -> Digest {
        Digest::of(self.frame.as_bytes())
    }

    pub fn has_known_version(&self) -> bool {
        self.body.starts_with(VERSION)
    }

    fn split(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok().filter(|_| is_printable(line))?;
        let (hash, mut rest) = line.strip_prefix(HASH)?.split_at_checked(64)?;
        let mut signed = None;
        if let Some(more) = rest.strip_prefix(KEY) {
            let (key, more) = more.split_at_checked(64)?;
            let (signature, more) = more.strip_prefix(SIGNATURE)?.split_at_checked(128)?;
            (is_hex(key) && is_hex(signature)).then_some(())?;
            (signed, rest) = (Some((key, signature)), more);
        }
        let rest = rest.strip_prefix(BODY)?;
        let frame = &line[..line.len() - rest.len()];
        Some(Self { hash: Digest(from_hex(hash)?), signed, body: rest.strip_suffix('}')?, frame })
    }
}

pub fn parse_key(digits: &str) -> Option<VerifyingKey> {
    VerifyingKey::from_bytes(&from_hex(digits)?).ok()
}

// These three see every line of a chain. With no early exit, they compile to vector instructions.

fn is_printable(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

/// Lower case only: a second spelling would be a change that nothing catches.
fn is_hex(text: &str) -> bool {
    text.bytes().fold(true, |all, c| all & (c.is_ascii_digit() | matches!(c, b'a'..=b'f')))
}

pub fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let nibble = |at: usize| (text.as_bytes()[at] & 0xf) + 9 * (text.as_bytes()[at] >> 6);
    (text.len() == 2 * N && is_hex(text))
        .then(|| std::array::from_fn(|at| nibble(2 * at) << 4 | nibble(2 * at + 1)))
}
