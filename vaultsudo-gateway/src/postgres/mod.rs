//! Carries PostgreSQL's protocol message by message, so that each statement is judged.
//!
//! [`startup`] and [`login`] begin a connection. Then [`session`] takes the client's messages and
//! [`replies`] the server's, while [`guard`] has the server keep each read from writing.

mod first;
mod guard;
mod indirect;
mod login;
mod message;
mod names;
mod pipeline;
mod replies;
mod session;
mod startup;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::BytesMut;
use tokio::net::TcpStream;
use vaultsudo_common::sql::Dialect;

pub use self::first::is_opening;
use self::session::Session;
pub use self::startup::{PROTOCOL, Start};
use crate::Gateway;
use crate::client::Client;
use crate::route::{Reached, Stop};
use crate::sql::{Break, Duplex, Link, MESSAGE_BYTES, Side, TOO_LARGE};

const UNREADABLE: Break = Break::Malformed("its PostgreSQL messages cannot be read");
/// No server parses this. It takes a refused statement's place, so that the server itself fails
/// the transaction and skips the rest of the pipeline.
const REFUSED: &[u8] = b"vaultsudo refused a statement";

pub async fn carry(
    gateway: &Gateway,
    client: &Arc<Client>,
    reached: Reached,
    start: Start,
) -> Result<(), Stop> {
    carry_on(Link::new(gateway, client, &reached, Dialect::Postgres), reached.stream, start).await
}

pub async fn carry_on(mut link: Link<'_>, server: TcpStream, start: Start) -> Result<(), Stop> {
    let (mut wire, certificate) = match startup::negotiate(&mut link, server, start).await {
        Ok(begun) => begun,
        Err(cause) => return link.end(cause).await,
    };
    let Err(cause) = converse(&mut link, &mut wire, certificate.as_deref()).await;
    if let Break::Malformed(reason) = cause {
        let text = format!("vaultsudo: this connection is closed, because {reason}");
        message::put_error(&mut wire.client.outbox, "FATAL", &text);
    }
    link.close(&mut wire, cause).await
}

async fn converse(
    link: &mut Link<'_>,
    wire: &mut Duplex,
    certificate: Option<&[u8]>,
) -> Result<Infallible, Break> {
    startup::admit(link, wire).await?;
    login::relay(wire, certificate).await?;
    Session::new(link, wire).run().await
}

/// The tag and size of the next message.
fn header(side: &Side) -> Result<Option<(u8, usize)>, Break> {
    match message::header(&side.inbox) {
        Some((_, ..message::HEADER)) => Err(UNREADABLE),
        header => Ok(header),
    }
}

/// The next message, once all of it is there.
fn take(side: &mut Side) -> Result<Option<BytesMut>, Break> {
    match header(side)? {
        Some((_, size)) if size > MESSAGE_BYTES => Err(TOO_LARGE),
        Some((_, size)) if size <= side.inbox.len() => Ok(Some(side.inbox.split_to(size))),
        _ => Ok(None),
    }
}
