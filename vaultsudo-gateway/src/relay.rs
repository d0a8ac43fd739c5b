//! Carries bytes between two sockets, and passes on how each direction ends.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown, recv, shutdown, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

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

/// `check` sees what `one` sends, and its offset in the stream, before `other` does. It can see
/// bytes twice. If it says no, they are not sent and the relay ends. `back` is for the other way.
pub async fn run(
    one: &TcpStream,
    other: &TcpStream,
    check: impl FnMut(usize, &[u8]) -> bool,
    back: impl FnMut(usize, &[u8]) -> bool,
) {
    let broken = AtomicBool::new(false);
    let both = async {
        tokio::try_join!(pump(one, other, &broken, check), pump(other, one, &broken, back))
    };
    // A pump that has finished, or waits for its sink, does not see its source fail.
    let failure = async {
        tokio::select! {
            _ = one.ready(Interest::ERROR) => {}
            _ = other.ready(Interest::ERROR) => {}
        }
        sleep(DRAIN).await;
    };
    tokio::select! {
        ended = both => if ended.is_ok() {
            _ = sockopt::set_socket_linger(one, None);
            _ = sockopt::set_socket_linger(other, None);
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
    source: &TcpStream,
    sink: &TcpStream,
    broken: &AtomicBool,
    mut check: impl FnMut(usize, &[u8]) -> bool,
) -> io::Result<()> {
    let mut offset = 0_usize;
    loop {
        source.readable().await?;
        sink.writable().await?;
        match with_buffer(|buffer| step(source, sink, buffer, |bytes| check(offset, bytes))) {
            // Lets other connections have their turn.
            Ok(Step::Moved(bytes)) => {
                offset = offset.saturating_add(bytes);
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

fn step(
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
