//! A connection that the hooks redirected.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::leases::Leases;
use crate::{diag, relay, sys};

pub struct Client {
    pub stream: TcpStream,
    /// The `SO_COOKIE` of the socket at the agent's end.
    pub cookie: u64,
    pub destination: SocketAddr,
    pub leases: Leases,
}

/// What the agent has done with its end of a connection that is held.
pub enum Presence {
    /// It is open, though perhaps shut down for writing.
    Waiting,
    /// It is closed, and what it sent still waits to be delivered.
    LeftData,
    Gone,
}

impl Client {
    /// Fails for a connection that the hooks do not vouch for.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        relay::prepare(&stream)?;
        let origin = sys::origin(&stream)?;
        let destination = sys::address(origin.destination);
        Ok(Self { stream, cookie: origin.cookie, destination, leases: Leases::default() })
    }

    /// Returns soon after the agent has closed its end, and all that it sent was read.
    pub async fn departure(&self) {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if !self.ending().is_empty() && matches!(self.presence(), Presence::Gone) {
                return;
            }
        }
    }

    fn ending(&self) -> PollFlags {
        let mut state = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        _ = poll(&mut state, Some(&Timespec::default()));
        state[0].revents()
    }

    /// Reads nothing, so all that the client sent is still there if it is approved.
    pub fn presence(&self) -> Presence {
        let state = self.ending();
        if state.intersects(PollFlags::ERR | PollFlags::HUP) {
            return Presence::Gone;
        }
        if self.has_owner().unwrap_or(!state.contains(PollFlags::RDHUP)) {
            return Presence::Waiting;
        }
        match rustix::io::ioctl_fionread(&self.stream) {
            Ok(1..) => Presence::LeftData,
            _ => Presence::Gone,
        }
    }

    /// Whether a process still holds the agent's end. On the wire a close and a half-close are the
    /// same FIN, so this asks sock_diag(7). None if the kernel does not find the socket.
    fn has_owner(&self) -> Option<bool> {
        let (from, to) = (self.stream.peer_addr().ok()?, self.stream.local_addr().ok()?);
        diag::inode(from, to, self.cookie).map(|inode| inode != 0)
    }
}

/// The client's bytes, for a protocol that owns its stream while the gate watches the same socket.
pub struct Stream(pub Arc<Client>);

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.stream.as_fd()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let socket = &self.0.stream;
        let read =
            ready!(when_ready(|| socket.poll_read_ready(context), || socket.try_read_buf(buffer)))?;
        // The socket is empty. Telling the runtime so spares a read that only finds that out, and on
        // its one thread no event can have come between.
        if read > 0 && buffer.remaining() > 0 {
            _ = socket
                .try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // `send` is cheaper than `writev`, which goes through the file layer.
        let socket = &self.0.stream;
        when_ready(|| socket.poll_write_ready(context), || socket.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let socket = &self.0.stream;
        when_ready(|| socket.poll_write_ready(context), || socket.try_write_vectored(parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(&self.0.stream, Shutdown::Write)?))
    }
}

fn when_ready<T>(
    mut readiness: impl FnMut() -> Poll<io::Result<()>>,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        ready!(readiness())?;
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            done => return Poll::Ready(done),
        }
    }
}
