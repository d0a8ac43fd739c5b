//! A connection to the caller's own HTTP proxy. Reaching the proxy is free, and what is judged is
//! the host that each request names.

use std::future::ready;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use httparse::{EMPTY_HEADER, Request, Status};
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::TcpStream;
use vaultsudo_policy::Policy;

use crate::client::{Client, Stream};
use crate::destination::Destination;
use crate::opening::HEAD_BYTES;
use crate::route::{self, Asking, Reached, Stop};
use crate::{Gateway, agreement, http, inspect, relay};

const CONNECT: &[u8] = b"CONNECT ";
const HEADERS: usize = 256;
/// A tunnel has no body, in which a second request could hide.
const DROPPED: [&str; 4] =
    ["connection", "proxy-connection", "content-length", "transfer-encoding"];

/// A `CONNECT` as the gateway understood it.
struct Order {
    to: Destination,
    hosts: Vec<String>,
    /// Written anew, so that the proxy cannot understand it in another way.
    head: Vec<u8>,
}

pub async fn carry(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    proxy: &Destination,
) -> Result<(), Stop> {
    let is_tunnel = |bytes: &[u8]| Some(bytes.get(..CONNECT.len())? == CONNECT);
    if inspect::peek(&client.stream, is_tunnel).await? != Some(true) {
        return http::proxied(gateway, client, proxy.clone()).await;
    }
    let mut stream = Stream(client.clone());
    let Some(order) = Order::parse(gateway, &read_head(&client.stream).await?) else {
        let text = "this CONNECT does not name its host plainly";
        return Ok(reply(&mut stream, "400 Bad Request", text).await?);
    };
    let hosts = order.hosts.iter().map(String::as_str);
    let admitted = match agreement::check(gateway, client, &order.to, hosts) {
        Ok(()) => admit(gateway, client, proxy, &order.to).await,
        Err(fault) => agreement::refuse(gateway, client, &order.to, *fault).await,
    };
    let mut reached = match admitted {
        Ok(reached) => reached,
        Err(stop) => return turn_away(gateway, &mut stream, stop).await,
    };
    let (response, is_open) = tunnel(&mut reached.stream, &order.head).await?;
    stream.write_all(&response).await?;
    if is_open {
        let reached = Reached { tunnel: Some(order.head), ..reached };
        return inspect::carry(gateway, client, reached).await;
    }
    // After any other answer, such as a demand for a password, the proxy reads a new request. The
    // client sends that on a new connection.
    _ = reached.stream.shutdown().await;
    copy(&mut reached.stream, &mut stream).await?;
    relay::finish(&mut stream).await;
    Ok(())
}

/// Judges `to`, and connects to the proxy.
pub async fn admit(
    gateway: &Gateway,
    client: &Client,
    proxy: &Destination,
    to: &Destination,
) -> Result<Reached, Stop> {
    let judge = |policy: &Policy| route::objection(gateway, policy, to);
    let detail = ready(Some(format!("through the proxy {proxy}")));
    let permit = gateway.gate.decide(Some(client), to.action(), judge, detail).await?;
    let approved = permit.was_asked();
    let reached = route::reach(gateway, client, proxy, Asking::No).await;
    permit.spend(&reached).await;
    Ok(Reached { to: to.clone(), approved, is_local: false, ..reached? })
}

/// Some programs look a name up themselves, and give the proxy the address.
pub fn destination(gateway: &Gateway, authority: &str, port: Option<u16>) -> Option<Destination> {
    Some(match Destination::parse(authority, port)? {
        Destination::Address(to) => gateway.names.meaning(to),
        named => named,
    })
}

/// The proxy's answer to this `CONNECT`, and whether the tunnel is open.
pub async fn tunnel(proxy: &mut TcpStream, head: &[u8]) -> io::Result<(Vec<u8>, bool)> {
    proxy.write_all(head).await?;
    let response = read_head(proxy).await?;
    let code = response.split(|&byte| byte == b' ').nth(1);
    let is_open = code.is_some_and(|code| code.starts_with(b"2"));
    Ok((response, is_open))
}

async fn turn_away(gateway: &Gateway, stream: &mut Stream, stop: Stop) -> Result<(), Stop> {
    let status = match &stop {
        Stop::Refused(refusal) => {
            gateway.gate.tell(&stream.0, refusal).await;
            "403 Forbidden"
        }
        Stop::Failed(_) => "502 Bad Gateway",
    };
    _ = reply(stream, status, &stop.to_string()).await;
    if let Stop::Refused(refusal) = stop {
        refusal.recorded().await;
    }
    Ok(())
}

async fn reply(client: &mut Stream, status: &str, text: &str) -> io::Result<()> {
    let body = format!("vaultsudo: {text}\n");
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    let length = body.len();
    let response =
        format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
    client.write_all(response.as_bytes()).await?;
    relay::finish(client).await;
    Ok(())
}

impl Order {
    fn parse(gateway: &Gateway, bytes: &[u8]) -> Option<Self> {
        let mut headers = [EMPTY_HEADER; HEADERS];
        let mut request = Request::new(&mut headers);
        request.parse(bytes).ok().filter(Status::is_complete)?;
        let to = destination(gateway, request.path?, None)?;
        let mut head = format!("CONNECT {to} HTTP/1.{}\r\n", request.version?).into_bytes();
        let mut hosts = Vec::new();
        for header in request.headers.iter() {
            if header.name.eq_ignore_ascii_case("host") {
                hosts.push(String::from_utf8_lossy(header.value).into_owned());
            }
            if !DROPPED.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
                head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        head.extend(b"\r\n");
        Some(Self { to, hosts, head })
    }
}

/// Takes the head and no more, so that what follows stays in the socket.
async fn read_head(from: &TcpStream) -> io::Result<Vec<u8>> {
    let length = |bytes: &[u8]| {
        let is_end =
            |&end: &usize| [&b"\n\n"[..], b"\n\r\n"].iter().any(|it| bytes[..end].ends_with(it));
        let end = (1..=bytes.len()).find(is_end);
        (end.is_some() || bytes.len() == HEAD_BYTES).then_some(end)
    };
    let length = inspect::peek(from, length).await?.flatten().ok_or(ErrorKind::InvalidData)?;
    let mut head = vec![0; length];
    rustix::net::recv(from, &mut head[..], rustix::net::RecvFlags::empty())?;
    Ok(head)
}
