//! Which key a counter was made for, and where it began. It is sealed, so that someone who can only
//! write the disk can neither lend the counter to another chain nor have it begin anew.

use std::io;
use std::path::PathBuf;

use ed25519_dalek::VerifyingKey;
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tpm::{Counter, Sealed, Tpm};

use super::tally::Tally;
use crate::Error;

/// The NV indices that the TCG leaves to a TPM's owner.
const FIRST_INDEX: u32 = 0x0180_0000;
const INDICES: u32 = 0x0040_0000;

#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// The chain's first sealed key, in hexadecimal.
    pub key: String,
    /// The counter's first value. None if a later copy of the chain had used it already.
    pub counter: Option<u64>,
}

impl Origin {
    pub fn path(layout: &Layout) -> PathBuf {
        layout.state().join("audit.origin")
    }

    /// The counter's place follows from the chain's first key, so that a copy from before the move
    /// to the TPM finds that it has moved already. It is even, which leaves room for [`scaffold`].
    pub fn index(first_key: &VerifyingKey) -> u32 {
        let [.., a, b, c] = Digest::of(first_key.as_bytes()).0;
        FIRST_INDEX + u32::from_be_bytes([0, a, b, c & !1]) % INDICES
    }

    pub fn counter(tpm: &Tpm, first_key: &VerifyingKey) -> Result<Counter, Error> {
        let index = Self::index(first_key);
        Ok(Counter { tpm: tpm.identity().map_err(Error::CannotAnchor)?, index })
    }

    /// None if there is no such file, or it is not even sealed data.
    pub fn load(layout: &Layout, tpm: &Tpm, index: u32) -> io::Result<Option<Self>> {
        let Ok(Some(sealed)) = super::load::<Sealed>(&Self::path(layout)) else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&tpm.unseal(&purpose(index), &sealed)?)?))
    }

    /// For a chain that is not anchored yet: whether a later copy of it has been.
    pub fn is_taken(layout: &Layout, tpm: &Tpm, counter: Counter) -> Result<bool, Error> {
        let is_taken = || {
            let Some(value) = tpm.read(counter)? else { return Ok(false) };
            Ok(tpm.read(scaffold(counter))?.is_none()
                && Self::load(layout, tpm, counter.index)?.and_then(|it| it.counter) != Some(value))
        };
        is_taken().map_err(Error::CannotAnchor)
    }

    /// Makes the counter for a chain that `key` is about to begin or take over.
    pub fn make(
        layout: &Layout,
        tpm: &Tpm,
        counter: Counter,
        key: &VerifyingKey,
    ) -> Result<(), Error> {
        let rolled_back = Self::is_taken(layout, tpm, counter)?;
        if !rolled_back {
            tpm.create(scaffold(counter)).map_err(Error::CannotAnchor)?;
        }
        let value = tpm.create(counter).map_err(Error::CannotAnchor)?;
        let origin = Self { key: hex::encode(key), counter: (!rolled_back).then_some(value) };
        let json = serde_json::to_vec(&origin).expect("it is plain data");
        let sealed = tpm.seal(&purpose(counter.index), &[], &json).map_err(Error::CannotAnchor)?;
        super::store(&Self::path(layout), &sealed)?;
        tpm.delete(scaffold(counter)).map_err(Error::CannotAnchor)?;
        Tally { index: counter.index, counter: value, rolled_back }.store(layout)
    }
}

/// Exists from before the counter is made until its origin is stored. After a crash in between it
/// shows that the counter is unused, which no file could: a file can be forged or put back.
fn scaffold(counter: Counter) -> Counter {
    Counter { index: counter.index + 1, ..counter }
}

fn purpose(index: u32) -> String {
    format!("vaultsudo-audit-origin-v1 {index:#010x}")
}
