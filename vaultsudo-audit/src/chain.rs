//! The writer.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use ed25519_dalek::SigningKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;

use crate::error::{During, Error};
use crate::head::Head;
use crate::tail::Tail;
use crate::{MAX_LINE, Record, disk, key};

pub struct Chain {
    layout: Layout,
    key: SigningKey,
    segment: Segment,
    _lock: Lock,
}

impl Chain {
    /// Makes the folders and the key on first use, takes the writer's lock, and removes a torn
    /// write. It reads only the end of the chain, and opens a damaged one without mending it.
    pub fn open(layout: &Layout) -> Result<Self, Error> {
        disk::make_private_folder(&layout.state())?;
        let lock = Lock::take(layout)?;
        let key = key::load_or_create(layout)?;
        let note = Head::load(layout, &key.verifying_key())?;
        let segment = Segment::open(layout, &key, note)?;
        if note.is_none() {
            segment.head.store(layout, &key)?;
        }
        let chain = Self { layout: layout.clone(), key, segment, _lock: lock };
        chain.settle_note();
        Ok(chain)
    }

    /// One write and one `fdatasync`. On success every entry is durable; on failure none is in the
    /// chain, and a later call may succeed.
    pub fn append(&mut self, entries: &[Entry]) -> Result<Vec<Record>, Error> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let path = disk::segment(&self.layout);
        self.segment.take_back().during("remove a failed write from", &path)?;
        // Records written to a file that was deleted or replaced would be lost.
        if !fs::metadata(&path).is_ok_and(|named| self.segment.is(&named)) {
            self.segment = Segment::open(&self.layout, &self.key, Some(self.segment.head))?;
        }

        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let mut head = self.segment.head;
        let mut text = String::new();
        let mut records = Vec::with_capacity(entries.len());
        for entry in entries {
            let record = Record::after(head, &time, entry, &self.key);
            let line = record.line() + "\n";
            if line.len() > MAX_LINE {
                return Err(Error::TooLong(line.len()));
            }
            let offset = self.segment.length + text.len() as u64;
            head = Head { seq: record.seq, hash: record.hash, offset };
            text += &line;
            records.push(record);
        }

        self.segment.commit(text.as_bytes(), head).during("append to", &path)?;
        // Only now, so that the note is never ahead of the disk. One that lags is safe, and the
        // records are in the chain whatever becomes of it, so a failure here is not the caller's.
        let _ = head.update(&self.layout, &self.key);
        Ok(records)
    }

    /// Brings the note up to date on the disk. As in `append`, a failure only leaves it behind.
    fn settle_note(&self) {
        let _ = self.segment.head.update(&self.layout, &self.key).and_then(|note| note.sync_data());
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let _ = self.segment.take_back();
        self.settle_note();
    }
}

/// The file being written, and how much of it is durable.
struct Segment {
    file: File,
    head: Head,
    length: u64,
    /// Whether bytes of a failed write may lie past `length`.
    dirty: bool,
}

impl Segment {
    fn open(layout: &Layout, key: &SigningKey, note: Option<Head>) -> Result<Self, Error> {
        disk::make_private_folder(&layout.audit())?;
        let path = disk::segment(layout);
        let file = disk::open_or_create(&path)?;
        let tail = Tail { file: &file, path: &path, key: &key.verifying_key() };
        let (head, length) = tail.recover(note)?;
        Ok(Self { file, head, length, dirty: false })
    }

    /// Whether `named` is this file, at the length that it was left.
    fn is(&self, named: &fs::Metadata) -> bool {
        self.file.metadata().is_ok_and(|open| {
            (open.dev(), open.ino(), self.length) == (named.dev(), named.ino(), named.len())
        })
    }

    fn commit(&mut self, bytes: &[u8], head: Head) -> std::io::Result<()> {
        let written = self.file.write_all_at(bytes, self.length);
        // A failed sync is not tried again: the kernel may have dropped the pages, and would then
        // report success.
        if let Err(error) = written.and_then(|()| self.file.sync_data()) {
            self.dirty = true;
            // If this fails too, the next append must succeed at it first.
            let _ = self.take_back();
            return Err(error);
        }
        self.length += bytes.len() as u64;
        self.head = head;
        Ok(())
    }

    fn take_back(&mut self) -> std::io::Result<()> {
        if self.dirty {
            // Never longer: zeros in place of a cut tail would misname what happened.
            self.file.set_len(self.length.min(self.file.metadata()?.len()))?;
            self.file.sync_data()?;
            self.dirty = false;
        }
        Ok(())
    }
}

struct Lock(File);

impl Lock {
    fn take(layout: &Layout) -> Result<Self, Error> {
        let path = disk::lock(layout);
        let file = disk::open_or_create(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Busy(layout.audit())),
            Err(TryLockError::Error(error)) => Err(error).during("lock", &path),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child that has yet to exec shares the descriptor.
        let _ = self.0.unlock();
    }
}
