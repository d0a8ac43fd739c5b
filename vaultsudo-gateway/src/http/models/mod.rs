//! A request for a model's turn. It is judged and sent as any other, and its reply, which the broker has
//! scrubbed by then, is read for tool calls.

mod results;
mod script;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use tokio::sync::oneshot;
use tokio::time::timeout;
use vaultsudo_common::http;
use vaultsudo_policy::ModelApi;

pub use self::results::Awaited;
use self::turn::Turn;
use super::answer::Form;
use super::exchange::{self, Sent};
use super::{Link, Site, feed};

const NO_WEBSOCKET: &str = "tool calls in a WebSocket cannot be judged; send each request by POST";
/// How long a reply waits for the results in its request to be reported.
const TO_REPORT: Duration = Duration::from_secs(3);

pub(super) async fn exchange(
    link: &Arc<Link>,
    site: &Arc<Site>,
    request: http::Request,
    mut head: Parts,
    body: Incoming,
) -> Sent {
    let model = match link.gateway.gate.consult(|policy| policy.model_api(&request)) {
        ModelApi::Turn(model) => model,
        // Codex takes this status as its cue to fall back.
        ModelApi::TurnsOverWebSocket => {
            return Ok(Ok(
                Form::of(&head.headers).answer(StatusCode::UPGRADE_REQUIRED, NO_WEBSOCKET)
            ));
        }
        ModelApi::Unread | ModelApi::Other => {
            return exchange::forward(link, site, request, head, body, |body| body).await;
        }
    };
    let form = Form::of(&head.headers);
    feed::ask_for_plain(&mut head);
    let (reporting, reported) = oneshot::channel();
    let watch = |body| results::watch(&link.gateway, body, reporting);
    let sent = exchange::forward(link, site, request, head, body, watch).await?;
    // The session may end on this reply.
    _ = timeout(TO_REPORT, reported).await;
    Ok(match sent {
        Ok(response) if response.status().is_success() => {
            let turn = Turn::new(link.clone(), model);
            Ok(feed::through(link, form, response, |feed, readable| turn.carry(feed, readable))
                .await)
        }
        other => other,
    })
}
