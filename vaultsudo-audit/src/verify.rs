//! Checks a whole chain, and names the first thing that is wrong with it.

use std::fmt;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::error::Error;
use crate::head::Head;
use crate::lineage::Rotations;
use crate::pass::Pass;
use crate::{Seen, key, segments};

/// How many times a finding that a live writer could have caused is looked at.
const PASSES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    /// The first record's number, which is above 1 after pruning.
    pub first: u64,
    /// How many records there have been, which is the last one's number.
    pub records: u64,
    /// The last record's hash.
    pub head: Digest,
    /// The public key in force, in hexadecimal.
    pub key: String,
    /// Whether a write that is under way, or that a crash tore, follows the last record.
    pub unfinished: bool,
    pub(crate) rotations: Rotations,
    /// The keys whose signatures all the rest hangs on.
    pub(crate) signers: Vec<VerifyingKey>,
}

impl Verified {
    /// Whether the chain would have verified with `key` as the trusted one.
    pub(crate) fn holds_under(&self, key: &VerifyingKey) -> bool {
        let heirs = self.rotations.heirs(key);
        self.signers.iter().all(|signer| heirs.contains(signer))
    }
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, records, head, key, unfinished, .. } = self;
        let count = records + 1 - first;
        let plural = if count == 1 { "" } else { "s" };
        write!(f, "the chain is intact: {count} record{plural} verified with key {key}")?;
        write!(f, ", ending in hash {head}")?;
        if *first > 1 {
            write!(f, " (records {first} to {records}; the earlier ones were pruned)")?;
        }
        if *unfinished {
            f.write_str(" (an unfinished write follows, and is not part of it)")?;
        }
        Ok(())
    }
}

/// Trusts the key in `audit.pub`. Holds one line in memory at a time, takes no lock and writes
/// nothing.
pub fn verify(layout: &Layout) -> Result<Verified, Error> {
    Ok(verify_with(layout, &published_key(layout)?, (), |(), _| {})?.0)
}

pub(crate) fn published_key(layout: &Layout) -> Result<VerifyingKey, Error> {
    key::public(layout)?.ok_or_else(|| Error::Missing(layout.public_key()))
}

/// Shows each record to `see`, in order. Nothing vouches for them until this returns, and it may
/// begin again, so what `see` learns belongs in `state`.
pub fn verify_with<S: Clone>(
    layout: &Layout,
    trusted: &VerifyingKey,
    state: S,
    mut see: impl FnMut(&mut S, &Seen),
) -> Result<(Verified, S), Error> {
    let (mut passes, mut doubt) = (0, u64::MAX);
    loop {
        passes += 1;
        // The note before the chain, so that a live writer cannot put it ahead of what is read.
        let note = Head::load(layout, |_| true)?;
        let first = segments::list(layout)?.first().copied();
        let mut state = state.clone();
        let mut pass = Pass::new(layout, first.unwrap_or(1), note, doubt);
        let error = match pass.run(trusted, &mut |seen| see(&mut state, seen)) {
            Ok(verified) => return Ok((verified, state)),
            Err(error) => error,
        };
        let is_settled = match &error {
            // What the note covers changes only by pruning. Past it, a writer may have taken back
            // a failed write as it was read.
            Error::Broken { record, .. } => {
                pass.skipped().is_none()
                    && note.is_some_and(|(note, _)| *record <= note.seq)
                    && segments::list(layout)?.first().copied() == first
            }
            // The note may have been read as it was written.
            Error::NoHead { .. } => false,
            _ => true,
        };
        if is_settled || passes == PASSES {
            return Err(error);
        }
        // The first bad record may be one whose signature went unchecked.
        doubt = doubt.min(pass.skipped().unwrap_or(doubt));
    }
}
