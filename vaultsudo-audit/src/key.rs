//! The signing key and its public half. Each file is a label, a space, hexadecimal and a newline.

use std::io;
use std::path::Path;

use ed25519_dalek::{SigningKey, VerifyingKey};
use rustix::rand::{GetRandomFlags, getrandom};
use vaultsudo_common::layout::Layout;
use zeroize::Zeroizing;

use crate::error::{During, Error};
use crate::head::Head;
use crate::{disk, segments};

const SECRET: &str = "vaultsudo-ed25519-secret-v1 ";
const PUBLIC: &str = "vaultsudo-ed25519-public-v1 ";

pub fn public(layout: &Layout) -> Result<Option<VerifyingKey>, Error> {
    let path = layout.public_key();
    let Some(bytes) = read(&path, PUBLIC)? else { return Ok(None) };
    VerifyingKey::from_bytes(&bytes).map(Some).map_err(|_| Error::BadKey(path))
}

/// Makes a key only where there is no trace of an earlier one. The caller holds the chain's lock.
pub fn load_or_create(layout: &Layout) -> Result<SigningKey, Error> {
    let path = disk::secret_key(layout);
    let published = public(layout)?;
    let key = match read(&path, SECRET)? {
        Some(seed) => SigningKey::from_bytes(&seed),
        None if published.is_some() || has_history(layout)? => return Err(Error::MissingKey(path)),
        None => create(layout, &path)?,
    };
    match published {
        None => write(&layout.public_key(), PUBLIC, key.verifying_key().as_bytes(), 0o644)?,
        Some(published) if published == key.verifying_key() => {}
        Some(_) => return Err(Error::WrongKey { public: layout.public_key(), secret: path }),
    }
    Ok(key)
}

fn has_history(layout: &Layout) -> Result<bool, Error> {
    Ok(segments::hold_records(layout)? || Head::claims_records(layout)?)
}

fn create(layout: &Layout, path: &Path) -> Result<SigningKey, Error> {
    let mut seed = Zeroizing::new([0; 32]);
    // A request of up to 256 bytes is never answered in part.
    let filled = rustix::io::retry_on_intr(|| getrandom(&mut seed[..], GetRandomFlags::empty()));
    filled.map_err(io::Error::from).during("get random bytes for", path)?;
    let key = SigningKey::from_bytes(&seed);
    // The note comes first, so that a key with no note is never the work of a crash.
    Head::EMPTY.store(layout, &key)?;
    write(path, SECRET, &seed, 0o600)?;
    Ok(key)
}

fn read(path: &Path, label: &str) -> Result<Option<Zeroizing<[u8; 32]>>, Error> {
    let Some(text) = disk::read_small(path, 256)?.map(Zeroizing::new) else { return Ok(None) };
    let mut bytes = Zeroizing::new([0; 32]);
    text.strip_prefix(label.as_bytes())
        .and_then(|digits| hex::decode_to_slice(digits.trim_ascii_end(), &mut bytes[..]).ok())
        .ok_or_else(|| Error::BadKey(path.into()))?;
    Ok(Some(bytes))
}

fn write(path: &Path, label: &str, bytes: &[u8; 32], mode: u32) -> Result<(), Error> {
    let digits = Zeroizing::new(hex::encode(bytes));
    disk::replace(path, Zeroizing::new([label, &digits, "\n"].concat()).as_bytes(), mode)
}
