//! One record: how it is made, and read back.

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::record::Entry;
use vaultsudo_common::text::printable;

use crate::error::Error;
use crate::head::Head;
use crate::seal::{Purpose, Sealed, frame};

/// Keeps anyone from guessing a record that they may not see, and checking the guess against the
/// `prev` of one that they may.
pub type Salt = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Counts from 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    pub entry: Entry,
    pub prev: Digest,
    pub hash: Digest,
    /// In hexadecimal. Only the last record of a commit has one.
    pub signature: Option<String>,
    line: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Body<E> {
    seq: u64,
    prev: Digest,
    pub time: String,
    salt: String,
    pub entry: E,
}

impl Record {
    /// Returns the record and its link.
    pub(crate) fn after(
        head: Head,
        (time, salt): (&str, &Salt),
        entry: &Entry,
        signer: Option<&SigningKey>,
    ) -> (Self, Digest) {
        let (seq, prev) = (head.seq + 1, head.link);
        let body = Body { seq, prev, time: time.into(), salt: hex::encode(salt), entry };
        let (line, hash, link) = frame(&body, signer.map(|key| (Purpose::Record, key)));
        let signature = signer.and_then(|_| Some(Sealed::open(line.as_bytes()).ok()?.signed?.1));
        let signature = signature.map(String::from);
        (Self { seq, time: body.time, entry: entry.clone(), prev, hash, signature, line }, link)
    }

    /// Checks the line's form and hash. Only [`verify`](crate::verify) checks signatures.
    pub fn parse(line: &str) -> Result<Self, Error> {
        let line = line.strip_suffix('\n').unwrap_or(line);
        Self::decode(line.as_bytes())
            .map_err(|cause| Error::Unreadable { place: "a line".into(), cause })
    }

    /// The line as stored, without its newline. It is printable ASCII.
    pub fn line(&self) -> String {
        self.line.clone()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.line.as_bytes()
    }

    pub(crate) fn decode(line: &[u8]) -> Result<Self, String> {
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
            signature: sealed.signed.map(|(_, signature)| signature.into()),
            line: String::from_utf8_lossy(line).into(),
        })
    }
}
