//! Git over HTTP. A fetch is a POST that only reads, and a [`push`] is judged by what it does to
//! each ref.

mod kind;
mod lfs;
mod push;
mod server;

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::header::CONTENT_ENCODING;
use hyper::http::request::Parts;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use vaultsudo_common::action::Number;
use vaultsudo_common::{Digest, Verdict, http};
use vaultsudo_policy::Policy;

pub use self::kind::Kind;
use super::body::Whole;
use super::exchange::{self, Sent, decide, send};
use super::{Link, Site};
use crate::agreement;
use crate::gate::Objection;

/// For a read's body as it is sent. Gzip can hold any amount that decodes to nothing.
const READ_BYTES: u64 = 16 << 20;

/// `None` for a request that takes the usual path, as one does that a `never` rule matches.
pub fn recognise(policy: &Policy, request: &http::Request, head: &Parts) -> Option<Kind> {
    Kind::of(head).filter(|_| policy.judge_http(request).verdict != Verdict::Never)
}

pub async fn exchange(
    link: &Arc<Link>,
    site: &Arc<Site>,
    kind: Kind,
    request: http::Request,
    head: Parts,
    body: Incoming,
) -> Sent {
    let is_read: fn(&mut dyn BufRead) -> bool = match kind {
        Kind::Fetch => |body| vaultsudo_git::is_fetch(body),
        Kind::Lfs => lfs::is_download,
        Kind::LfsLocks => lfs::lists_locks,
        Kind::Push => return push::exchange(link, site, request, head, body).await,
        Kind::OddPush => return unjudged(link, site, request, "git would not send it so").await,
        Kind::DumbPush => return unjudged(link, site, request, "it writes refs as files").await,
    };
    let (request, mut whole) = exchange::read_whole(link, &head, request, body).await?;
    let headers = head.headers.clone();
    let (is_read, mut whole) = aside(&link.gateway.git.readers, move || {
        let is_small = whole.size <= READ_BYTES;
        (is_small && decoded(&headers, &mut whole).is_ok_and(|mut body| is_read(&mut body)), whole)
    })
    .await?;
    // A rule that names the request is heeded as it stands.
    let is_unnamed = link.gateway.gate.consult(|policy| policy.judge_http(&request).is_default());
    let (request, shown) =
        if is_read && is_unnamed { (as_read(request), None) } else { (request, whole.show()?) };
    let permit = decide(link, site, request, shown).await?;
    send(link, site, permit, head, whole.into_body()?).await
}

fn as_read(request: http::Request) -> http::Request {
    let (size, content) = (Number(0), Some(Digest::of(b"")));
    http::Request { method: "GET".into(), size, content, operations: Vec::new(), ..request }
}

/// Refuses a push whose effect cannot be told.
async fn unjudged(link: &Link, site: &Site, request: http::Request, cause: &str) -> Sent {
    let fault = (exchange::action(request), Objection::unjudged_push(cause));
    agreement::refuse(&link.gateway, &link.client, &site.to, fault).await
}

/// For work on a hostile body, which must not keep the other connections waiting.
async fn aside<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let turn = turns.clone().acquire_owned().await.map_err(io::Error::other)?;
    let working = spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    Ok(working.await?)
}

/// Gzip is read past its first member, as some servers do.
fn decoded<'b>(headers: &HeaderMap, whole: &'b mut Whole) -> io::Result<Box<dyn BufRead + 'b>> {
    let body = BufReader::new(whole.reader()?);
    let codings: Vec<_> =
        headers.get_all(CONTENT_ENCODING).iter().map(|it| it.as_bytes()).collect();
    match codings[..] {
        [] => Ok(Box::new(body)),
        [b"gzip" | b"x-gzip"] => Ok(Box::new(BufReader::new(MultiGzDecoder::new(body)))),
        _ => Err(io::Error::other("its body has a coding other than gzip")),
    }
}
