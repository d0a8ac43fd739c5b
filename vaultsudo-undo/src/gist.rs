//! `git status` rewrites `.git/index` only to note the files' times. That must not count as a
//! change from outside, or looking at the damage would keep it from being undone.

use std::io::Read;
use std::path::Path;

use crate::inode::open_to_read;

const MAX_BYTES: u64 = 64 << 20;
/// An entry's times, device and inode; its mode; its owner and size; its SHA-1 and flags.
const TIMES: usize = 24;
const MODE: usize = 4;
const OWNER: usize = 12;
const FIXED: usize = 62;
const HAS_MORE_FLAGS: u8 = 0x40;

pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && path.iter().any(|name| name == ".git")
}

/// A checksum of what is staged, if this is an index.
pub fn of(path: &Path) -> Option<u32> {
    let mut bytes = Vec::new();
    let file = is_index(path).then(|| open_to_read(path).ok())??;
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    staged(&bytes)
}

pub fn staged(index: &[u8]) -> Option<u32> {
    let (version, rest) = index.strip_prefix(b"DIRC\0\0\0")?.split_first()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut sum = crc32fast::Hasher::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let mut name = FIXED + if rest.get(FIXED - 2)? & HAS_MORE_FLAGS == 0 { 0 } else { 2 };
        if *version == 4 {
            // How much of the last name to drop.
            name += 1 + rest.get(name..)?.iter().position(|byte| byte & 0x80 == 0)?;
        }
        let end = name + rest.get(name..)?.iter().position(|&byte| byte == 0)?;
        sum.update(&rest[TIMES..TIMES + MODE]);
        sum.update(&rest[TIMES + MODE + OWNER..end]);
        rest = rest.get(if *version == 4 { end + 1 } else { (end + 8) & !7 }..)?;
    }
    Some(sum.finalize())
}
