//! One request and its response. It follows no redirect and uses no proxy, so what is sent goes
//! only where it was addressed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::http::{Method, Request};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use vaultsudo_common::courier::Endpoint;
use vaultsudo_common::text::printable;
use vaultsudo_common::trust::system_bundle;

const BODY_BYTES: u64 = 1 << 20;
const EXCERPT_BYTES: usize = 200;

#[derive(Clone)]
pub struct Client(Agent);

pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Client {
    /// It trusts the system's authorities and those in `extra_roots`, which is PEM. `patience` is
    /// for a whole exchange.
    pub fn new(extra_roots: &str, patience: Duration) -> Self {
        let system = system_bundle();
        let bundles = [&system[..], extra_roots.trim_start_matches('\u{feff}').as_bytes()];
        let items = bundles.into_iter().flat_map(|pem| parse_pem(pem).map_while(Result::ok));
        let roots = items.filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        });
        #[expect(deprecated, reason = "it has no post-quantum key exchange, like the gateway")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(patience))
            .user_agent(concat!("VaultSudo/", env!("CARGO_PKG_VERSION")));
        Self(config.build().new_agent())
    }

    pub fn get(&self, to: &Endpoint, headers: &[(&str, &str)]) -> Result<Response> {
        self.send(Method::GET, to, headers, ())
    }

    pub fn post(&self, to: &Endpoint, headers: &[(&str, &str)], body: &[u8]) -> Result<Response> {
        self.send(Method::POST, to, headers, body)
    }

    fn send(
        &self,
        method: Method,
        to: &Endpoint,
        headers: &[(&str, &str)],
        body: impl ureq::AsSendBody,
    ) -> Result<Response> {
        let exchange = || -> Result<_, ureq::Error> {
            let request = Request::builder().method(method).uri(to.url());
            let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value));
            let mut response = self.0.run(request.body(body)?)?;
            let retry_after = response.headers().get("retry-after");
            Ok(Response {
                status: response.status().as_u16(),
                retry_after: retry_after.and_then(|value| wait(value.to_str().ok()?)),
                body: response.body_mut().with_config().limit(BODY_BYTES).read_to_vec()?,
            })
        };
        exchange().with_context(|| format!("no answer from {to}"))
    }
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The start of the body, safe to print.
    pub fn excerpt(&self) -> String {
        let start = &self.body[..self.body.len().min(EXCERPT_BYTES)];
        printable(String::from_utf8_lossy(start).trim())
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn wait(value: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_has_two_forms() {
        let hour = Duration::from_secs(3600);
        assert_eq!(wait("3600"), Some(hour));
        let dated = wait(&httpdate::fmt_http_date(SystemTime::now() + hour)).unwrap();
        assert!(dated > hour / 2 && dated <= hour);
        assert_eq!([wait("-1"), wait("Sun, 06 Nov 1994 08:49:37 GMT")], [None, None]);
    }
}
