//! The session's resolver.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use vaultsudo_policy::host_name;

use super::upstream::{self, DATAGRAM_BYTES, read_message, write_message};
use crate::{Gateway, relay};

const TTL_SECONDS: u32 = 60;
const IDLE: Duration = Duration::from_secs(10);
/// Queries that wait for the machine's resolvers at one time.
static FORWARDS: Semaphore = Semaphore::const_new(16);

pub async fn serve_datagrams(gateway: Arc<Gateway>, socket: UdpSocket) {
    let socket = Arc::new(socket);
    let mut buffer = [0; DATAGRAM_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let (gateway, socket, query) = (gateway.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = respond(&gateway, &query, DATAGRAM_BYTES).await {
                _ = socket.send_to(&reply, client).await;
            }
        });
        // Under a flood, queries wait in the kernel and not here.
        tokio::task::yield_now().await;
    }
}

pub async fn serve_stream(gateway: &Gateway, mut stream: TcpStream) {
    while let Ok(Ok(query)) = timeout(IDLE, read_message(&mut stream)).await
        && let Some(reply) = respond(gateway, &query, u16::MAX.into()).await
        && write_message(&mut stream, &reply).await.is_ok()
    {}
    relay::finish(&mut stream).await;
}

async fn respond(gateway: &Gateway, query: &[u8], room: usize) -> Option<Vec<u8>> {
    let mut reply = Packet::new_reply(u16::from_be_bytes(*query.first_chunk()?));
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = match Packet::parse(query) {
        Ok(query) if query.has_flags(PacketFlag::RESPONSE) => return None,
        Ok(query) if query.opcode() == OPCODE::StandardQuery && query.questions.len() == 1 => {
            reply.questions = query.questions;
            answer(gateway, &mut reply).await
        }
        _ => RCODE::FormatError,
    };
    let whole = reply.build_bytes_vec_compressed().ok()?;
    if whole.len() <= room {
        return Some(whole);
    }
    reply.answers.clear();
    reply.set_flags(PacketFlag::TRUNCATION);
    reply.build_bytes_vec().ok()
}

async fn answer(gateway: &Gateway, reply: &mut Packet<'_>) -> RCODE {
    let question = reply.questions[0].clone();
    let Some(asked) = host_name(&question.qname.to_string()) else { return RCODE::NameError };
    let (names, settings) = (&gateway.names, gateway.names.settings.get());
    let host = settings.meant(&asked);
    match question.qtype {
        QTYPE::TYPE(kind @ (TYPE::A | TYPE::AAAA)) => {
            let mut addresses = names.hosts.get().addresses(host);
            if addresses.is_empty() {
                let Some(both) = names.stand_ins.lock().unwrap().addresses(host) else {
                    return RCODE::ServerFailure;
                };
                addresses.extend(both);
            }
            let data = addresses.into_iter().map(|address| match address {
                IpAddr::V4(address) => RData::A(address.into()),
                IpAddr::V6(address) => RData::AAAA(address.into()),
            });
            let record =
                |it| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, it);
            reply.answers.extend(data.filter(|it| it.type_code() == kind).map(record));
            RCODE::NoError
        }
        // These hand out real addresses, and keys that would hide the name in a TLS handshake.
        QTYPE::TYPE(TYPE::HTTPS | TYPE::SVCB) => RCODE::NoError,
        QTYPE::TYPE(_) if gateway.gate.consult(|policy| policy.allows_look_up(&asked)) => {
            let Ok(_turn) = FORWARDS.try_acquire() else { return RCODE::ServerFailure };
            let found = upstream::query(&settings.servers, &asked, question.qtype).await;
            let Some(found) = found.as_ref().ok().and_then(|it| Packet::parse(it).ok()) else {
                return RCODE::ServerFailure;
            };
            reply.answers.extend(found.answers.iter().cloned().map(ResourceRecord::into_owned));
            found.rcode()
        }
        // "No such record" lets a program go on to ask for an address, where an error might not.
        _ => RCODE::NoError,
    }
}
