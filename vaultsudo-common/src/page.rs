//! The address of a web page that a session wants opened in the user's browser.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

const LONGEST: usize = 8 << 10;

/// An http or https URL in which a person, a rule and a browser all read the same host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Page {
    url: String,
    host: String,
    port: u16,
}

impl Page {
    /// Safe to print.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// All that follows the host and the port.
    pub fn rest(&self) -> &str {
        let (_, after_scheme) = self.url.split_once("://").expect("it was parsed");
        after_scheme.find(['/', '?', '#']).map_or("", |start| &after_scheme[start..])
    }

    /// With nothing after the host and the port.
    pub fn origin(&self) -> Self {
        Self { url: self.url[..self.url.len() - self.rest().len()].into(), ..self.clone() }
    }

    pub fn with_rest(&self, rest: &str) -> Option<Self> {
        (self.origin().url + rest).try_into().ok()
    }

    /// The host, if it is no name.
    pub fn address(&self) -> Option<IpAddr> {
        let v6 = || self.host.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok();
        let v4 = self.host.parse::<Ipv4Addr>().ok().map(IpAddr::from);
        v4.or_else(|| v6().map(|address| address.to_canonical()))
    }

    /// Browsers read `0x7f.1` and `2130706433` as addresses, so a name ends in a word.
    fn has_name(&self) -> bool {
        let last = self.host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
        last.starts_with(|c: char| c.is_ascii_alphabetic())
            && self.host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && !self.host.contains("..")
    }
}

impl TryFrom<String> for Page {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let (usual_port, rest) = match url.split_once("://") {
            Some(("http", rest)) => (80, rest),
            Some(("https", rest)) => (443, rest),
            _ => return Err("only http:// and https:// addresses can be opened from a session"),
        };
        if url.len() > LONGEST {
            return Err("the address is over 8 KiB");
        }
        // Openers are shell scripts, and browsers take a backslash for a slash.
        if !url.chars().all(|c| c.is_ascii_graphic() && !"\"<>\\`".contains(c)) {
            return Err("the address has a character that must be percent-encoded");
        }
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host.to_owned(), port.parse().ok()),
            None => (authority.to_owned(), Some(usual_port)),
        };
        let page = port.map(|port| Self { url, host, port });
        page.filter(|page| page.has_name() || page.address().is_some())
            .ok_or("the host must be a plain name or IP address, with no user name before it")
    }
}

impl From<Page> for String {
    fn from(page: Page) -> Self {
        page.url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_the_one_that_a_browser_would_visit() {
        for (url, host, port) in [
            ("https://example.com", "example.com", 443),
            ("http://localhost:1455/a?b=http://c:1@d", "localhost", 1455),
            ("https://a.example#@b.example", "a.example", 443),
            ("http://[::1]/", "[::1]", 80),
            ("http://10.0.0.1:8/", "10.0.0.1", 8),
        ] {
            let page = Page::try_from(url.to_owned()).unwrap();
            assert_eq!((page.url(), page.host(), page.port()), (url, host, port));
        }
    }

    #[test]
    fn other_schemes_and_disguised_hosts_are_refused() {
        let schemes = ["file:///a", "javascript://a", "-https://a", "/a", "vscode://a", "http:a"];
        let rests = [
            "",
            "/a",
            "a@b",
            "a:1@b",
            "a\\b",
            "a/ b",
            "a/\n",
            "é",
            "%61",
            "0x7f.1",
            "2130706433",
            "010.0.0.1",
            "a:99999",
            "a..",
            "a/`b`",
        ];
        for url in
            schemes.map(String::from).into_iter().chain(rests.map(|it| format!("http://{it}")))
        {
            assert!(Page::try_from(url.clone()).is_err(), "{url}");
        }
    }
}
