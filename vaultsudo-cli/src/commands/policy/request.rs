//! An HTTP request as `policy explain --request` takes it.

use vaultsudo_common::Digest;
use vaultsudo_common::action::Number;
use vaultsudo_common::http::{Request, Transport};
use vaultsudo_common::page::Page;

/// `METHOD URL [OPERATION...]`, with no body.
pub fn parse(text: &str) -> Option<Request> {
    let mut words = text.split_whitespace();
    let (method, page) = (words.next()?, Page::try_from(words.next()?.to_owned()).ok()?);
    let is_local = page.host() == "localhost" || page.address().is_some_and(|it| it.is_loopback());
    let transport = match () {
        () if page.url().starts_with("https:") => Transport::Tls,
        () if is_local => Transport::Loopback,
        () => Transport::Plain,
    };
    Some(Request {
        method: method.to_ascii_uppercase(),
        overrides: Vec::new(),
        transport,
        host: page.address().map_or(page.host().to_ascii_lowercase(), |it| it.to_string()),
        port: page.port(),
        target: format!("/{}", page.rest().trim_start_matches('/')),
        operations: words.map(String::from).collect(),
        size: Number(0),
        content: Some(Digest::of(b"")),
    })
}
