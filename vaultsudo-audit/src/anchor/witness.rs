//! Checkpoints to keep off the host, and the TPM's quote over one. A live root can sign another
//! history with the same key, but cannot change what has already left the machine.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use ed25519_dalek::VerifyingKey;
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::text::printable;
use vaultsudo_common::tpm::Quote;

use crate::seal::{Purpose, Sealed, seal};
use crate::{Chain, Error, Seen, disk};

/// Years of a host's checkpoints from a central log.
pub const MAX_CHECKPOINT_FILE: usize = 64 << 20;
const MAX_FILE: usize = 1 << 20;

/// A checkpoint whose signature holds.
pub struct Witness {
    pub seq: u64,
    pub head: Digest,
    /// Safe to print.
    pub time: String,
    pub line: String,
    key: VerifyingKey,
}

#[derive(Serialize, Deserialize)]
struct Body {
    seq: u64,
    head: Digest,
    time: String,
}

/// What `audit attest` prints, on one line.
#[derive(Serialize, Deserialize)]
pub struct Attestation {
    pub v: u8,
    pub checkpoint: String,
    #[serde(flatten)]
    pub quote: Quote,
}

impl Chain {
    /// A signed line that says where the chain ends now.
    pub fn witness(&self) -> String {
        let (seq, head) = self.head();
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        seal(&Body { seq, head, time }, Purpose::Checkpoint, &self.key)
    }
}

impl Witness {
    pub fn parse(line: &str) -> Result<Self, &'static str> {
        const FORM: &str = "it is not a checkpoint, or it was changed";
        let sealed = Sealed::open(line.as_bytes()).map_err(|_| FORM)?;
        let key = sealed.signer(Purpose::Checkpoint).ok_or(FORM)?;
        if !sealed.has_known_version() {
            return Err("it is from a newer VaultSudo");
        }
        let Body { seq, head, time } = serde_json::from_str(sealed.body).map_err(|_| FORM)?;
        Ok(Self { seq, head, time: printable(&time), line: line.into(), key })
    }

    /// One to a line. Of those that say the same, as an idle host's do, the earliest is kept.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
        let (mut witnesses, mut places) = (Vec::<Self>::new(), HashMap::new());
        for (number, line) in lines {
            let witness = Self::parse(&carried(line));
            let witness = witness.map_err(|why| format!("line {number}: {why}"))?;
            let claim = (witness.seq, witness.head, witness.key.to_bytes());
            let place = *places.entry(claim).or_insert(witnesses.len());
            match witnesses.get_mut(place) {
                Some(kept) if witness.time < kept.time => *kept = witness,
                Some(_) => {}
                None => witnesses.push(witness),
            }
        }
        if witnesses.is_empty() { Err("it holds no checkpoint".into()) } else { Ok(witnesses) }
    }

    /// None if there is no such file.
    pub fn read_all(path: &Path) -> Result<Option<Vec<Self>>, Error> {
        let parse = |text: String| Self::parse_all(&text).map_err(|it| Error::unusable(path, &it));
        read_up_to(path, MAX_CHECKPOINT_FILE)?.map(parse).transpose()
    }

    /// What the TPM is asked to sign.
    pub fn challenge(&self, nonce: &[u8]) -> Digest {
        let domain: &[u8] = b"vaultsudo-audit-quote-v1\0";
        Digest::of(&[domain, &self.seq.to_be_bytes(), &self.head.0, nonce].concat())
    }

    /// How the record with this checkpoint's number differs, if it does.
    pub(crate) fn dispute(&self, seen: &Seen) -> Option<String> {
        let Self { seq, key, .. } = self;
        let in_force = seen.next_key().or_else(|| seen.signer());
        if in_force.is_some_and(|in_force| in_force != *key) {
            let key = hex::encode(key);
            return Some(format!(
                "record {seq} is signed with a key other than the checkpoint's, {key}. The chain \
                 was replaced, or the checkpoint is for another"
            ));
        }
        (seen.hash != self.head || in_force.is_none()).then(|| self.rewritten())
    }

    pub(crate) fn rewritten(&self) -> String {
        let Self { seq, time, .. } = self;
        format!("record {seq} is not the one that it had at {time}. History was rewritten")
    }

    /// What is wrong with a chain that ends at `last`, before this checkpoint's record.
    pub(crate) fn outruns(&self, last: u64) -> String {
        let Self { seq, time, .. } = self;
        format!(
            "it ends at record {last}, and had {seq} records at {time}. It was rolled back, cut or \
             replaced"
        )
    }
}

/// The checkpoint in an attestation, in an entry of `journalctl -o json`, at the end of a log's
/// line, or on its own.
fn carried(line: &str) -> String {
    #[derive(Deserialize)]
    struct Entry {
        #[serde(rename = "VAULTSUDO_CHECKPOINT")]
        checkpoint: String,
    }
    let entry = || serde_json::from_str(line).ok().map(|entry: Entry| entry.checkpoint);
    let text = || line.rsplit_once("checkpoint ").map_or(line, |(_, rest)| rest).to_owned();
    Attestation::parse(line).map(|it| it.checkpoint).or_else(entry).unwrap_or_else(text)
}

impl Attestation {
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|attestation: &Self| attestation.v == 1)
    }
}

/// A small text file as an editor or a shell saved it: in UTF-8 or UTF-16, with or without a byte
/// order mark. None if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, Error> {
    read_up_to(path, MAX_FILE)
}

fn read_up_to(path: &Path, limit: usize) -> Result<Option<String>, Error> {
    let Some(bytes) = disk::read_small(path, limit + 1)? else { return Ok(None) };
    if bytes.len() > limit {
        return Err(Error::unusable(path, &format!("it is over {} MiB", limit >> 20)));
    }
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into(),
    };
    // Files that were joined have a mark each.
    Ok(Some(text.replace('\u{feff}', "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_in_either_order_gives_the_earliest_of_equal_checkpoints() {
        let key = ed25519_dalek::SigningKey::from_bytes(&[1; 32]);
        let times = ["2026-01-31T09:00:00Z", "2026-01-31T10:00:00Z"];
        let [early, late] = times.map(|time| {
            let body = Body { seq: 7, head: Digest::of(b""), time: time.into() };
            seal(&body, Purpose::Checkpoint, &key)
        });
        for log in [format!("{early}\n{late}"), format!("{late}\n{early}")] {
            let kept = Witness::parse_all(&log).unwrap();
            assert_eq!(Vec::from_iter(kept.iter().map(|it| &it.time)), [times[0]]);
        }
    }
}
