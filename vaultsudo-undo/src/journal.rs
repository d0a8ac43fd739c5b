//! A session's facts in a file: a header, and then a frame for each with its length and checksum.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::fact::{Fact, Time};
use crate::model::Tally;
use crate::sys::Mapping;

const MAGIC: &[u8; 16] = b"vaultsudo-undo\0\x01";
const FIELDS: usize = 9;
const HEADER: usize = MAGIC.len() + 8 * FIELDS;
const MARK: u8 = 0xf5;
/// The mark, the length and the checksum.
const FRAME: usize = 9;
const MAX_FACT: usize = 1 << 20;
const FIRST_SIZE: usize = 16 << 10;
const MAX_GROWTH: usize = 1 << 20;

/// What others need to know of a journal without reading it all.
#[derive(Clone, Copy)]
pub enum Field {
    /// Where its last whole frame ends.
    Length,
    /// The bytes on its shelf.
    Kept,
    Spare,
    /// Its writer's latest sign of life, in nanoseconds since 1970.
    Beat,
    /// Its writer has finished, and filled in the tally.
    Closed,
    Added,
    Changed,
    Moved,
    Deleted,
}

impl Field {
    pub fn offset(self) -> usize {
        MAGIC.len() + 8 * self as usize
    }
}

#[derive(Clone, Copy, Default)]
pub struct Header([u64; FIELDS]);

impl Header {
    /// A damaged one is all zeros.
    fn parse(bytes: &[u8]) -> Self {
        let mut header = Self::default();
        let words = bytes.strip_prefix(MAGIC).unwrap_or_default().as_chunks().0;
        header.0.iter_mut().zip(words).for_each(|(to, word)| *to = u64::from_le_bytes(*word));
        header
    }

    pub fn read(file: &File) -> Self {
        let mut bytes = [0; HEADER];
        file.read_exact_at(&mut bytes, 0).map_or_else(|_| Self::default(), |()| Self::parse(&bytes))
    }

    pub fn get(&self, field: Field) -> u64 {
        self.0[field as usize]
    }

    pub fn tally(&self) -> Tally {
        let [added, changed, moved, deleted] =
            [Field::Added, Field::Changed, Field::Moved, Field::Deleted].map(|it| self.get(it));
        Tally { added, changed, moved, deleted }
    }

    pub fn used(&self) -> u64 {
        let fields = [Field::Length, Field::Kept, Field::Spare];
        fields.into_iter().fold(0, |sum, field| sum.saturating_add(self.get(field)))
    }
}

pub struct Scan {
    /// Where the last sound frame ends.
    end: usize,
    /// How many stretches could not be read.
    pub gaps: usize,
    is_cut_short: bool,
}

pub fn check_version(bytes: &[u8]) -> io::Result<()> {
    let (name, ours) = MAGIC.split_at(MAGIC.len() - 1);
    match bytes.strip_prefix(name).and_then(<[u8]>::first) {
        Some(version) if *version != ours[0] => Err(io::Error::other(format!(
            "its journal has version {version}, and this program reads version {}",
            ours[0]
        ))),
        _ => Ok(()),
    }
}

/// Passes on each sound fact, and goes on after damage.
pub fn scan(bytes: &[u8], mut take: impl FnMut(Fact)) -> Scan {
    let (mut at, mut end, mut gaps) = (HEADER, HEADER, 0);
    while at < bytes.len() {
        let Some((fact, length)) = frame(&bytes[at..]) else {
            at += 1;
            continue;
        };
        gaps += usize::from(at != end);
        take(fact);
        at += length;
        end = at;
    }
    // A frame that a kill tore lies past the stated length, and is no damage.
    let is_cut_short = bytes.len() < HEADER || Header::parse(bytes).get(Field::Length) > end as u64;
    Scan { end, gaps: gaps + usize::from(is_cut_short), is_cut_short }
}

fn frame(bytes: &[u8]) -> Option<(Fact, usize)> {
    let (length, rest) = bytes.strip_prefix(&[MARK])?.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let body =
        rest.get(..u32::from_le_bytes(*length) as usize).filter(|it| it.len() <= MAX_FACT)?;
    let fact = postcard::from_bytes(body).ok().filter(Fact::is_sound)?;
    (crc32fast::hash(body) == u32::from_le_bytes(*sum)).then_some((fact, FRAME + body.len()))
}

pub struct Writer {
    /// Holds the record's lock.
    file: File,
    mapping: Mapping,
    header: Header,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn begin(file: File) -> io::Result<Self> {
        Self::resume(file, &Scan { end: HEADER, gaps: 0, is_cut_short: false })
    }

    pub fn resume(file: File, scan: &Scan) -> io::Result<Self> {
        let header = Header::read(&file);
        file.set_len(scan.end as u64)?;
        let mapping = map(&file, scan.end, scan.end + FIRST_SIZE)?;
        let mut writer = Self { file, mapping, header, buffer: Vec::new() };
        // The gap stays on record.
        writer.set(Field::Length, scan.end as u64 + u64::from(scan.is_cut_short));
        for field in [Field::Kept, Field::Spare] {
            writer.set(field, header.get(field));
        }
        writer.set(Field::Closed, 0);
        writer.beat();
        writer.mapping.write(0, MAGIC);
        Ok(writer)
    }

    pub fn append(&mut self, fact: &Fact) -> io::Result<()> {
        let mut frame = std::mem::take(&mut self.buffer);
        frame.clear();
        frame.extend([MARK; FRAME]);
        let mut frame = postcard::to_extend(fact, frame).map_err(io::Error::other)?;
        let (head, body) = frame.split_at_mut(FRAME);
        if body.len() > MAX_FACT {
            return Err(ErrorKind::FileTooLarge.into());
        }
        head[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[5..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        self.reserve(frame.len())?;
        let at = self.header.get(Field::Length) as usize;
        self.mapping.write(at, &frame);
        self.set(Field::Length, (at + frame.len()) as u64);
        self.buffer = frame;
        Ok(())
    }

    /// Makes sure that so many bytes can be appended.
    pub fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        let (needed, size) = (self.header.get(Field::Length) as usize + bytes, self.mapping.size());
        if needed > size {
            self.mapping = map(&self.file, size, needed + size.min(MAX_GROWTH))?;
        }
        Ok(())
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn set(&mut self, field: Field, value: u64) {
        self.header.0[field as usize] = value;
        self.mapping.write(field.offset(), &value.to_le_bytes());
    }

    pub fn beat(&mut self) {
        self.set(Field::Beat, Time::now().as_nanos());
    }

    pub fn close(mut self) {
        self.set(Field::Closed, 1);
        // Only gives back the room that was reserved.
        let _ = self.file.set_len(self.header.get(Field::Length));
    }
}

/// The blocks are taken first: a full disk must be an error here, and not a SIGBUS later.
fn map(file: &File, from: usize, to: usize) -> io::Result<Mapping> {
    match fallocate(file, FallocateFlags::empty(), 0, to as u64) {
        Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; to - from], from as u64)?,
        allocated => allocated?,
    }
    Mapping::new(file, to)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fact::Place;

    fn journal(facts: &[Fact]) -> Vec<u8> {
        let fd = rustix::fs::memfd_create("journal", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let file = File::from(fd);
        let mut writer = Writer::begin(file.try_clone().unwrap()).unwrap();
        facts.iter().for_each(|fact| writer.append(fact).unwrap());
        writer.close();
        io::Read::bytes(io::BufReader::new(file)).map(Result::unwrap).collect()
    }

    fn read(bytes: &[u8]) -> (usize, usize) {
        let mut facts = 0;
        let gaps = scan(bytes, |_| facts += 1).gaps;
        (facts, gaps)
    }

    #[test]
    fn any_damaged_byte_costs_one_fact_and_is_noticed() {
        let whole = journal(&[1, 2, 3].map(|node| Fact::Meddled { node }));
        assert_eq!(read(&whole), (3, 0));
        for at in HEADER..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x10;
            assert_eq!(read(&damaged), (2, 1), "byte {at}");
            assert_eq!(read(&whole[..at]).1, 1, "cut at {at}");
        }
    }

    #[test]
    fn a_name_that_leads_elsewhere_is_damage() {
        for name in ["..", "a/b", "", "/"] {
            let saw = Fact::Saw { place: Place { folder: 0, name: name.into() }, node: None };
            assert_eq!(read(&journal(&[saw])), (0, 1), "{name}");
        }
    }

    #[test]
    fn another_version_is_refused() {
        let mut bytes = journal(&[]);
        check_version(&bytes).unwrap();
        bytes[MAGIC.len() - 1] = 2;
        assert!(check_version(&bytes).unwrap_err().to_string().contains("version 2"));
    }
}
