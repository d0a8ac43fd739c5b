//! What every request passes first: it must be meant for this server, and come from its own page.

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use vaultsudo_common::web::Settings;

use crate::Shared;
use crate::answer::Failure;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers may send `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn check(State(app): State<Shared>, request: Request, next: Next) -> Response {
    let mut response = match vet(&app.settings, &request) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn vet(settings: &Settings, request: &Request) -> Result<(), Failure> {
    let headers = request.headers();
    let mut origins = settings.origins();
    origins.push(format!("http://127.0.0.1:{}", settings.port));
    let is_ours = |host: &HeaderValue| {
        origins.iter().any(|origin| origin.split_once("://").is_some_and(|(_, ours)| host == ours))
    };
    // A name that was rebound to loopback still says its own name here.
    let hosts: Vec<_> = headers.get_all(HOST).iter().collect();
    if !matches!(hosts[..], [host] if is_ours(host)) || request.uri().authority().is_some() {
        let cause = format!("this server is {}, or the `origin` in web.toml", origins[0]);
        return Err(Failure::new(StatusCode::MISDIRECTED_REQUEST, cause));
    }
    let is_foreign = |origin: &HeaderValue| origins.iter().all(|ours| origin != ours);
    // A link from anywhere may open the page, which by itself does nothing.
    let is_cross_site = request.uri().path() != "/"
        && headers
            .get("sec-fetch-site")
            .is_some_and(|site| site != "same-origin" && site != "none");
    if is_cross_site || headers.get_all(ORIGIN).iter().any(is_foreign) {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "another site's page may not call this one",
        ));
    }
    Ok(())
}
