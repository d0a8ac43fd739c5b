//! hyper answers a request that it cannot read, and only then says so. The session may end on that
//! answer, so it is held back until the fault is recorded.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

pub struct Holdback<S> {
    stream: S,
    /// Other bytes may look the same, so these go on as soon as hyper reads or writes again.
    held: Vec<u8>,
    /// Gone once the HTTP is over. Nothing of a tunnel's is held.
    serving: Weak<()>,
}

impl<S: AsyncWrite + Unpin> Holdback<S> {
    pub fn new(stream: S, serving: Weak<()>) -> Self {
        Self { stream, held: Vec::new(), serving }
    }

    /// Sends what was held back, and the end that follows it.
    pub async fn release(mut self) {
        if !self.held.is_empty() && self.stream.write_all(&self.held).await.is_ok() {
            _ = self.stream.shutdown().await;
        }
    }

    fn holds(&mut self, bytes: &[u8]) -> bool {
        let holds = is_hypers_own(bytes) && self.serving.strong_count() > 0;
        if holds {
            self.held.extend_from_slice(bytes);
        }
        holds
    }

    fn poll_release(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            let sent = ready!(Pin::new(&mut self.stream).poll_write(context, &self.held))?;
            if sent == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            self.held.drain(..sent);
        }
        Poll::Ready(Ok(()))
    }
}

/// A status of 4xx, and only these headers.
fn is_hypers_own(bytes: &[u8]) -> bool {
    bytes.starts_with(b"HTTP/1.1 4")
        && bytes.ends_with(b"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        && bytes.split(|&byte| byte == b'\n').count() == 5
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Holdback<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_release(context))?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Holdback<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_release(context))?;
        if self.holds(bytes) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_release(context))?;
        if let [only] = parts
            && self.holds(only)
        {
            return Poll::Ready(Ok(only.len()));
        }
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if !self.held.is_empty() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
