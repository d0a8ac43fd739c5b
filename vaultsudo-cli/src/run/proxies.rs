//! The caller's HTTP proxies. They are read before the agent starts, so it cannot name its own.

const VARIABLES: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

pub fn named() -> Vec<String> {
    VARIABLES.iter().filter_map(|name| host_and_port(&std::env::var(name).ok()?)).collect()
}

/// None for a kind of proxy whose requests the gateway cannot read, such as SOCKS.
fn host_and_port(url: &str) -> Option<String> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    authority(rest, 80).filter(|_| scheme.eq_ignore_ascii_case("http"))
}

/// `HOST:PORT`, from what follows a URL's scheme.
pub fn authority(rest: &str, usual_port: u16) -> Option<String> {
    let authority = rest.rsplit('@').next()?.split('/').next().filter(|it| !it.is_empty())?;
    let has_port = authority.rsplit(']').next()?.contains(':');
    Some(if has_port { authority.into() } else { format!("{authority}:{usual_port}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_and_port_of_an_http_proxy_are_kept() {
        for (url, kept) in [
            ("http://sam:p@ss/word@proxy.example:3128/", Some("proxy.example:3128")),
            ("proxy.example:8080", Some("proxy.example:8080")),
            ("HTTP://[::1]", Some("[::1]:80")),
            ("socks5://proxy.example:1080", None),
            ("", None),
        ] {
            assert_eq!(host_and_port(url).as_deref(), kept);
        }
    }
}
