//! Tells PostgreSQL by a client's first packet.

/// The server's own limit.
pub const PACKET_BYTES: usize = 10_004;

/// Whether a server could take a client's first bytes for a start-up. `None` if it takes more.
pub fn is_opening(bytes: &[u8]) -> Option<bool> {
    let Some(&[a, b, c, d, code @ ..]) = bytes.first_chunk::<8>() else {
        return (*bytes.first()? != 0).then_some(false);
    };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    Some(match code {
        // A pool may take a longer one than PostgreSQL does.
        [0, 3, ..] if a == 0 && length > PACKET_BYTES => true,
        _ if !(8..=PACKET_BYTES).contains(&length) => false,
        [4, 210, 22, 46..=48] => true,
        // Kafka's requests can begin so too. No server goes on without a user.
        [0, 3, ..] => bytes.get(..length)?.windows(5).any(|name| name == b"user\0"),
        // Version 2 has the database, in 64 bytes, and then the user.
        [0, 2, ..] => bytes.get(..length)?.get(72).is_some_and(|&user| user != 0),
        _ => false,
    })
}
