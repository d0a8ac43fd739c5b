//! From a path to the name that the kernel will see.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya::maps::lpm_trie;
use vaultsudo_common::kernel::lsm::{Key, NAME_BYTES, SessionKey, kind};
use vaultsudo_common::mounts::{Mount, holder};
use vaultsudo_common::session::OWN_MOUNT;

use crate::sys::Plain;

/// The part of a key before its name.
const HEAD_BYTES: usize = size_of::<Key>() - NAME_BYTES;
const MINOR_BITS: u32 = 20;

/// Covers each name of its kind and device that begins with these bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub kind: u32,
    device: u32,
    start: Vec<u8>,
}

impl Entry {
    fn new(kind: u32, device: u32, start: &[u8]) -> Self {
        Self { kind, device, start: start[..start.len().min(NAME_BYTES)].into() }
    }

    /// For each path that begins with these bytes, on whichever file systems are mounted there.
    /// A folder is spelled with a slash at the end.
    pub fn beneath(kind: u32, mounts: &[Mount], start: &[u8]) -> Vec<Self> {
        let end = start.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (folder, head) = start.split_at(end);
        let top = place(mounts, Path::new(OsStr::from_bytes(folder)))
            .map(|(device, name)| Self::new(kind, device, &[&name, head].concat()));
        let inner = mounts.iter().filter(|it| it.point.as_os_str().as_bytes().starts_with(start));
        let inner = inner.filter_map(|mount| place(mounts, &mount.point));
        inner.map(|(device, name)| Self::new(kind, device, &name)).chain(top).collect()
    }

    /// For this path, and nothing in it.
    pub fn file(kind: u32, mounts: &[Mount], path: &Path) -> Option<Self> {
        place(mounts, path).map(|(device, name)| Self::new(kind, device, &name).exactly())
    }

    pub fn abstract_sockets(kind: u32, start: &[u8]) -> Self {
        Self::new(kind, 0, start)
    }

    pub fn program(mounts: &[Mount], path: &Path, inode: u64, size: u64) -> Option<Self> {
        let name = [inode.to_ne_bytes(), size.to_ne_bytes()];
        Some(Self::new(kind::RUN, device(holder(mounts, path)?)?, name.as_flattened()))
    }

    /// Those file systems that could pass for a session's own. None of them has a block device.
    pub fn hosts(mounts: &[Mount]) -> Vec<Self> {
        let is_own = |mount: &Mount| {
            mount.source == Path::new(OWN_MOUNT) && matches!(&*mount.kind, "tmpfs" | "overlay")
        };
        let devices = mounts.iter().filter(|mount| !is_own(mount)).filter_map(device);
        devices
            .filter(|it| it >> MINOR_BITS == 0)
            .map(|it| Self::new(kind::HOST, it, b""))
            .collect()
    }

    /// Covers no longer name.
    pub fn exactly(mut self) -> Self {
        self.start.resize(NAME_BYTES, 0);
        self
    }

    pub fn covers(&self, other: &Self) -> bool {
        (self.kind, self.device) == (other.kind, other.device)
            && other.start.starts_with(&self.start)
    }

    /// Where the name in a report appears among these mounts.
    pub fn path(key: &Key, mounts: &[Mount]) -> Option<std::path::PathBuf> {
        let name = Path::new(OsStr::from_bytes(key.name.split(|&byte| byte == 0).next()?));
        mounts.iter().filter(|mount| device(mount) == Some(key.device)).find_map(|mount| {
            let rest = name.strip_prefix(&mount.root).ok()?;
            Some(mount.point.components().chain(rest.components()).collect())
        })
    }

    pub(super) fn key(&self, session: SessionKey) -> lpm_trie::Key<Plain<Key>> {
        let mut key = Key { session, kind: self.kind, device: self.device, name: [0; NAME_BYTES] };
        key.name[..self.start.len()].copy_from_slice(&self.start);
        lpm_trie::Key::new(8 * (HEAD_BYTES + self.start.len()) as u32, Plain(key))
    }

    pub(super) fn of(key: &lpm_trie::Key<Plain<Key>>) -> Self {
        let Key { kind, device, name, .. } = key.data().0;
        Self::new(kind, device, &name[..key.prefix_len() as usize / 8 - HEAD_BYTES])
    }
}

/// `stat` would give another device on btrfs and overlayfs. The list of mounts gives the kernel's.
fn device(mount: &Mount) -> Option<u32> {
    let (major, minor) = mount.device.split_once(':')?;
    Some(major.parse::<u32>().ok()? << MINOR_BITS | minor.parse::<u32>().ok()?)
}

fn place(mounts: &[Mount], path: &Path) -> Option<(u32, Vec<u8>)> {
    let mount = holder(mounts, path)?;
    let inside = mount.root.join(path.strip_prefix(&mount.point).ok()?).join("");
    Some((device(mount)?, inside.as_os_str().as_bytes().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounts() -> Vec<Mount> {
        vaultsudo_common::mounts::parse(
            b"1 0 8:1 / / rw - ext4 /dev/sda rw\n\
              2 1 0:31 /@home /home rw - btrfs /dev/sdb rw\n\
              3 2 0:40 / /home/sam/shop/target rw - tmpfs tmpfs rw\n",
        )
    }

    #[test]
    fn a_zone_is_named_within_each_file_system_that_it_spans() {
        let zone = |device, start: &str| Entry::new(kind::ZONE, device, start.as_bytes());
        let beneath = |start: &str| Entry::beneath(kind::ZONE, &mounts(), start.as_bytes());
        assert_eq!(beneath("/home/sam/shop/"), [zone(40, "/"), zone(31, "/@home/sam/shop/")]);
        assert_eq!(beneath("/etc/x.json"), [zone(8 << 20 | 1, "/etc/x.json")]);
    }

    #[test]
    fn a_file_covers_neither_its_content_nor_a_longer_name() {
        let file = |path| Entry::file(kind::DELETE, &mounts(), Path::new(path)).unwrap();
        assert!(file("/a").covers(&file("/a")));
        assert!(!file("/a").covers(&file("/a/b")) && !file("/a").covers(&file("/ab")));
        let key = file("/home/sam/x").key([1; 8]);
        assert_eq!(Entry::of(&key), file("/home/sam/x"));
        assert_eq!(Entry::path(&key.data().0, &mounts()), Some("/home/sam/x".into()));
    }
}
