//! The path of one request: find its site, judge it, send it, and bring the response back.

use std::future::ready;
use std::io;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use vaultsudo_common::action::Number;
use vaultsudo_common::http::{self, Transport, UPLOAD_BYTES};
use vaultsudo_common::request::Decision;
use vaultsudo_common::{Action, Digest, Verdict};
use vaultsudo_policy::Policy;

use super::answer::Form;
use super::body::{self, Body, Unread, Whole};
use super::broker::websocket;
use super::upstream::{Failure, Version};
use super::{Link, Route, Site, git, head, mcp, models, operations};
use crate::destination::Destination;
use crate::gate::{Objection, Permit, Refusal, Showing};
use crate::route::Stop;
use crate::{agreement, proxy};

/// The inner error is the server's, after it may have acted on the request.
pub type Sent = Result<hyper::Result<Response<Body>>, Stop>;

/// An error ends the connection or its stream, as the server's own failure would have.
pub async fn respond(link: Arc<Link>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
    let form = Form::of(request.headers());
    let stop = match exchange(&link, request).await {
        Ok(sent) => return sent,
        Err(stop) => stop,
    };
    Ok(match stop {
        Stop::Refused(refusal) => {
            form.answer(StatusCode::FORBIDDEN, &link.turn_down(*refusal).await)
        }
        Stop::Failed(error) => {
            form.answer(StatusCode::BAD_GATEWAY, &format!("the request was not sent: {error}"))
        }
    })
}

async fn exchange(link: &Arc<Link>, request: Request<Incoming>) -> Sent {
    let (mut head, body) = request.into_parts();
    let site = site(link, &mut head).await?;
    site.upstream.check(link).await?;
    let (gate, request) = (&link.gateway.gate, head::describe(&head, &site));
    let server = gate.consult(|policy| mcp::recognise(policy, &request, &head));
    // Neither protocol may be passed off as the other.
    let is_mcp = server.as_ref().is_some_and(|server| server.is_named);
    let kind = gate.consult(|policy| git::recognise(policy, &request, &head)).filter(|_| !is_mcp);
    // Boxed, so that the many plain requests do not carry the state of the others.
    match (kind, server) {
        (Some(kind), _) => Box::pin(git::exchange(link, &site, kind, request, head, body)).await,
        (_, Some(server)) => {
            Box::pin(mcp::exchange(link, &site, server, request, head, body)).await
        }
        (None, None) => models::exchange(link, &site, request, head, body).await,
    }
}

/// Judges a request as HTTP, and sends it with its body passed through `watch`.
pub async fn forward(
    link: &Arc<Link>,
    site: &Arc<Site>,
    request: http::Request,
    mut head: Parts,
    body: Incoming,
    watch: impl FnOnce(Body) -> Body,
) -> Sent {
    let (permit, body) = judge(link, site, request, &head, body).await?;
    let is_tunnel = head.method == Method::CONNECT;
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| head::is_upgrade(&head));
    let mut response = match send(link, site, permit, head, watch(body)).await? {
        Ok(response) => response,
        broken => return Ok(broken),
    };
    let status = response.status();
    if status == StatusCode::SWITCHING_PROTOCOLS || is_tunnel && status.is_success() {
        let client =
            upgrade.ok_or_else(|| io::Error::other("the server changed protocols unasked"))?;
        let server = hyper::upgrade::on(&mut response);
        match response.extensions_mut().remove::<websocket::Keyed>() {
            Some(keyed) => link.tasks.tunnel(websocket::join(client, server, keyed)),
            None => link.tasks.tunnel(join(client, server)),
        }
    }
    Ok(Ok(response))
}

pub async fn send(link: &Link, site: &Site, permit: Permit, head: Parts, body: Body) -> Sent {
    let sent = site.send(link, Request::from_parts(head, body)).await;
    let outcome = sent.as_ref().map(drop);
    permit.spend(&outcome).await;
    match sent {
        Ok(response) => Ok(Ok(response)),
        Err(Failure::Broken(error)) => Ok(Err(error)),
        Err(Failure::Unreachable(error)) => Err(error.into()),
    }
}

async fn site(link: &Link, head: &mut Parts) -> Result<Arc<Site>, Stop> {
    let Link { gateway, client, route, .. } = link;
    let refuse = async |to: &Destination, fault| {
        Box::pin(agreement::refuse(gateway, client, to, fault)).await
    };
    let malformed = async |to: &Destination, reason| {
        refuse(to, (to.action(), Objection::malformed(reason))).await
    };
    let to = match route {
        Route::Direct(site) => site.to.clone(),
        Route::Proxy(proxy, _) => match through_proxy(link, head) {
            Some(to) => to,
            None => return malformed(proxy, "it does not name its host plainly").await,
        },
    };
    if let Err(reason) = head::settle(head) {
        return malformed(&to, reason).await;
    }
    let agreed = agreement::check(gateway, client, &to, head::hosts(head));
    if let Err(fault) = agreed.and_then(|()| evades_no_rules(link, &to, head)) {
        return refuse(&to, *fault).await;
    }
    let (proxy, mut latest) = match route {
        Route::Direct(site) => return Ok(site.clone()),
        Route::Proxy(proxy, latest) => (proxy, latest.lock().await),
    };
    if let Some(site) = latest.as_ref().filter(|site| site.to == to) {
        return Ok(site.clone());
    }
    let reached = Box::pin(proxy::admit(gateway, client, proxy, &to)).await?;
    Ok(latest.insert(Site::plain(reached, Version::One)).clone())
}

fn through_proxy(link: &Link, head: &mut Parts) -> Option<Destination> {
    let usual = [("http", 80), ("https", 443)];
    let (_, port) = usual.into_iter().find(|it| head.uri.scheme_str() == Some(it.0))?;
    let to = proxy::destination(&link.gateway, head.uri.authority()?.as_str(), Some(port))?;
    head.uri = head::absolute(&head.uri, &to).filter(|_| head.method != Method::CONNECT)?;
    Some(to)
}

/// A connection by address may name any host, but is judged as that address. So it must not name
/// one that has rules of its own.
fn evades_no_rules(
    link: &Link,
    to: &Destination,
    head: &Parts,
) -> Result<(), Box<agreement::Fault>> {
    if to.is_name() {
        return Ok(());
    }
    let named = agreement::aliases(&link.gateway, to, head::hosts(head));
    let has_rules = |it: &Destination| it.is_name() && link.gateway.has_rules(it, Transport::Plain);
    let reason = "its requests are judged by name, and this connection is to an address";
    named
        .into_iter()
        .find(has_rules)
        .map_or(Ok(()), |it| Err((it.action(), Objection::mismatch(reason)).into()))
}

/// Returns the body to send.
async fn judge(
    link: &Arc<Link>,
    site: &Arc<Site>,
    mut request: http::Request,
    head: &Parts,
    body: Incoming,
) -> Result<(Permit, Body), Stop> {
    let size = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
    request.size = Number(size.unwrap_or(0));
    request.content = (size == Some(0)).then(|| Digest::of(b""));
    let gate = &link.gateway.gate;
    let by_head = (!gate.consult(|policy| policy.reads_body(&request)))
        .then(|| gate.allow(|policy| objection(link, site, policy, &request)));
    let (shown, body) = match by_head.map(|it| it.map_err(|objection| objection.verdict)) {
        Some(Ok(permit)) if size.is_none() && link.gateway.inspects(&site.to, site.transport) => {
            let large = large_upload(link.clone(), site.clone(), request);
            return Ok((permit, body::metered(body, large)));
        }
        Some(Ok(permit)) => return Ok((permit, body::streamed(body))),
        Some(Err(Verdict::Never)) => (None, body::streamed(body)),
        // Its body may never end, and could not be shown anyway.
        Some(Err(_)) if size.is_none() && head::is_grpc(head) => (None, body::streamed(body)),
        Some(Err(_)) | None => {
            let mut whole;
            (request, whole) = Box::pin(read_whole(link, head, request, body)).await?;
            (whole.show()?, whole.into_body()?)
        }
    };
    Ok((Box::pin(decide(link, site, request, shown)).await?, body))
}

/// Also gives the request its size, its hash and, where a rule goes by them, its operations.
pub async fn read_whole(
    link: &Link,
    head: &Parts,
    mut request: http::Request,
    body: Incoming,
) -> Result<(http::Request, Whole), Stop> {
    match Whole::read(body, &link.gateway.room).await {
        Ok(mut whole) => {
            (request.size, request.content) = (Number(whole.size), Some(whole.hash));
            if link.gateway.gate.consult(|policy| policy.reads_body(&request)) {
                request.operations = operations::of(head, whole.reader()?)?;
            }
            Ok((request, whole))
        }
        Err(Unread::Failed(error)) => Err(error.into()),
        Err(Unread::TooLarge(cause)) => {
            let cause = format!("its body is too large: {cause}");
            Err(Box::new(Refusal::new(action(request), Decision::Unavailable { cause })).into())
        }
    }
}

async fn large_upload(link: Arc<Link>, site: Arc<Site>, request: http::Request) -> io::Result<()> {
    let request = http::Request { size: Number(UPLOAD_BYTES + 1), ..request };
    match decide(&link, &site, request, None).await {
        Ok(permit) => permit.spend(&io::Result::Ok(())).await,
        Err(refusal) => return Err(io::Error::other(link.turn_down(*refusal).await)),
    }
    Ok(())
}

pub async fn decide(
    link: &Link,
    site: &Site,
    request: http::Request,
    content: Option<String>,
) -> Result<Permit, Box<Refusal>> {
    let judge = |policy: &Policy| objection(link, site, policy, &request);
    let showing = ready(Showing { detail: None, content });
    link.gateway.gate.decide(Some(&link.client), action(request.clone()), judge, showing).await
}

fn objection(
    link: &Link,
    site: &Site,
    policy: &Policy,
    request: &http::Request,
) -> Option<Objection> {
    let ruling = policy.judge_http(request);
    // Whoever approved a connection to this port has said that it may be plain.
    let may_be_plain = site.approved || site.transport != Transport::Plain;
    let is_free = || {
        request.is_read()
            || request.method != http::CONNECT
                && !link.gateway.inspects_under(policy, &site.to, site.transport)
    };
    let is_waived = ruling.is_default() && may_be_plain && is_free();
    (!is_waived).then(|| Objection::of(ruling))?
}

pub fn action(request: http::Request) -> Action {
    Action::Http { request: request.into() }
}

async fn join(client: OnUpgrade, server: OnUpgrade) -> Option<()> {
    let (client, server) = tokio::try_join!(client, server).ok()?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    tokio::io::copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
}
