//! Verifies a bundle, which may come from anyone. Until a trusted key has vouched for its records,
//! they are only hashed.

use std::collections::HashSet;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::Digest;

use super::facts::Facts;
use super::ledger::Ledger;
use super::{HEADER, MANIFEST, MAX_BUNDLE, Manifest, POLICY, Policy};
use crate::lineage::Rotations;
use crate::seal::{Purpose, Sealed, parse_key};
use crate::{Record, Seen};

/// Bounds the signatures that a stranger's manifest can make a verifier check.
const MAX_MANIFEST: usize = 1 << 20;

/// A bundle that verified.
pub struct Bundle<'a> {
    pub manifest: Manifest,
    /// The key that signed it, in hexadecimal.
    pub key: String,
    pub policies: usize,
    /// The answers and outcomes whose question or approval was pruned, or never reached the disk.
    pub unmatched: Vec<u64>,
    /// The records which say that others could not be written.
    pub losses: Vec<u64>,
    lines: &'a [u8],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is over the limit of 256 MiB")]
    TooLarge,
    #[error("it does not begin as a bundle of version 1 does")]
    NoHeader,
    #[error("it does not end in a manifest, so it was cut, or something was added")]
    NoManifest,
    #[error("its manifest was changed: {0}")]
    Manifest(&'static str),
    #[error(
        "it was signed with another key: {0} is not the trusted key, nor its successor. A bundle \
         from before a rotation needs the key of that time"
    )]
    OtherKey(String),
    #[error("line {0} was changed")]
    Changed(usize),
    #[error("records were dropped or added: it holds {found}, and its manifest says {signed}")]
    Count { found: u64, signed: u64 },
    #[error("lines were moved, dropped or replaced: the content does not match its manifest")]
    Content,
    #[error("record {0} {1}")]
    Record(u64, &'static str),
}

/// Reads the text of an `audit.pub`, or the bare digits that `audit verify` prints.
pub fn trusted_key(text: &str) -> Option<VerifyingKey> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let digits = text.strip_prefix("vaultsudo-ed25519-public-v1").unwrap_or(text).trim();
    parse_key(&digits.to_ascii_lowercase())
}

impl<'a> Bundle<'a> {
    pub fn verify(bytes: &'a [u8], trusted: &VerifyingKey) -> Result<Self, Flaw> {
        if bytes.len() > MAX_BUNDLE {
            return Err(Flaw::TooLarge);
        }
        let header = [HEADER, "\n"].concat();
        let rest = bytes.strip_prefix(header.as_bytes()).ok_or(Flaw::NoHeader)?;
        let rest = rest.strip_suffix(b"}\n").ok_or(Flaw::NoManifest)?;
        let (lines, last) = rest.split_at(rest.iter().rposition(is_newline).map_or(0, |at| at + 1));
        let sealed = last.strip_prefix(MANIFEST.as_bytes()).ok_or(Flaw::NoManifest)?;
        let (manifest, key) = open_manifest(sealed, trusted)?;

        let is_signed = Digest::of(&bytes[..header.len() + lines.len()]) == manifest.content;
        let key = hex::encode(key);
        let (unmatched, losses) = Default::default();
        let mut bundle = Self { manifest, key, policies: 0, unmatched, losses, lines };
        if !is_signed {
            return Err(bundle.explain_change());
        }
        bundle.check_records()?;
        Ok(bundle)
    }

    /// In order. An error stands for a record whose event this version does not know.
    pub fn records(&self) -> impl Iterator<Item = Result<Record, String>> {
        let records = self.lines().filter(|(_, line)| !line.starts_with(POLICY.as_bytes()));
        records.map(|(number, line)| {
            Record::decode(line).map_err(|why| format!("line {number}: {why}"))
        })
    }

    /// With their numbers in the file.
    pub(super) fn lines(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        (2..).zip(self.lines.split_inclusive(is_newline).map(|line| &line[..line.len() - 1]))
    }

    /// What is signed must also hang together.
    fn check_records(&mut self) -> Result<(), Flaw> {
        let mut policies: HashSet<_> = self.manifest.lost_policies.iter().copied().collect();
        let (mut ledger, mut previous, mut found) = (Ledger::default(), (0, Digest([0; 32])), 0);
        for (number, line) in self.lines() {
            if line.starts_with(POLICY.as_bytes()) {
                policies.insert(policy_hash(line).ok_or(Flaw::Changed(number))?);
                self.policies += 1;
                continue;
            }
            let seen = Seen::read(line).map_err(|_| Flaw::Changed(number))?;
            let flaw = |what| Flaw::Record(seen.seq, what);
            let (_, facts) = Facts::of(&seen).ok_or(flaw("lacks a field"))?;
            if seen.seq <= previous.0 || seen.seq > self.manifest.last {
                return Err(flaw("is out of order"));
            } else if seen.seq == previous.0 + 1 && seen.prev != previous.1 {
                return Err(flaw("does not link to the record before it"));
            } else if facts.policy().is_some_and(|policy| !policies.contains(&policy)) {
                return Err(flaw("names a policy that is not in the bundle"));
            } else if !ledger.enter(&facts).map_err(flaw)? {
                self.unmatched.push(seen.seq);
            }
            self.losses.extend(facts.lost_since().map(|_| seen.seq));
            (previous, found) = ((seen.seq, seen.sealed.link()), found + 1);
        }
        let signed = self.manifest.records;
        if found == signed { Ok(()) } else { Err(Flaw::Count { found, signed }) }
    }

    fn explain_change(&self) -> Flaw {
        let (mut found, signed) = (0, self.manifest.records);
        for (number, line) in self.lines() {
            if Sealed::open(line).is_ok() {
                found += 1;
            } else if policy_hash(line).is_none() {
                return Flaw::Changed(number);
            }
        }
        if found == signed { Flaw::Content } else { Flaw::Count { found, signed } }
    }
}

fn is_newline(byte: &u8) -> bool {
    *byte == b'\n'
}

fn open_manifest(line: &[u8], trusted: &VerifyingKey) -> Result<(Manifest, VerifyingKey), Flaw> {
    if line.len() > MAX_MANIFEST {
        return Err(Flaw::Manifest("it is over the limit of 1 MiB"));
    }
    let sealed = Sealed::open(line).map_err(Flaw::Manifest)?;
    let signer = sealed.signer(Purpose::Manifest).ok_or(Flaw::Manifest("its signature fails"))?;
    let manifest = serde_json::from_str::<Manifest>(sealed.body).ok();
    let manifest = manifest.filter(|_| sealed.has_known_version());
    let manifest = manifest.ok_or(Flaw::Manifest("it lacks a field, or its version is unknown"))?;
    let mut rotations = Rotations::default();
    for line in &manifest.rotations {
        rotations.add(line.as_bytes()).ok_or(Flaw::Manifest("a rotation in it is not genuine"))?;
    }
    if rotations.heirs(trusted).last() != Some(&signer) {
        return Err(Flaw::OtherKey(hex::encode(signer)));
    }
    Ok((manifest, signer))
}

/// The hash that a policy's line gives, if its text has that hash.
fn policy_hash(line: &[u8]) -> Option<Digest> {
    let Policy { policy, text } = serde_json::from_slice(line).ok()?;
    (Digest::of(text.as_bytes()) == policy).then_some(policy)
}
