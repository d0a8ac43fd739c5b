//! The host that a connection names in its first bytes: TLS's server name, or HTTP's `Host`.
//!
//! Bytes pass while they are being read, so no protocol waits here. A server acts only on a whole
//! hello or head, and the bytes that complete one pass only once it has been judged.

use rustls::server::Acceptor;

/// The most of a hello or a head that is read.
pub const HEAD_BYTES: usize = 64 << 10;
pub const HEADERS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// Each is `HOST` or `HOST:PORT`. Other protocols name none.
    Hosts(Vec<String>),
    /// TLS that a server might understand, and the gateway does not.
    UnreadableTls,
    /// Likewise.
    UnreadableHttp,
}

#[derive(Default)]
pub struct Reader {
    seen: Vec<u8>,
    done: bool,
}

impl Reader {
    /// Gives the claim once, as soon as the bytes so far settle it.
    pub fn read(&mut self, offset: usize, bytes: &[u8]) -> Option<Claim> {
        if self.done {
            return None;
        }
        self.seen.truncate(offset);
        self.seen.extend(bytes.iter().take(HEAD_BYTES - self.seen.len()));
        let claim = match self.seen[..] {
            // TLS's record types. A server may skip records before a hello, or ignore a version.
            [20..=23, ..] => tls(&self.seen),
            [b'A'..=b'Z' | b'a'..=b'z' | b'\r' | b'\n', ..] => http(&self.seen),
            _ => Some(Claim::Hosts(Vec::new())),
        }?;
        *self = Self { seen: Vec::new(), done: true };
        Some(claim)
    }
}

fn tls(bytes: &[u8]) -> Option<Claim> {
    let (mut acceptor, mut rest) = (Acceptor::default(), bytes);
    while !rest.is_empty() {
        match (acceptor.read_tls(&mut rest), acceptor.accept()) {
            (_, Ok(Some(hello))) => {
                let name = hello.client_hello().server_name().map(String::from);
                return Some(Claim::Hosts(name.into_iter().collect()));
            }
            (Ok(1..), Ok(None)) => {}
            _ => return Some(Claim::UnreadableTls),
        }
    }
    (bytes.len() == HEAD_BYTES).then_some(Claim::UnreadableTls)
}

fn http(bytes: &[u8]) -> Option<Claim> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let full = bytes.len() == HEAD_BYTES;
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => return Some(Claim::Hosts(hosts(&request))),
        Ok(httparse::Status::Partial) if !full => return None,
        _ => {}
    }
    let line = bytes.trim_ascii_start().split_inclusive(|&byte| byte == b'\n').next();
    let line = line.unwrap_or_default();
    if line.windows(7).any(|word| word.eq_ignore_ascii_case(b"HTTP/1.")) {
        return Some(Claim::UnreadableHttp);
    }
    (full || line.ends_with(b"\n")).then(|| Claim::Hosts(Vec::new()))
}

/// A server prefers the host in an absolute URL to the header, and may take either of two headers.
pub fn hosts(request: &httparse::Request) -> Vec<String> {
    let headers = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    let values = headers.map(|header| String::from_utf8_lossy(header.value).into_owned());
    let target = request.path.and_then(split_url).map(|(_, authority, _)| authority.into());
    values.chain(target).filter(|host| !host.is_empty()).collect()
}

/// The scheme, the authority and the rest.
pub fn split_url(url: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = url.split_once("://").filter(|_| !url.starts_with('/'))?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some((scheme, authority, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The claim, and how many bytes it took, when they come one at a time.
    fn trickled(bytes: &[u8]) -> Option<(Claim, usize)> {
        let mut reader = Reader::default();
        (0..bytes.len()).find_map(|at| Some((reader.read(at, &bytes[at..=at])?, at + 1)))
    }

    fn named(hosts: &[&str]) -> Claim {
        Claim::Hosts(hosts.iter().map(|&host| host.into()).collect())
    }

    #[test]
    fn a_hello_cut_into_tiny_records_still_gives_its_name() {
        let name = b"\0\0\0\x0b\0\x09\0\0\x06a.test";
        let signatures = b"\0\x0d\0\x04\0\x02\x08\x04";
        let start = [&b"\x01\0\0\x42\x03\x03"[..], &[7; 32], b"\0\0\x02\x13\x01\x01\0\0\x17"];
        let hello = [&start.concat()[..], name, signatures].concat();
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        let records: Vec<u8> = hello.chunks(5).flat_map(record).collect();
        assert_eq!(trickled(&records), Some((named(&["a.test"]), records.len())));
    }

    #[test]
    fn odd_tls_is_not_taken_for_another_protocol() {
        for start in [[20, 3, 3], [21, 3, 1], [22, 2, 0], [22, 4, 1], [23, 3, 3]] {
            let record = [&start[..], &[0, 2, 1, 90]].concat();
            assert_eq!(trickled(&record).unwrap().0, Claim::UnreadableTls, "{start:?}");
        }
    }

    #[test]
    fn every_host_of_a_request_counts() {
        let head = b"\r\nGET http://c.test/x HTTP/1.1\r\nhOsT: a.test\nHost:b.test:80\r\n\r\n";
        assert_eq!(trickled(head), Some((named(&["a.test", "b.test:80", "c.test"]), head.len())));
    }

    #[test]
    fn odd_http_is_not_taken_for_another_protocol() {
        for head in ["GET  / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost : a.test\r\n\r\n"] {
            assert_eq!(trickled(head.as_bytes()).unwrap().0, Claim::UnreadableHttp, "{head}");
        }
        for other in ["SSH-2.0-x\r\n", "GET key\r\n", "PRI * HTTP/2.0\r\n", "\0\0\0\x08"] {
            assert_eq!(trickled(other.as_bytes()).unwrap().0, named(&[]), "{other}");
        }
    }
}
