//! The head note: a signed statement, kept apart from the chain, of how far the chain has got.
//! A chain cannot show by itself that its end is missing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::disk;
use crate::error::Error;
use crate::seal::{Purpose, Sealed, seal};

/// Stands for the previous hash where the daemon could not tell how the chain ended. It goes into
/// the next record, so the doubt is signed and stays.
pub const BREAK: Digest = Digest([0xff; 32]);

/// The note is overwritten in place, so it is kept twice, each copy in a disk block of its own:
/// while one is half written, the other is whole.
const COPIES: usize = 2;
const BLOCK: usize = 4096;

/// The last record that is known to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub hash: Digest,
    /// Where that record's line begins, so that opening the chain need not search for it.
    pub offset: u64,
}

impl Head {
    pub const EMPTY: Self = Self { seq: 0, hash: Digest([0; 32]), offset: 0 };

    /// The later of the copies that `key` signed, if there is one.
    pub fn load(layout: &Layout, key: &VerifyingKey) -> Result<Option<Self>, Error> {
        Self::latest(layout, |copy| copy.is_signed(Purpose::Head, key))
    }

    /// Whether a note, whoever signed it, tells of any record.
    pub fn claims_records(layout: &Layout) -> Result<bool, Error> {
        Ok(Self::latest(layout, |_| true)?.is_some_and(|head| head != Self::EMPTY))
    }

    /// Makes the note anew, durably.
    pub fn store(&self, layout: &Layout, key: &SigningKey) -> Result<(), Error> {
        disk::replace(&disk::head_note(layout), &self.block(key).repeat(COPIES), 0o600)
    }

    /// Overwrites the note, with no sync and no need for new space. Returns the file.
    pub fn update(&self, layout: &Layout, key: &SigningKey) -> io::Result<File> {
        let file = File::options().write(true).open(disk::head_note(layout))?;
        let block = self.block(key);
        (0..COPIES).try_for_each(|copy| file.write_all_at(&block, (copy * BLOCK) as u64))?;
        Ok(file)
    }

    fn block(&self, key: &SigningKey) -> Vec<u8> {
        let mut block = seal(self, Purpose::Head, key).0.into_bytes();
        block.resize(BLOCK - 1, b' ');
        block.push(b'\n');
        block
    }

    fn latest(layout: &Layout, trusted: impl Fn(&Sealed) -> bool) -> Result<Option<Self>, Error> {
        let path = disk::head_note(layout);
        let note = disk::read_small(&path, COPIES * BLOCK)?.unwrap_or_default();
        let copies = note.chunks(BLOCK).filter_map(|copy| Sealed::open(copy.trim_ascii_end()).ok());
        let mut heads = Vec::new();
        for copy in copies.filter(trusted) {
            if !copy.has_known_version() {
                return Err(Error::Newer(path));
            }
            heads.extend(serde_json::from_str::<Self>(copy.body));
        }
        Ok(heads.into_iter().max_by_key(|head| head.seq))
    }
}
