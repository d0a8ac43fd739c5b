//! The gateway's own questions to the repository that a push goes to. They carry the push's
//! headers, and so its credentials, and they change nothing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use tokio::time::timeout;
use vaultsudo_git::{Proof, REFS_BYTES};

use super::kind::{FETCH, PUSH};
use crate::http::body::{self, Body};
use crate::http::{Link, Site};

/// What git sends to learn whether a push needs credentials.
const PROBE: &[u8] = b"0000";
const PATIENCE: Duration = Duration::from_secs(60);
pub struct Server {
    pub link: Arc<Link>,
    pub site: Arc<Site>,
    /// The push's.
    pub head: Parts,
}

impl Server {
    /// The repository's refs, or else the response by which the server turns this client away.
    pub async fn refs(&self) -> io::Result<Result<Vec<u8>, Response<Body>>> {
        let asking = async {
            let probed = self.send(PUSH, Some(PROBE.into())).await?;
            // Any other failure may be the server's dislike of an empty push.
            if [401, 407].contains(&probed.status().as_u16()) {
                return Ok(Err(probed));
            }
            beginning(probed, REFS_BYTES).await;
            let listed = self.send(&format!("info/refs?service={PUSH}"), None).await?;
            if !listed.status().is_success() {
                return Ok(Err(listed));
            }
            io::Result::Ok(Ok(beginning(listed, REFS_BYTES).await))
        };
        timeout(PATIENCE, asking).await?
    }

    /// It waits for as long as its caller does.
    pub async fn upload_pack(&self, request: Vec<u8>) -> Option<Vec<u8>> {
        let response = self.send(FETCH, Some(request)).await.ok()?;
        let is_answered = response.status().is_success();
        Some(beginning(response, Proof::PACK_BYTES).await).filter(|_| is_answered)
    }

    /// To this service in place of the push's. With a body it is a POST.
    async fn send(&self, service: &str, content: Option<Vec<u8>>) -> io::Result<Response<Body>> {
        let url = self.head.uri.to_string();
        let url = [url.strip_suffix(PUSH).unwrap_or_default(), service].concat();
        let mut request = Request::builder().uri(url).version(self.head.version);
        let own = [
            ACCEPT,
            ACCEPT_ENCODING,
            CONTENT_ENCODING,
            CONTENT_LENGTH,
            CONTENT_TYPE,
            TRANSFER_ENCODING,
        ];
        for (name, value) in &self.head.headers {
            if !own.contains(name) && name != "git-protocol" {
                request = request.header(name, value);
            }
        }
        if let Some(content) = &content {
            request = request.method(Method::POST).header(CONTENT_LENGTH, content.len());
            request = request.header(CONTENT_TYPE, format!("application/x-{service}-request"));
            request = request.header(ACCEPT, format!("application/x-{service}-result"));
        }
        let request = request.body(body::full(content.unwrap_or_default()));
        let sent = self.site.send(&self.link, request.map_err(io::Error::other)?).await;
        sent.map_err(|failure| io::Error::other(failure.to_string()))
    }
}

/// As much of the body as arrives, up to about `most` bytes.
async fn beginning(response: Response<Body>, most: usize) -> Vec<u8> {
    let (mut body, mut bytes) = (response.into_body(), Vec::new());
    while bytes.len() < most
        && let Some(Ok(frame)) = body.frame().await
    {
        bytes.extend(frame.into_data().unwrap_or_default());
    }
    bytes
}
