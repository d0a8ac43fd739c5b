//! The key that salts come from. It is in no record and no bundle, so neither lets anyone test a guess.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use vaultsudo_common::layout::Layout;
use vaultsudo_common::{Digest, durable, random};

const LABEL: &str = "vaultsudo-redaction-key-v1 ";

pub struct Key([u8; 32]);

impl Key {
    pub fn random() -> Self {
        Self(random::bytes())
    }

    pub fn path(layout: &Layout) -> PathBuf {
        layout.state().join("redaction.key")
    }

    pub fn read(layout: &Layout) -> io::Result<Self> {
        let text = fs::read_to_string(Self::path(layout))?;
        let digits = text.trim_start_matches('\u{feff}').trim().strip_prefix(LABEL);
        let key = digits.and_then(|digits| hex::FromHex::from_hex(digits).ok());
        key.map(Self).ok_or(io::Error::new(ErrorKind::InvalidData, "this is no key of version 1"))
    }

    /// Makes one if there is none. The caller must be the layout's only daemon.
    pub fn open(layout: &Layout) -> io::Result<Self> {
        match Self::read(layout) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return found,
        }
        let key = Self::random();
        let text = format!("{LABEL}{}\n", hex::encode(key.0));
        durable::commit(&Self::path(layout), text.as_bytes(), |_| Ok(())).map(|()| key)
    }

    /// The input has a fixed length, so no output can be extended into another.
    pub(crate) fn derive(&self, from: Digest) -> Digest {
        Digest::of(&[self.0, from.0].concat())
    }
}
