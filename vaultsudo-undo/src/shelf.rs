//! The contents that a record holds, and the quota on them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstatvfs, linkat, openat, unlinkat};

use crate::fact::{Blob, Time};
use crate::inode::{self, Inode, Spot, Stat};
use crate::journal::{Field, Writer};
use crate::store::{KEPT, Record, SPARE};

/// Copies leave a twentieth of the disk free, or this much: the chain may be on it.
const RESERVE: u64 = 1 << 30;
/// The other records are added up again whenever this one has grown by such a part of the quota.
const RECOUNTS: u64 = 64;

pub struct Shelf {
    pub record: Record,
    pub folder: File,
    device: u64,
    next: u64,
    /// What the other records took, and what this one did then.
    counted: Option<(u64, u64)>,
    /// An undo must keep what it takes away, whatever the quota.
    pub is_unbounded: bool,
}

impl Blob {
    /// Within its record.
    pub fn path(&self) -> PathBuf {
        format!("{}/{:x}", if self.is_spare { SPARE } else { KEPT }, self.number).into()
    }

    pub fn is_sound(&self, folder: &File) -> bool {
        Stat::at(folder, self.path())
            .is_ok_and(|it| (it.stamp.size, it.stamp.modified) == (self.size, self.modified))
    }

    pub fn open(&self, folder: &File) -> io::Result<File> {
        let path = self.path();
        let fd = inode::pin_at(folder, path.as_os_str().as_encoded_bytes())?;
        let spot = Spot::file(fd.as_fd(), &path, Stat::of(&fd)?);
        Ok(spot.open()?.reopen(OFlags::RDONLY)?)
    }
}

impl Shelf {
    pub fn open(record: Record) -> io::Result<Self> {
        let folder = File::open(&record.folder)?;
        let (device, next) = (Stat::of(&folder)?.id.device, Time::now().as_nanos());
        Ok(Self { record, folder, device, next, counted: None, is_unbounded: false })
    }

    pub fn is_beside(&self, file: &Stat) -> bool {
        file.id.device == self.device
    }

    /// Finds room for the file, and names it.
    pub fn allot(&mut self, journal: &mut Writer, file: &Stat, is_spare: bool) -> io::Result<Blob> {
        self.make_room(journal, file.cost, is_spare)?;
        self.next += 1;
        let (size, modified) = (file.stamp.size, file.stamp.modified);
        Ok(Blob { number: self.next, is_spare, is_linked: true, size, modified, cost: file.cost })
    }

    /// Goes by path, since only the host's view has the file and the store on one mount.
    pub fn link(&self, journal: &mut Writer, path: &Path, file: &Inode, blob: &Blob) -> bool {
        if linkat(CWD, path, &self.folder, blob.path(), AtFlags::empty()).is_err() {
            return false;
        }
        charge(journal, blob, true);
        let is_that_file = Stat::of(&file.file).is_ok_and(|it| it.links == 2);
        if !is_that_file {
            self.discard(journal, blob);
        }
        is_that_file
    }

    pub fn copy(&mut self, journal: &mut Writer, file: &Inode, is_spare: bool) -> io::Result<Blob> {
        let blob = self.allot(journal, &file.stat, is_spare)?;
        self.check_disk(blob.cost)?;
        let reopened = (!file.is_readable).then(|| file.reopen(OFlags::RDONLY)).transpose()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let copy = File::from(openat(&self.folder, blob.path(), flags, Mode::RUSR | Mode::WUSR)?);
        charge(journal, &blob, true);
        inode::copy(reopened.as_ref().unwrap_or(&file.file), &copy, || journal.beat())
            .inspect_err(|_| self.discard(journal, &blob))?;
        let stamp = Stat::of(&copy)?.stamp;
        Ok(Blob { is_linked: false, size: stamp.size, modified: stamp.modified, ..blob })
    }

    pub fn discard(&self, journal: &mut Writer, blob: &Blob) {
        if unlinkat(&self.folder, blob.path(), AtFlags::empty()).is_ok() {
            charge(journal, blob, false);
        }
    }

    fn check_disk(&self, cost: u64) -> io::Result<()> {
        let disk = fstatvfs(&self.folder)?;
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        // A file system with no limit has no size.
        match all == 0 || free >= cost.saturating_add(RESERVE.min(all / 20)) {
            true => Ok(()),
            false => Err(io::Error::new(ErrorKind::StorageFull, "the store's disk is full")),
        }
    }

    /// Gives up only what has expired and what can be rebuilt, so that no session can push out
    /// what matters.
    pub fn make_room(&mut self, journal: &mut Writer, cost: u64, is_spare: bool) -> io::Result<()> {
        if self.is_unbounded && !is_spare || self.has_room(journal, cost) {
            return Ok(());
        }
        if !is_spare && cost <= self.record.about.quota {
            self.record.store().expire(Duration::from_secs(self.record.about.keep_seconds));
            let mut oldest_first = self.others().into_iter().rev();
            self.counted = None;
            while !self.has_room(journal, cost) {
                let has_spare = |it: &Record| it.header().get(Field::Spare) > 0 && !it.is_in_use();
                let Some(other) = oldest_first.find(has_spare) else { break };
                if let Ok(lock) = other.lock() {
                    clear_spare(&other);
                    let _ = lock.write_all_at(&[0; 8], Field::Spare.offset() as u64);
                }
                self.counted = None;
            }
            if !self.has_room(journal, cost) {
                clear_spare(&self.record);
                journal.set(Field::Spare, 0);
            }
        }
        match self.has_room(journal, cost) {
            true => Ok(()),
            false => Err(io::Error::new(ErrorKind::QuotaExceeded, "the store's quota is used up")),
        }
    }

    fn has_room(&mut self, journal: &Writer, cost: u64) -> bool {
        let (own, quota) = (journal.header().used(), self.record.about.quota);
        let others = match self.counted {
            Some((others, then)) if own.saturating_sub(then) <= quota / RECOUNTS => others,
            _ => {
                let others = self.others().iter().map(Record::size).fold(0, u64::saturating_add);
                self.counted.insert((others, own)).0
            }
        };
        others.saturating_add(own).saturating_add(cost) <= quota
    }

    fn others(&self) -> Vec<Record> {
        let mut all = self.record.store().records().unwrap_or_default();
        all.retain(|it| it.folder != self.record.folder);
        all
    }
}

fn clear_spare(record: &Record) {
    for blob in fs::read_dir(record.folder.join(SPARE)).into_iter().flatten().flatten() {
        let _ = fs::remove_file(blob.path());
    }
}

pub fn charge(journal: &mut Writer, blob: &Blob, is_added: bool) {
    let field = if blob.is_spare { Field::Spare } else { Field::Kept };
    let used = journal.header().get(field);
    let change = if is_added { u64::saturating_add } else { u64::saturating_sub };
    journal.set(field, change(used, blob.cost));
}
