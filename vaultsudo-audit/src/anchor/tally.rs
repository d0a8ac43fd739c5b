//! What the daemon remembers of the TPM's counter, so that it notices a rollback as it starts.
//! Verifying an anchored chain does not rely on it.

use std::path::PathBuf;

use ed25519_dalek::VerifyingKey;
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tpm::{Counter, Tpm};

use crate::Error;

/// The NV indices that the TCG leaves to a TPM's owner.
const FIRST_INDEX: u32 = 0x0180_0000;
const INDICES: u32 = 0x0040_0000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    pub index: u32,
    /// Stored before the TPM is raised to it, so the TPM is never ahead. None until the counter is
    /// made.
    pub counter: Option<u64>,
    pub rolled_back: bool,
}

impl Tally {
    pub fn path(layout: &Layout) -> PathBuf {
        layout.state().join("audit.counter")
    }

    pub fn load(layout: &Layout, index: u32) -> Result<Option<Self>, Error> {
        Ok(super::load::<Self>(&Self::path(layout))?.filter(|tally| tally.index == index))
    }

    pub fn store(&self, layout: &Layout) -> Result<(), Error> {
        super::store(&Self::path(layout), self)
    }

    /// For a chain that is not anchored yet, and that `key` signs. Its counter's place follows from
    /// the key, so that a copy from before the move to the TPM finds that it has moved already.
    pub fn before_anchoring(
        layout: &Layout,
        tpm: &Tpm,
        key: &VerifyingKey,
    ) -> Result<(Counter, Self), Error> {
        let [.., a, b, c] = Digest::of(key.as_bytes()).0;
        let index = FIRST_INDEX + u32::from_be_bytes([0, a, b, c]) % INDICES;
        let counter = Counter { tpm: tpm.identity().map_err(Error::CannotAnchor)?, index };
        let value = tpm.read(counter).map_err(Error::CannotAnchor)?;
        let mut tally = Self::load(layout, index)?.unwrap_or(Self {
            index,
            counter: None,
            rolled_back: value.is_some(),
        });
        tally.rolled_back |= tally.counter.is_some_and(|known| value > Some(known));
        Ok((counter, tally))
    }

    pub fn make_counter(
        mut self,
        layout: &Layout,
        tpm: &Tpm,
        counter: Counter,
    ) -> Result<(), Error> {
        // First, so that after a crash the counter is known to be ours.
        self.store(layout)?;
        self.counter = Some(tpm.create(counter).map_err(Error::CannotAnchor)?);
        self.store(layout)
    }
}
