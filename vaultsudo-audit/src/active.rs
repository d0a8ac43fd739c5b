//! The segment being written, and how much of it is durable.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;

use crate::error::{During, Error};
use crate::head::Head;
use crate::lines::Position;
use crate::tail::Tail;
use crate::{disk, segments};

/// A segment that has reached this length or age takes no further commit.
pub const SEGMENT_BYTES: u64 = 16 << 20;
const SEGMENT_AGE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Active {
    file: File,
    path: PathBuf,
    pub head: Head,
    /// Where the next commit goes.
    pub end: Position,
    /// Whether bytes of a failed write may lie past `end`.
    dirty: bool,
    /// Whether the next segment's file may exist, which fixes where this one ends.
    is_closed: bool,
}

impl Active {
    /// `key` is the one that signed the note. Returns the one in force at the end of the chain too.
    pub fn open(
        layout: &Layout,
        key: VerifyingKey,
        note: Option<Head>,
    ) -> Result<(Self, VerifyingKey), Error> {
        disk::make_private_folder(&layout.audit())?;
        let segment = segments::list(layout)?.pop().unwrap_or(note.map_or(0, |note| note.seq) + 1);
        let path = segments::path(layout, segment);
        let file = disk::open_or_create(&path)?;
        let mut tail = Tail { layout, file: &file, path: &path, key };
        let (head, offset) = tail.recover(note)?;
        let (key, end) = (tail.key, Position { segment, offset });
        Ok((Self { file, path, head, end, dirty: false, is_closed: false }, key))
    }

    /// Whether the file is still under its name, at the length that it was left.
    pub fn is_in_place(&self) -> bool {
        let (Ok(open), Ok(named)) = (self.file.metadata(), fs::metadata(&self.path)) else {
            return false;
        };
        (open.dev(), open.ino(), self.end.offset) == (named.dev(), named.ino(), named.len())
    }

    pub fn is_full(&self, now: SystemTime) -> bool {
        let age = self
            .file
            .metadata()
            .and_then(|file| file.created())
            .map(|born| now.duration_since(born));
        self.is_closed
            || self.end.offset >= SEGMENT_BYTES
            || matches!(age, Ok(Ok(age)) if age >= SEGMENT_AGE)
    }

    /// Goes on in a new segment, unless this one holds nothing yet.
    pub fn roll(&mut self, layout: &Layout) -> Result<(), Error> {
        let segment = self.head.seq + 1;
        if segment > self.end.segment {
            self.is_closed = true;
            let path = segments::path(layout, segment);
            let file = disk::open_or_create(&path)?;
            let offset = file.metadata().during("examine", &path)?.len();
            let end = Position { segment, offset };
            *self = Self { file, path, head: self.head, end, dirty: false, is_closed: false };
        }
        Ok(())
    }

    pub fn commit(&mut self, bytes: &[u8], head: Head) -> Result<(), Error> {
        let written = self.file.write_all_at(bytes, self.end.offset);
        // A failed sync is not tried again: the kernel may have dropped the pages, and would then
        // report success.
        if let Err(error) = written.and_then(|()| self.file.sync_data()) {
            self.dirty = true;
            // If this fails too, the next append must succeed at it first.
            let _ = self.take_back();
            return Err(error).during("append to", &self.path);
        }
        self.end.offset += bytes.len() as u64;
        self.head = head;
        Ok(())
    }

    pub fn take_back(&mut self) -> Result<(), Error> {
        let shorten = || -> io::Result<()> {
            // Never longer: zeros in place of a cut tail would misname what happened.
            self.file.set_len(self.end.offset.min(self.file.metadata()?.len()))?;
            self.file.sync_data()
        };
        if self.dirty {
            shorten().during("remove a failed write from", &self.path)?;
            self.dirty = false;
        }
        Ok(())
    }
}
