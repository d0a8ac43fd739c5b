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
use vaultsudo_common::{Action, Verdict};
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

/// An error ends the connection or its stream, as the server's own failure would have.
pub async fn respond(link: Arc<Link>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
    let form = Form::of(request.headers());
    let stop = match exchange(&link, request).await {
        Ok(sent) => return sent,
        Err(stop) => stop,
    };
    Ok(match stop {
        Stop::Refused(refusal) => form.answer(StatusCode::FORBIDDEN, &tell(&link, *refusal).await),
        Stop::Failed(error) => {
            form.answer(StatusCode::BAD_GATEWAY, &format!("the request was not sent: {error}"))
        }
    })
}

async fn exchange(
    link: &Arc<Link>,
    request: Request<Incoming>,
) -> Result<hyper::Result<Response<Body>>, Stop> {
    let (mut head, body) = request.into_parts();
    let site = site(link, &mut head).await?;
    site.upstream.check(link).await?;
    let (gate, request) = (&link.gateway.gate, head::describe(&head, &site, None));
    let server = gate.consult(|policy| mcp::recognise(policy, &request, &head));
    // Neither protocol may be passed off as the other.
    let is_mcp = server.as_ref().is_some_and(|server| server.is_named);
    if let Some(kind) = git::recognise(link, &site, &head).filter(|_| !is_mcp) {
        return Box::pin(git::exchange(link, &site, kind, head, body)).await;
    }
    if let Some(server) = server {
        return Box::pin(mcp::exchange(link, &site, server, head, body)).await;
    }
    models::exchange(link, &site, gate.consult(|policy| policy.model_api(&request)), head, body)
        .await
}

/// Judges a request as HTTP, and sends it with its body passed through `watch`.
pub async fn forward(
    link: &Arc<Link>,
    site: &Arc<Site>,
    mut head: Parts,
    body: Incoming,
    watch: impl FnOnce(Body) -> Body,
) -> Result<hyper::Result<Response<Body>>, Stop> {
    let (permit, body) = judge(link, site, &head, body).await?;

    let is_tunnel = head.method == Method::CONNECT;
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| head::is_upgrade(&head));
    let sent = site.send(link, Request::from_parts(head, watch(body))).await;
    let outcome = sent.as_ref().map(drop);
    permit.spend(&outcome).await;
    let mut response = match sent {
        Ok(response) => response,
        Err(Failure::Broken(error)) => return Ok(Err(error)),
        Err(Failure::Unreachable(error)) => return Err(error.into()),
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

async fn site(link: &Link, head: &mut Parts) -> Result<Arc<Site>, Stop> {
    let Link { gateway, client, route, .. } = link;
    let malformed = async |to: &Destination, reason| {
        agreement::refuse(gateway, client, to, (to.action(), Objection::malformed(reason))).await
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
        return agreement::refuse(gateway, client, &to, *fault).await;
    }
    let (proxy, mut latest) = match route {
        Route::Direct(site) => return Ok(site.clone()),
        Route::Proxy(proxy, latest) => (proxy, latest.lock().await),
    };
    if let Some(site) = latest.as_ref().filter(|site| site.to == to) {
        return Ok(site.clone());
    }
    let reached = proxy::admit(gateway, client, proxy, &to).await?;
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
    head: &Parts,
    body: Incoming,
) -> Result<(Permit, Body), Stop> {
    let size = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
    let mut request = head::describe(head, site, size);
    let (gate, inspected) = (&link.gateway.gate, link.gateway.inspects(&site.to, site.transport));
    let verdict = gate.consult(|it| objection(it, site, inspected, &request)).map(|it| it.verdict);
    let by_body = gate.consult(|policy| policy.reads_body(&request));
    let (shown, body) = match verdict {
        None if !by_body && size.is_none() && inspected => {
            let large = large_upload(link.clone(), site.clone(), request.clone());
            (None, body::metered(body, large))
        }
        // Its body may never end, and could not be shown anyway.
        Some(Verdict::Ask) if !by_body && size.is_none() && head::is_grpc(head) => {
            (None, body::streamed(body))
        }
        None | Some(Verdict::Never) if !by_body => (None, body::streamed(body)),
        _ => {
            let mut whole;
            (request, whole) = read_whole(link, head, request, body).await?;
            (whole.show()?, whole.into_body()?)
        }
    };
    Ok((decide(link, site, inspected, request, shown).await?, body))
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
    match decide(&link, &site, true, request, None).await {
        Ok(permit) => permit.spend(&io::Result::Ok(())).await,
        Err(refusal) => return Err(io::Error::other(tell(&link, *refusal).await)),
    }
    Ok(())
}

pub async fn decide(
    link: &Link,
    site: &Site,
    inspected: bool,
    request: http::Request,
    content: Option<String>,
) -> Result<Permit, Box<Refusal>> {
    let judge = |policy: &Policy| objection(policy, site, inspected, &request);
    let showing = ready(Showing { detail: None, content });
    link.gateway.gate.decide(Some(&link.client), action(request.clone()), judge, showing).await
}

fn objection(
    policy: &Policy,
    site: &Site,
    inspected: bool,
    request: &http::Request,
) -> Option<Objection> {
    let ruling = policy.judge_http(request);
    // Whoever approved a connection to this port has said that it may be plain.
    let may_be_plain = site.approved || site.transport != Transport::Plain;
    let is_free = request.is_read() || !inspected && request.method != http::CONNECT;
    let is_waived = ruling.is_default() && may_be_plain && is_free;
    Objection::of(ruling).filter(|_| !is_waived)
}

pub fn action(request: http::Request) -> Action {
    Action::Http { request: request.into() }
}

/// Puts the reason on the process's stderr too, since many clients show no body.
pub async fn tell(link: &Link, refusal: Refusal) -> String {
    link.gateway.gate.tell(&link.client, &refusal).await;
    let reason = refusal.explain();
    refusal.recorded().await;
    reason
}

async fn join(client: OnUpgrade, server: OnUpgrade) -> Option<()> {
    let (client, server) = tokio::try_join!(client, server).ok()?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    tokio::io::copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
}
