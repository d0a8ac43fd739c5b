//! Where a request may go, and what it may prove itself with.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::page::Page;

/// An HTTPS URL, or an HTTP one on loopback. It shows only its origin, as a path can be a secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Endpoint(Page);

/// A secret from a settings file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(String);

impl Endpoint {
    pub fn url(&self) -> &str {
        self.0.url()
    }

    pub fn page(&self) -> &Page {
        &self.0
    }

    pub fn with_rest(&self, rest: &str) -> Option<Self> {
        self.0.with_rest(rest)?.url().to_owned().try_into().ok()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let is_secure = url.starts_with("https://");
        if !is_secure && !url.starts_with("http://") {
            return Err("a URL must begin with https://");
        }
        let page = Page::try_from(url)?;
        let is_local = page.address().map_or(page.host() == "localhost", |it| it.is_loopback());
        (is_secure || is_local)
            .then_some(Self(page))
            .ok_or("plain HTTP may go only to localhost or a loopback address; use https://")
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.0.into()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.origin().url())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Token {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Token {
    fn from(secret: String) -> Self {
        Self(secret)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint, &'static str> {
        url.to_owned().try_into()
    }

    #[test]
    fn plain_http_goes_only_to_loopback() {
        for url in ["https://a.example", "http://localhost:1", "http://127.0.0.2", "http://[::1]"] {
            assert!(parse(url).is_ok(), "{url}");
        }
        for url in ["http://a.example", "http://localhost.example", "http://localhost@a", "a:1"] {
            assert!(parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn the_path_is_never_shown() {
        let endpoint = parse("https://a.example/secret").unwrap();
        assert_eq!(format!("{endpoint} {endpoint:?}"), "https://a.example https://a.example");
    }
}
