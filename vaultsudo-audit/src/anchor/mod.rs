//! What ties the chain to things that a copy of its folder lacks: a TPM, and checkpoints kept off
//! the host. docs/tpm.md gives the formats and the limits.

mod check;
mod custody;
mod origin;
mod recovery;
mod settings;
mod tally;
mod trail;
mod witness;

use std::path::Path;

pub use check::{Checked, check};
pub use custody::{Custody, Errand, Writer};
pub use recovery::recover;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use settings::Settings;
pub use witness::{Attestation, MAX_CHECKPOINT_FILE, Witness, read_text};

use crate::{Error, disk};

/// How the small files beside the key are stored.
#[derive(Serialize, serde::Deserialize)]
struct Versioned<T> {
    v: u8,
    #[serde(flatten)]
    content: T,
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let Some(json) = disk::read_small(path, 64 << 10)? else { return Ok(None) };
    match serde_json::from_slice(&json) {
        Ok(Versioned { v: 1, content }) => Ok(Some(content)),
        _ => Err(Error::unusable(path, "it is damaged, or from a newer VaultSudo")),
    }
}

fn store(path: &Path, content: &impl Serialize) -> Result<(), Error> {
    let json = serde_json::to_string(&Versioned { v: 1, content }).expect("it is plain data");
    disk::replace(path, (json + "\n").as_bytes(), 0o600)
}
