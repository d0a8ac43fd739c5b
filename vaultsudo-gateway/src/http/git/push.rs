//! The path of a push: read it whole, learn from the server where its refs stand, prove what it does
//! to them, judge that, and send it.

use std::future::ready;
use std::io::{self, BufReader};
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use vaultsudo_common::Action;
use vaultsudo_common::http;
use vaultsudo_common::push::Push;
use vaultsudo_git::{Creations, Graph, Order, Proof, STALE, prove};
use vaultsudo_policy::Policy;

use super::kind::PUSH;
use super::server::Server;
use super::{as_read, aside, decoded, unjudged};
use crate::Gateway;
use crate::gate::{Objection, Permit, Refusal, Showing};
use crate::http::body::{self, Body, Whole};
use crate::http::exchange::{self, Sent, decide, send};
use crate::http::{Link, Site};

pub async fn exchange(
    link: &Arc<Link>,
    site: &Arc<Site>,
    request: http::Request,
    mut head: Parts,
    body: Incoming,
) -> Sent {
    let (request, mut whole) = exchange::read_whole(link, &head, request, body).await?;
    // An empty push and the gateway's own questions are reads, and need what a read of this host needs.
    let permit = decide(link, site, as_read(request.clone()), None).await?;
    if Order::is_empty(BufReader::new(whole.reader()?)) {
        return send(link, site, permit, head, whole.into_body()?).await;
    }
    permit.spend(&io::Result::Ok(())).await;

    let headers = head.headers.clone();
    let reading =
        move || (decoded(&headers, &mut whole).and_then(|mut it| Order::read(&mut it)), whole);
    let (order, whole) = match aside(&link.gateway.git.readers, reading).await? {
        (Ok(order), whole) => (Arc::new(order), whole),
        (Err(error), _) => return unjudged(link, site, request, &error.to_string()).await,
    };
    // Nobody is asked before the server has accepted the credentials, so a retry is no new question.
    let server = Server { link: link.clone(), site: site.clone(), head: head.clone() };
    let refs = match server.refs().await? {
        Ok(refs) => refs,
        Err(response) => return Ok(Ok(response)),
    };
    let unlisted = |error| io::Error::other(format!("cannot read the remote's refs: {error}"));
    if !order.is_current(&refs).map_err(unlisted)? {
        return Ok(Ok(rejection(&order, STALE).ok_or_else(|| io::Error::other(STALE))?));
    }
    drop(refs);

    let (proof, whole) = examine(server, order.clone(), whole).await?;
    let push = describe(&link.gateway, &request, &order, &proof);
    let permit = match judge(link, &request, &push, proof).await {
        Ok(permit) => permit,
        Err(refusal) => {
            let reason = refusal.decision.explain("make this push");
            let Some(response) = rejection(&order, &reason) else { return Err(refusal.into()) };
            link.turn_down(*refusal).await;
            return Ok(Ok(response));
        }
    };
    let creations = link.gateway.git.branches.sending(push);
    // The report is to be read.
    head.headers.remove(ACCEPT_ENCODING);
    let sent = send(link, site, permit, head, whole.into_body()?).await?;
    Ok(sent
        .map(|response| response.map(|body| watch(link.gateway.clone(), order, creations, body))))
}

async fn examine(
    server: Server,
    order: Arc<Order>,
    mut whole: Whole,
) -> io::Result<(Proof, Whole)> {
    let (provers, runtime) = (server.link.gateway.git.provers.clone(), Handle::current());
    // This future is dropped when the client leaves. The thread is not, and has to be told.
    let gone = CancellationToken::new();
    let _waiting = gone.clone().drop_guard();
    let proving = move || {
        let mut body = decoded(&server.head.headers, &mut whole)?;
        // This passes over the commands again, to come to the pack.
        Order::read(&mut body)?;
        let graph = Graph::new(&order, body);
        let deadline = Instant::now() + Proof::PATIENCE;
        let fetch = async |request: Vec<u8>| {
            tokio::select! {
                biased;
                () = gone.cancelled() => None,
                () = sleep_until(deadline) => None,
                answer = server.upload_pack(request) => answer,
            }
        };
        let proof = prove(&order, graph, |request| runtime.block_on(fetch(request)));
        io::Result::Ok((proof, whole))
    };
    aside(&provers, proving).await?
}

fn describe(gateway: &Gateway, request: &http::Request, order: &Order, proof: &Proof) -> Push {
    let path = request.path().strip_suffix(PUSH).unwrap_or_default();
    let remote = request.origin() + path.strip_suffix('/').unwrap_or(path);
    gateway.git.branches.describe(remote, order, proof, request.size.0)
}

async fn judge(
    link: &Link,
    request: &http::Request,
    push: &Push,
    proof: Proof,
) -> Result<Permit, Box<Refusal>> {
    // An `http` rule can forbid a push or demand approvers for it, and cannot allow one.
    let judge = |policy: &Policy| {
        Objection::of(policy.judge_push(push).heeding(policy.judge_http(request)))
    };
    let (detail, content) = proof.shown(request.size.0);
    let showing = ready(Showing { detail, content });
    let action = Action::Push { push: push.clone().into() };
    link.gateway.gate.decide(Some(&link.client), action, judge, showing).await
}

/// Git shows no body of an HTTP error, and does show a server's reason for refusing a ref.
fn rejection(order: &Order, reason: &str) -> Option<Response<Body>> {
    let report = order.rejection(&format!("vaultsudo: {reason}"))?;
    let response = Response::builder().header(CONTENT_TYPE, format!("application/x-{PUSH}-result"));
    response.body(body::full(report)).ok()
}

/// Notes the branches that the server says it created, before the client hears of them.
fn watch(gateway: Arc<Gateway>, order: Arc<Order>, mut creations: Creations, body: Body) -> Body {
    let noting = body.map_frame(move |frame| {
        if let Some(bytes) = frame.data_ref() {
            gateway.git.branches.hear(&mut creations, &order, bytes);
        }
        frame
    });
    noting.boxed_unsync()
}
