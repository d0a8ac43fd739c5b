//! Carries HTTP/1 and HTTP/2 request by request, so that each is judged. Both sides speak the same
//! version. [`exchange`] is the path of one request.

mod answer;
mod body;
mod broker;
mod exchange;
mod feed;
mod git;
mod head;
mod holdback;
mod mcp;
mod models;
mod operations;
mod tasks;
mod upstream;

use std::sync::Arc;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use vaultsudo_common::http::Transport;

pub use self::body::Room;
pub use self::broker::Broker;
use self::holdback::Holdback;
pub use self::models::Awaited;
use self::tasks::Tasks;
use self::upstream::{Upstream, Version};
use crate::client::{Client, Stream};
use crate::destination::Destination;
use crate::gate::{Objection, Refusal};
use crate::route::{Reached, Stop};
use crate::tls::Protocol;
use crate::{Gateway, agreement, inspect, relay};

const HEADERS: usize = 256;
const HEAD_BYTES: usize = 256 << 10;

/// One connection of the session's.
struct Link {
    gateway: Arc<Gateway>,
    client: Arc<Client>,
    tasks: Tasks,
    route: Route,
}

enum Route {
    Direct(Arc<Site>),
    /// Each request names its own site. The latest is kept.
    Proxy(Destination, Mutex<Option<Arc<Site>>>),
}

/// Where requests go.
struct Site {
    to: Destination,
    transport: Transport,
    /// A person or a grant let this very connection through.
    approved: bool,
    upstream: Upstream,
}

impl Link {
    async fn turn_down(&self, refusal: Refusal) -> String {
        self.gateway.gate.turn_down(&self.client, refusal).await
    }
}

impl Site {
    fn plain(reached: Reached, version: Version) -> Arc<Self> {
        let transport = if reached.is_local { Transport::Loopback } else { Transport::Plain };
        let (to, approved) = (reached.to.clone(), reached.approved);
        Self { to, transport, approved, upstream: Upstream::plain(reached, version) }.into()
    }
}

pub async fn plain(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    reached: Reached,
) -> Result<(), Stop> {
    let is_second = inspect::peek(&client.stream, |it| Some(it.starts_with(b"PRI "))).await?;
    let version = if is_second == Some(true) { Version::Two } else { Version::One };
    let route = Route::Direct(Site::plain(reached, version));
    serve(gateway, client, route, version, Stream(client.clone())).await
}

/// The server is asked first, so that the client can be offered the version that it chose.
pub async fn secure(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    reached: Reached,
    offered: Vec<Protocol>,
) -> Result<(), Stop> {
    let (to, approved) = (reached.to.clone(), reached.approved);
    let upstream = Upstream::secure(&gateway.tls, reached, &offered).await;
    let version = upstream.version;
    let chosen = offered.into_iter().find(|it| it == version.name());
    let stream = gateway.tls.accept(&to.host(), chosen, Stream(client.clone())).await?;
    let site = Site { to, transport: Transport::Tls, approved, upstream };
    serve(gateway, client, Route::Direct(site.into()), version, stream).await
}

pub async fn proxied(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    proxy: Destination,
) -> Result<(), Stop> {
    let route = Route::Proxy(proxy, Mutex::default());
    serve(gateway, client, route, Version::One, Stream(client.clone())).await
}

async fn serve(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    route: Route,
    version: Version,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(), Stop> {
    let (tasks, scope) = Tasks::new();
    let (to, is_tls) = match &route {
        Route::Direct(site) => (site.to.clone(), site.transport == Transport::Tls),
        Route::Proxy(proxy, _) => (proxy.clone(), false),
    };
    let link =
        Link { gateway: gateway.clone(), client: client.clone(), tasks: tasks.clone(), route };
    let link = Arc::new(link);
    let service = service_fn(move |request| exchange::respond(link.clone(), request));
    let (served, holdback) = match version {
        Version::One => {
            let mut http = http1::Builder::new();
            http.preserve_header_case(true).auto_date_header(false).half_close(!is_tls);
            http.max_headers(HEADERS).max_buf_size(HEAD_BYTES);
            let serving = Arc::new(());
            let stream = TokioIo::new(Holdback::new(stream, Arc::downgrade(&serving)));
            let mut connection = http.serve_connection(stream, service).with_upgrades();
            // To allow a half-close, hyper reads nothing while it waits for a response.
            let served = tokio::select! {
                served = &mut connection => served,
                () = client.departure(), if !is_tls => return Ok(()),
            };
            (served, connection.into_parts().map(|parts| parts.io.into_inner()))
        }
        Version::Two => {
            let mut http = http2::Builder::new(tasks);
            http.auto_date_header(false).max_header_list_size(HEAD_BYTES as u32);
            (http.serve_connection(TokioIo::new(stream), service).await, None)
        }
    };
    let ended = match served {
        Ok(()) if scope.tunnels().await => Ok(()),
        Ok(()) => Err(std::io::Error::other("the tunnel broke").into()),
        Err(error) if error.is_parse() => {
            let objection = Objection::malformed(&format!("its HTTP cannot be read: {error}"));
            agreement::refuse(gateway, client, &to, (to.action(), objection)).await
        }
        Err(error) => Err(std::io::Error::other(error).into()),
    };
    if let Some(holdback) = holdback {
        holdback.release().await;
    }
    ended?;
    relay::finish(&mut Stream(client.clone())).await;
    Ok(())
}
