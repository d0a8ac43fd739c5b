//! The places in a request that hold a credential. A server may store or publish any other part.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Held, Mark};
use crate::http::head;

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
/// In a write these often name what is to be stored, such as the token of a new webhook.
const PARAMETERS: [&str; 7] =
    ["access_token", "api-key", "api_key", "apikey", "key", "private_token", "token"];
/// What APIs that take the key as the name want for a password. With any other it is a login,
/// whose name a server keeps in its log.
const NO_PASSWORD: [&str; 5] = ["", "x", "X", "x-oauth-basic", "api_token"];

/// What a value in a query must have escaped.
pub const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Returns the secrets that it put in.
pub fn swap<'h>(head: &mut Parts, held: &[&'h Held]) -> Vec<&'h Held> {
    let (mut keys, mut has_other_login) = (Keys { held, sent: Vec::new() }, false);
    for name in HEADERS {
        // A server joins repeated headers, and the key is then part of some other text.
        let is_single = head.headers.get_all(name).iter().count() == 1;
        let Some(value) = head.headers.get_mut(name) else { continue };
        let text = value.to_str().ok().filter(|_| is_single);
        let swapped = text.and_then(|text| keys.in_header(name, text));
        match swapped.and_then(|text| HeaderValue::try_from(text).ok()) {
            Some(swapped) => {
                *value = swapped;
                // Out of HTTP/2's table, where the size of later requests could confirm a guess.
                value.set_sensitive(true);
            }
            None => has_other_login = true,
        }
    }
    // To a server that knows the caller by a header, the query is just that caller's data.
    if !has_other_login && let Some(uri) = keys.in_query(head) {
        head.uri = uri;
    }
    keys.sent
}

struct Keys<'a, 'h> {
    held: &'a [&'h Held],
    sent: Vec<&'h Held>,
}

impl<'h> Keys<'_, 'h> {
    /// Only a whole stand-in counts. A request gets one key from a file at most, so that its reply
    /// can be scrubbed of that before any false one.
    fn take(&mut self, text: &str, fits: impl Fn(&Held) -> bool) -> Option<&'h str> {
        let is_rival = |it: &&Held| it.swap.is_from_file && it.swap.stand_in != text;
        let has_rival = self.sent.iter().any(is_rival);
        let held = self.held.iter().copied().find(|it| {
            it.swap.stand_in == text
                && !(it.swap.is_from_file && has_rival)
                && fits(it)
                && it.mark.as_ref().is_none_or(Mark::stands)
        })?;
        self.sent.push(held);
        Some(held.swap.secret.value.expose())
    }

    /// `KEY` or `SCHEME KEY`.
    fn in_header(&mut self, name: &str, text: &str) -> Option<String> {
        let Some((scheme, word)) = text.split_once(' ') else {
            return self.take(text, |_| true).map(String::from);
        };
        let is_word = scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        let word = word.trim_start_matches(' ');
        let word = match &*scheme.to_ascii_lowercase() {
            "basic" => self.in_basic(word)?,
            "bearer" | "token" => self.take(word, |_| true)?.into(),
            _ if is_word && name == AUTHORIZATION.as_str() => self.take(word, |_| true)?.into(),
            _ => return None,
        };
        Some(format!("{scheme} {word}"))
    }

    /// As the name, the password, both together, or both already encoded.
    fn in_basic(&mut self, word: &str) -> Option<String> {
        // A server would decode any other key, and could show it in a form that is not scrubbed.
        let is_encoded = |it: &Held| login(it.swap.secret.value.expose()).is_some();
        if let Some(real) = self.take(word, is_encoded) {
            return Some(real.into());
        }
        let (name, password) = login(word)?;
        let is_pair = |it: &Held| it.swap.secret.value.expose().contains(':');
        let pair = if let Some(both) = self.take(&format!("{name}:{password}"), is_pair) {
            both.into()
        } else if let Some(password) = self.take(&password, |_| true) {
            format!("{name}:{password}")
        } else {
            format!("{}:{password}", self.take(&name, |_| NO_PASSWORD.contains(&&*password))?)
        };
        Some(BASE64_STANDARD.encode(pair))
    }

    fn in_query(&mut self, head: &Parts) -> Option<Uri> {
        let (uri, query) = (&head.uri, head.uri.query()?);
        let is_read =
            matches!(head.method, Method::GET | Method::HEAD) && head::overrides(head).is_empty();
        let mut in_pair = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let is_key = |held: &Held| match &held.swap.secret.binding.query {
                Some(names) => names.iter().any(|own| own == name),
                None => is_read && PARAMETERS.iter().any(|it| it.eq_ignore_ascii_case(name)),
            };
            let real = self.take(&percent_decode_str(value).decode_utf8_lossy(), is_key)?;
            Some(format!("{name}={}", utf8_percent_encode(real, RESERVED)))
        };
        let pairs = query.split('&').map(|pair| in_pair(pair).unwrap_or_else(|| pair.into()));
        let swapped = Some(pairs.collect::<Vec<_>>().join("&")).filter(|it| it != query)?;
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(format!("{}?{swapped}", uri.path()).parse().ok()?);
        Uri::from_parts(parts).ok()
    }
}

/// The name and the password of Basic authentication.
fn login(encoded: &str) -> Option<(String, String)> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    pair.split_once(':').map(|(name, password)| (name.into(), password.into()))
}
