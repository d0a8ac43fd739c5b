//! The greeting, TLS and the login. Both sides are told that the other lacks each capability that
//! would change the form of what follows.

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::UNREADABLE;
use super::packet::{self, ERROR, HEADER, OK};
use super::session::Session;
use crate::client::Stream;
use crate::sql::fields::Fields;
use crate::sql::{Break, Duplex, Link};

const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
/// Compression of two kinds, local files, no EOF packets, optional metadata, query attributes, and
/// further capabilities.
const WITHHELD: u32 = 1 << 5 | 1 << 26 | 1 << 7 | 1 << 24 | 1 << 25 | 1 << 27 | 1 << 29;
/// A login up to the user's name. It ends with MariaDB's own capabilities.
const FIXED: usize = 32;
const PACKET_BYTES: usize = 128 << 10;
/// `caching_sha2_password` has accepted the client, and the `OK` follows.
const FAST_SUCCESS: [u8; 2] = [1, 3];

/// Also gives the login, unless that comes over TLS, and whether the server is MariaDB.
pub async fn open(
    link: &mut Link<'_>,
    mut server: TcpStream,
) -> Result<(Duplex, Option<Vec<u8>>, bool), Break> {
    let (mut client, mut out) = (Stream(link.client.clone()), BytesMut::new());
    let mut greeting = read(&mut server, 0).await?;
    let is_mariadb = greeting.windows(7).any(|word| word == b"MariaDB");
    narrow_greeting(&mut greeting).ok_or(UNREADABLE)?;
    packet::put(&mut out, 0, &greeting);
    client.write_all(&out.split()).await?;

    let mut login = read(&mut client, 1).await?;
    if narrow_login(&mut login)? & SSL == 0 {
        return Ok((Duplex::new(client, server), Some(login), is_mariadb));
    }
    packet::put(&mut out, 1, &login[..FIXED]);
    server.write_all(&out).await?;
    Ok((link.secure(server, None).await?.0, None, is_mariadb))
}

/// Takes no more than the packet, since TLS may follow.
async fn read(from: &mut (impl AsyncRead + Unpin), sequence: u8) -> Result<Vec<u8>, Break> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header).await?;
    let fits = |&(length, own): &(usize, u8)| length <= PACKET_BYTES && own == sequence;
    let mut payload = vec![0; packet::header(&header).filter(fits).ok_or(UNREADABLE)?.0];
    from.read_exact(&mut payload).await?;
    Ok(payload)
}

fn narrow_greeting(greeting: &mut [u8]) -> Option<()> {
    // After the server's version come the connection's id, eight random bytes and a NUL.
    let start = greeting.iter().position(|&byte| byte == 0)? + 14;
    let part = greeting.get_mut(start..start + 18)?;
    for (at, withheld) in [0, 1, 5, 6].into_iter().zip(WITHHELD.to_le_bytes()) {
        part[at] &= !withheld;
    }
    part[14..].fill(0);
    Some(())
}

/// Returns the capabilities that are left.
fn narrow_login(login: &mut [u8]) -> Result<u32, Break> {
    let fixed = login.first_chunk_mut::<FIXED>().ok_or(UNREADABLE)?;
    let capabilities = u32::from_le_bytes([fixed[0], fixed[1], fixed[2], fixed[3]]) & !WITHHELD;
    if capabilities & PROTOCOL_41 == 0 {
        return Err(Break::Malformed("it speaks a version of MySQL's protocol before 4.1"));
    }
    fixed[..4].copy_from_slice(&capabilities.to_le_bytes());
    fixed[FIXED - 4..].fill(0);
    Ok(capabilities)
}

impl Session<'_, '_> {
    pub async fn log_in(&mut self, plain: Option<Vec<u8>>) -> Result<(), Break> {
        let (sequence, mut login) = match plain {
            Some(login) => (1, login),
            None => (2, self.receive(2).await?),
        };
        narrow_login(&mut login)?;
        packet::put(&mut self.wire.server.outbox, sequence, &login);
        self.authenticate(&login[FIXED..]).await
    }

    /// `user` begins with the name. The client gets to answer each challenge once, and no more.
    pub async fn authenticate(&mut self, user: &[u8]) -> Result<(), Break> {
        self.link.user = String::from_utf8_lossy(Fields(user).string().ok_or(UNREADABLE)?).into();
        loop {
            let challenge = self.pass().await?;
            match challenge.start() {
                [OK, ..] => return Ok(()),
                [ERROR, ..] => return Err(Break::Closed),
                start if start == FAST_SUCCESS => {}
                _ => {
                    let sequence = challenge.sequence.wrapping_add(1);
                    let answer = self.receive(sequence).await?;
                    packet::put(&mut self.wire.server.outbox, sequence, &answer);
                }
            }
        }
    }
}
