//! Policy files on disk: the administrator's folder, and the copy of the last good ones.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use vaultsudo_common::disk::{Disk, Local, Look};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Release;
use vaultsudo_common::{Bytes, durable};
use vaultsudo_policy::Source;

use crate::{limits, sys};

const VERSION: u32 = 1;
/// Ends the error for a file that is being saved.
pub const UNFINISHED: &str = "still open for writing";
/// NFS, CIFS and SMB2 refuse a lease for reasons of their own.
const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text {
    pub name: String,
    pub content: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct LastGood {
    version: u32,
    pub files: Vec<Text>,
    #[serde(default)]
    pub release: Option<Release>,
}

/// Reads the signers' keys. For the host's daemon, it refuses what anyone but root can change.
pub struct Guarded {
    pub root_only: bool,
}

impl Disk for Guarded {
    fn look(&self, path: &Path, look: Look) -> io::Result<Bytes> {
        if self.root_only && !matches!(look, Look::Link) {
            only_root_writes(&fs::metadata(path)?).map_err(io::Error::other)?;
        }
        Local.look(path, look)
    }
}

pub fn as_sources(files: &[Text]) -> Vec<Source> {
    let source = |file: &Text| Source { name: file.name.clone(), bytes: file.content.0.clone() };
    files.iter().map(source).collect()
}

/// Reads `*.toml` in order of name.
pub fn read(folder: &Path, root_only: bool) -> Result<Vec<Text>> {
    let listing = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut names: Vec<_> = listing
        .with_context(|| folder.display().to_string())?
        .iter()
        .map(|entry| Bytes::from(entry.file_name()))
        .filter(vaultsudo_policy::shelf::is_policy_name)
        .collect();
    names.sort();
    if root_only {
        only_root_leads_to(folder)?;
    }
    let mut room = limits::POLICY_BYTES;
    let read = |name: Bytes| {
        let path = Bytes::from(folder.join(name.as_path()));
        let content = read_file(path.as_path(), root_only, room).with_context(|| path.clone())?;
        room -= content.len() as u64;
        Ok(Text { name: path.to_string(), content: Bytes(content) })
    };
    names.into_iter().map(read).collect()
}

fn read_file(path: &Path, root_only: bool, room: u64) -> Result<Vec<u8>> {
    // Opening a FIFO would otherwise stop the daemon.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let found = file.metadata()?;
    ensure!(found.is_file(), "not a regular file");
    if root_only {
        only_root_writes(&found)?;
    }
    // Half a file can be a good policy that lacks its `never` rules.
    if sys::lease(&file).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        ensure!(REMOTE.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)), UNFINISHED);
    }
    let mut content = Vec::new();
    file.take(room + 1).read_to_end(&mut content)?;
    ensure!(
        content.len() as u64 <= room,
        "the policy files together are over the limit of {} bytes",
        limits::POLICY_BYTES
    );
    Ok(content)
}

/// Checks the path, and each folder above it.
pub fn only_root_leads_to(path: &Path) -> Result<()> {
    path.ancestors().try_for_each(|step| {
        only_root_writes(&fs::metadata(step)?).with_context(|| step.display().to_string())
    })
}

pub fn only_root_writes(found: &Metadata) -> Result<()> {
    ensure!(
        found.uid() == 0 && found.mode() & 0o022 == 0,
        "users other than root can change it. Use `chown root` and `chmod go-w` on it."
    );
    Ok(())
}

fn last_good_path(layout: &Layout) -> PathBuf {
    layout.state().join("last-good-policy.json")
}

pub fn last_good(layout: &Layout) -> Result<Option<LastGood>> {
    let path = last_good_path(layout);
    let read = || {
        let stored: LastGood = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => serde_json::from_slice(&result?)?,
        };
        ensure!(stored.version == VERSION, "version {} is unknown", stored.version);
        Ok(Some(stored))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn keep_as_last_good(
    layout: &Layout,
    files: Vec<Text>,
    release: Option<Release>,
) -> io::Result<()> {
    let file =
        durable::save(&last_good_path(layout), &LastGood { version: VERSION, files, release })?;
    // A launch may be waiting. A copy that a power cut tears first is refused, not half applied.
    std::thread::Builder::new().spawn(move || file.sync_all()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_toml_files_are_read_in_order_of_name() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["b.toml", "a.toml", ".#a.toml", "a.toml~", "README"] {
            fs::write(folder.path().join(name), name).unwrap();
        }
        let files = read(folder.path(), false).unwrap();
        let contents: Vec<_> = files.iter().map(|file| file.content.to_string()).collect();
        assert_eq!(contents, ["a.toml", "b.toml"]);
    }

    #[test]
    fn a_fifo_is_named_and_not_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&folder.path().join("a.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let error = read(folder.path(), false).unwrap_err();
        assert!(format!("{error:#}").ends_with("a.toml: not a regular file"));
    }

    #[test]
    fn the_system_policy_may_not_lie_where_others_write() {
        let folder = tempfile::tempdir().unwrap();
        rustix::fs::chmod(folder.path(), Mode::from_raw_mode(0o775)).unwrap();
        assert!(
            format!("{:#}", read(folder.path(), true).unwrap_err()).contains("other than root")
        );
    }
}
