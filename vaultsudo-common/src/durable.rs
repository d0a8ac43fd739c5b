//! Writes a file whole or not at all, in a folder where nobody else writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Outlasts the process's crash, though not a power cut. The file is its owner's alone, unless
/// `finish` changes that before it takes the name.
pub fn replace(
    path: &Path,
    bytes: &[u8],
    finish: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    // One that a crash left may have another owner or mode.
    crate::disk::optional(fs::remove_file(&draft))?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(bytes).and_then(|()| finish(&file));
    let moved = written.and_then(|()| fs::rename(&draft, path));
    moved.map(|()| file).inspect_err(|_| _ = fs::remove_file(&draft))
}

/// As [`replace`], and it outlasts a power cut too.
pub fn commit(
    path: &Path,
    bytes: &[u8],
    finish: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    replace(path, bytes, |file| finish(file).and_then(|()| file.sync_all()))?;
    sync_name(path)
}

/// [`replace`] with JSON.
pub fn save(path: &Path, value: &impl serde::Serialize) -> io::Result<File> {
    replace(path, &serde_json::to_vec(value)?, |_| Ok(()))
}

/// A new name is durable only once its folder is synced.
pub fn sync_name(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_draft_lends_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.json");
        fs::write(folder.path().join("a.json.new"), "left by a crash").unwrap();
        save(&path, &"old").unwrap();
        assert!(commit(&path, b"new", |_| Err(io::ErrorKind::StorageFull.into())).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "\"old\"");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
