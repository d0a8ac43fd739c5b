//! Tells a request to `git upload-pack` from anything else that is sent to its address.

use std::io::BufRead;

use crate::packet::{self, Packet};

/// Room for 200,000 refs.
const MAX_BYTES: u64 = 16 << 20;
/// The first words of the lines of protocol versions 0, 1 and 2.
const WORDS: &str = "want have done shallow deepen deepen-since deepen-not deepen-relative filter \
    agent object-format server-option session-id promisor-remote peel symrefs unborn ref-prefix \
    want-ref thin-pack no-progress include-tag ofs-delta sideband-all wait-for-done packfile-uris \
    size oid";
const COMMANDS: [&[u8]; 4] =
    [b"command=ls-refs", b"command=fetch", b"command=bundle-uri", b"command=object-info"];

pub fn is_fetch(body: impl BufRead) -> bool {
    let mut body = body.take(MAX_BYTES);
    loop {
        // A decoder reports a fault once, and then an ordinary end.
        match body.fill_buf().map(<[u8]>::is_empty) {
            Ok(true) => return (1..MAX_BYTES).contains(&body.limit()),
            Ok(false) => {}
            Err(_) => return false,
        }
        match packet::read(&mut body) {
            Ok(Packet::Flush | Packet::Delimiter) => {}
            Ok(Packet::Data(line)) if is_known(line.trim_ascii_end()) => {}
            _ => return false,
        }
    }
}

fn is_known(line: &[u8]) -> bool {
    let word = line.split(|byte| b" =".contains(byte)).next().unwrap_or_default();
    COMMANDS.contains(&line) || WORDS.split(' ').any(|known| known.as_bytes() == word)
}
