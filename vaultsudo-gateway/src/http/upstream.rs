//! The gateway's own connection to a site. A server may close an idle one while a request is held,
//! so it is made again when needed, to the address that was judged.

use std::io;
use std::net::SocketAddr;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt::set_socket_linger;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, MutexGuard};

use super::body::Body;
use super::{HEAD_BYTES, HEADERS, Link};
use crate::route::Reached;
use crate::tls::{Protocol, Tls};
use crate::{proxy, relay};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

pub enum Failure {
    /// Nothing was sent.
    Unreachable(io::Error),
    /// The server may have acted on the request.
    Broken(hyper::Error),
}

pub struct Upstream {
    pub version: Version,
    address: SocketAddr,
    tunnel: Option<Vec<u8>>,
    /// The name that the server must prove, for TLS.
    name: Option<String>,
    state: Mutex<State>,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

enum State {
    Closed,
    /// What came of the first attempt, which no request has met yet.
    Fresh(io::Result<Box<dyn Socket>>),
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

impl Version {
    pub fn name(self) -> &'static [u8] {
        if self == Self::Two { b"h2" } else { b"http/1.1" }
    }
}

impl Upstream {
    pub fn plain(Reached { stream, address, tunnel, .. }: Reached, version: Version) -> Self {
        let state = State::Fresh(orderly(stream).map(|it| Box::new(it) as _)).into();
        Self { version, address, tunnel, name: None, state }
    }

    pub async fn secure(tls: &Tls, reached: Reached, offered: &[Protocol]) -> Self {
        let Reached { stream, address, tunnel, to, .. } = reached;
        let known = [Version::Two, Version::One].map(|version| version.name().to_vec());
        let shared = known.into_iter().filter(|name| offered.contains(name)).collect();
        let name = to.host();
        let secured = async { tls.connect(&name, shared, orderly(stream)?).await }.await;
        let chosen = secured.as_ref().ok().and_then(|it| it.get_ref().1.alpn_protocol());
        let is_second = match &secured {
            Ok(_) => chosen == Some(Version::Two.name()),
            // The client is to be told why, in a version that it speaks.
            Err(_) => offered == [Version::Two.name()],
        };
        let version = if is_second { Version::Two } else { Version::One };
        let state = State::Fresh(secured.map(|it| Box::new(it) as _)).into();
        Self { version, address, tunnel, name: Some(name), state }
    }

    /// Fails if no request could be sent, so that nobody is asked in vain.
    pub async fn check(&self, link: &Link) -> io::Result<()> {
        self.opened(link).await.map(drop)
    }

    async fn opened(&self, link: &Link) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock().await;
        if matches!(*state, State::Fresh(_) | State::Closed) {
            let old = std::mem::replace(&mut *state, State::Closed);
            // Boxed, or each request would carry the state of a handshake.
            *state = Box::pin(self.open(link, old)).await?;
        }
        Ok(state)
    }

    pub async fn send(
        &self,
        link: &Link,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        let mut is_new = false;
        loop {
            let mut state = self.opened(link).await.map_err(Failure::Unreachable)?;
            // A closed connection hands the request back.
            let sent = match &mut *state {
                State::One(sender) => {
                    _ = sender.ready().await;
                    let sending = sender.try_send_request(request);
                    drop(state);
                    sending.await
                }
                State::Two(sender) => {
                    let mut sender = sender.clone();
                    drop(state);
                    sender.try_send_request(request).await
                }
                State::Fresh(_) | State::Closed => unreachable!("it has just been opened"),
            };
            let mut failure = match sent {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            request = match failure.take_message().filter(|_| !is_new) {
                Some(unsent) => unsent,
                None => return Err(Failure::Broken(failure.into_error())),
            };
            is_new = true;
            self.forget_closed().await;
        }
    }

    async fn forget_closed(&self) {
        let mut state = self.state.lock().await;
        if !matches!(&*state, State::Two(sender) if !sender.is_closed()) {
            *state = State::Closed;
        }
    }

    async fn open(&self, link: &Link, state: State) -> io::Result<State> {
        let socket = TokioIo::new(match state {
            State::Fresh(socket) => socket?,
            _ => self.dial(&link.gateway.tls).await?,
        });
        Ok(match self.version {
            Version::One => {
                let mut http = http1::Builder::new();
                http.preserve_header_case(true).max_headers(HEADERS);
                http.allow_spaces_after_header_name_in_responses(true);
                http.allow_obsolete_multiline_headers_in_responses(true);
                let (sender, connection) =
                    http.handshake(socket).await.map_err(io::Error::other)?;
                link.tasks.execute(connection.with_upgrades());
                State::One(sender)
            }
            Version::Two => {
                let mut http = http2::Builder::new(link.tasks.clone());
                http.max_header_list_size(HEAD_BYTES as u32);
                let (sender, connection) =
                    http.handshake(socket).await.map_err(io::Error::other)?;
                link.tasks.execute(connection);
                State::Two(sender)
            }
        })
    }

    async fn dial(&self, tls: &Tls) -> io::Result<Box<dyn Socket>> {
        let mut stream = TcpStream::connect(self.address).await?;
        relay::prepare(&stream)?;
        if let Some(head) = &self.tunnel
            && !proxy::tunnel(&mut stream, head).await?.1
        {
            return Err(io::Error::other("the proxy refused a new tunnel"));
        }
        let stream = orderly(stream)?;
        Ok(match &self.name {
            Some(name) => {
                Box::new(tls.connect(name, vec![self.version.name().into()], stream).await?)
            }
            None => Box::new(stream),
        })
    }
}

/// HTTP marks the end of a request itself, so a close cannot pass for one and need not reset.
fn orderly(stream: TcpStream) -> io::Result<TcpStream> {
    set_socket_linger(&stream, None)?;
    Ok(stream)
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreachable(error) => error.fmt(f),
            Self::Broken(error) => error.fmt(f),
        }
    }
}
