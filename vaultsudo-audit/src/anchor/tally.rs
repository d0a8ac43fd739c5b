//! What the daemon remembers of the TPM's counter, so that it notices a rollback as it starts.
//! Anyone who can write the disk can change it, so verifying never relies on it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use vaultsudo_common::layout::Layout;

use crate::Error;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    pub index: u32,
    /// Stored before the TPM is raised to it, so the TPM is never ahead.
    pub counter: u64,
    pub rolled_back: bool,
}

impl Tally {
    pub fn path(layout: &Layout) -> PathBuf {
        layout.state().join("audit.counter")
    }

    /// A damaged one counts as none: it must not stop the checkpoints.
    pub fn load(layout: &Layout, index: u32) -> Option<Self> {
        super::load::<Self>(&Self::path(layout)).ok()?.filter(|tally| tally.index == index)
    }

    pub fn store(&self, layout: &Layout) -> Result<(), Error> {
        super::store(&Self::path(layout), self)
    }
}
