//! A client that gives up on a call says so in a request of its own, and may leave the call's open.
//! The server has never heard of a held call, so the gateway must drop it.

use std::sync::LazyLock;

use hyper::HeaderMap;
use tokio::sync::broadcast;
use vaultsudo_common::Digest;
use vaultsudo_tools::Json;

static CANCELLED: LazyLock<broadcast::Sender<Digest>> =
    LazyLock::new(|| broadcast::Sender::new(256));

/// Takes note of a message that cancels a call.
pub fn heed(server: &str, headers: &HeaderMap, message: &Json) {
    if message.get("method").and_then(Json::text) == Some("notifications/cancelled")
        && let Some(id) = message.get("params").and_then(|params| params.get("requestId"))
    {
        _ = CANCELLED.send(key(server, headers, &id.canonical()));
    }
}

/// Ends once this request is cancelled, at any time from now.
pub fn watch(server: &str, headers: &HeaderMap, id: &str) -> impl Future<Output = ()> + use<> {
    let (own, mut cancelled) = (key(server, headers, id), CANCELLED.subscribe());
    async move {
        // Its own may be among those that it missed.
        while cancelled.recv().await.is_ok_and(|other| other != own) {}
    }
}

fn key(server: &str, headers: &HeaderMap, id: &str) -> Digest {
    let session = headers.get("mcp-session-id").map_or(&[][..], |it| it.as_bytes());
    Digest::of(&[server.as_bytes(), session, id.as_bytes()].join(&b'\n'))
}
