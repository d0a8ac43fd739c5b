//! Tells a connection's protocol from its first bytes, on whatever port.

use rustls::server::Acceptor;

use crate::tls::Protocol;
use crate::{mysql, postgres};

/// The most of a hello or a head that is read.
pub const HEAD_BYTES: usize = 64 << 10;
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Tls {
        name: Option<String>,
        offered: Vec<Protocol>,
    },
    /// TLS that a server might understand, and the gateway does not.
    UnreadableTls,
    /// Or what a server might take for it.
    Http,
    /// Over `git://`.
    GitPush,
    Postgres,
    Mysql,
    Other,
}

impl Opening {
    /// `None` while more of the client's bytes could change the answer.
    pub fn of_client(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [] => None,
            // TLS's record types. A server may skip records before a hello, or ignore a version.
            [20..=23, ..] => tls(bytes),
            // A hello in SSL 2's form, from which a server may still go on to TLS.
            [0x80..=0xff, _, 1, 3, ..] => Some(Self::UnreadableTls),
            [0x80..=0xff] | [0x80..=0xff, _] | [0x80..=0xff, _, 1] => None,
            _ if postgres::is_opening(bytes)? => Some(Self::Postgres),
            _ => git(bytes).or_else(|| http(bytes)),
        }
    }

    /// The same for a server that speaks first.
    pub fn of_server(bytes: &[u8]) -> Option<Self> {
        match bytes {
            // An HTTP/2 server may send its settings before it has heard from the client.
            [0, 0, _, 4, 0, 0, 0, 0, 0, ..] => Some(Self::Http),
            _ if mysql::is_greeting(bytes) => Some(Self::Mysql),
            _ => Some(Self::Other),
        }
    }
}

/// Gathers the first bytes of a stream that is being relayed.
#[derive(Default)]
pub struct Reader {
    seen: Vec<u8>,
}

impl Reader {
    /// Gives the opening as soon as the bytes so far settle it.
    pub fn read(&mut self, offset: usize, bytes: &[u8]) -> Option<Opening> {
        self.seen.truncate(offset);
        self.seen.extend(bytes.iter().take(HEAD_BYTES - self.seen.len()));
        Opening::of_client(&self.seen)
    }
}

fn tls(bytes: &[u8]) -> Option<Opening> {
    let (mut acceptor, mut rest) = (Acceptor::default(), bytes);
    while !rest.is_empty() {
        match (acceptor.read_tls(&mut rest), acceptor.accept()) {
            (_, Ok(Some(accepted))) => {
                let hello = accepted.client_hello();
                let offered = hello.alpn().into_iter().flatten().map(Vec::from).collect();
                return Some(Opening::Tls { name: hello.server_name().map(String::from), offered });
            }
            (Ok(1..), Ok(None)) => {}
            _ => return Some(Opening::UnreadableTls),
        }
    }
    (bytes.len() >= HEAD_BYTES).then_some(Opening::UnreadableTls)
}

/// The first line of `git://` has its length in front, and no newline to wait for.
fn git(bytes: &[u8]) -> Option<Opening> {
    let (digits, line) = bytes.split_at_checked(4)?;
    let length = usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    let is_whole = bytes.len() == length && line.ends_with(b"\0") && !line.contains(&b'\n');
    match line.starts_with(b"git-receive-pack") {
        true => Some(Opening::GitPush),
        false => (is_whole && line.starts_with(b"git-upload-")).then_some(Opening::Other),
    }
}

/// A first line that begins with a token and names a version of HTTP. Some servers take any token
/// for a method, and would then read further requests.
fn http(bytes: &[u8]) -> Option<Opening> {
    // All that some server splits a request line at.
    let is_space = |byte: &u8| matches!(byte, 9..=13 | 0x1c..=0x20 | 0x85 | 0xa0);
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let start = bytes.iter().take_while(|byte| is_space(byte)).count();
    let line = bytes[start..].split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut words = line.split(is_space).filter(|word| !word.is_empty());
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    if !method.iter().all(is_token) {
        return Some(Opening::Other);
    }
    let is_version =
        |word: &[u8]| word.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"HTTP/"));
    // Some servers take a request with no version too.
    let is_path = target.starts_with(b"/") || target.windows(3).any(|it| it == b"://");
    if words.any(is_version) || is_path && METHODS.iter().any(|it| it.as_bytes() == method) {
        return Some(Opening::Http);
    }
    match line.last() {
        Some(b'\n') => Some(Opening::Other),
        _ if bytes.len() < HEAD_BYTES => None,
        // The version may still come, after a long path or after blank lines.
        _ if line.is_empty() || line.iter().any(is_space) => Some(Opening::Http),
        _ => Some(Opening::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The opening, and how many bytes it took, when they come one at a time.
    fn trickled(bytes: &[u8]) -> Option<(Opening, usize)> {
        let mut reader = Reader::default();
        (0..bytes.len()).find_map(|at| Some((reader.read(at, &bytes[at..=at])?, at + 1)))
    }

    #[test]
    fn a_hello_cut_into_tiny_records_still_gives_its_name() {
        let name = b"\0\0\0\x0b\0\x09\0\0\x06a.test";
        let signatures = b"\0\x0d\0\x04\0\x02\x08\x04";
        let start = [&b"\x01\0\0\x42\x03\x03"[..], &[7; 32], b"\0\0\x02\x13\x01\x01\0\0\x17"];
        let hello = [&start.concat()[..], name, signatures].concat();
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        let records: Vec<u8> = hello.chunks(5).flat_map(record).collect();
        let opening = Opening::Tls { name: Some("a.test".into()), offered: Vec::new() };
        assert_eq!(trickled(&records), Some((opening, records.len())));
    }

    #[test]
    fn a_start_up_is_told_from_a_kafka_request() {
        let start_up = b"\0\0\0\x10\0\x03\0\x02user\0a\0\0";
        assert_eq!(trickled(start_up), Some((Opening::Postgres, start_up.len())));
        let metadata = b"\0\0\0\x0e\0\x03\0\0\0\0\0\x01\0\0\0\0\0\0";
        assert_eq!(trickled(metadata).unwrap().0, Opening::Other);
    }

    #[test]
    fn odd_tls_is_not_taken_for_another_protocol() {
        for start in [[20, 3, 3], [21, 3, 1], [22, 2, 0], [22, 4, 1], [23, 3, 3]] {
            let record = [&start[..], &[0, 2, 1, 90]].concat();
            assert_eq!(trickled(&record).unwrap().0, Opening::UnreadableTls, "{start:?}");
        }
    }

    #[test]
    fn odd_http_is_not_taken_for_another_protocol() {
        let long = format!("GET /{} HTTP/1.1\r\n", "a".repeat(HEAD_BYTES));
        for head in [
            "\r\nGET  / http/1.1\n",
            "1 /\tHTTP/1.1\r\n",
            "PRI * HTTP/2.0\r\n",
            "DELETE /a\r\n",
            "A\x0b/\x0bHTTP/1.1\n",
            &long,
        ] {
            let bytes = &head.as_bytes()[..head.len().min(HEAD_BYTES)];
            assert_eq!(Opening::of_client(bytes), Some(Opening::Http), "{head:.20}");
        }
        for other in ["SSH-2.0-x\r\n", "GET key\r\n", "*1\r\n", "{\"a\"", "\x01\0\0\x08"] {
            assert_eq!(trickled(other.as_bytes()).unwrap().0, Opening::Other, "{other}");
        }
    }
}
