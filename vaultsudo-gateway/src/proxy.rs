//! A connection to the caller's own HTTP proxy. Reaching the proxy is free, and what is judged is
//! the host that the request names. A connection carries one request, so none follows unjudged.

use std::future::ready;
use std::io::{self, ErrorKind};

use httparse::{EMPTY_HEADER, Request, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy};
use tokio::net::TcpStream;
use vaultsudo_policy::Policy;

use crate::claim::{self, Claim, HEAD_BYTES, HEADERS};
use crate::client::Client;
use crate::destination::Destination;
use crate::route::{self, Asking, Stop};
use crate::{Gateway, agreement, relay};

/// A request as the gateway understood it.
struct Order {
    to: Destination,
    hosts: Vec<String>,
    /// Written anew, so that the proxy cannot understand it in another way.
    head: Vec<u8>,
    body: Body,
}

enum Body {
    Tunnel,
    Bytes(u64),
    Chunks,
}

pub async fn carry(
    gateway: &Gateway,
    client: &mut Client,
    proxy: &Destination,
) -> Result<(), Stop> {
    let Some(order) = Order::parse(gateway, &read_head(&mut client.stream).await?) else {
        let text = "this is no CONNECT or http:// request that names its host plainly";
        return Ok(reply(&mut client.stream, "400 Bad Request", text).await?);
    };
    let mut upstream = match admit(gateway, client, proxy, &order).await {
        Ok(upstream) => upstream,
        Err(stop) => return turn_away(gateway, client, stop).await,
    };
    upstream.write_all(&order.head).await?;
    if matches!(order.body, Body::Tunnel) {
        let response = read_head(&mut upstream).await?;
        client.stream.write_all(&response).await?;
        // After any other answer, such as a demand for a password, the proxy reads a new request.
        if response.split(|&byte| byte == b' ').nth(1).is_some_and(|code| code.starts_with(b"2")) {
            return agreement::relay_checked(gateway, client, &upstream, &order.to).await;
        }
    }
    exchange(&mut client.stream, &mut upstream, order.body).await?;
    relay::finish(&mut client.stream).await;
    Ok(())
}

async fn admit(
    gateway: &Gateway,
    client: &Client,
    proxy: &Destination,
    Order { to, hosts, .. }: &Order,
) -> Result<TcpStream, Stop> {
    let fault = agreement::fault_in(gateway, client, to, Claim::Hosts(hosts.clone()));
    agreement::refuse_fault(gateway, client, to, fault).await?;
    let judge = |policy: &Policy| route::objection(gateway, policy, to);
    let detail = ready(Some(format!("through the proxy {proxy}")));
    let permit = gateway.gate.decide(Some(client), to.action(), judge, detail).await?;
    let upstream = route::reach(gateway, client, proxy, Asking::No).await;
    permit.spend(&upstream).await;
    upstream
}

async fn turn_away(gateway: &Gateway, client: &mut Client, stop: Stop) -> Result<(), Stop> {
    let status = match &stop {
        Stop::Refused(refusal) => {
            gateway.gate.tell(client, refusal).await;
            "403 Forbidden"
        }
        Stop::Failed(_) => "502 Bad Gateway",
    };
    _ = reply(&mut client.stream, status, &stop.to_string()).await;
    if let Stop::Refused(refusal) = stop {
        refusal.recorded().await;
    }
    Ok(())
}

async fn reply(client: &mut TcpStream, status: &str, text: &str) -> io::Result<()> {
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
        let (method, target, minor) = (request.method?, request.path?, request.version?);
        let (to, path, body) = match claim::split_url(target) {
            None if method == "CONNECT" => (Destination::parse(target, None)?, None, Body::Tunnel),
            Some((scheme, authority, path)) if !method.eq_ignore_ascii_case("CONNECT") => {
                let port = [("http", 80), ("https", 443)].iter().find(|it| it.0 == scheme)?.1;
                (Destination::parse(authority, Some(port))?, Some((scheme, path)), body(&request)?)
            }
            _ => return None,
        };
        // Some programs look a name up themselves, and give the proxy the address.
        let to = if let Destination::Address(to) = to { gateway.names.meaning(to) } else { to };

        let target = path.map_or(to.to_string(), |(scheme, path)| format!("{scheme}://{to}{path}"));
        let mut head = format!("{method} {target} HTTP/1.{minor}\r\n").into_bytes();
        let dropped = match body {
            Body::Tunnel => &["content-length", "transfer-encoding"][..],
            _ => &[],
        };
        for header in request.headers.iter() {
            let mut names = ["connection", "proxy-connection"].iter().chain(dropped);
            if !names.any(|name| header.name.eq_ignore_ascii_case(name)) {
                head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        if path.is_some() {
            head.extend(b"Connection: close\r\n");
        }
        head.extend(b"\r\n");
        Some(Self { to, hosts: claim::hosts(&request), head, body })
    }
}

/// None unless the body's end is beyond doubt. Otherwise a second request could hide in it.
fn body(request: &Request) -> Option<Body> {
    let values = |name: &str| -> Vec<&[u8]> {
        let named = request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value).collect()
    };
    match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Some(Body::Bytes(0)),
        ([length], []) if length.iter().all(u8::is_ascii_digit) => {
            str::from_utf8(length).ok()?.parse().ok().map(Body::Bytes)
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) => {
            Some(Body::Chunks)
        }
        _ => None,
    }
}

/// Sends the body and no more, and brings back all that the proxy says.
async fn exchange(client: &mut TcpStream, proxy: &mut TcpStream, body: Body) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_proxy, mut to_proxy)) =
        (client.split(), proxy.split());
    let request = async {
        match body {
            Body::Tunnel => {}
            Body::Bytes(length) => copy_exactly(&mut from_client, &mut to_proxy, length).await?,
            Body::Chunks => copy_chunks(&mut from_client, &mut to_proxy).await?,
        }
        from_client.read(&mut [0]).await
    };
    let response = copy(&mut from_proxy, &mut to_client);
    tokio::pin!(response);
    tokio::select! {
        ended = &mut response => return ended.map(drop),
        _ = request => {}
    }
    // The client has left, or has another request. It will send that on a new connection.
    _ = to_proxy.shutdown().await;
    response.await.map(drop)
}

/// Extensions and trailers are left out, since proxies differ on where they end.
async fn copy_chunks(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    loop {
        let line = read_until(from, &[b"\n"]).await?;
        let Ok(Status::Complete((_, length))) = httparse::parse_chunk_size(&line) else {
            return Err(ErrorKind::InvalidData.into());
        };
        to.write_all(format!("{length:x}\r\n").as_bytes()).await?;
        copy_exactly(from, to, length).await?;
        while read_until(from, &[b"\n"]).await? != b"\r\n" {}
        to.write_all(b"\r\n").await?;
        if length == 0 {
            return Ok(());
        }
    }
}

async fn copy_exactly(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    length: u64,
) -> io::Result<()> {
    let copied = copy(&mut from.take(length), to).await?;
    if copied == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

async fn read_head(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    read_until(from, &[b"\n\r\n", b"\n\n"]).await
}

/// A byte at a time, so that what follows stays in the socket for the relay.
async fn read_until(from: &mut (impl AsyncRead + Unpin), ends: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while !ends.iter().any(|end| bytes.ends_with(end)) {
        if bytes.len() == HEAD_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        bytes.push(from.read_u8().await?);
    }
    Ok(bytes)
}
