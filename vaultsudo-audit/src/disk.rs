//! The chain's files, and ways to make them that survive a crash.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use vaultsudo_common::durable;
pub use vaultsudo_common::durable::sync_name;
use vaultsudo_common::layout::Layout;

use crate::error::{During, Error};

pub fn secret_key(layout: &Layout) -> PathBuf {
    layout.state().join("audit.key")
}

pub fn head_note(layout: &Layout) -> PathBuf {
    layout.state().join("audit.head")
}

/// Where a rotation keeps the new key's first head note until the chain has the record that it names.
pub fn handover(layout: &Layout) -> PathBuf {
    head_note(layout).with_added_extension("next")
}

pub fn lock(layout: &Layout) -> PathBuf {
    layout.state().join("audit.lock")
}

pub fn make_private_folder(path: &Path) -> Result<(), Error> {
    let make = || {
        // The folder above holds the public key, so it is not private.
        DirBuilder::new().recursive(true).mode(0o755).create(parent(path))?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        if fs::metadata(path)?.permissions().mode() & 0o777 != 0o700 {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        sync_name(parent(path))?;
        sync_name(path)
    };
    make().during("make the folder", path)
}

pub fn open_or_create(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options.open(path).and_then(|file| sync_name(path).map(|()| file)).during("open", path)
}

/// After a crash `path` holds all of `bytes`, or is as it was. The caller holds the chain's lock.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Error> {
    // The umask must not hide the public key.
    let set_mode = |file: &File| file.set_permissions(Permissions::from_mode(mode));
    durable::commit(path, bytes, set_mode).during("write", path)
}

/// Durable. Does nothing if there is no `from`.
pub fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    let moved = if_present(fs::rename(from, to));
    moved.and_then(|_| sync_name(to)).and_then(|()| sync_name(from)).during("move", from)
}

/// At most the first `limit` bytes of a file, or None if there is no such file.
pub fn read_small(path: &Path, limit: usize) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::with_capacity(limit);
    let read = File::open(path).and_then(|file| file.take(limit as u64).read_to_end(&mut bytes));
    Ok(if_present(read).during("read", path)?.map(|_| bytes))
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
