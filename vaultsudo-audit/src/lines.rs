//! Reads the chain line by line, across its segments, in bounded memory whatever they hold.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};

use serde::{Deserialize, Serialize};
use vaultsudo_common::layout::Layout;

use crate::disk::if_present;
use crate::error::{During, Error};
use crate::segments;

/// The longest line that is written or read, with its newline. A command line of a few megabytes
/// fits, though a record holds it several times over and escaped.
pub const MAX_LINE: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
}

impl Position {
    pub const START: Self = Self { segment: 1, offset: 0 };
}

pub struct Lines {
    layout: Layout,
    /// The segments yet to be opened, the next one last.
    later: Vec<u64>,
    reader: Option<BufReader<Take<File>>>,
    at: Position,
    /// The open segment's length when it was opened, so a live writer cannot keep a reader going.
    end: u64,
    count: u64,
    buffer: Vec<u8>,
}

pub struct Line<'a> {
    /// Counts from 1, from where reading began in its segment.
    pub number: u64,
    pub start: Position,
    /// Without the newline. Empty if the line is over the limit.
    pub bytes: &'a [u8],
    pub has_newline: bool,
    pub in_last_segment: bool,
    /// The segment's length, as far as it is read.
    horizon: u64,
    has_hole: bool,
}

impl Line<'_> {
    /// Whether a crash could have left this: a write that stops short, or one with blocks that
    /// never reached the disk and read as zeros.
    pub fn looks_torn(&self) -> bool {
        self.in_last_segment && (!self.has_newline || self.has_hole)
    }

    /// A second reader, of this line and the rest of its segment.
    pub fn onwards(&self, layout: &Layout) -> Result<Lines, Error> {
        let mut lines = Lines::of(layout, Vec::new());
        lines.enter(self.start, self.horizon)?;
        Ok(lines)
    }
}

impl Lines {
    pub fn open(layout: &Layout, from: Position) -> Result<Self, Error> {
        let later = segments::list(layout)?.into_iter().filter(|first| *first > from.segment);
        let mut lines = Self::of(layout, later.rev().collect());
        lines.enter(from, u64::MAX)?;
        Ok(lines)
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>, Error> {
        while self.at.offset >= self.end {
            let Some(segment) = self.later.pop() else { return Ok(None) };
            self.enter(Position { segment, offset: 0 }, u64::MAX)?;
        }
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let start = self.at;
        let mut has_hole = false;
        let has_newline = loop {
            let read = read_piece(reader, &mut self.buffer)
                .or_else(|e| Err(e).during("read", &segments::path(&self.layout, start.segment)))?;
            self.at.offset += read as u64;
            has_hole |= self.buffer.contains(&0);
            let has_newline = self.buffer.pop_if(|last| *last == b'\n').is_some();
            if has_newline || read < MAX_LINE {
                break has_newline;
            }
        };
        let horizon = self.end;
        if !has_newline {
            // The file may have shrunk.
            self.end = self.at.offset;
        }
        let is_too_long = self.at.offset - start.offset > MAX_LINE as u64;
        self.count += 1;
        Ok(Some(Line {
            number: self.count,
            start,
            bytes: if is_too_long { &[] } else { &self.buffer },
            has_newline,
            in_last_segment: self.later.is_empty(),
            horizon,
            has_hole,
        }))
    }

    /// Where the next line begins.
    pub fn position(&self) -> Position {
        self.at
    }

    fn of(layout: &Layout, later: Vec<u64>) -> Self {
        let (layout, at) = (layout.clone(), Position::START);
        Self { layout, later, reader: None, at, end: 0, count: 0, buffer: Vec::new() }
    }

    /// A segment that is gone reads as empty: it may have been pruned since it was listed.
    fn enter(&mut self, at: Position, horizon: u64) -> Result<(), Error> {
        let path = segments::path(&self.layout, at.segment);
        (self.at, self.end, self.count) = (at, 0, 0);
        let open = |mut file: File| {
            self.end = file.metadata()?.len().min(horizon);
            file.seek(SeekFrom::Start(at.offset))?;
            Ok(BufReader::with_capacity(64 << 10, file.take(self.end.saturating_sub(at.offset))))
        };
        self.reader = if_present(File::open(&path).and_then(open)).during("open", &path)?;
        Ok(())
    }
}

/// Puts the next line in `buffer` with its newline, or as much of it as the limit allows.
fn read_piece(reader: &mut impl BufRead, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.clear();
    reader.take(MAX_LINE as u64).read_until(b'\n', buffer)
}
