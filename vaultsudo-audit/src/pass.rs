//! One reading of the chain.
//!
//! A signature covers every byte before it, earlier signatures included, so the last one decides.
//! The others only narrow a fault down, and are checked now and then, or where there is doubt.

use std::cmp::Ordering;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;

use crate::error::{Error, Fault};
use crate::head::{BREAK, Head};
use crate::lineage::Rotations;
use crate::lines::{Line, Lines, Position};
use crate::seen::{Rejected, Seen};
use crate::tail::is_unfinished;
use crate::{Verified, disk, segments};

/// How many records may pass between two signatures that are checked.
const STRIDE: u64 = 1024;

const OUT_OF_LINE: Fault =
    Fault::Changed("it does not link to the record before it, so one of them was rewritten");
const BAD_SIGNATURE: Fault =
    Fault::Changed("its signature fails, so it or a record of its commit was rewritten");
const OTHER_HISTORY: Fault = Fault::Changed("it is not the record that the head note names");
const MISNAMED: Fault = Fault::Changed("its segment has another record's number for a name");

pub struct Pass<'a> {
    layout: &'a Layout,
    note: Option<(Head, VerifyingKey)>,
    /// From this record on, every signature is checked.
    doubt: u64,
    first: u64,
    /// The last record that was in order.
    head: Head,
    /// The key in force, and its digits. The first signature says which it is at the start.
    key: Option<(VerifyingKey, String)>,
    /// The last record whose signature was checked, and its signer.
    vouched: Option<(u64, VerifyingKey)>,
    /// The first signed record since then.
    skipped: Option<u64>,
    /// Whether `head` lacks a signature, as its commit goes on.
    in_commit: bool,
    rotations: Rotations,
    /// The records before this one may be missing.
    pruned: u64,
    /// Whether the record with the note's number is another than the note names.
    strays: bool,
}

impl<'a> Pass<'a> {
    pub fn new(
        layout: &'a Layout,
        first: u64,
        note: Option<(Head, VerifyingKey)>,
        doubt: u64,
    ) -> Self {
        Self {
            layout,
            note,
            doubt,
            first,
            head: Head { seq: first - 1, ..Head::EMPTY },
            key: None,
            vouched: None,
            skipped: None,
            in_commit: false,
            rotations: Rotations::default(),
            pruned: 1,
            strays: false,
        }
    }

    /// The first signature that nothing has vouched for.
    pub fn skipped(&self) -> Option<u64> {
        self.skipped
    }

    pub fn run(
        &mut self,
        trusted: &VerifyingKey,
        see: &mut dyn FnMut(&Seen),
    ) -> Result<Verified, Error> {
        let mut lines = Lines::open(self.layout, Position::START)?;
        let (mut is_empty, mut unfinished) = (true, false);
        while let Some(line) = lines.next()? {
            is_empty = false;
            let seq = self.head.seq + 1;
            let is_past_note = self.note.is_some_and(|(note, _)| seq > note.seq);
            if is_past_note && !self.in_commit && is_unfinished(self.layout, &line)? {
                unfinished = true;
                break;
            }
            if was_cut(&line) {
                break;
            }
            let place = (line.start.segment, line.number);
            let seen = Seen::read(line.bytes).map_err(|why| match why {
                Rejected::Changed(how) => self.broken(seq, Fault::Changed(how), place),
                Rejected::Newer(_) => Error::Newer(segments::path(self.layout, place.0)),
            })?;
            let (record, fault) = match seen.seq.cmp(&seq) {
                Ordering::Less => (seen.seq, Fault::Repeated { also: seq }),
                Ordering::Greater => explain_gap(seq, seen.seq, &mut lines)?,
                Ordering::Equal => match self.take(&seen, &line) {
                    Ok(()) => {
                        see(&seen);
                        continue;
                    }
                    Err(fault) => (seq, fault),
                },
            };
            return Err(self.broken(record, fault, place));
        }
        self.conclude(trusted, is_empty)?;
        let key = self.key.take().map_or(hex::encode(trusted), |(_, digits)| digits);
        let (first, rotations) = (self.first, std::mem::take(&mut self.rotations));
        let Head { seq: records, hash: head, .. } = self.head;
        let (noted, last) = (self.note.map(|(_, key)| key), self.last_signer());
        let signers = noted.into_iter().chain(last).collect();
        Ok(Verified { first, records, head, key, unfinished, rotations, signers })
    }

    /// Checks a record that has the right number, and makes it the head.
    fn take(&mut self, seen: &Seen, line: &Line) -> Result<(), Fault> {
        let follows_pruning = seen.seq == self.first && self.first > 1;
        let next_key = seen.next_key();
        if !line.has_newline {
            return Err(Fault::Changed("its line does not end"));
        } else if seen.prev == BREAK {
            return Err(Fault::Break);
        } else if seen.prev != self.head.link && !follows_pruning {
            return Err(OUT_OF_LINE);
        } else if line.number == 1 && line.start.segment != seen.seq {
            return Err(MISNAMED);
        } else if seen.is_signed() || next_key.is_some() {
            self.check_signature(seen, next_key.is_some())?;
        }

        if let Some(key) = next_key {
            self.key = Some((key, hex::encode(key)));
            self.rotations.add(seen.line);
        }
        if let Some(Event::Pruned { first, rotations, .. }) = seen.event("pruned") {
            self.pruned = self.pruned.max(first);
            self.rotations.extend(&rotations);
        }
        (self.head, self.in_commit) = (Head::of(seen, line.start), !seen.is_signed());
        if let Some((note, _)) = self.note.filter(|(note, _)| note.seq == seen.seq) {
            self.strays = note.link != BREAK && note.link != self.head.link;
        }
        Ok(())
    }

    fn check_signature(&mut self, seen: &Seen, changes_key: bool) -> Result<(), Fault> {
        let (named, _) = seen.sealed.signed.ok_or(BAD_SIGNATURE)?;
        let is_in_force = self.key.as_ref().is_some_and(|(_, digits)| digits == named);
        // From the note on, any record may turn out to be the last.
        let is_due = seen.seq >= self.doubt
            || self.note.is_none_or(|(note, _)| seen.seq >= note.seq)
            || self.vouched.is_none_or(|(seq, _)| seen.seq >= seq + STRIDE);
        if is_in_force && !is_due && !changes_key {
            self.skipped.get_or_insert(seen.seq);
            return Ok(());
        }
        let signer = seen.signer().ok_or(BAD_SIGNATURE)?;
        if self.key.get_or_insert_with(|| (signer, named.into())).0 != signer {
            return Err(Fault::OtherKey(named.into()));
        }
        (self.vouched, self.skipped) = (Some((seen.seq, signer)), None);
        Ok(())
    }

    /// The records agree with each other. This ties them to the trusted key and to the note.
    fn conclude(&self, trusted: &VerifyingKey, is_empty: bool) -> Result<(), Error> {
        let heirs = self.rotations.heirs(trusted);
        let note = self.note.filter(|(_, signer)| heirs.contains(signer)).map(|(note, _)| note);
        let (last, next) = (self.head.seq, self.head.seq + 1);
        let signer = if note.is_some() { self.last_signer() } else { self.vouched.map(|it| it.1) };
        if let Some(key) = signer.filter(|key| !heirs.contains(key)) {
            return Err(self.at(self.first, Fault::OtherKey(hex::encode(key))));
        }
        let Some(note) = note else {
            let records = next - self.first;
            return Err(Error::NoHead { path: disk::head_note(self.layout), records });
        };
        let (record, fault) = if is_empty && note.seq > 0 {
            (1, Fault::Deleted { last: note.seq })
        } else if self.first > self.pruned && note.seq <= last {
            (self.pruned, Fault::Dropped { next: self.first })
        } else if note.seq > last {
            (next, Fault::Cut { last: note.seq })
        } else if self.strays {
            (note.seq, OTHER_HISTORY)
        } else if note.link == BREAK {
            (note.seq + 1, Fault::Break)
        } else if self.in_commit {
            (last, BAD_SIGNATURE)
        } else {
            return Ok(());
        };
        Err(self.at(record, fault))
    }

    /// Who vouches for the records past the note. None if it names the last one: straight after a
    /// rotation, the note alone has the new key's signature.
    fn last_signer(&self) -> Option<VerifyingKey> {
        let is_noted = self.note.is_some_and(|(note, _)| note.link == self.head.link);
        self.vouched.filter(|_| !is_noted).map(|(_, key)| key)
    }

    /// Names the line where `record` is, or would be.
    fn at(&self, record: u64, fault: Fault) -> Error {
        let segments = segments::list(self.layout).unwrap_or_default();
        let segment = segments.into_iter().rfind(|first| *first <= record).unwrap_or(record);
        self.broken(record, fault, (segment, record - segment + 1))
    }

    fn broken(&self, record: u64, fault: Fault, (segment, line): (u64, u64)) -> Error {
        Error::Broken { record, fault, path: segments::path(self.layout, segment), line }
    }
}

/// Short of its newline, the last line was cut; unless a byte stands in the newline's place.
fn was_cut(line: &Line) -> bool {
    let but_last = &line.bytes[..line.bytes.len().saturating_sub(1)];
    line.in_last_segment && !line.has_newline && Seen::read(but_last).is_err()
}

/// Record `found` stands where `wanted` should. Only the rest of the chain can tell why.
fn explain_gap(wanted: u64, found: u64, rest: &mut Lines) -> Result<(u64, Fault), Error> {
    let (mut place, mut moved_to, mut is_repeated) = (wanted, None, false);
    while let Some(line) = rest.next()? {
        place += 1;
        let seq = Seen::read(line.bytes).ok().map(|seen| seen.seq);
        moved_to = moved_to.or((seq == Some(wanted)).then_some(place));
        is_repeated |= seq == Some(found);
    }
    Ok(match moved_to {
        None => (wanted, Fault::Dropped { next: found }),
        Some(_) if is_repeated => (found, Fault::Repeated { also: wanted }),
        Some(to) => (wanted, Fault::Moved { to, found }),
    })
}
