//! Authentication. It passes through, but for SCRAM over TLS: a client binds that to the
//! certificate that it sees, which is the gateway's. There the gateway asks the client for the
//! password, and logs in itself. A client that insists on SCRAM refuses, and says so.

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::message::{HEADER, put};
use super::{UNREADABLE, take};
use crate::sql::fields::Fields;
use crate::sql::{Break, Duplex};

const OK: [u8; 4] = [0; 4];
const CLEARTEXT: [u8; 4] = [0, 0, 0, 3];
const SASL: [u8; 4] = [0, 0, 0, 10];
const SASL_CONTINUE: [u8; 4] = [0, 0, 0, 11];
const SASL_FINAL: [u8; 4] = [0, 0, 0, 12];
const UNPROVEN: Break = Break::Malformed("the server did not prove that it knows the password");

/// Returns once the server has accepted the client. `certificate` is the server's.
pub async fn relay(wire: &mut Duplex, certificate: Option<&[u8]>) -> Result<(), Break> {
    let mut is_challenged = false;
    loop {
        // Whatever else the client has sent waits, to be judged.
        let is_answer = is_challenged && wire.client.inbox.first().is_none_or(|&tag| tag == b'p');
        if let Some(message) = take(&mut wire.server)? {
            let binds = |all: &[u8]| {
                all.split(|&byte| byte == 0).any(|it| it == SCRAM_SHA_256_PLUS.as_bytes())
            };
            match certificate {
                Some(own) if request(&message, SASL).is_some_and(binds) => scram(wire, own).await?,
                _ => wire.client.outbox.extend_from_slice(&message),
            }
            if request(&message, OK).is_some() {
                return Ok(());
            }
            is_challenged = message[0] == b'R' && message[HEADER..].starts_with(&[0; 3]);
        } else if is_answer && let Some(message) = take(&mut wire.client)? {
            wire.server.outbox.extend_from_slice(&message);
            is_challenged = false;
        } else {
            wire.turn(is_answer, true).await?;
        }
    }
}

/// What follows the code, if the message is this request.
fn request(message: &[u8], code: [u8; 4]) -> Option<&[u8]> {
    message[HEADER..].strip_prefix(&code).filter(|_| message[0] == b'R')
}

async fn scram(wire: &mut Duplex, certificate: &[u8]) -> Result<(), Break> {
    put(&mut wire.client.outbox, b'R', &[&CLEARTEXT]);
    let answer = loop {
        match take(&mut wire.client)? {
            Some(answer) => break answer,
            None => wire.turn(true, false).await?,
        }
    };
    let password = match answer[0] {
        b'p' => Fields(&answer[HEADER..]).string().ok_or(UNREADABLE)?,
        _ => return Err(Break::Closed),
    };
    let (mechanism, binding) = match end_point(certificate) {
        Some(hash) => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    };
    let mut scram = ScramSha256::new(password, binding);
    let length = (scram.message().len() as u32).to_be_bytes();
    put(&mut wire.server.outbox, b'p', &[mechanism.as_bytes(), b"\0", &length, scram.message()]);
    scram.update(&reply(wire, SASL_CONTINUE).await?).or(Err(UNPROVEN))?;
    put(&mut wire.server.outbox, b'p', &[scram.message()]);
    scram.finish(&reply(wire, SASL_FINAL).await?).or(Err(UNPROVEN))
}

async fn reply(wire: &mut Duplex, code: [u8; 4]) -> Result<BytesMut, Break> {
    loop {
        match take(&mut wire.server)? {
            Some(error) if error[0] == b'E' => {
                wire.client.outbox.extend_from_slice(&error);
                return Err(Break::Closed);
            }
            Some(message) => return request(&message, code).map(BytesMut::from).ok_or(UNPROVEN),
            None => wire.turn(false, true).await?,
        }
    }
}

/// RFC 5929's hash of a certificate, by the algorithm that signed it. That one's identifier occurs
/// nowhere else in it.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let is_signed = |rsa: u8, ecdsa: u8| {
        let rsa = [6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, rsa];
        let ecdsa = [6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, ecdsa];
        [&rsa[..], &ecdsa].iter().any(|id| certificate.windows(id.len()).any(|it| it == *id))
    };
    if is_signed(11, 2) {
        Some(Sha256::digest(certificate).to_vec())
    } else if is_signed(12, 3) {
        Some(Sha384::digest(certificate).to_vec())
    } else {
        is_signed(13, 4).then(|| Sha512::digest(certificate).to_vec())
    }
}
