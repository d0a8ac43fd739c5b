//! Finds where to go on writing, from the end of the chain alone.
//!
//! Only a torn write that lies past the head note is ever removed. Any other damage stays where it
//! is, and the next record links to what the note says, so `verify` goes on finding it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ed25519_dalek::VerifyingKey;

use crate::error::{During, Error};
use crate::head::{BREAK, Head};
use crate::lines::{Line, Lines, MAX_LINE};
use crate::record::{Link, Rejected};

/// Ends a line that lost its newline. A newline alone could make the line whole again, unnoticed.
const SCAR: &[u8] = b" (damaged)\n";

pub struct Tail<'a> {
    pub file: &'a File,
    pub path: &'a Path,
    pub key: &'a VerifyingKey,
}

impl Tail<'_> {
    /// Returns the head to build on and the file's length. Both are durable.
    pub fn recover(&self, note: Option<Head>) -> Result<(Head, u64), Error> {
        let found = note.map(|note| self.walk_from(note)).transpose()?.flatten();
        let head = match found {
            Some(head) => head,
            None => self.head_after_damage(note)?,
        };
        // Records that a killed daemon wrote may not be on the disk yet.
        self.file.sync_data().during("sync", self.path)?;
        Ok((head, self.length()?))
    }

    /// Takes in the records that the note had not caught up with, and removes a torn write.
    /// None if the note's own record is not where it says.
    fn walk_from(&self, note: Head) -> Result<Option<Head>, Error> {
        let mut lines = self.lines(note.offset)?;
        if note != Head::EMPTY {
            let first = lines.next()?.map(|line| self.genuine(&line)).transpose()?.flatten();
            if first != Some(note) {
                return Ok(None);
            }
        }
        let mut head = note;
        while let Some(line) = lines.next()? {
            if line.looks_torn() {
                self.file.set_len(line.offset).during("remove a torn write from", self.path)?;
                break;
            }
            head = self.genuine(&line)?.filter(|next| next.seq > head.seq).unwrap_or(head);
        }
        Ok(Some(head))
    }

    fn head_after_damage(&self, note: Option<Head>) -> Result<Head, Error> {
        let seq = self.last_seq()?;
        self.end_last_line()?;
        Ok(match note {
            Some(note) if note.seq >= seq => note,
            _ => Head { seq, hash: BREAK, offset: 0 },
        })
    }

    /// The highest number near the end, so that none is used twice. Zero if there is none.
    fn last_seq(&self) -> Result<u64, Error> {
        let mut highest = 0;
        let mut window = 16 << 10;
        while highest == 0 && window <= 2 * MAX_LINE as u64 {
            let mut lines = self.lines(self.length()?.saturating_sub(window))?;
            while let Some(line) = lines.next()? {
                highest = highest.max(self.genuine(&line)?.map_or(0, |record| record.seq));
            }
            window *= 4;
        }
        Ok(highest)
    }

    fn end_last_line(&self) -> Result<(), Error> {
        let length = self.length()?;
        let mut last = [b'\n'];
        if length > 0 {
            self.file.read_exact_at(&mut last, length - 1).during("read", self.path)?;
        }
        if last != [b'\n'] {
            self.file.write_all_at(SCAR, length).during("append to", self.path)?;
        }
        Ok(())
    }

    fn genuine(&self, line: &Line) -> Result<Option<Head>, Error> {
        match Link::check(line.bytes, self.key) {
            Ok(Link { seq, hash, .. }) => {
                Ok(line.has_newline.then_some(Head { seq, hash, offset: line.offset }))
            }
            Err(Rejected::Fault(_)) => Ok(None),
            Err(Rejected::Newer) => Err(Error::Newer(self.path.into())),
        }
    }

    fn lines(&self, offset: u64) -> Result<Lines, Error> {
        Lines::open(self.path, offset).during("open", self.path)
    }

    fn length(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().during("examine", self.path)?.len())
    }
}
