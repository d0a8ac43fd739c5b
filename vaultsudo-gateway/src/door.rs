//! The listeners, and the path of a connection from there to its destination.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use vaultsudo_common::request::Decision;

use crate::client::Client;
use crate::gate::Gate;
use crate::relay;

/// For one session, held and relayed together.
const MAX_CONNECTIONS: u64 = 2048;
/// A connection's own, its destination's and its request's.
const DESCRIPTORS_EACH: u64 = 3;
const SPARE_DESCRIPTORS: u64 = 64;
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

pub struct Doors(Vec<TcpListener>);

impl Doors {
    /// The hooks see these sockets listen, and send the session's connections there from then on.
    pub fn open() -> io::Result<Self> {
        let mut doors = Vec::new();
        for address in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
            match listen(address) {
                Ok(door) => doors.push(door),
                // This network lacks the family, and the hooks refuse its connections.
                Err(error)
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
                    ) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self(doors))
    }

    pub fn serve(self, gate: Arc<Gate>) {
        let limit = connection_limit();
        let slots = Arc::new(Semaphore::new(limit));
        for door in self.0 {
            tokio::spawn(receive(door, gate.clone(), slots.clone(), limit));
        }
    }
}

fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((address, 0).into())?;
    socket.listen(BACKLOG)
}

fn connection_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails the limit is only lower.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_CONNECTIONS.min(descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH) as usize
}

async fn receive(door: TcpListener, gate: Arc<Gate>, slots: Arc<Semaphore>, limit: usize) {
    loop {
        let Ok((stream, _)) = door.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(client) = Client::new(stream) else { continue };
        match slots.clone().try_acquire_owned() {
            Ok(slot) => {
                let gate = gate.clone();
                tokio::spawn(async move {
                    carry(&gate, client).await;
                    drop(slot);
                });
            }
            // In line, so that the rest of a flood waits in the kernel's backlog.
            Err(_) => {
                let cause = format!("this session is at its limit of {limit} open connections");
                gate.refuse(client, Decision::Unavailable { cause }).await;
            }
        }
    }
}

/// Dropping the client resets it. A destination that fails is not our refusal, so nothing is said.
async fn carry(gate: &Gate, client: Client) {
    let Some((client, permit)) = gate.decide(client).await else { return };
    let upstream = TcpStream::connect(client.destination).await;
    permit.spend(&upstream).await;
    if let Ok(upstream) = upstream
        && relay::prepare(&upstream).is_ok()
    {
        relay::run(&client.stream, &upstream).await;
    }
}
