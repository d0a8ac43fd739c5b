//! Checks a whole chain, and names the first thing that is wrong with it.

use std::cmp::Ordering;
use std::fmt;
use std::path::Path;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::error::{During, Error, Fault};
use crate::head::{BREAK, Head};
use crate::lines::Lines;
use crate::record::{Link, Rejected};
use crate::{disk, key};

const OTHER_HISTORY: Fault = Fault::Changed("it is signed, but belongs to another history");
/// How many times a finding that a live writer could have caused is looked at.
const PASSES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    pub records: u64,
    /// The last record's hash.
    pub head: Digest,
    /// The public key, in hexadecimal.
    pub key: String,
    /// Whether a write that is under way, or that a crash tore, follows the last record.
    pub unfinished: bool,
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, head, key, unfinished } = self;
        let plural = if *records == 1 { "" } else { "s" };
        write!(f, "the chain is intact: {records} record{plural} verified with key {key}")?;
        write!(f, ", ending in hash {head}")?;
        if *unfinished {
            f.write_str(" (an unfinished write follows, and is not part of it)")?;
        }
        Ok(())
    }
}

/// Holds one line in memory at a time, takes no lock and writes nothing.
pub fn verify(layout: &Layout) -> Result<Verified, Error> {
    let key = key::public(layout)?.ok_or_else(|| Error::Missing(layout.public_key()))?;
    let path = disk::segment(layout);
    let mut passes = 0;
    loop {
        passes += 1;
        // The note before the chain, so that a live writer cannot put it ahead of what is read.
        let note = Head::load(layout, &key)?;
        let result = Pass { path: &path, key: &key, note }.run();
        // What the note covers never changes. Past it a writer may have taken back a failed write
        // as it was read, and the note itself may have been read as it was written.
        let settled = match (&result, note) {
            (Err(Error::Broken { line, .. }), Some(note)) => *line <= note.seq,
            (Ok(_), None) => false,
            _ => true,
        };
        if settled || passes == PASSES {
            return match (result?, note) {
                (verified, Some(_)) => Ok(verified),
                (Verified { records, .. }, None) => {
                    Err(Error::NoHead { path: disk::head_note(layout), records })
                }
            };
        }
    }
}

/// One reading of the chain. Up to the first fault, record N is on line N.
struct Pass<'a> {
    path: &'a Path,
    key: &'a VerifyingKey,
    note: Option<Head>,
}

impl Pass<'_> {
    fn run(&self) -> Result<Verified, Error> {
        let key = hex::encode(self.key.as_bytes());
        let mut good = Verified { records: 0, head: Head::EMPTY.hash, key, unfinished: false };
        let lines = disk::if_present(Lines::open(self.path, 0)).during("open", self.path)?;
        let mut is_empty = true;
        if let Some(mut lines) = lines {
            while let Some(line) = lines.next()? {
                is_empty = false;
                let seq = line.number;
                if line.looks_torn() && self.note.is_some_and(|note| seq > note.seq) {
                    good.unfinished = true;
                    break;
                }
                // Short of its newline, a line was cut; unless a byte stands in the newline's place.
                let but_last = &line.bytes[..line.bytes.len().saturating_sub(1)];
                if !line.has_newline && Link::claimed_seq(but_last).is_none() {
                    break;
                }
                let link = Link::check(line.bytes, self.key).map_err(|why| match why {
                    Rejected::Fault(fault) => self.broken(seq, fault),
                    Rejected::Newer => Error::Newer(self.path.into()),
                })?;
                good.head = self.follow(good.head, seq, &link, &mut lines)?;
                good.records = seq;
            }
        }
        let next = good.records + 1;
        match self.note {
            Some(Head { seq: last, .. }) if last >= next && is_empty => {
                Err(self.broken(next, Fault::Deleted { last }))
            }
            Some(Head { seq: last, .. }) if last >= next => {
                Err(self.broken(next, Fault::Cut { last }))
            }
            Some(Head { seq, hash: BREAK, .. }) => Err(self.broken(seq + 1, Fault::Break)),
            _ => Ok(good),
        }
    }

    /// Checks that a genuine record is record `seq` and follows `prev`. Returns its hash.
    fn follow(
        &self,
        prev: Digest,
        seq: u64,
        link: &Link,
        rest: &mut Lines,
    ) -> Result<Digest, Error> {
        let noted = self.note.filter(|note| note.seq == seq && note.hash != BREAK);
        match link.seq.cmp(&seq) {
            Ordering::Less => Err(self.repeated(link.seq, seq, link.seq)),
            Ordering::Greater => Err(self.explain_gap(seq, link.seq, rest)?),
            _ if link.prev == BREAK => Err(self.broken(seq, Fault::Break)),
            _ if link.prev != prev || noted.is_some_and(|note| note.hash != link.hash) => {
                Err(self.broken(seq, OTHER_HISTORY))
            }
            _ => Ok(link.hash),
        }
    }

    /// Record `found` stands where `wanted` should. Only the rest of the chain can tell why.
    fn explain_gap(&self, wanted: u64, found: u64, rest: &mut Lines) -> Result<Error, Error> {
        let (mut wanted_at, mut found_again) = (None, None);
        while let Some(line) = rest.next()? {
            let place = match Link::claimed_seq(line.bytes) {
                Some(seq) if seq == wanted => &mut wanted_at,
                Some(seq) if seq == found => &mut found_again,
                _ => continue,
            };
            if place.is_none() && Link::check(line.bytes, self.key).is_ok() {
                *place = Some(line.number);
            }
        }
        Ok(match (wanted_at, found_again) {
            (None, _) => self.broken(wanted, Fault::Dropped { next: found }),
            (Some(_), Some(also)) => self.repeated(found, wanted, also),
            (Some(to), None) => self.broken(wanted, Fault::Moved { to, found }),
        })
    }

    fn broken(&self, record: u64, fault: Fault) -> Error {
        Error::Broken { record, fault, path: self.path.into(), line: record }
    }

    fn repeated(&self, record: u64, line: u64, also: u64) -> Error {
        Error::Broken { record, fault: Fault::Repeated { also }, path: self.path.into(), line }
    }
}
