//! The sockets that the hooks send the session to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::Semaphore;
use vaultsudo_common::kernel::DNS_PORT;
use vaultsudo_common::request::Decision;
use vaultsudo_common::warden::FromGateway;

use crate::client::Client;
use crate::gate::Refusal;
use crate::{Gateway, dns, proxy, route};

/// For one session, held and relayed together.
const MAX_CONNECTIONS: u64 = 2048;
/// A connection's own, its destination's and its request's.
const DESCRIPTORS_EACH: u64 = 3;
const SPARE_DESCRIPTORS: u64 = 64;
const BACKLOG: u32 = 4096;
/// How many ports to try for one that is free for both TCP and UDP.
const PORT_TRIES: usize = 32;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

pub struct Doors(Vec<(TcpListener, UdpSocket)>);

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

    pub fn serve(self, gateway: Arc<Gateway>) {
        let limit = connection_limit();
        let slots = Arc::new(Semaphore::new(limit));
        for (door, resolver) in self.0 {
            tokio::spawn(receive(door, gateway.clone(), slots.clone(), limit));
            tokio::spawn(dns::serve_datagrams(gateway.clone(), resolver));
        }
    }
}

fn listen(address: IpAddr) -> io::Result<(TcpListener, UdpSocket)> {
    for _ in 0..PORT_TRIES {
        let door = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        door.bind((address, 0).into())?;
        let resolver = match std::net::UdpSocket::bind(door.local_addr()?) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            bound => bound?,
        };
        resolver.set_nonblocking(true)?;
        return Ok((door.listen(BACKLOG)?, UdpSocket::from_std(resolver)?));
    }
    Err(io::ErrorKind::AddrInUse.into())
}

fn connection_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails the limit is only lower.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_CONNECTIONS.min(descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH) as usize
}

async fn receive(door: TcpListener, gateway: Arc<Gateway>, slots: Arc<Semaphore>, limit: usize) {
    loop {
        let Ok((stream, _)) = door.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(client) = Client::new(stream) else { continue };
        match slots.clone().try_acquire_owned() {
            Ok(slot) => {
                let gateway = gateway.clone();
                tokio::spawn(async move {
                    carry(&gateway, client).await;
                    drop(slot);
                });
            }
            // In line, so that the rest of a flood waits in the kernel's backlog.
            Err(_) => {
                let cause = format!("this session is at its limit of {limit} open connections");
                let action = gateway.names.meaning(client.destination).action();
                let refusal = Refusal::new(action, Decision::Unavailable { cause });
                gateway.gate.refuse(client.into(), refusal).await;
            }
        }
    }
}

/// Dropping the client resets it. A destination that fails is not our refusal, so nothing is said.
async fn carry(gateway: &Arc<Gateway>, client: Client) {
    if client.destination.port() == DNS_PORT {
        return dns::serve_stream(gateway, client.stream).await;
    }
    let client = Arc::new(client);
    let destination = gateway.names.meaning(client.destination);
    let is_proxy = gateway.proxies.iter().any(|proxy| gateway.names.same(proxy, &destination));
    let (leases, cookie) = (client.leases.clone(), client.cookie);
    let carrying = async {
        match is_proxy {
            // Boxed, so that the many connections that need no proxy do not carry its state.
            true => Box::pin(proxy::carry(gateway, &client, &destination)).await,
            false => route::carry(gateway, &client, destination).await,
        }
    };
    tokio::select! {
        carried = carrying => if let Err(route::Stop::Refused(refusal)) = carried {
            gateway.gate.refuse(client, *refusal).await;
        },
        action = leases.ended(&gateway.gate) => {
            gateway.gate.supervisor.call(FromGateway::Cut { cookie, action: action.into() }).await;
        }
    }
}
