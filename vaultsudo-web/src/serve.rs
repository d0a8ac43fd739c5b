//! Listens on loopback, and bounds what a connection can cost before it has signed in.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower_service::Service;
use vaultsudo_common::web::FIRST_OPEN_PORT;

const CONNECTIONS: usize = 256;
const HEAD_BYTES: usize = 32 << 10;
/// For a request's head, and so for an idle connection.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// Gives descriptors time to free up when `accept` has run out of them.
const BREATHER: Duration = Duration::from_millis(50);

/// On both addresses of `localhost`, or another program could answer for the one left free.
pub async fn listen(port: u16) -> Result<Vec<TcpListener>> {
    if port < FIRST_OPEN_PORT {
        is_reserved(port)?;
    }
    let mut listeners = Vec::new();
    for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let address = SocketAddr::new(ip, port);
        match TcpListener::bind(address).await {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "{address} is taken. If `vaultsudo web` runs already, `vaultsudo web link` signs \
                 you in. Otherwise end the program that listens there, or set `port` in web.toml."
            ),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "you may not listen on {address}. A port below {FIRST_OPEN_PORT} in web.toml keeps \
                 the page for root, or for a user whom root gives CAP_NET_BIND_SERVICE."
            ),
            // The machine has no IPv6.
            Err(_) if ip.is_ipv6() => {}
            Err(error) => bail!("cannot listen on {address}: {error}"),
        }
    }
    Ok(listeners)
}

/// A low port is chosen so that no user can take it, and some machines let them all the same.
fn is_reserved(port: u16) -> Result<()> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    let first: u16 = text.context("cannot tell which ports are root's")?.trim().parse()?;
    ensure!(
        port < first,
        "any user could take port {port}, since net.ipv4.ip_unprivileged_port_start is {first}. \
         Raise that, or set another `port` in web.toml."
    );
    Ok(())
}

pub async fn all(listeners: Vec<TcpListener>, routes: Router) -> Infallible {
    for listener in listeners {
        tokio::spawn(accept(listener, routes.clone()));
    }
    std::future::pending().await
}

async fn accept(listener: TcpListener, routes: Router) {
    let seats = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(BREATHER).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let routes = routes.clone();
        let service = service_fn(move |request| routes.clone().call(request));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
        let connection = http.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            let _ = connection.await;
            drop(seat);
        });
    }
}
