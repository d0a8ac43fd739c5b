//! The head note: a signed statement, kept apart from the chain, of how far the chain has got.
//! A chain cannot show by itself that its end is missing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::disk;
use crate::error::Error;
use crate::lines::Position;
use crate::seal::{Purpose, Sealed, seal};
use crate::seen::Seen;

/// Stands for the previous link where the daemon could not tell how the chain ended. It goes into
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
    pub link: Digest,
    /// Where that record's line begins, so that opening the chain need not search for it.
    pub at: Position,
}

impl Head {
    pub const EMPTY: Self =
        Self { seq: 0, hash: Digest([0; 32]), link: Digest([0; 32]), at: Position::START };

    pub fn of(seen: &Seen, at: Position) -> Self {
        Self { seq: seen.seq, hash: seen.hash, link: seen.sealed.link(), at }
    }

    /// The later of the copies that a wanted key signed, and that key.
    pub fn load(
        layout: &Layout,
        is_wanted: impl Fn(&VerifyingKey) -> bool,
    ) -> Result<Option<(Self, VerifyingKey)>, Error> {
        Self::read(&disk::head_note(layout), is_wanted)
    }

    /// As [`Self::load`], from any file.
    pub fn read(
        path: &Path,
        is_wanted: impl Fn(&VerifyingKey) -> bool,
    ) -> Result<Option<(Self, VerifyingKey)>, Error> {
        let note = disk::read_small(path, COPIES * BLOCK)?.unwrap_or_default();
        let mut heads = Vec::new();
        for copy in note.chunks(BLOCK).filter_map(|copy| Sealed::open(copy.trim_ascii_end()).ok()) {
            let Some(signer) = copy.signer(Purpose::Head).filter(&is_wanted) else { continue };
            if !copy.has_known_version() {
                return Err(Error::Newer(path.into()));
            }
            heads.extend(serde_json::from_str::<Self>(copy.body).map(|head| (head, signer)));
        }
        Ok(heads.into_iter().max_by_key(|(head, _)| head.seq))
    }

    /// Whether a note, whoever signed it, tells of any record.
    pub fn claims_records(layout: &Layout) -> Result<bool, Error> {
        Ok(Self::load(layout, |_| true)?.is_some_and(|(head, _)| head != Self::EMPTY))
    }

    /// Makes the note anew, durably.
    pub fn store(&self, layout: &Layout, key: &SigningKey) -> Result<(), Error> {
        self.write(&disk::head_note(layout), key)
    }

    /// As [`Self::store`], to any file.
    pub fn write(&self, path: &Path, key: &SigningKey) -> Result<(), Error> {
        disk::replace(path, &self.block(key).repeat(COPIES), 0o600)
    }

    /// Overwrites the note, with no sync and no need for new space. Returns the file.
    pub fn update(&self, layout: &Layout, key: &SigningKey) -> io::Result<File> {
        let file = File::options().write(true).open(disk::head_note(layout))?;
        let block = self.block(key);
        (0..COPIES).try_for_each(|copy| file.write_all_at(&block, (copy * BLOCK) as u64))?;
        Ok(file)
    }

    fn block(&self, key: &SigningKey) -> Vec<u8> {
        let mut block = seal(self, Purpose::Head, key).into_bytes();
        block.resize(BLOCK - 1, b' ');
        block.push(b'\n');
        block
    }
}
