//! A client that speaks before the server's greeting is relayed, since its protocol is not known. The
//! greeting then ends the connection, and until it comes no more than a login passes.

use super::packet;

/// Servers refuse a shorter one.
const LEAST_LOGIN: usize = 6;

pub fn is_greeting(bytes: &[u8]) -> bool {
    matches!(packet::header(bytes), Some((1..=0xffff, 0))) && bytes.get(packet::HEADER) == Some(&10)
}

#[derive(Default)]
pub struct EarlyLogin {
    header: Vec<u8>,
}

impl EarlyLogin {
    /// Whether the client's first packet could be a login, and these bytes go beyond it.
    pub fn is_exceeded(&mut self, offset: usize, bytes: &[u8]) -> bool {
        self.header.truncate(offset);
        self.header.extend(bytes.iter().take(packet::HEADER - self.header.len()));
        matches!(packet::header(&self.header), Some((length @ LEAST_LOGIN.., 1))
            if offset + bytes.len() > packet::HEADER + length)
    }
}
