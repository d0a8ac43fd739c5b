//! The narrowest `http` entry for a request, and `sql` entry for a statement.

use percent_encoding::percent_decode_str;
use vaultsudo_common::http::{Request, Transport, UNREADABLE, UPLOAD_BYTES};
use vaultsudo_common::sql::{Effect, Statement};

use crate::sql::is_plain_path;
use crate::{host_name, pattern};

/// One method and one path. None for a tunnel, for a request that a server could read in two ways,
/// and for one that would ask anyway.
pub fn http_entry(request: &Request) -> Option<String> {
    let is_method = request.method.bytes().all(|byte| byte.is_ascii_uppercase());
    if !is_method
        || request.opens_stream()
        || !request.overrides.is_empty()
        || request.size.0 > UPLOAD_BYTES
    {
        return None;
    }
    let mut path = String::new();
    for name in request.path().strip_prefix('/')?.split('/').filter(|name| !name.is_empty()) {
        let name = percent_decode_str(name).decode_utf8().ok()?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~@:+=/".contains(c);
        if !name.chars().all(is_plain) || name.split('/').any(|it| it == "." || it == "..") {
            return None;
        }
        path += &format!("/{}", name.replace('/', "%2F"));
    }
    let operation = match &request.operations[..] {
        // With none, it would allow every mutation.
        [] if path.to_lowercase().contains("graphql") => return None,
        [] => String::new(),
        all if all.iter().any(|it| it == UNREADABLE || !is_word(it)) => return None,
        [only] => format!(" {only}"),
        all => format!(" {{{}}}", all.join(",")),
    };
    let scheme = if request.transport == Transport::Tls { "" } else { "http://" };
    let (method, server) = (&request.method, server(&request.host, request.port)?);
    let path = if path.is_empty() { "/" } else { &path };
    Some(format!("{method} {scheme}{server}{path}{operation}"))
}

/// Only for changes of rows: the next kind has no bounds.
pub fn sql_entry(Statement { database, effect, .. }: &Statement) -> Option<String> {
    let is_plain = |c: char| !c.is_whitespace() && !c.is_control() && !"/\u{fffd}".contains(c);
    if *effect != Effect::Rows || database.name.is_empty() || !database.name.chars().all(is_plain) {
        return None;
    }
    let (host, name) = (&database.host, pattern::escape(&database.name));
    match database.is_at_socket() {
        true => is_plain_path(host).then(|| format!("rows unix:{host} {name}")),
        false => Some(format!("rows {}/{name}", server(host, database.port)?)),
    }
}

pub fn server(host: &str, port: u16) -> Option<String> {
    match host.parse() {
        Ok(address) => Some(std::net::SocketAddr::new(address, port).to_string()),
        // A trailing dot keeps a host of that name from being read as the keyword.
        Err(_) if host == "listen" => Some(format!("listen.:{port}")),
        Err(_) => Some(format!("{}:{port}", host_name(host)?)),
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
