//! Queries that leave for the machine's resolvers. Each is written here from a name and a type, so
//! nothing else that the agent put in its own query goes with it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;
use vaultsudo_common::random;
use vaultsudo_policy::host_name;

/// For one server, in each round.
const PATIENCE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];
/// How long one family's answer waits for the other's. Some resolvers drop AAAA queries.
const STRAGGLER: Duration = Duration::from_millis(500);
/// The most that DNS over UDP carries with no extension.
pub const DATAGRAM_BYTES: usize = 512;
const MAX_ADDRESSES: usize = 16;

#[derive(Default)]
pub struct Found {
    /// The name that was asked for, and each that it is an alias of.
    pub names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

/// IPv4 first. Empty if the name has none.
pub async fn addresses(servers: &[SocketAddr], name: &str) -> io::Result<Found> {
    let ask = |kind: TYPE| query(servers, name, kind.into());
    let (mut four, mut six) = (Box::pin(ask(TYPE::A)), Box::pin(ask(TYPE::AAAA)));
    let (first, rest) = tokio::select! {
        reply = &mut four => (reply, six),
        reply = &mut six => (reply, four),
    };
    let mut found = Found { names: vec![name.into()], addresses: Vec::new() };
    let first = first.and_then(|reply| found.add(&reply));
    if found.addresses.is_empty() {
        let second = rest.await.and_then(|reply| found.add(&reply));
        first.or(second)?;
    } else if let Ok(Ok(reply)) = timeout(STRAGGLER, rest).await {
        found.add(&reply)?;
    }
    found.addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(found)
}

impl Found {
    fn add(&mut self, reply: &[u8]) -> io::Result<()> {
        let mut addresses = Vec::<IpAddr>::new();
        for record in Packet::parse(reply).map_err(io::Error::other)?.answers {
            match record.rdata {
                RData::A(address) => addresses.push(Ipv4Addr::from(address).into()),
                RData::AAAA(address) => addresses.push(Ipv6Addr::from(address).to_canonical()),
                RData::CNAME(alias) => self.names.extend(host_name(&alias.0.to_string())),
                _ => {}
            }
        }
        self.addresses.extend(addresses.into_iter().take(MAX_ADDRESSES));
        Ok(())
    }
}

/// The first reply that settles the matter, from each server in turn.
pub async fn query(servers: &[SocketAddr], name: &str, kind: QTYPE) -> io::Result<Vec<u8>> {
    let mut query = Packet::new_query(u16::from_ne_bytes(random::bytes()));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new_unchecked(name), kind, CLASS::IN.into(), false));
    for patience in PATIENCE {
        for &server in servers {
            if let Ok(Ok(reply)) = timeout(patience, exchange(server, &query)).await {
                return Ok(reply);
            }
        }
    }
    Err(io::Error::other("no resolver in /etc/resolv.conf gave an answer"))
}

async fn exchange(server: SocketAddr, query: &Packet<'_>) -> io::Result<Vec<u8>> {
    let bytes = query.build_bytes_vec().map_err(io::Error::other)?;
    let socket = connected(server)?;
    socket.send(&bytes).await?;
    let mut reply = vec![0; DATAGRAM_BYTES];
    let length = socket.recv(&mut reply).await?;
    reply.truncate(length);
    if !Packet::parse(&reply).is_ok_and(|it| !it.has_flags(PacketFlag::TRUNCATION)) {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, &bytes).await?;
        reply = read_message(&mut stream).await?;
    }
    let parsed = Packet::parse(&reply).map_err(io::Error::other)?;
    let subject = |it: &Packet| {
        let question = it.questions.first()?;
        Some((it.id(), question.qname.to_string().to_ascii_lowercase(), question.qtype))
    };
    let settles = matches!(parsed.rcode(), RCODE::NoError | RCODE::NameError);
    if settles && subject(&parsed) == subject(query) {
        Ok(reply)
    } else {
        Err(ErrorKind::InvalidData.into())
    }
}

/// With no `bind`, which would tell the hooks that this is the session's resolver.
fn connected(server: SocketAddr) -> io::Result<UdpSocket> {
    let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(family, SocketType::DGRAM, flags, None)?;
    rustix::net::connect(&socket, &server)?;
    UdpSocket::from_std(socket.into())
}

pub async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
