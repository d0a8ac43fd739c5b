//! A request's body. One that needs a verdict is read whole first, so that what is sent is what was
//! shown and hashed.

use std::io::{self, Read, Seek, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Frame, Incoming, SizeHint};
use sha2::{Digest as _, Sha256};
use tempfile::SpooledTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vaultsudo_common::Digest;
use vaultsudo_common::http::UPLOAD_BYTES;
use vaultsudo_common::text::excerpt;

/// A longer body goes to a file with no name, in the first of these that is writable. `/tmp` is
/// often memory.
const IN_MEMORY: usize = 64 << 10;
const SPOOLS: [&str; 2] = ["/var/tmp", "/tmp"];
/// What a session's held bodies may take together.
const ROOM_BYTES: usize = 4 << 30;
const SHOWN_BYTES: u64 = 64 << 10;
const CHUNK: usize = 64 << 10;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn streamed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn full(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}

pub struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(ROOM_BYTES).into())
    }
}

pub struct Whole {
    file: SpooledTempFile,
    /// What is left to send.
    pub size: u64,
    pub hash: Digest,
    _room: Option<OwnedSemaphorePermit>,
}

pub enum Unread {
    TooLarge(String),
    Failed(io::Error),
}

impl Whole {
    pub async fn read(mut body: Incoming, room: &Room) -> Result<Self, Unread> {
        let too_large = || {
            Unread::TooLarge(format!(
                "a session's held bodies may take {ROOM_BYTES} bytes together"
            ))
        };
        if hyper::body::Body::size_hint(&body).lower() > room.0.available_permits() as u64 {
            return Err(too_large());
        }
        let is_writable =
            |folder: &&str| rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok();
        let spool = SPOOLS.into_iter().find(is_writable).unwrap_or(SPOOLS[0]);
        let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, spool);
        let (mut size, mut hasher, mut held) = (0, Sha256::new(), None::<OwnedSemaphorePermit>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Unread::Failed(io::Error::other(error)))?;
            // Trailers are not shown, so they are not sent.
            let Ok(bytes) = frame.into_data() else { continue };
            let more = room.0.clone().try_acquire_many_owned(bytes.len() as u32);
            match (&mut held, more.map_err(|_| too_large())?) {
                (Some(held), more) => held.merge(more),
                (None, first) => held = Some(first),
            }
            let no_room = |error| Unread::TooLarge(format!("cannot keep it in {spool}: {error}"));
            file.write_all(&bytes).map_err(no_room)?;
            hasher.update(&bytes);
            size += bytes.len() as u64;
        }
        Ok(Self { file, size, hash: Digest(hasher.finalize().into()), _room: held })
    }

    /// Reads it from its start.
    pub fn reader(&mut self) -> io::Result<impl Read + Seek> {
        self.file.rewind().map(|()| &mut self.file)
    }

    /// For a person. It is safe to print, and says so where it leaves anything out.
    pub fn show(&mut self) -> io::Result<Option<String>> {
        let mut start = Vec::new();
        self.reader()?.take(SHOWN_BYTES).read_to_end(&mut start)?;
        let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let text = text.split('\0').next().unwrap_or_default();
        Ok((self.size > 0).then(|| excerpt('+', text, self.size - text.len() as u64)))
    }

    pub fn into_body(mut self) -> io::Result<Body> {
        self.file.rewind().map(|()| self.boxed_unsync())
    }
}

impl hyper::body::Body for Whole {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut chunk = vec![0; self.size.min(CHUNK as u64) as usize];
        self.size -= chunk.len() as u64;
        let read = (!chunk.is_empty()).then(|| self.file.read_exact(&mut chunk));
        Poll::Ready(read.map(|read| read.map(|()| Frame::data(chunk.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.size == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size)
    }
}

/// An allowed body of unknown length. It flows as it comes, which a two-way stream needs, and
/// pauses for `large` when it has grown into a large upload.
pub struct Metered {
    body: Incoming,
    sent: u64,
    waiting: Option<Frame<Bytes>>,
    large: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

pub fn metered(
    body: Incoming,
    large: impl Future<Output = io::Result<()>> + Send + 'static,
) -> Body {
    Metered { body, sent: 0, waiting: None, large: Some(Box::pin(large)) }.boxed_unsync()
}

impl hyper::body::Body for Metered {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.waiting.is_none() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
                return Poll::Ready(None);
            };
            let frame = frame.map_err(io::Error::other)?;
            self.sent += frame.data_ref().map_or(0, Bytes::len) as u64;
            self.waiting = Some(frame);
        }
        if self.sent > UPLOAD_BYTES
            && let Some(large) = &mut self.large
        {
            let verdict = ready!(large.as_mut().poll(context));
            self.large = None;
            verdict?;
        }
        Poll::Ready(self.waiting.take().map(Ok))
    }
}
