//! The key that salts come from. It is in no record and no bundle, so neither lets anyone test a guess.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

const LABEL: &str = "vaultsudo-redaction-key-v1 ";

pub struct Key([u8; 32]);

impl Key {
    pub fn random() -> Self {
        let mut key = [0; 32];
        let filled = retry_on_intr(|| getrandom(&mut key, GetRandomFlags::empty()));
        assert_eq!(filled, Ok(key.len()), "the kernel fills any request of up to 256 bytes");
        Self(key)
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
        let (key, path) = (Self::random(), Self::path(layout));
        let staged = path.with_extension("new");
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
        writeln!(file, "{LABEL}{}", hex::encode(key.0))?;
        file.sync_all()?;
        fs::rename(staged, path)?;
        File::open(layout.state())?.sync_all().map(|()| key)
    }

    /// The input has a fixed length, so no output can be extended into another.
    pub(crate) fn derive(&self, from: Digest) -> Digest {
        Digest::of(&[self.0, from.0].concat())
    }
}
