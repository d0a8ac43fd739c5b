//! Where a connection is meant to go.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use vaultsudo_common::Action;
use vaultsudo_policy::host_name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Address(SocketAddr),
    Name { host: String, port: u16 },
}

impl Destination {
    /// Reads `HOST:PORT` as a URL has it. None for any spelling that two programs could read apart.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, "")) => (host, default_port?),
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (authority, default_port?),
        };
        let address = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inside) => IpAddr::V6(inside.parse().ok()?).to_canonical(),
            None => match host_name(host) {
                Some(host) if is_localhost(&host) => Ipv4Addr::LOCALHOST.into(),
                Some(host) => return Some(Self::Name { host, port }),
                None => IpAddr::V4(host.parse().ok()?),
            },
        };
        Some(Self::Address(SocketAddr::new(address, port)))
    }

    pub fn is_name(&self) -> bool {
        matches!(self, Self::Name { .. })
    }

    /// The name, or the address with no brackets.
    pub fn host(&self) -> String {
        match self {
            Self::Address(to) => to.ip().to_string(),
            Self::Name { host, .. } => host.clone(),
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Address(to) => to.port(),
            Self::Name { port, .. } => *port,
        }
    }

    pub fn action(&self) -> Action {
        match self.clone() {
            Self::Address(to) => Action::Connect { to },
            Self::Name { host, port } => Action::ConnectHost { host, port },
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(to) => to.fmt(f),
            Self::Name { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

/// RFC 6761 keeps these names for loopback.
pub fn is_localhost(host: &str) -> bool {
    host.rsplit('.').next() == Some("localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_destination_has_one_spelling_and_a_doubtful_one_has_none() {
        let read = |text| Destination::parse(text, Some(80)).map(|it| it.to_string());
        for (text, expected) in [
            ("Example.COM.:443", "example.com:443"),
            ("[::ffff:10.0.0.1]", "10.0.0.1:80"),
            ("a.test:", "a.test:80"),
            ("a.localhost:1", "127.0.0.1:1"),
        ] {
            assert_eq!(read(text).unwrap(), expected);
        }
        for text in ["2130706433", "0x7f.1", "010.0.0.1", "a.test@b.test", "a.test#b", "::1", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
