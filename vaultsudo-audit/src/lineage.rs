//! Which keys a trusted key has handed over to.

use std::collections::BTreeMap;

use ed25519_dalek::VerifyingKey;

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
