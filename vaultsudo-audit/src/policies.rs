//! The text of each policy that a record names, in a file that is named after its SHA-256.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::disk;
use crate::error::{During, Error};

/// Two sessions with one policy would otherwise share a draft file.
static WRITING: Mutex<()> = Mutex::new(());

pub fn is_kept(layout: &Layout, hash: Digest) -> bool {
    path(layout, hash).exists()
}

pub fn keep(layout: &Layout, text: &str) -> Result<(), Error> {
    let _turn = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    disk::make_private_folder(&folder(layout))?;
    disk::replace(&path(layout, Digest::of(text.as_bytes())), text.as_bytes(), 0o600)
}

/// None if no file holds the text that has this hash.
pub(crate) fn load(layout: &Layout, hash: Digest) -> Result<Option<String>, Error> {
    let path = path(layout, hash);
    let bytes = disk::if_present(fs::read(&path)).during("read", &path)?;
    Ok(bytes.filter(|bytes| Digest::of(bytes) == hash).and_then(|it| String::from_utf8(it).ok()))
}

fn folder(layout: &Layout) -> PathBuf {
    layout.audit().join("policies")
}

fn path(layout: &Layout, hash: Digest) -> PathBuf {
    folder(layout).join(format!("{hash}.json"))
}
