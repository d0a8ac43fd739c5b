//! Carries bytes between two sockets, and passes on how each direction ends.

mod pipe;

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown, recv, shutdown, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use self::pipe::Pipe;

/// A stream that brings this much at once is worth a pipe.
const BULK_BYTES: usize = 16_000;
/// Once one side has failed, how long the other has to take what that side had sent.
const DRAIN: Duration = Duration::from_secs(1);
/// Finds a peer that vanished while idle. The client's own keep-alives stop at the gateway.
const KEEPALIVE: Duration = Duration::from_secs(60);

thread_local! {
    /// All connections share it: bytes stay in the source's socket until the sink has taken them.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 128 << 10]);
}

pub fn with_buffer<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    BUFFER.with_borrow_mut(|buffer| work(buffer))
}

/// From here on, closing the socket resets it, unless [`run`] sees both directions end in order.
/// So no failure, not even the gateway's death, can pass for the end of the data.
pub fn prepare(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_linger(socket, Some(Duration::ZERO))?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    // The sender has already chosen when to send.
    socket.set_nodelay(true)
}

/// Ends a connection in order, with no relay. Closing with unread data would reset it.
pub async fn finish(socket: &mut (impl AsFd + AsyncRead + AsyncWrite + Unpin)) {
    _ = sockopt::set_socket_linger(&*socket, None);
    _ = socket.shutdown().await;
    _ = timeout(DRAIN, tokio::io::copy(socket, &mut tokio::io::sink())).await;
}

/// Sees a connection's first bytes before they pass.
pub trait Watch {
    /// It can see bytes twice. If it says no, they are not sent and the relay ends.
    fn admits(&mut self, from: Side, offset: usize, bytes: &[u8]) -> bool;
    /// Whether all later bytes may pass unseen.
    fn is_done(&self) -> bool;
}

#[derive(Clone, Copy)]
pub enum Side {
    Client,
    Server,
}

pub async fn run(client: &TcpStream, server: &TcpStream, watch: &mut (impl Watch + Send)) {
    let (broken, watch) = (AtomicBool::new(false), Mutex::new(watch));
    let both = async {
        tokio::try_join!(
            pump(Side::Client, client, server, &broken, &watch),
            pump(Side::Server, server, client, &broken, &watch)
        )
    };
    // A pump that has finished, or waits for its sink, does not see its source fail.
    let failure = async {
        tokio::select! {
            _ = client.ready(Interest::ERROR) => {}
            _ = server.ready(Interest::ERROR) => {}
        }
        sleep(DRAIN).await;
    };
    tokio::select! {
        ended = both => if ended.is_ok() {
            _ = sockopt::set_socket_linger(client, None);
            _ = sockopt::set_socket_linger(server, None);
        },
        () = failure => {}
    }
}

enum Step {
    Moved(usize),
    SourceEnded,
    SinkFailed(io::Error),
}

async fn pump(
    from: Side,
    source: &TcpStream,
    sink: &TcpStream,
    broken: &AtomicBool,
    watch: &Mutex<&mut impl Watch>,
) -> io::Result<()> {
    let (mut offset, mut is_watched, mut is_bulk) = (0_usize, true, false);
    loop {
        source.readable().await?;
        sink.writable().await?;
        let pipe = if is_bulk { Pipe::fill(source)? } else { None };
        let check = |bytes: &[u8]| !is_watched || watch.lock().unwrap().admits(from, offset, bytes);
        let step = match pipe {
            Some(pipe) => Ok(pipe.drain(sink).await.map_or_else(Step::SinkFailed, Step::Moved)),
            None => with_buffer(|buffer| copy(source, sink, buffer, check)),
        };
        match step {
            Ok(Step::Moved(bytes)) => {
                offset = offset.saturating_add(bytes);
                is_watched = is_watched && !watch.lock().unwrap().is_done();
                is_bulk = bytes >= BULK_BYTES && !is_watched;
                // Lets other connections have their turn.
                tokio::task::coop::consume_budget().await;
            }
            // A write has taken the socket's error, so its reset now reads as an orderly end.
            Ok(Step::SourceEnded) if broken.load(Relaxed) => {
                return Err(ErrorKind::ConnectionReset.into());
            }
            Ok(Step::SourceEnded) => {
                // If the sink has failed, the other direction will find that out.
                _ = shutdown(sink, Shutdown::Write);
                return Ok(());
            }
            // A server may answer and reset without reading all, and its answer must arrive.
            Ok(Step::SinkFailed(error)) => {
                broken.store(true, Relaxed);
                sleep(DRAIN).await;
                return Err(error);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

fn copy(
    source: &TcpStream,
    sink: &TcpStream,
    buffer: &mut [u8],
    check: impl FnOnce(&[u8]) -> bool,
) -> io::Result<Step> {
    let peek = || Ok(recv(source, &mut *buffer, RecvFlags::PEEK)?.0);
    let waiting = source.try_io(Interest::READABLE, peek)?;
    if waiting == 0 {
        return Ok(Step::SourceEnded);
    }
    if !check(&buffer[..waiting]) {
        return Err(ErrorKind::PermissionDenied.into());
    }
    match sink.try_write(&buffer[..waiting]) {
        Ok(taken) => {
            // On TCP this flag discards without copying.
            recv(source, &mut buffer[..taken], RecvFlags::TRUNC)?;
            Ok(Step::Moved(taken))
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(error),
        Err(error) => Ok(Step::SinkFailed(error)),
    }
}
