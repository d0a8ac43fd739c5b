//! A record as a verifier sees it: its place in the chain, with its entry left unread. So verifying
//! is quick, and does not depend on which events this version knows.

use std::time::SystemTime;

use ed25519_dalek::VerifyingKey;
use serde::de::IgnoredAny;
use vaultsudo_common::Digest;
use vaultsudo_common::record::{Entry, Event};

use crate::describe::kind;
use crate::record::Body;
use crate::seal::{Purpose, Sealed, VERSION, from_hex, parse_key};

pub struct Seen<'a> {
    pub seq: u64,
    pub hash: Digest,
    pub(crate) prev: Digest,
    pub(crate) sealed: Sealed<'a>,
    pub(crate) line: &'a [u8],
}

pub(crate) enum Rejected {
    Changed(&'static str),
    /// Signed by this key, but in a format that this version does not know.
    Newer(Box<VerifyingKey>),
}

impl<'a> Seen<'a> {
    /// Checks the line's form and hash, and not its signature.
    pub(crate) fn read(line: &'a [u8]) -> Result<Self, Rejected> {
        let sealed = Sealed::open(line).map_err(Rejected::Changed)?;
        let Some(members) = sealed.body.strip_prefix(VERSION) else {
            let unknown = Rejected::Changed("its version is unknown, or needs a newer VaultSudo");
            let signer = sealed.signer(Purpose::Record);
            return Err(signer.map_or(unknown, |key| Rejected::Newer(key.into())));
        };
        let (seq, prev) = place(members).ok_or(Rejected::Changed("its body lacks a field"))?;
        Ok(Self { seq, hash: sealed.hash, prev, sealed, line })
    }

    /// The event, if its `type` is `wanted`. Quick for a record of any other type.
    pub fn event(&self, wanted: &str) -> Option<Event> {
        let body = Some(self.sealed.body).filter(|body| body.contains(wanted))?;
        let event = serde_json::from_str::<Body<Entry>>(body).ok()?.entry.event;
        (kind(&event).0 == wanted).then_some(event)
    }

    pub(crate) fn time(&self) -> Option<SystemTime> {
        let time = serde_json::from_str::<Body<IgnoredAny>>(self.sealed.body).ok()?.time;
        humantime::parse_rfc3339(&time).ok()
    }

    /// The key that signs from the next record on, if this one changes it.
    pub(crate) fn next_key(&self) -> Option<VerifyingKey> {
        match self.event("key_rotated")? {
            Event::KeyRotated { key } => parse_key(&key),
            _ => None,
        }
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.sealed.signed.is_some()
    }

    pub(crate) fn signer(&self) -> Option<VerifyingKey> {
        self.sealed.signer(Purpose::Record)
    }
}

fn place(members: &str) -> Option<(u64, Digest)> {
    let (seq, rest) = members.strip_prefix(r#""seq":"#)?.split_once(',')?;
    let prev = rest.strip_prefix(r#""prev":""#)?.get(..64)?;
    Some((seq.parse().ok()?, Digest(from_hex(prev)?)))
}
