//! The places in a request that hold a credential. A server may store or publish any other part.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use vaultsudo_common::broker::Swap;

const HEADERS: [&str; 17] = [
    "api-key",
    "apikey",
    "authorization",
    "dd-api-key",
    "deploy-token",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-nuget-apikey",
    "x-subscription-token",
    "x-vault-token",
];
const PARAMETERS: [&str; 7] =
    ["access_token", "api-key", "api_key", "apikey", "key", "private_token", "token"];

/// What a value in a query must have escaped.
pub const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Says whether it changed anything.
pub fn swap(head: &mut Parts, swaps: &[&Swap]) -> bool {
    let mut is_changed = false;
    let headers = head.headers.iter_mut().filter(|(name, _)| HEADERS.contains(&name.as_str()));
    for (_, value) in headers {
        let swapped = value.to_str().ok().and_then(|text| in_header(text, swaps));
        if let Some(swapped) = swapped.and_then(|text| HeaderValue::try_from(text).ok()) {
            (*value, is_changed) = (swapped, true);
            // Out of HTTP/2's table, where the size of later requests could confirm a guess.
            value.set_sensitive(true);
        }
    }
    if let Some(uri) = in_query(&head.uri, swaps) {
        (head.uri, is_changed) = (uri, true);
    }
    is_changed
}

/// Only a whole stand-in counts.
fn real<'s>(text: &str, swaps: &[&'s Swap]) -> Option<&'s str> {
    swaps.iter().find(|swap| swap.stand_in == text).map(|swap| swap.secret.value.expose())
}

/// `KEY`, `SCHEME KEY`, or Basic authentication with it as the name, the password or both together.
fn in_header(text: &str, swaps: &[&Swap]) -> Option<String> {
    let (scheme, word) = text.split_at(text.rfind(' ').map_or(0, |space| space + 1));
    if let Some(real) = real(word, swaps) {
        return Some([scheme, real].concat());
    }
    let encoded = scheme.trim().eq_ignore_ascii_case("basic").then_some(word)?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (name, password) = pair.split_once(':')?;
    let pair = match (real(&pair, swaps), real(name, swaps), real(password, swaps)) {
        (Some(both), ..) => both.into(),
        (_, _, Some(password)) => [name, password].join(":"),
        (_, name, _) => [name?, password].join(":"),
    };
    Some(format!("{scheme}{}", BASE64_STANDARD.encode(pair)))
}

fn in_query(uri: &Uri, swaps: &[&Swap]) -> Option<Uri> {
    let in_pair = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let is_key = PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(name));
        let real =
            real(&percent_decode_str(value).decode_utf8_lossy(), swaps).filter(|_| is_key)?;
        Some(format!("{name}={}", utf8_percent_encode(real, RESERVED)))
    };
    let query = uri.query()?;
    let pairs = query.split('&').map(|pair| in_pair(pair).unwrap_or_else(|| pair.into()));
    let swapped = Some(pairs.collect::<Vec<_>>().join("&")).filter(|swapped| swapped != query)?;
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(format!("{}?{swapped}", uri.path()).parse().ok()?);
    Uri::from_parts(parts).ok()
}
