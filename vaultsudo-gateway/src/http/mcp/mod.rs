//! MCP's streamable HTTP. Each POST carries one [`message`], which is judged before it is sent, and the
//! server's [`answers`] are read on their way back.

mod answers;
mod cancel;
mod message;

use std::io::Read;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use vaultsudo_common::http;
use vaultsudo_common::tool::Via;
use vaultsudo_policy::{ModelApi, Policy};
use vaultsudo_tools::mcp::{self, Message};
use vaultsudo_tools::{Json, MAX_BYTES};

use self::answers::Answers;
use super::answer::Form;
use super::body::{self, Body};
use super::exchange::{self, Sent};
use super::{Link, Site, feed};

pub struct Server {
    name: String,
    /// A rule names this URL, and so allows the request for what the gateway makes of its message.
    pub is_named: bool,
}

/// A request that only looks like MCP gains nothing by it, and is judged as HTTP too.
pub fn recognise(policy: &Policy, request: &http::Request, head: &Parts) -> Option<Server> {
    if [http::UPGRADE, http::CONNECT].contains(&&*request.method) {
        return None;
    } else if let Some(name) = policy.mcp_server(request) {
        return Some(Server { name: name.into(), is_named: true });
    }
    let has = |name, part: &str| {
        head.headers.get_all(name).iter().any(|it| it.to_str().is_ok_and(|it| it.contains(part)))
    };
    let looks_so =
        ["mcp-session-id", "mcp-protocol-version"].iter().any(|it| head.headers.contains_key(*it))
            || head.method == Method::POST
                && has(CONTENT_TYPE, "json")
                && has(ACCEPT, "application/json")
                && has(ACCEPT, "text/event-stream");
    (looks_so && policy.model_api(request) == ModelApi::Other)
        .then(|| Server { name: request.host.clone(), is_named: false })
}

pub async fn exchange(
    link: &Arc<Link>,
    site: &Arc<Site>,
    server: Server,
    request: http::Request,
    mut head: Parts,
    body: Incoming,
) -> Sent {
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Ok(Ok(unreadable(&format!("it is over the limit of {} MiB", MAX_BYTES >> 20))));
    }
    let form = Form::of(&head.headers);
    let (request, mut whole) = exchange::read_whole(link, &head, request, body).await?;
    let mut text = Vec::new();
    whole.reader()?.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    let message = match message::read(&server.name, &head.headers, &text) {
        Ok(Message::Foreign) if server.is_named => return Ok(Ok(unreadable("it is not JSON-RPC"))),
        Ok(message) => message,
        Err(cause) => return Ok(Ok(unreadable(&cause))),
    };
    let id = match &message {
        Message::Call { id, .. } => id.clone(),
        Message::Chatter | Message::Foreign => {
            let other = Json::parse(&text).unwrap_or(Json::Null);
            cancel::heed(&server.name, &head.headers, &other);
            other.get("id").unwrap_or(&Json::Null).canonical()
        }
    };
    drop(text);
    let cancelled = cancel::watch(&server.name, &head.headers, &id);

    let permit = exchange::decide(link, site, request, whole.show()?).await?;
    if let Message::Call { id, name, arguments } = &message {
        let judged = link.gateway.gate.judge_call(&link.client, name.clone(), arguments, Via::Mcp);
        let verdict = tokio::select! {
            biased;
            () = cancelled => Err("the call was cancelled".to_owned()),
            verdict = judged => verdict,
        };
        if let Err(reason) = verdict {
            permit.spend(&Err::<(), _>(&reason)).await;
            return Ok(Ok(json(StatusCode::OK, mcp::failed_call(id, &reason))));
        }
    }

    let is_read = !matches!(message, Message::Foreign);
    if is_read {
        feed::ask_for_plain(&mut head);
    }
    Ok(match exchange::send(link, site, permit, head, whole.into_body()?).await? {
        Ok(response) if is_read && has_messages(&response) => {
            let answers = Answers::new(link.clone(), server.name, id, message);
            Ok(feed::through(link, form, response, |feed, it| answers.carry(feed, it)).await)
        }
        other => other,
    })
}

/// A client takes messages from no other kind of response.
fn has_messages(response: &Response<Body>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let kind = kind.unwrap_or_default().to_ascii_lowercase();
    let status = response.status();
    status.is_success()
        && status != StatusCode::ACCEPTED
        && (kind.contains("json") || kind.contains("event-stream"))
}

fn unreadable(cause: &str) -> Response<Body> {
    let reason = format!("the message was not sent, as it cannot be judged: {cause}");
    json(StatusCode::BAD_REQUEST, mcp::error("null", &reason))
}

fn json(status: StatusCode, text: String) -> Response<Body> {
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    response.body(body::full(text.into())).expect("the head is fixed")
}
