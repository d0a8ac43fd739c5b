//! Chooses how an admitted connection is carried: read and judged, or relayed untouched.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use vaultsudo_common::http::Transport;

use crate::agreement::{self, Fault};
use crate::client::Client;
use crate::destination::Destination;
use crate::gate::Objection;
use crate::opening::{HEAD_BYTES, Opening, Reader};
use crate::relay::{Side, Watch};
use crate::route::{Reached, Stop};
use crate::tls::Protocol;
use crate::{Gateway, http, mysql, postgres, relay};

/// How long a client that has begun gets to show its protocol. It is then relayed, and cut if it
/// turns out to speak one that is judged.
const TO_SHOW: Duration = Duration::from_millis(250);

enum Way {
    Relay,
    Http,
    /// With the name that the server must prove.
    Https(Destination, Vec<Protocol>),
    Postgres(postgres::Start),
    Mysql,
}

pub async fn carry(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    reached: Reached,
) -> Result<(), Stop> {
    let opening = Box::pin(first_words(&client.stream, &reached.stream)).await?;
    let settled = opening.is_some();
    let way = opening.map_or(Ok(Way::Relay), |it| choose(gateway, client, &reached.to, it));
    match way {
        Ok(Way::Relay) => relay(gateway, client, &reached, settled).await,
        Ok(Way::Http) => Box::pin(http::plain(gateway, client, reached)).await,
        Ok(Way::Https(to, offered)) => {
            Box::pin(http::secure(gateway, client, Reached { to, ..reached }, offered)).await
        }
        Ok(Way::Postgres(start)) => {
            Box::pin(postgres::carry(gateway, client, reached, start)).await
        }
        Ok(Way::Mysql) => Box::pin(mysql::carry(gateway, client, reached)).await,
        Err(fault) => Box::pin(agreement::refuse(gateway, client, &reached.to, *fault)).await,
    }
}

fn choose(
    gateway: &Gateway,
    client: &Client,
    to: &Destination,
    opening: Opening,
) -> Result<Way, Box<Fault>> {
    let is_git = gateway.git.made(client.cookie);
    let (name, offered) = match opening {
        Opening::Other if is_git => return Err((to.action(), Objection::hidden_git()).into()),
        Opening::Other => return Ok(Way::Relay),
        Opening::GitPush => {
            let objection = Objection::unjudged_push("the gateway does not read git://");
            return Err((to.action(), objection).into());
        }
        Opening::Http => {
            if is_git {
                gateway.git.add_host(to);
            }
            return Ok(Way::Http);
        }
        Opening::Postgres => return Ok(Way::Postgres(postgres::Start::Plain)),
        Opening::Tls { offered, .. } if offered.iter().any(|it| it == postgres::PROTOCOL) => {
            return Ok(Way::Postgres(postgres::Start::DirectTls));
        }
        Opening::Mysql => return Ok(Way::Mysql),
        // By address too, since it could hide a `never` name.
        Opening::UnreadableTls => {
            let reason = "its TLS does not say plainly which host it wants";
            return Err((to.action(), Objection::mismatch(reason)).into());
        }
        Opening::Tls { name, offered } => (name, offered),
    };
    agreement::check(gateway, client, to, name.as_deref())?;
    let mut named = agreement::aliases(gateway, to, name.as_deref());
    named.push(to.clone());
    if is_git {
        gateway.git.add_host(&named[0]);
    }
    let is_read = |it: &Destination| {
        gateway.inspects(it, Transport::Tls)
            || gateway.broker.serves(it)
            || gateway.carries_calls(it)
    };
    let inspected = named.into_iter().find(is_read);
    Ok(inspected.map_or(Way::Relay, |to| Way::Https(to, offered)))
}

/// Unless the protocol is `settled`, bytes pass while they are read.
async fn relay(
    gateway: &Gateway,
    client: &Client,
    Reached { stream, to, .. }: &Reached,
    settled: bool,
) -> Result<(), Stop> {
    let (reader, login) = ((!settled).then(Reader::default), Some(Default::default()));
    let mut watch = Latecomer { gateway, client, to, reader, login, fault: None };
    relay::run(&client.stream, stream, &mut watch).await;
    match watch.fault {
        Some(fault) => Box::pin(agreement::refuse(gateway, client, to, *fault)).await,
        None => Ok(()),
    }
}

/// Cuts a relay whose protocol turns out to be one that is judged. A server acts only on a whole
/// hello or line, and the bytes that complete one pass only once it has been seen.
struct Latecomer<'a> {
    gateway: &'a Gateway,
    client: &'a Client,
    to: &'a Destination,
    /// Until the client's protocol is known.
    reader: Option<Reader>,
    /// Until the server has spoken.
    login: Option<mysql::EarlyLogin>,
    fault: Option<Box<Fault>>,
}

impl Latecomer<'_> {
    fn see(&mut self, from: Side, offset: usize, bytes: &[u8]) -> Result<(), Box<Fault>> {
        let malformed = |reason| Err((self.to.action(), Objection::malformed(reason)).into());
        let is_mysql = match from {
            Side::Client => self.login.as_mut().is_some_and(|it| it.is_exceeded(offset, bytes)),
            Side::Server => self.login.take().is_some() && mysql::is_greeting(bytes),
        };
        if is_mysql {
            return malformed(
                "it spoke MySQL before the server's greeting, too early to be judged",
            );
        }
        let reader = self.reader.as_mut().filter(|_| matches!(from, Side::Client));
        let Some(opening) = reader.and_then(|it| it.read(offset, bytes)) else { return Ok(()) };
        self.reader = None;
        match choose(self.gateway, self.client, self.to, opening)? {
            Way::Relay => Ok(()),
            _ => malformed("it showed its protocol too late for that to be judged"),
        }
    }
}

impl Watch for Latecomer<'_> {
    fn admits(&mut self, from: Side, offset: usize, bytes: &[u8]) -> bool {
        self.fault = self.fault.take().or_else(|| self.see(from, offset, bytes).err());
        self.fault.is_none()
    }

    fn is_done(&self) -> bool {
        self.reader.is_none() && self.login.is_none() && self.fault.is_none()
    }
}

/// Takes nothing from either socket. `None` if the client's protocol is still to be seen.
async fn first_words(client: &TcpStream, server: &TcpStream) -> io::Result<Option<Opening>> {
    tokio::select! {
        biased;
        begun = peek(client, |_| Some(())) => drop(begun?),
        greeting = peek(server, Opening::of_server) => match greeting {
            Ok(Some(Opening::Http)) => drop(peek(client, |_| Some(())).await?),
            Ok(Some(Opening::Mysql)) => return Ok(Some(Opening::Mysql)),
            // The relay passes a failure on, after whatever came before it.
            _ => return Ok(None),
        },
    }
    timeout(TO_SHOW, peek(client, Opening::of_client)).await.unwrap_or(Ok(None))
}

/// Waits until `read` makes something of the waiting bytes. `None` if the peer sends no more.
pub async fn peek<T>(
    socket: &TcpStream,
    read: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Option<T>> {
    let mut pause = Duration::from_millis(1);
    loop {
        let is_closed = socket.ready(Interest::READABLE).await?.is_read_closed();
        let look = |buffer: &mut [u8]| {
            let (waiting, _) = recv(socket, &mut buffer[..HEAD_BYTES], RecvFlags::PEEK)?;
            Ok((waiting > 0).then(|| read(&buffer[..waiting])))
        };
        match socket.try_io(Interest::READABLE, || relay::with_buffer(look)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The socket must stay marked as readable for whoever takes it next, so no event tells
            // of more.
            Ok(Some(None)) if !is_closed => {
                sleep(pause).await;
                pause = TO_SHOW.min(2 * pause);
            }
            found => return found.map(Option::flatten),
        }
    }
}
