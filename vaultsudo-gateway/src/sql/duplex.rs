//! Both ends of a connection whose messages are read. A side is read only while the other keeps up,
//! so memory stays flat.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

use crate::relay;

const BACKLOG_BYTES: usize = 64 << 10;
/// A buffer that has held more is given back.
const KEPT_BYTES: usize = 512 << 10;
/// How long a peer that does not read can delay the end.
const TO_CLOSE: Duration = Duration::from_secs(10);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

pub struct Duplex {
    pub client: Side,
    pub server: Side,
}

pub struct Side {
    stream: Box<dyn Io>,
    pub inbox: BytesMut,
    pub outbox: BytesMut,
    has_grown: bool,
}

impl Duplex {
    pub fn new(client: impl Io + 'static, server: impl Io + 'static) -> Self {
        Self { client: Side::new(Box::new(client)), server: Side::new(Box::new(server)) }
    }

    /// Waits until some bytes have moved. Fails once a side that is read has ended.
    pub async fn turn(&mut self, hear_client: bool, hear_server: bool) -> io::Result<()> {
        poll_fn(|context| {
            let Self { client, server } = &mut *self;
            let mut has_moved = client.send(context)?;
            // A server may say why it hangs up, and that is still to be read.
            has_moved |= server.send(context).unwrap_or_else(|_| {
                server.outbox.clear();
                false
            });
            if !has_moved && hear_server && client.outbox.len() < BACKLOG_BYTES {
                has_moved = server.receive(context)?.is_ready();
            }
            if !has_moved && hear_client && server.outbox.len() < BACKLOG_BYTES {
                has_moved = client.receive(context)?.is_ready();
            }
            if has_moved { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Sends what is left, and ends both streams in order.
    pub async fn close(&mut self) {
        let close = async |side: &mut Side| {
            side.stream.write_all(&side.outbox).await?;
            side.stream.shutdown().await
        };
        _ = timeout(TO_CLOSE, close(&mut self.client)).await;
        _ = timeout(TO_CLOSE, close(&mut self.server)).await;
    }
}

impl Side {
    fn new(stream: Box<dyn Io>) -> Self {
        Self { stream, inbox: BytesMut::new(), outbox: BytesMut::new(), has_grown: false }
    }

    /// Moves up to `left` bytes of the inbox on, or drops them.
    pub fn pass(&mut self, left: &mut usize, to: Option<&mut Side>) {
        let length = self.inbox.len().min(*left);
        if let Some(to) = to {
            to.outbox.extend_from_slice(&self.inbox[..length]);
        }
        self.inbox.advance(length);
        *left -= length;
    }

    /// Whether any bytes went.
    fn send(&mut self, context: &mut Context) -> io::Result<bool> {
        let waiting = self.outbox.len();
        self.has_grown |= waiting.max(self.inbox.len()) > KEPT_BYTES;
        while !self.outbox.is_empty() {
            match Pin::new(&mut self.stream).poll_write(context, &self.outbox)? {
                Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
                Poll::Ready(sent) => self.outbox.advance(sent),
                Poll::Pending => break,
            }
        }
        _ = Pin::new(&mut self.stream).poll_flush(context)?;
        if self.has_grown && self.inbox.is_empty() && self.outbox.is_empty() {
            (self.inbox, self.outbox, self.has_grown) = Default::default();
        }
        Ok(self.outbox.len() < waiting)
    }

    fn receive(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        relay::with_buffer(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            self.inbox.extend_from_slice(buffer.filled());
            Poll::Ready(Ok(()))
        })
    }
}
