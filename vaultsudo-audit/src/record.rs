//! One record: how it is made, read back, and checked on its own.

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;
use vaultsudo_common::text::printable;

use crate::error::{During, Error, Fault};
use crate::head::Head;
use crate::lines::Lines;
use crate::seal::{Purpose, Sealed, seal};
use crate::{disk, key};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Counts from 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    pub entry: Entry,
    pub prev: Digest,
    pub hash: Digest,
    /// In hexadecimal.
    pub signature: String,
    line: String,
}

/// Checking a record leaves `E` unread, so it does not depend on which events this version knows.
#[derive(Serialize, Deserialize)]
struct Body<E> {
    seq: u64,
    prev: Digest,
    time: String,
    key: String,
    entry: E,
}

impl Record {
    pub(crate) fn after(head: Head, time: &str, entry: &Entry, signer: &SigningKey) -> Self {
        let key = key::id(&signer.verifying_key());
        let body = Body { seq: head.seq + 1, prev: head.hash, time: time.into(), key, entry };
        let (line, hash, signature) = seal(&body, Purpose::Record, signer);
        let Body { seq, prev, time, .. } = body;
        let signature = hex::encode(signature.to_bytes());
        Self { seq, time, entry: entry.clone(), prev, hash, signature, line }
    }

    /// Checks the line's form and hash. Only [`verify`](crate::verify) checks its signature.
    pub fn parse(line: &str) -> Result<Self, Error> {
        let line = line.strip_suffix('\n').unwrap_or(line);
        Self::decode(line.as_bytes()).map_err(|cause| Error::Unreadable { line: None, cause })
    }

    /// The line as stored, without its newline. It is printable ASCII.
    pub fn line(&self) -> String {
        self.line.clone()
    }

    fn decode(line: &[u8]) -> Result<Self, String> {
        let sealed = Sealed::open(line)?;
        if !sealed.has_known_version() {
            return Err("its format is newer".into());
        }
        let Body { seq, prev, time, entry, .. } =
            serde_json::from_str(sealed.body).map_err(|error| printable(&error.to_string()))?;
        Ok(Self {
            seq,
            time: printable(&time),
            entry,
            prev,
            hash: sealed.hash,
            signature: hex::encode(sealed.signature.to_bytes()),
            line: String::from_utf8_lossy(line).into(),
        })
    }
}

/// The records that the chain holds now, oldest first, with no check of signatures or order.
/// A line that is not a record yields an error, and reading goes on after it.
pub fn read(
    layout: &Layout,
) -> Result<impl Iterator<Item = Result<Record, Error>> + Send + use<>, Error> {
    let path = disk::segment(layout);
    let lines = disk::if_present(Lines::open(&path, 0)).during("open", &path)?;
    let mut lines = Some(lines.ok_or(Error::Missing(path))?);
    Ok(std::iter::from_fn(move || match lines.as_mut()?.next() {
        Ok(Some(line)) if line.has_newline => Some(
            Record::decode(line.bytes)
                .map_err(|cause| Error::Unreadable { line: Some(line.number), cause }),
        ),
        // A line with no newline is still being written.
        Ok(_) => None,
        Err(error) => {
            lines = None;
            Some(Err(error))
        }
    }))
}

/// A genuine record's place in its chain.
pub(crate) struct Link {
    pub seq: u64,
    pub prev: Digest,
    pub hash: Digest,
}

pub(crate) enum Rejected {
    Fault(Fault),
    /// Genuine, but in a format that this version does not know.
    Newer,
}

impl Link {
    pub fn check(line: &[u8], key: &VerifyingKey) -> Result<Self, Rejected> {
        let changed = |how| Rejected::Fault(Fault::Changed(how));
        let sealed = Sealed::open(line).map_err(changed)?;
        let body = serde_json::from_str::<Body<IgnoredAny>>(sealed.body);
        match (sealed.is_signed(Purpose::Record, key), body) {
            (true, _) if !sealed.has_known_version() => Err(Rejected::Newer),
            (true, Ok(Body { seq, prev, .. })) => Ok(Self { seq, prev, hash: sealed.hash }),
            (true, Err(_)) => Err(changed("its body lacks a field")),
            (false, Ok(body)) if body.key != key::id(key) => {
                let named: String = body.key.chars().take(16).collect();
                Err(Rejected::Fault(Fault::OtherKey(printable(&named))))
            }
            (false, _) => Err(changed("its signature is damaged, or was made with another key")),
        }
    }

    /// The number that a line claims. Much cheaper than [`Self::check`].
    pub fn claimed_seq(line: &[u8]) -> Option<u64> {
        Some(serde_json::from_str::<Body<IgnoredAny>>(Sealed::open(line).ok()?.body).ok()?.seq)
    }
}
