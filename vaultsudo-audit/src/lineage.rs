//! Which keys a trusted key has handed over to.

use std::collections::BTreeMap;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;

use crate::Error;
use crate::lines::{Lines, Position};
use crate::seen::Seen;

/// The lines of the records that changed the key, by their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rotations(BTreeMap<u64, Rotation>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rotation {
    old: VerifyingKey,
    new: VerifyingKey,
    line: String,
}

impl Rotations {
    /// All that the chain holds, whether or not it verifies.
    pub fn scan(layout: &Layout) -> Result<Self, Error> {
        let (mut rotations, mut lines) = (Self::default(), Lines::open(layout, Position::START)?);
        while let Some(line) = lines.next()? {
            rotations.add(line.bytes);
            let event = Seen::read(line.bytes).ok().and_then(|seen| seen.event("pruned"));
            if let Some(Event::Pruned { rotations: pruned, .. }) = event {
                rotations.extend(&pruned);
            }
        }
        Ok(rotations)
    }

    pub fn extend(&mut self, lines: &[String]) {
        for line in lines {
            self.add(line.as_bytes());
        }
    }

    /// The key that began a chain that `signer` has signed.
    pub fn first_key(&self, signer: &VerifyingKey) -> VerifyingKey {
        self.0.values().next().map_or(*signer, |rotation| rotation.old)
    }

    /// None, and no change, unless the line is a rotation whose signature holds.
    pub fn add(&mut self, line: &[u8]) -> Option<()> {
        let seen = Seen::read(line).ok()?;
        let (new, old) = (seen.next_key()?, seen.signer()?);
        self.0.insert(seen.seq, Rotation { old, new, line: String::from_utf8_lossy(line).into() });
        Some(())
    }

    /// `trusted`, and then each key that took over from the one before.
    pub fn heirs(&self, trusted: &VerifyingKey) -> Vec<VerifyingKey> {
        let mut keys = vec![*trusted];
        for rotation in self.0.values() {
            if keys.last() == Some(&rotation.old) {
                keys.push(rotation.new);
            }
        }
        keys
    }

    pub fn lines_before(&self, seq: u64) -> Vec<String> {
        self.0.range(..seq).map(|(_, rotation)| rotation.line.clone()).collect()
    }
}
