//! The entries of a pack, in turn. Nothing here is believed until it has been hashed.

use std::io::{self, BufRead, ErrorKind};

use flate2::{Decompress, FlushDecompress, Status};
use vaultsudo_common::push::Id;

use crate::malformed;

/// How much of one pack is inflated, and what an entry counts as besides its size.
const MAX_WORK: u64 = 1 << 30;
const ENTRY_WORK: u64 = 1 << 10;

pub enum Kind {
    Commit,
    /// Against the entry that starts here.
    OffsetDelta(u64),
    IdDelta(Id),
    Other,
}

pub struct Entry {
    pub offset: u64,
    pub kind: Kind,
    pub size: u64,
}

pub struct Pack<R> {
    input: R,
    offset: u64,
    left: u32,
    work: u64,
    width: usize,
    inflater: Decompress,
    buffer: Vec<u8>,
}

impl<R: BufRead> Pack<R> {
    /// `width` is the length of an id, in bytes.
    pub fn open(mut input: R, width: usize) -> io::Result<Self> {
        let mut head = [0; 12];
        input.read_exact(&mut head)?;
        let [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..] = head else {
            return Err(malformed("it is no pack"));
        };
        let (offset, left) = (head.len() as u64, u32::from_be_bytes(count));
        let (inflater, buffer) = (Decompress::new(true), vec![0; 32 << 10]);
        Ok(Self { input, offset, left, work: 0, width, inflater, buffer })
    }

    /// Call [`Self::content`] for each.
    pub fn entry(&mut self) -> io::Result<Option<Entry>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let (offset, first) = (self.offset, self.byte()?);
        let (mut size, mut byte, mut shift) = (u64::from(first & 0xf), first, 4);
        while byte & 0x80 != 0 && shift < 48 {
            byte = self.byte()?;
            size |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        (self.left, self.work) = (left, self.work + size + ENTRY_WORK);
        if self.work > MAX_WORK || byte & 0x80 != 0 {
            return Err(malformed("the pack is too large to read"));
        }
        let kind = match (first >> 4) & 7 {
            1 => Kind::Commit,
            2..=4 => Kind::Other,
            6 => Kind::OffsetDelta(self.base(offset)?),
            7 => {
                let id: io::Result<Vec<_>> = (0..self.width).map(|_| self.byte()).collect();
                Kind::IdDelta(hex::encode(id?))
            }
            _ => return Err(malformed("an object is of no known type")),
        };
        Ok(Some(Entry { offset, kind, size }))
    }

    /// Passes over the entry's data, and returns it if it `is_wanted`.
    pub fn content(&mut self, entry: &Entry, is_wanted: bool) -> io::Result<Option<Vec<u8>>> {
        let mut content = is_wanted.then(Vec::new);
        self.inflater.reset(true);
        loop {
            let (read, made) = (self.inflater.total_in(), self.inflater.total_out());
            let input = self.input.fill_buf()?;
            let status =
                self.inflater.decompress(input, &mut self.buffer, FlushDecompress::None)?;
            let total = self.inflater.total_out();
            let (read, made) = (self.inflater.total_in() - read, total - made);
            self.input.consume(read as usize);
            self.offset += read;
            let is_over = status == Status::StreamEnd;
            // Empty blocks make no output, and a gzip around the pack can supply any number.
            if total > entry.size || is_over && total < entry.size || self.offset > MAX_WORK {
                return Err(malformed("an object is not of its stated size"));
            }
            content.iter_mut().for_each(|it| it.extend(&self.buffer[..made as usize]));
            if is_over {
                return Ok(content);
            }
            if read == 0 && made == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn base(&mut self, offset: u64) -> io::Result<u64> {
        let mut byte = self.byte()?;
        let mut distance = u64::from(byte & 0x7f);
        while byte & 0x80 != 0 && distance <= offset {
            byte = self.byte()?;
            distance = ((distance + 1) << 7) | u64::from(byte & 0x7f);
        }
        offset.checked_sub(distance).ok_or_else(|| malformed("a delta's base is outside the pack"))
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.offset += 1;
        self.input.read_exact(&mut byte).map(|()| byte[0])
    }
}
