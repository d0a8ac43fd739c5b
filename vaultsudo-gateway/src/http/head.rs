//! What a request's head says, and the changes that leave a server no other way to read it.

use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Uri, Version};
use percent_encoding::percent_decode_str;
use vaultsudo_common::action::Number;
use vaultsudo_common::http;

use super::Site;
use crate::destination::Destination;

/// Frameworks take the method from these, for clients that can only POST.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const OVERRIDE_IN_QUERY: &str = "_method";

/// Fails with the reason if the body's end is in doubt.
pub fn settle(head: &mut Parts) -> Result<(), &'static str> {
    let headers = &mut head.headers;
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().collect();
    match codings[..] {
        [] => {}
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {
            headers.remove(CONTENT_LENGTH);
        }
        _ => return Err("its body has a transfer coding other than chunked"),
    }
    // The gateway has answered this by the time that it sends the body.
    headers.remove(EXPECT);
    // The requests that follow such an upgrade would go unjudged. A server may always decline one.
    let is_http = |name: &str| ["h2", "http/", "tls/"].iter().any(|it| name.trim().starts_with(it));
    let wanted = headers.get_all(UPGRADE).iter();
    let mut wanted = wanted.map(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase());
    if wanted.any(|names| names.split(',').any(is_http)) {
        headers.remove(UPGRADE);
    }
    Ok(())
}

/// Every host that it names. A server prefers the one in the URL, and may take either of two headers.
pub fn hosts(head: &Parts) -> impl Iterator<Item = &str> {
    let headers = head.headers.get_all(HOST).iter().map(|value| value.to_str().unwrap_or("?"));
    // What a tunnel leads to is the business of the proxy that it is asked of.
    let in_url = head.uri.authority().map(|authority| authority.as_str());
    let all = headers.chain(in_url).filter(|host| !host.is_empty());
    all.filter(|_| head.method != Method::CONNECT)
}

pub fn is_grpc(head: &Parts) -> bool {
    let kind = head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    head.version == Version::HTTP_2 && kind.starts_with(b"application/grpc")
}

/// Whether a message's body is as its sender wrote it, with no compression.
pub fn is_uncoded(headers: &HeaderMap) -> bool {
    let is_only = |name, coding: &str| {
        let mut values = headers.get_all(name).iter();
        values.all(|value| value.as_bytes().eq_ignore_ascii_case(coding.as_bytes()))
    };
    is_only(CONTENT_ENCODING, "identity") && is_only(TRANSFER_ENCODING, "chunked")
}

pub fn is_upgrade(head: &Parts) -> bool {
    head.method == Method::CONNECT || head.headers.contains_key(UPGRADE)
}

/// The URL for a proxy, with the host as it was judged.
pub fn absolute(uri: &Uri, to: &Destination) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.authority = Some(to.to_string().parse().ok()?);
    Uri::from_parts(parts).ok()
}

/// The other methods that it asks to be taken for.
pub fn overrides(head: &Parts) -> Vec<String> {
    let in_headers = OVERRIDES.iter().flat_map(|name| head.headers.get_all(*name));
    let in_headers = in_headers.map(|value| String::from_utf8_lossy(value.as_bytes()));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = head.uri.query().into_iter().flat_map(|query| query.split(['&', ';']));
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    let in_query = pairs.filter(|it| decode(it.0) == OVERRIDE_IN_QUERY).map(|it| decode(it.1));
    in_headers.chain(in_query).map(|it| it.trim().to_ascii_uppercase()).collect()
}

/// With nothing known of the body.
pub fn describe(head: &Parts, site: &Site) -> http::Request {
    let mut overrides = overrides(head);
    let method = match head.headers.contains_key(UPGRADE) {
        true if head.method == Method::GET => http::UPGRADE,
        true => {
            overrides.push(http::UPGRADE.into());
            head.method.as_str()
        }
        false => head.method.as_str(),
    };
    let target =
        head.uri.path_and_query().map_or_else(|| format!("/{}", head.uri), |it| it.as_str().into());
    http::Request {
        method: method.into(),
        overrides,
        transport: site.transport,
        host: site.to.host(),
        port: site.to.port(),
        target,
        operations: Vec::new(),
        size: Number(0),
        content: None,
    }
}
