//! Finds where to go on writing, from the end of the chain alone.
//!
//! Only an unfinished commit that lies past the head note is ever removed. Any other damage stays
//! where it is, and the next record links to what the note says, so `verify` goes on finding it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;

use crate::error::{During, Error};
use crate::head::{BREAK, Head};
use crate::lines::{Line, Lines, MAX_LINE, Position};
use crate::seen::{Rejected, Seen};
use crate::segments;

/// Ends a line that lost its newline. A newline alone could make the line whole again, unnoticed.
const SCAR: &[u8] = b" (damaged)\n";

pub struct Tail<'a> {
    pub layout: &'a Layout,
    /// The last segment.
    pub file: &'a File,
    pub path: &'a Path,
    /// The key in force, which a rotation changes.
    pub key: VerifyingKey,
}

/// Whether all from `line` on is a commit that never got its signed last record: one that is being
/// written, or that a crash tore. Only a line past the head note may be judged so.
pub fn is_unfinished(layout: &Layout, line: &Line) -> Result<bool, Error> {
    if !line.in_last_segment {
        return Ok(false);
    }
    let mut rest = line.onwards(layout)?;
    while let Some(line) = rest.next()?.filter(|line| !line.looks_torn()) {
        if !Seen::read(line.bytes).is_ok_and(|seen| !seen.is_signed()) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Tail<'_> {
    /// Returns the head to build on and the file's length. Both are durable.
    pub fn recover(&mut self, note: Option<Head>) -> Result<(Head, u64), Error> {
        let found = note.map(|note| self.walk_from(note)).transpose()?.flatten();
        let head = match found {
            Some(head) => head,
            None => self.head_after_damage(note)?,
        };
        // Records that a killed daemon wrote may not be on the disk yet.
        self.file.sync_data().during("sync", self.path)?;
        Ok((head, self.length()?))
    }

    /// Takes in the commits that the note had not caught up with, and removes an unfinished one.
    /// None if the note's own record is not where it says.
    fn walk_from(&mut self, note: Head) -> Result<Option<Head>, Error> {
        let mut lines = Lines::open(self.layout, note.at)?;
        if note != Head::EMPTY {
            let Some(line) = lines.next()?.filter(|line| line.has_newline) else { return Ok(None) };
            match Seen::read(line.bytes) {
                Ok(seen) if Head::of(&seen, line.start) == note => self.follow(&seen),
                _ => return Ok(None),
            }
        }
        let (mut head, mut in_commit) = (note, false);
        while let Some(line) = lines.next()? {
            if !in_commit && is_unfinished(self.layout, &line)? {
                let removed = self.file.set_len(line.start.offset);
                removed.during("remove a torn write from", self.path)?;
                break;
            }
            in_commit = Seen::read(line.bytes).is_ok_and(|seen| !seen.is_signed());
            if let Some(seen) = self.genuine(&line)?.filter(|seen| seen.seq > head.seq) {
                head = Head::of(&seen, line.start);
                self.follow(&seen);
            }
        }
        Ok(Some(head))
    }

    fn follow(&mut self, seen: &Seen) {
        self.key = seen.next_key().unwrap_or(self.key);
    }

    fn head_after_damage(&self, note: Option<Head>) -> Result<Head, Error> {
        let seq = self.last_seq()?;
        self.end_last_line()?;
        Ok(match note {
            Some(note) if note.seq >= seq => note,
            _ => Head { seq, hash: BREAK, link: BREAK, at: Position::START },
        })
    }

    /// The highest number near the end, so that none is used twice. Zero if there is none.
    fn last_seq(&self) -> Result<u64, Error> {
        let Some(segment) = segments::list(self.layout)?.pop() else { return Ok(0) };
        let mut highest = 0;
        let mut window = 16 << 10;
        while highest == 0 && window <= 2 * MAX_LINE as u64 {
            let offset = self.length()?.saturating_sub(window);
            let mut lines = Lines::open(self.layout, Position { segment, offset })?;
            while let Some(line) = lines.next()? {
                highest = highest.max(self.genuine(&line)?.map_or(0, |seen| seen.seq));
            }
            window *= 4;
        }
        Ok(highest.max(segment - 1))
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

    /// The record, if it ends a commit of the key in force.
    fn genuine<'a>(&self, line: &Line<'a>) -> Result<Option<Seen<'a>>, Error> {
        match Seen::read(line.bytes) {
            Ok(seen) if line.has_newline && seen.signer() == Some(self.key) => Ok(Some(seen)),
            Err(Rejected::Newer(key)) if *key == self.key => Err(Error::Newer(self.path.into())),
            _ => Ok(None),
        }
    }

    fn length(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().during("examine", self.path)?.len())
    }
}
