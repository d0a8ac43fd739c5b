//! Reads records for showing them, with no check of signatures or order.

use std::time::{Duration, SystemTime};

use vaultsudo_common::layout::Layout;

use crate::error::Error;
use crate::head::Head;
use crate::lines::{Lines, Position};
use crate::{Record, segments};

/// How long a follower waits before it looks again.
const POLL: Duration = Duration::from_millis(200);

/// The records that the chain holds now, oldest first. A line that is not a record yields an
/// error, and reading goes on after it.
pub fn read(layout: &Layout) -> Result<Reader, Error> {
    read_near(layout, 0)
}

/// As [`read`], from the start of the segment that holds record `seq`.
pub fn read_near(layout: &Layout, seq: u64) -> Result<Reader, Error> {
    let firsts = segments::list(layout)?;
    if firsts.is_empty() {
        return Err(Error::Missing(layout.audit()));
    }
    let segment = firsts.into_iter().rfind(|first| *first <= seq);
    let at = segment.map_or(Position::START, |segment| Position { segment, offset: 0 });
    let last = u64::MAX;
    Ok(Reader { layout: layout.clone(), lines: Some(Lines::open(layout, at)?), at, last })
}

/// A record's number, up to which all were written before `time`. It goes by whole segments.
pub fn seq_before(layout: &Layout, time: SystemTime) -> Result<u64, Error> {
    let firsts = segments::list(layout)?;
    let changed = |first| segments::path(layout, first).metadata()?.modified();
    let recent = firsts.iter().find(|first| !changed(**first).is_ok_and(|at| at < time));
    Ok(recent.or(firsts.last()).map_or(0, |first| first - 1))
}

pub struct Reader {
    layout: Layout,
    lines: Option<Lines>,
    /// Where the next record begins.
    at: Position,
    /// No record with a higher number is yielded.
    last: u64,
}

impl Reader {
    /// Goes on with records as they are committed, for as long as `is_wanted` says so.
    pub fn follow(
        mut self,
        is_wanted: impl Fn() -> bool,
    ) -> impl Iterator<Item = Result<Record, Error>> {
        let (mut pause, mut has_failed) = (Duration::ZERO, false);
        self.lines = None;
        std::iter::from_fn(move || {
            while !has_failed && is_wanted() {
                let next = self.next().or_else(|| {
                    std::thread::sleep(std::mem::replace(&mut pause, POLL));
                    self.catch_up().err().map(Err)
                });
                if let Some(next) = next {
                    has_failed = !matches!(next, Ok(_) | Err(Error::Unreadable { .. }));
                    return Some(next);
                }
            }
            None
        })
    }

    /// Lets it go on to the records that have been committed by now.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        // Past the note lies a write that may yet be taken back.
        self.last = Head::load(&self.layout, |_| true)?.map_or(u64::MAX, |(note, _)| note.seq);
        self.lines = Some(Lines::open(&self.layout, self.at)?);
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        // It is put back only if reading can go on.
        let mut lines = self.lines.take()?;
        let line = match lines.next().transpose()? {
            // A last line with no newline is still being written.
            Ok(line) => Some(line).filter(|line| line.has_newline || !line.in_last_segment)?,
            Err(error) => return Some(Err(error)),
        };
        let record = Record::decode(line.bytes).map_err(|cause| {
            let path = segments::path(&self.layout, line.start.segment);
            let place = format!("the line at byte {} of {}", line.start.offset, path.display());
            Error::Unreadable { place, cause }
        });
        if record.as_ref().is_ok_and(|record| record.seq > self.last) {
            return None;
        }
        (self.at, self.lines) = (lines.position(), Some(lines));
        Some(record)
    }
}
