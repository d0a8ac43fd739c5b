//! The files of the signing key and its public half. Each is a label, a space and one line.

use std::path::{Path, PathBuf};

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::secret;
use vaultsudo_common::tpm::{Counter, Sealed, Tpm};
use zeroize::Zeroizing;

use crate::error::Error;
use crate::head::Head;
use crate::{disk, segments};

const SECRET: &str = "vaultsudo-ed25519-secret-v1 ";
const SEALED: &str = "vaultsudo-ed25519-sealed-v1 ";
const PUBLIC: &str = "vaultsudo-ed25519-public-v1 ";
const MAX_FILE: usize = 8192;

/// A signing key as it lies on the disk.
pub enum Stored {
    Plain(Zeroizing<[u8; 32]>),
    Sealed(SealedKey),
}

#[derive(Serialize, Deserialize)]
pub struct SealedKey {
    /// The NV index of the chain's counter.
    index: u32,
    #[serde(flatten)]
    pub sealed: Sealed,
}

impl Stored {
    pub fn plain(key: &SigningKey) -> Self {
        Self::Plain(key.to_bytes().into())
    }

    pub fn seal(key: &SigningKey, tpm: &Tpm, index: u32, pcrs: &[u8]) -> Result<Self, Error> {
        let sealed =
            tpm.seal(&purpose(index), pcrs, key.as_bytes()).map_err(Error::CannotAnchor)?;
        let sealed = SealedKey { index, sealed };
        // A key that will not come back must never come into force.
        sealed.unseal(tpm).map_err(Error::CannotAnchor)?;
        Ok(Self::Sealed(sealed))
    }

    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let Some(text) = read(path)? else { return Ok(None) };
        let stored = match text.strip_prefix(SEALED.as_bytes()) {
            Some(json) => serde_json::from_slice(json).ok().map(Self::Sealed),
            None => decode(&text, SECRET).map(Self::Plain),
        };
        stored.map(Some).ok_or_else(|| Error::BadKey(path.into()))
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        match self {
            Self::Plain(seed) => write(path, SECRET, &Zeroizing::new(hex::encode(seed)), 0o600),
            Self::Sealed(key) => {
                write(path, SEALED, &serde_json::to_string(key).expect("it is plain data"), 0o600)
            }
        }
    }

    pub fn open(&self, tpm: Option<&Tpm>) -> Result<SigningKey, Error> {
        match self {
            Self::Plain(seed) => Ok(SigningKey::from_bytes(seed)),
            Self::Sealed(key) => {
                let tpm = tpm.ok_or_else(|| Error::WillNotUnseal("no TPM is in use".into()))?;
                key.unseal(tpm).map_err(|cause| Error::WillNotUnseal(cause.to_string()))
            }
        }
    }

    pub fn into_sealed(self) -> Option<SealedKey> {
        match self {
            Self::Plain(_) => None,
            Self::Sealed(key) => Some(key),
        }
    }
}

impl SealedKey {
    pub fn counter(&self) -> Counter {
        Counter { tpm: self.sealed.tpm, index: self.index }
    }

    fn unseal(&self, tpm: &Tpm) -> std::io::Result<SigningKey> {
        let seed = tpm.unseal(&purpose(self.index), &self.sealed)?;
        SigningKey::try_from(&seed[..]).map_err(std::io::Error::other)
    }
}

/// Names the counter, so that editing the file cannot point the key at another.
fn purpose(index: u32) -> String {
    format!("vaultsudo-audit-key-v1 {index:#010x}")
}

/// Where a rotation keeps the new key until the chain has recorded it.
pub fn next(layout: &Layout) -> PathBuf {
    disk::secret_key(layout).with_added_extension("next")
}

pub fn generate() -> SigningKey {
    SigningKey::from_bytes(&secret::random())
}

pub fn public(layout: &Layout) -> Result<Option<VerifyingKey>, Error> {
    let path = layout.public_key();
    let Some(text) = read(&path)? else { return Ok(None) };
    let key = decode(&text, PUBLIC).and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
    key.map(Some).ok_or(Error::BadKey(path))
}

pub fn publish(layout: &Layout, key: &VerifyingKey) -> Result<(), Error> {
    write(&layout.public_key(), PUBLIC, &hex::encode(key), 0o644)
}

/// Whether there is any trace of a key having been in use.
pub fn has_history(layout: &Layout) -> Result<bool, Error> {
    Ok(public(layout)?.is_some()
        || segments::hold_records(layout)?
        || Head::claims_records(layout)?)
}

fn read(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
    Ok(disk::read_small(path, MAX_FILE)?.map(Zeroizing::new))
}

fn decode(text: &[u8], label: &str) -> Option<Zeroizing<[u8; 32]>> {
    let mut bytes = Zeroizing::new([0; 32]);
    let digits = text.strip_prefix(label.as_bytes())?.trim_ascii_end();
    hex::decode_to_slice(digits, &mut bytes[..]).ok().map(|()| bytes)
}

fn write(path: &Path, label: &str, line: &str, mode: u32) -> Result<(), Error> {
    disk::replace(path, Zeroizing::new([label, line, "\n"].concat()).as_bytes(), mode)
}
