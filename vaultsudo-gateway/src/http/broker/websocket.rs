//! Scrubs what a server sends in a WebSocket (RFC 6455) that was opened with a secret. A message
//! may be cut into frames anywhere, so it is passed on in frames of our own.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Mark, Scrubber};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
/// A greater length is in the next two or eight bytes.
const SHORT: u8 = 125;
/// With what a scrubber holds back, this still fits a length of two bytes.
const CHUNK: u64 = 16 << 10;

/// The secrets that a WebSocket was opened with. It carries nothing more once one is withdrawn.
#[derive(Clone)]
pub struct Keyed {
    pub(super) scrubber: Scrubber,
    pub(super) marks: Vec<Mark>,
}

pub async fn join(client: OnUpgrade, server: OnUpgrade, keyed: Keyed) -> Option<()> {
    let Keyed { scrubber, marks } = keyed;
    let (client, server) = tokio::try_join!(client, server).ok()?;
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    let up = async {
        let mut chunk = Vec::with_capacity(CHUNK as usize);
        while from_client.read_buf(&mut chunk).await? > 0 {
            pass_on(&mut to_server, &chunk, &marks).await?;
            chunk.clear();
        }
        to_server.shutdown().await
    };
    let down = async {
        carry(&mut from_server, &mut to_client, scrubber, &marks).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(up, down).ok().map(drop)
}

async fn pass_on(
    to: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
    marks: &[Mark],
) -> io::Result<()> {
    if !marks.iter().all(Mark::stands) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    to.write_all(bytes).await?;
    to.flush().await
}

pub async fn carry(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
    marks: &[Mark],
) -> io::Result<()> {
    loop {
        let first = match from.read_u8().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            first => first?,
        };
        let second = from.read_u8().await?;
        let is_control = first & CONTROL != 0;
        let mut left = match second {
            // These bits belong to an extension, such as compression.
            _ if first & !(FINAL | OPCODE) != 0 => return Err(io::ErrorKind::InvalidData.into()),
            0..=SHORT => second.into(),
            126 if !is_control => from.read_u16().await?.into(),
            127 if !is_control => from.read_u64().await?,
            // A server masks no frame.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let mut opcode = first & OPCODE;
        loop {
            let mut payload = vec![0; left.min(CHUNK) as usize];
            left -= from.read_exact(&mut payload).await? as u64;
            let is_last = left == 0 && first & FINAL != 0;
            if is_control {
                scrubber.whole(&mut payload);
            } else {
                payload = scrubber.next(&payload, is_last);
            }
            let mut frame = vec![std::mem::take(&mut opcode) | if is_last { FINAL } else { 0 }];
            match u16::try_from(payload.len()).map_err(io::Error::other)?.to_be_bytes() {
                [0, short @ 0..=SHORT] => frame.push(short),
                [high, low] => frame.extend([126, high, low]),
            }
            frame.append(&mut payload);
            pass_on(to, &frame, marks).await?;
            if left == 0 {
                break;
            }
        }
    }
}
