//! The writer.

use std::fs::{self, File, TryLockError};
use std::time::SystemTime;

use ed25519_dalek::{SigningKey, VerifyingKey};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Entry, Event};

use crate::active::Active;
use crate::anchor::Custody;
use crate::error::{During, Error};
use crate::head::Head;
use crate::lines::Position;
use crate::record::Salt;
use crate::{MAX_LINE, Record, disk};

pub struct Chain {
    pub(crate) layout: Layout,
    pub(crate) key: SigningKey,
    active: Active,
    _lock: Lock,
}

impl Chain {
    /// Makes the folders and the key on first use, takes the writer's lock, and removes a torn
    /// write. It reads only the end of the chain, and opens a damaged one without mending it.
    pub fn open(layout: &Layout) -> Result<Self, Error> {
        Ok(Custody::open(layout)?.0)
    }

    /// `keys` runs under the lock. It gives the current key and, if a rotation was under way, the
    /// next one. [`Self::key`] then says which of them is in force.
    pub fn open_with(
        layout: &Layout,
        keys: impl FnOnce(&Layout) -> Result<(SigningKey, Option<SigningKey>), Error>,
    ) -> Result<Self, Error> {
        disk::make_private_folder(&layout.state())?;
        let lock = Lock::take(layout)?;
        let (current, next) = keys(layout)?;
        let keys = Vec::from_iter(std::iter::once(current).chain(next));
        let held = |public: &VerifyingKey| keys.iter().find(|key| key.verifying_key() == *public);
        let note = Head::load(layout, |signer| held(signer).is_some())?;
        let signer = note.map_or(keys[0].verifying_key(), |(_, signer)| signer);
        let (mut active, in_force) = Active::open(layout, signer, note.map(|(head, _)| head))?;
        let key = held(&in_force).ok_or_else(|| Error::MissingKey(disk::secret_key(layout)))?;
        let handover = disk::handover(layout);
        if in_force != signer {
            // Anyone can write a rotation to a key, so a key goes on only from a head that it signed.
            let accepted = Head::read(&handover, |key| *key == in_force)?;
            let (accepted, _) = accepted.ok_or_else(|| Error::NotHandedOver(layout.audit()))?;
            (active, _) = Active::open(layout, in_force, Some(accepted))?;
        }
        if note.is_none() || in_force != signer {
            active.head.store(layout, key)?;
        }
        // Left there, it would be an old note with which to cut the tail.
        disk::if_present(fs::remove_file(&handover)).during("remove", &handover)?;
        let chain = Self { layout: layout.clone(), key: key.clone(), active, _lock: lock };
        // As in `append`, a failure only leaves the note behind.
        let _ = chain.settle_note();
        Ok(chain)
    }

    pub fn key(&self) -> VerifyingKey {
        self.key.verifying_key()
    }

    /// The last record's number and hash.
    pub fn head(&self) -> (u64, Digest) {
        (self.active.head.seq, self.active.head.hash)
    }

    /// One commit: one signature, one write and one `fdatasync`. On success every entry is durable;
    /// on failure none is in the chain, and a later call may succeed.
    pub fn append(&mut self, entries: &[Entry]) -> Result<Vec<Record>, Error> {
        self.append_at(entries, SystemTime::now())
    }

    /// As [`Self::append`], by the caller's clock.
    pub fn append_at(&mut self, entries: &[Entry], now: SystemTime) -> Result<Vec<Record>, Error> {
        self.commit(entries, now, None)
    }

    /// The `heir` of a rotation signs the new head before it is written.
    fn commit(
        &mut self,
        entries: &[Entry],
        now: SystemTime,
        heir: Option<&SigningKey>,
    ) -> Result<Vec<Record>, Error> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        self.mend()?;
        if self.active.is_full(now) {
            self.active.roll(&self.layout)?;
        }

        let time = humantime::format_rfc3339_micros(now).to_string();
        let salts = salts(entries.len());
        let (mut head, end) = (self.active.head, self.active.end);
        let mut text = Vec::new();
        let mut records = Vec::with_capacity(entries.len());
        for (entry, salt) in entries.iter().zip(&salts) {
            let signer = (records.len() + 1 == entries.len()).then_some(&self.key);
            let (record, link) = Record::after(head, (&time, salt), entry, signer);
            if record.bytes().len() >= MAX_LINE {
                return Err(Error::TooLong(record.bytes().len() + 1));
            }
            let at = Position { offset: end.offset + text.len() as u64, ..end };
            head = Head { seq: record.seq, hash: record.hash, link, at };
            text.extend_from_slice(record.bytes());
            text.push(b'\n');
            records.push(record);
        }

        if let Some(heir) = heir {
            head.write(&disk::handover(&self.layout), heir)?;
        }
        self.active.commit(&text, head)?;
        // Only now, so that the note is never ahead of the disk. One that lags is safe, and the
        // records are in the chain whatever becomes of it, so a failure here is not the caller's.
        let _ = head.update(&self.layout, &self.key);
        Ok(records)
    }

    /// Records, under the old key, that `new` signs from here on. The caller has stored `new`, and
    /// keeps both keys if this fails: the record may be in the chain all the same.
    pub fn rotate(&mut self, new: SigningKey) -> Result<Record, Error> {
        let event = Event::KeyRotated { key: hex::encode(new.verifying_key()) };
        let entry = Entry { session: None, uid: None, event };
        let record = self.commit(&[entry], SystemTime::now(), Some(&new))?.remove(0);
        self.key = new;
        disk::rename(&disk::handover(&self.layout), &disk::head_note(&self.layout))?;
        Ok(record)
    }

    /// Makes the next commit the first of a segment.
    pub fn begin_segment(&mut self) -> Result<(), Error> {
        self.mend()?;
        self.active.roll(&self.layout)
    }

    /// Commits an event that belongs to no session.
    pub(crate) fn note(&mut self, event: Event) -> Result<Record, Error> {
        Ok(self.append(&[Entry { session: None, uid: None, event }])?.remove(0))
    }

    /// Brings the note up to date on the disk.
    pub(crate) fn settle_note(&self) -> Result<(), Error> {
        let settled = self.active.head.update(&self.layout, &self.key);
        settled.and_then(|note| note.sync_data()).during("write", &disk::head_note(&self.layout))
    }

    fn mend(&mut self) -> Result<(), Error> {
        self.active.take_back()?;
        // Records written to a file that was deleted or replaced would be lost.
        if !self.active.is_in_place() {
            self.active = Active::open(&self.layout, self.key(), Some(self.active.head))?.0;
        }
        Ok(())
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let _ = self.active.take_back();
        let _ = self.settle_note();
    }
}

fn salts(count: usize) -> Vec<Salt> {
    let mut salts = vec![Salt::default(); count];
    vaultsudo_common::random::fill(salts.as_flattened_mut());
    salts
}

pub(crate) struct Lock(File);

impl Lock {
    pub(crate) fn take(layout: &Layout) -> Result<Self, Error> {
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
