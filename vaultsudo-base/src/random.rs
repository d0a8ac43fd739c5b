//! Random bytes, from the kernel.

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill(&mut bytes);
    bytes
}

pub fn fill(bytes: &mut [u8]) {
    for piece in bytes.chunks_mut(256) {
        let filled = retry_on_intr(|| getrandom(&mut *piece, GetRandomFlags::empty()));
        assert_eq!(filled, Ok(piece.len()), "the kernel fills any request of up to 256 bytes");
    }
}
