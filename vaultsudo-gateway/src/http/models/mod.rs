//! A request for a model's turn. It is judged and sent as any other, and its reply, which the broker has
//! scrubbed by then, is read for tool calls.

mod results;
mod script;
mod turn;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use vaultsudo_policy::ModelApi;

pub use self::results::Awaited;
use self::turn::Turn;
use super::answer::Form;
use super::body::Body;
use super::{Link, Site, exchange, feed};
use crate::route::Stop;

const NO_WEBSOCKET: &str = "tool calls in a WebSocket cannot be judged; send each request by POST";

pub(super) async fn exchange(
    link: &Arc<Link>,
    site: &Arc<Site>,
    api: ModelApi,
    mut head: Parts,
    body: Incoming,
) -> Result<hyper::Result<Response<Body>>, Stop> {
    let form = Form::of(&head.headers);
    let model = match api {
        ModelApi::Turn(model) => model,
        // Codex takes this status as its cue to fall back.
        ModelApi::TurnsOverWebSocket => {
            return Ok(Ok(form.answer(StatusCode::UPGRADE_REQUIRED, NO_WEBSOCKET)));
        }
        ModelApi::Unread | ModelApi::Other => {
            return exchange::forward(link, site, head, body, |body| body).await;
        }
    };
    feed::ask_for_plain(&mut head);
    let watch = |body| results::watch(&link.gateway, body);
    Ok(match exchange::forward(link, site, head, body, watch).await? {
        Ok(response) if response.status().is_success() => {
            let turn = Turn::new(link.clone(), model);
            Ok(feed::through(link, form, response, |feed, readable| turn.carry(feed, readable))
                .await)
        }
        other => other,
    })
}
