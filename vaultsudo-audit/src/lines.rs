//! Reads a segment line by line, in bounded memory whatever it holds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

use crate::error::{During, Error};

/// The longest line that is written or read, with its newline. A command line of a few megabytes
/// fits, though a record holds it several times over and escaped.
pub const MAX_LINE: usize = 32 << 20;

pub struct Lines {
    path: PathBuf,
    reader: BufReader<Take<File>>,
    buffer: Vec<u8>,
    offset: u64,
    count: u64,
}

pub struct Line<'a> {
    /// Counts from 1, from where reading began.
    pub number: u64,
    pub offset: u64,
    /// Without the newline. Empty if the line is over the limit.
    pub bytes: &'a [u8],
    pub has_newline: bool,
    has_hole: bool,
}

impl Line<'_> {
    /// Whether a crash could have left this: a write that stops short, or one with blocks that
    /// never reached the disk and read as zeros.
    pub fn looks_torn(&self) -> bool {
        !self.has_newline || self.has_hole
    }
}

impl Lines {
    /// Reads from `offset` to where the file ends now, so a live writer cannot keep a reader going.
    pub fn open(path: &Path, offset: u64) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let rest = file.metadata()?.len().saturating_sub(offset);
        file.seek(SeekFrom::Start(offset))?;
        let reader = BufReader::with_capacity(64 << 10, file.take(rest));
        Ok(Self { path: path.into(), reader, buffer: Vec::new(), offset, count: 0 })
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>, Error> {
        let offset = self.offset;
        let mut has_hole = false;
        let has_newline = loop {
            self.buffer.clear();
            let mut piece = self.reader.by_ref().take(MAX_LINE as u64);
            let read = piece.read_until(b'\n', &mut self.buffer).during("read", &self.path)?;
            self.offset += read as u64;
            has_hole |= self.buffer.contains(&0);
            let has_newline = self.buffer.pop_if(|last| *last == b'\n').is_some();
            if has_newline || read < MAX_LINE {
                break has_newline;
            }
        };
        let bytes = match self.offset - offset {
            0 => return Ok(None),
            length if length > MAX_LINE as u64 => &[],
            _ => &self.buffer[..],
        };
        self.count += 1;
        Ok(Some(Line { number: self.count, offset, bytes, has_newline, has_hole }))
    }
}
