//! The packets of MySQL's protocol: a length of three bytes, a sequence number, and a payload.

use bytes::{BufMut, BytesMut};

use crate::sql::fields::{Fields, literal};

pub const HEADER: usize = 4;
/// A packet of this length goes on in the next.
pub const FULL: usize = 0xff_ffff;
pub const OK: u8 = 0;
pub const EOF: u8 = 0xfe;
pub const ERROR: u8 = 0xff;
/// The command, the statement, the flags and a count, at the start of `COM_STMT_EXECUTE`.
const EXECUTE_HEAD: usize = 10;

/// The payload's length, and the sequence number.
pub fn header(bytes: &[u8]) -> Option<(usize, u8)> {
    let [a, b, c, sequence] = *bytes.first_chunk::<HEADER>()?;
    Some((u32::from_le_bytes([a, b, c, 0]) as usize, sequence))
}

pub fn put(out: &mut BytesMut, mut sequence: u8, payload: &[u8]) {
    let end = payload.len().is_multiple_of(FULL).then_some(&[][..]);
    for part in payload.chunks(FULL).chain(end) {
        out.put_uint_le(part.len() as u64, 3);
        out.put_u8(sequence);
        out.put_slice(part);
        sequence = sequence.wrapping_add(1);
    }
}

/// With the code for "access denied".
pub fn error(text: &str) -> Vec<u8> {
    [&[ERROR][..], &1227_u16.to_le_bytes(), b"#42000", text.as_bytes()].concat()
}

pub fn integer(fields: &mut Fields) -> Option<usize> {
    let width = match fields.array()? {
        [0xfc] => 2,
        [0xfd] => 3,
        [0xfe] => 8,
        [small] => return Some(small.into()),
    };
    usize::try_from(little_endian(fields.take(width)?)).ok()
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))
}

/// A value with its length before it. NULL reads as empty.
pub fn value<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    if fields.0.first() == Some(&0xfb) {
        return fields.take(1).map(|_| &[][..]);
    }
    integer(fields).and_then(|length| fields.take(length))
}

/// The type to send in place of this one, so that a server reads the value as it is shown. MariaDB
/// takes a parameter of any other type for NULL, and its bytes for the next parameter's.
fn agreed(kind: u8) -> u8 {
    match kind {
        0..=8 | 10..=12 | 15 | 246 | 249..=254 => kind,
        // `INT24` has four bytes, and `YEAR` two.
        9 => 3,
        13 => 2,
        // `BIT` and `GEOMETRY` are bytes, and the rest text.
        16 | 255 => 252,
        _ => 254,
    }
}

/// A `COM_STMT_EXECUTE`.
pub struct Execution<'a> {
    head: &'a [u8],
    nulls: &'a [u8],
    /// Two bytes for each parameter.
    pub types: Vec<u8>,
    values: &'a [u8],
}

impl<'a> Execution<'a> {
    /// A client sends the types once, so `earlier` may stand in for them.
    pub fn read(payload: &'a [u8], count: usize, earlier: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload);
        let (head, nulls) = (fields.take(EXECUTE_HEAD)?, fields.take(count.div_ceil(8))?);
        let has_types = count > 0 && fields.array()? != [0];
        let types = if has_types { fields.take(2 * count)? } else { earlier.get(..2 * count)? };
        let types = types.as_chunks().0.iter().flat_map(|&[kind, flags]| [agreed(kind), flags]);
        Some(Self { head, nulls, types: types.collect(), values: fields.0 })
    }

    pub fn opens_cursor(&self) -> bool {
        self.head[5] != 0
    }

    /// Always with the types, since the server has not seen those of a refused one.
    pub fn bound(&self) -> Vec<u8> {
        let flag: &[u8] = if self.types.is_empty() { &[] } else { &[1] };
        [self.nulls, flag, &self.types, self.values].concat()
    }

    pub fn payload(&self) -> Vec<u8> {
        [self.head, &self.bound()].concat()
    }

    /// A line for each parameter. `long` gives one that was sent beforehand.
    pub fn parameters(&self, long: impl Fn(usize) -> Option<Vec<u8>>) -> Option<Vec<String>> {
        let mut fields = Fields(self.values);
        let line = |(index, &[kind, flags]): (usize, &[u8; 2])| {
            let mut whole = |width: usize| {
                let (bits, unused) = (little_endian(fields.take(width)?), 64 - 8 * width);
                let signed = (bits << unused).cast_signed() >> unused;
                Some(if flags & 0x80 == 0 { signed.to_string() } else { bits.to_string() })
            };
            let shown = match (long(index), kind) {
                (Some(value), _) => literal(&value),
                _ if kind == 6 || self.nulls[index / 8] >> (index % 8) & 1 == 1 => "NULL".into(),
                (_, 1) => whole(1)?,
                (_, 2) => whole(2)?,
                (_, 3) => whole(4)?,
                (_, 8) => whole(8)?,
                (_, 4) => f32::from_le_bytes(fields.array()?).to_string(),
                (_, 5) => f64::from_le_bytes(fields.array()?).to_string(),
                _ => literal(value(&mut fields)?),
            };
            Some(format!("?{} = {shown}", index + 1))
        };
        self.types.as_chunks::<2>().0.iter().enumerate().map(line).collect()
    }
}
