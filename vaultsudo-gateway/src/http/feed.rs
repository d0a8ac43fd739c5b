//! A response whose body a task reads and rewrites. The task ends when the client leaves, which cancels
//! whatever it was asking.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame};
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::rt::Executor;
use hyper::{Response, StatusCode};
use tokio::sync::mpsc;

use super::Link;
use super::answer::Form;
use super::body::Body;
use super::head::is_uncoded;

/// What a session's replies may take together while they are read.
const ROOM_BYTES: usize = 256 << 20;
static TAKEN: AtomicUsize = AtomicUsize::new(0);

pub struct Feed {
    source: Body,
    sink: mpsc::Sender<Piece>,
    /// Its part of [`TAKEN`].
    taken: usize,
}

enum Piece {
    Data(Bytes),
    /// The reason, and the bytes that give it to a client that has the head already.
    Withheld(String, Bytes),
    Broken(io::Error),
}

/// Asks for a reply that is not compressed, unless that would break the request's signature.
pub fn ask_for_plain(head: &mut Parts) {
    let signatures = head.headers.get_all(AUTHORIZATION).iter().filter_map(|it| it.to_str().ok());
    let is_signed = signatures.chain(head.uri.query()).map(str::to_ascii_lowercase).any(|text| {
        let names = text.split_once("signedheaders=").map_or("", |(_, names)| names);
        names.split([',', '&']).next().is_some_and(|names| names.contains(ACCEPT_ENCODING.as_str()))
    });
    if !is_signed {
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

/// `work` gets the body, or why that cannot be read.
pub async fn through<F: Future<Output = ()> + Send + 'static>(
    link: &Link,
    form: Form,
    response: Response<Body>,
    work: impl FnOnce(Feed, Result<(), String>) -> F,
) -> Response<Body> {
    let (mut head, source) = response.into_parts();
    let is_plain = is_uncoded(&head.headers);
    let (sink, mut rest) = mpsc::channel(1);
    let readable = if is_plain { Ok(()) } else { Err("it is compressed".into()) };
    let (client, working) = (sink.clone(), work(Feed { source, sink, taken: 0 }, readable));
    link.tasks.execute(async move {
        tokio::select! {
            () = working => {}
            () = client.closed() => {}
        }
    });

    // The head of a stream goes at once. Any other waits, so that a fault can have a status.
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let is_stream = is_plain && kind.is_some_and(|kind| kind.contains("event"));
    let first = if is_stream { None } else { rest.recv().await };
    if let Some(Piece::Withheld(reason, _)) = &first {
        let mut response = form.answer(StatusCode::BAD_GATEWAY, reason);
        // The SDKs would pay for the same reply twice more.
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        return response;
    }
    head.headers.remove(CONTENT_LENGTH);
    Response::from_parts(head, Fed { first, rest }.boxed_unsync())
}

impl Feed {
    /// `None` at the end. Past a broken body it never returns, and the client's is broken too.
    pub async fn read(&mut self) -> Option<Bytes> {
        loop {
            match self.source.frame().await?.map(Frame::into_data) {
                Ok(Ok(bytes)) => return Some(bytes),
                Ok(Err(_trailers)) => {}
                Err(error) => {
                    _ = self.sink.send(Piece::Broken(error)).await;
                    return std::future::pending().await;
                }
            }
        }
    }

    /// Says how much memory the reading takes now.
    pub fn take_room(&mut self, bytes: usize) -> Result<(), String> {
        let others = TAKEN.fetch_sub(self.taken, Relaxed) - self.taken;
        let has_grown = bytes > std::mem::replace(&mut self.taken, bytes);
        TAKEN.fetch_add(bytes, Relaxed);
        match has_grown && others + bytes > ROOM_BYTES {
            true => Err(format!("a session's replies may take {} MiB together", ROOM_BYTES >> 20)),
            false => Ok(()),
        }
    }

    pub async fn send(&mut self, bytes: Vec<u8>) {
        _ = self.sink.send(Piece::Data(bytes.into())).await;
    }

    /// `ending` spells the reason as the end of the body.
    pub async fn withhold(&mut self, cause: &str, ending: impl FnOnce(&str) -> Vec<u8>) {
        let reason = format!("the reply is withheld, as it cannot be judged: {cause}");
        let ending = ending(&reason).into();
        _ = self.sink.send(Piece::Withheld(reason, ending)).await;
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.taken, Relaxed);
    }
}

struct Fed {
    first: Option<Piece>,
    rest: mpsc::Receiver<Piece>,
}

impl hyper::body::Body for Fed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = match self.first.take() {
            Some(first) => Some(first),
            None => std::task::ready!(self.rest.poll_recv(context)),
        };
        Poll::Ready(piece.map(|piece| match piece {
            Piece::Data(bytes) | Piece::Withheld(_, bytes) => Ok(Frame::data(bytes)),
            Piece::Broken(error) => Err(error),
        }))
    }
}
