//! A connection's first packets, which have no tag.

use bytes::BytesMut;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use vaultsudo_common::sql::Effect;
use vaultsudo_sql::is_harmless_setting;

use super::first::PACKET_BYTES;
use super::names::NAME_BYTES;
use super::{UNREADABLE, message};
use crate::client::Stream;
use crate::inspect;
use crate::sql::{Break, Case, Duplex, Link};

/// In ALPN.
pub const PROTOCOL: &[u8] = b"postgresql";
const CANCEL: [u8; 4] = [4, 210, 22, 46];
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const GSS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
/// The server reports the last two, and the gateway reads statements accordingly.
const USUAL: [&str; 4] = ["user", "database", "client_encoding", "standard_conforming_strings"];

pub enum Start {
    Plain,
    DirectTls,
}

/// Settles encryption. Also gives the real server's certificate.
pub async fn negotiate(
    link: &mut Link<'_>,
    mut server: TcpStream,
    start: Start,
) -> Result<(Duplex, Option<CertificateDer<'static>>), Break> {
    let mut client = Stream(link.client.clone());
    let mut is_tls = matches!(start, Start::DirectTls);
    while !is_tls {
        let first = inspect::peek(&link.client.stream, |it| it.first_chunk::<8>().copied()).await?;
        let answer = match first.ok_or(Break::Closed)? {
            // The gateway could not read what GSS encrypts.
            GSS_REQUEST => b'N',
            SSL_REQUEST => {
                server.write_all(&SSL_REQUEST).await?;
                server.read_u8().await?
            }
            _ => return Ok((Duplex::new(client, server), None)),
        };
        client.read_exact(&mut [0; 8]).await?;
        client.write_u8(answer).await?;
        is_tls = match answer {
            b'S' => true,
            b'N' => false,
            _ => return Err(Break::Closed),
        };
    }
    let (wire, certificate) = link.secure(server, Some(PROTOCOL.into())).await?;
    Ok((wire, Some(certificate)))
}

/// Judges the start-up packet, and sends it on.
pub async fn admit(link: &mut Link<'_>, wire: &mut Duplex) -> Result<(), Break> {
    let packet = packet(wire).await?;
    if packet[4..8] == CANCEL {
        // The client waits for the server to hang up.
        wire.server.outbox.extend_from_slice(&packet);
        while wire.server.inbox.is_empty() {
            wire.turn(false, true).await?;
        }
        return Err(Break::Closed);
    }
    if packet[4..6] != [0, 3] {
        return Err(Break::Malformed("it does not speak version 3 of PostgreSQL's protocol"));
    }
    let mut unusual = Vec::new();
    for (name, value) in message::settings(&packet[8..]).ok_or(UNREADABLE)? {
        let cut = || String::from_utf8_lossy(&value[..value.len().min(NAME_BYTES)]).into_owned();
        let (name, value) = (String::from_utf8_lossy(name), String::from_utf8_lossy(value));
        match &*name {
            "user" => link.user = cut(),
            "database" => link.database.name = cut(),
            "replication" if ["false", "off", "no", "0"].contains(&&*value) => {}
            "replication" => return Err(Break::Malformed("replication cannot be judged")),
            _ if name.starts_with("_pq_.") => {
                return Err(Break::Malformed("it asks for an extension of the protocol"));
            }
            "options" if are_harmless(&value) => {}
            _ if is_harmless(&name) => {}
            _ => unusual.push(format!("START WITH {name} = {value}")),
        }
    }
    if link.database.name.is_empty() {
        link.database.name = link.user.clone();
    }
    if !unusual.is_empty() && !link.allows(Effect::Other) {
        let text = unusual.join("; ").into_bytes();
        let case = Case::plain(Effect::Other, &text);
        if let Err(reason) = link.decide(case).await {
            message::put_error(&mut wire.client.outbox, "FATAL", &reason);
            return Err(Break::Closed);
        }
    }
    wire.server.outbox.extend_from_slice(&packet);
    Ok(())
}

async fn packet(wire: &mut Duplex) -> Result<BytesMut, Break> {
    loop {
        let inbox = &mut wire.client.inbox;
        match inbox.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            Some(length) if !(8..=PACKET_BYTES).contains(&length) => return Err(UNREADABLE),
            Some(length) if length <= inbox.len() => return Ok(inbox.split_to(length)),
            _ => wire.turn(true, false).await?,
        }
    }
}

fn is_harmless(name: &str) -> bool {
    USUAL.contains(&name) || is_harmless_setting(name)
}

/// Switches for the server: `-c name=value`, `-cname=value` or `--name=value`. A backslash joins
/// words, and so can only make the server see fewer.
fn are_harmless(options: &str) -> bool {
    options.split(|c| matches!(c, ' ' | '\t'..='\r')).filter(|it| !["", "-c"].contains(it)).all(
        |word| {
            let setting = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
            setting.split_once('=').is_some_and(|(name, _)| is_harmless(&name.replace('-', "_")))
        },
    )
}
