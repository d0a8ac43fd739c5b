//! Git's framing: four hexadecimal digits of length, which count themselves, and then the data.

use std::io::{self, Read};

use vaultsudo_common::push::Id;

use crate::malformed;

pub const FLUSH: &[u8] = b"0000";
const MAX_BYTES: usize = 65520;
/// The side band that carries data. The others carry a server's remarks, and its hooks'.
const DATA_BAND: u8 = 1;

#[derive(PartialEq, Eq)]
pub enum Packet {
    Flush,
    Delimiter,
    Data(Vec<u8>),
}

pub fn read(input: &mut impl Read) -> io::Result<Packet> {
    let (mut digits, mut length) = ([0; 4], [0; 2]);
    input.read_exact(&mut digits)?;
    hex::decode_to_slice(digits, &mut length).map_err(|_| malformed("a line has no length"))?;
    match usize::from(u16::from_be_bytes(length)) {
        0 => Ok(Packet::Flush),
        1 => Ok(Packet::Delimiter),
        length @ 4..=MAX_BYTES => {
            let mut data = vec![0; length - digits.len()];
            input.read_exact(&mut data).map(|()| Packet::Data(data))
        }
        _ => Err(malformed("a line has an impossible length")),
    }
}

/// The next line without its newline, or `None` at a flush.
pub fn line(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    match read(input)? {
        Packet::Flush => Ok(None),
        Packet::Delimiter => Err(malformed("it has a stray delimiter")),
        Packet::Data(mut line) => {
            line.pop_if(|byte| *byte == b'\n');
            Ok(Some(line))
        }
    }
}

pub fn frame(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}

pub fn onto_band(data: &[u8]) -> Vec<u8> {
    let parts =
        data.chunks(MAX_BYTES - 5).flat_map(|part| frame([&[DATA_BAND][..], part].concat()));
    parts.chain(FLUSH.iter().copied()).collect()
}

/// The data in a server's answer, as far as that goes.
pub fn off_band(mut answer: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    while let Ok(packet) = read(&mut answer) {
        if let Packet::Data(packet) = packet {
            data.extend(packet.strip_prefix(&[DATA_BAND]).unwrap_or_default());
        }
    }
    data
}

pub fn id(digits: &[u8]) -> Option<Id> {
    let is_id = [40, 64].contains(&digits.len()) && digits.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(digits).to_ascii_lowercase())
}
