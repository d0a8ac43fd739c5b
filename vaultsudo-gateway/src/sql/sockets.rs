//! Connections to a database's unix socket. The supervisor has judged and made each, so that the
//! server sees the user as its peer, and hands over both ends.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use vaultsudo_common::sql::{Database, Dialect};

use crate::client::Client;
use crate::destination::Destination;
use crate::leases::Leases;
use crate::route::Stop;
use crate::sql::Link;
use crate::{Gateway, mysql, postgres};

/// For one session. One more is closed at once.
pub const MAX_CONNECTIONS: usize = 1024;

pub struct Handed {
    pub database: Database,
    pub cookie: u64,
    /// The client's end, and the server's.
    pub ends: [OwnedFd; 2],
}

pub async fn serve(gateway: Arc<Gateway>, mut all: mpsc::Receiver<Handed>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(handed) = all.recv().await {
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        let gateway = gateway.clone();
        tokio::spawn(async move {
            _ = carry(&gateway, handed).await;
            drop(slot);
        });
    }
}

async fn carry(gateway: &Gateway, Handed { database, cookie, ends }: Handed) -> io::Result<()> {
    let [client, server] = ends.map(stream);
    let destination = SocketAddr::from((Ipv4Addr::LOCALHOST, database.port));
    let client =
        Arc::new(Client { stream: client?, cookie, destination, leases: Leases::default() });
    let dialect = database.dialect;
    // The same server may be known by its port, so rules that restrict that hold here too.
    let aliases = vec![destination.ip().to_string()];
    let link = Link::to(gateway, &client, Destination::Address(destination), database, aliases);
    let carried = match dialect {
        Dialect::Postgres => postgres::carry_on(link, server?, postgres::Start::Plain).await,
        Dialect::Mysql => mysql::carry_on(link, server?).await,
    };
    if let Err(Stop::Refused(refusal)) = carried {
        gateway.gate.refuse(client, *refusal).await;
    }
    Ok(())
}

/// The protocols only read, write, peek and shut down, and those calls are the same on any stream.
fn stream(socket: OwnedFd) -> io::Result<TcpStream> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    TcpStream::from_std(socket.into())
}
