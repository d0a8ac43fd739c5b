//! The only place where a stand-in becomes its secret. Every request is sent through [`Site::send`],
//! which also takes the secrets out of the reply.

mod credentials;
mod mark;
mod scrub;
pub mod websocket;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Error;
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_CHARSET, ACCEPT_ENCODING, HeaderValue, IF_RANGE, RANGE, SEC_WEBSOCKET_EXTENSIONS, TE,
    UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use vaultsudo_common::broker::{self, Swap};
use vaultsudo_common::http::Transport;
use vaultsudo_policy::Bound;

use self::mark::Mark;
use self::scrub::Scrubber;
use super::answer::Form;
use super::body::{self, Body};
use super::upstream::Failure;
use super::{Link, Site, head};
use crate::destination::Destination;

const UNREADABLE: &str = "the request was sent, but its reply is withheld: the server compressed \
    or cut it unasked, so a secret in it could not be found";

pub struct Broker(Vec<Held>);

struct Held {
    swap: Swap,
    bound: Bound,
    forms: Arc<[scrub::Form]>,
    mark: Option<Mark>,
}

impl Broker {
    /// `marks` is the folder that has the [`Mark`]s.
    pub fn new(envelope: Option<OwnedFd>, marks: OwnedFd) -> anyhow::Result<Self> {
        let marks = Arc::new(marks);
        let hold = |swap: Swap| {
            let bound = Bound::parse(&swap.secret.binding.to).map_err(Error::msg)?;
            let forms = scrub::forms(swap.secret.value.expose(), &swap.stand_in);
            let mark = swap.mark.clone().map(|name| Mark { folder: marks.clone(), name });
            Ok(Held { swap, bound, forms, mark })
        };
        let swaps = envelope.map(broker::take).transpose()?.unwrap_or_default();
        swaps.into_iter().map(hold).collect::<anyhow::Result<_>>().map(Self)
    }

    /// Whether a secret may go to this host, so that its TLS must be ended.
    pub fn serves(&self, to: &Destination) -> bool {
        self.at(to).next().is_some()
    }

    /// Whether that also makes its writes ask.
    pub fn guards(&self, to: &Destination) -> bool {
        self.at(to).any(|held| !held.swap.secret.binding.is_model)
    }

    fn at<'b>(&'b self, to: &Destination) -> impl Iterator<Item = &'b Held> + use<'b> {
        let (host, port) = (to.host(), to.port());
        self.0.iter().filter(move |held| held.bound.names(&host, port))
    }
}

impl Site {
    /// A reply that opens a WebSocket has a [`websocket::Keyed`] among its extensions, if it took a secret.
    pub async fn send(
        &self,
        link: &Link,
        request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        let held: Vec<_> = link.gateway.broker.at(&self.to).collect();
        if held.is_empty() || self.transport != Transport::Tls {
            return Ok(self.upstream.send(link, request).await?.map(body::streamed));
        }
        let (mut head, body) = request.into_parts();
        let (form, sent) = (Form::of(&head.headers), self.swap(&held, &mut head));
        let (is_swapped, is_websocket) = (!sent.is_empty(), opens_websocket(&head.headers));
        if is_swapped {
            ask_for_plain_reply(&mut head.headers);
        }
        let response = self.upstream.send(link, Request::from_parts(head, body)).await?;

        let (mut head, body) = response.into_parts();
        if is_swapped && !is_plain(head.status, &head.headers) {
            return Ok(form.answer(StatusCode::BAD_GATEWAY, UNREADABLE));
        }
        let scrubber = scrubber(&held, &sent);
        scrubber.headers(&mut head.headers);
        head.extensions.remove::<ReasonPhrase>();
        if is_swapped && is_websocket {
            let marks = sent.iter().filter_map(|held| held.mark.clone()).collect();
            head.extensions.insert(websocket::Keyed { scrubber: scrubber.clone(), marks });
        }
        Ok(Response::from_parts(head, scrubber.body(body::streamed(body))))
    }

    /// Returns the secrets that the request now carries.
    fn swap<'h>(&self, held: &[&'h Held], head: &mut Parts) -> Vec<&'h Held> {
        // One server often fronts for many, and goes by the name in the request.
        let is_ours =
            |host| Destination::parse(host, Some(self.to.port())).as_ref() == Some(&self.to);
        let is_for_site = head::hosts(head).next().is_some() && head::hosts(head).all(is_ours);
        // What comes back through any other tunnel could not be scrubbed.
        let is_readable = head.method != Method::CONNECT
            && (!head::is_upgrade(head) || opens_websocket(&head.headers));
        if !is_for_site || !is_readable {
            return Vec::new();
        }
        let request = head::describe(head, self);
        let covered: Vec<_> = held.iter().copied().filter(|it| it.bound.covers(&request)).collect();
        credentials::swap(head, &covered)
    }
}

/// A false key that was scrubbed before a real one could spoil its match, and would show whether
/// it had guessed a letter. So the keys from files come last, but for the one that was sent.
fn scrubber(held: &[&Held], sent: &[&Held]) -> Scrubber {
    let from_file = |held: &&&Held| held.swap.is_from_file;
    let forms = |held: &&Held| held.forms.clone();
    let first = held.iter().filter(|it| !from_file(it)).chain(sent.iter().filter(from_file));
    let is_unsent = |held: &&&Held| !sent.iter().any(|sent| std::ptr::eq(*sent, **held));
    let rest = held.iter().filter(from_file).filter(is_unsent);
    Scrubber::new(first.map(forms).collect(), rest.map(forms).collect())
}

fn opens_websocket(headers: &HeaderMap) -> bool {
    let wanted: Vec<_> = headers.get_all(UPGRADE).iter().collect();
    matches!(wanted[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// A secret cannot be found in a reply that is compressed, recoded, or fetched in pieces.
fn ask_for_plain_reply(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in [ACCEPT_CHARSET, RANGE, IF_RANGE, SEC_WEBSOCKET_EXTENSIONS] {
        headers.remove(name);
    }
    if headers.get_all(TE).iter().any(|value| value != "trailers") {
        headers.remove(TE);
    }
}

fn is_plain(status: StatusCode, headers: &HeaderMap) -> bool {
    status != StatusCode::PARTIAL_CONTENT
        && head::is_uncoded(headers)
        && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
}
