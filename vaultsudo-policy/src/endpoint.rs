//! `connect` entries for TCP: a host and a range of ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

pub(crate) struct Endpoint {
    host: Host,
    ports: RangeInclusive<u16>,
}

enum Host {
    Any,
    Loopback,
    Network(IpNet),
    /// Sessions cannot look names up, so no address is known to belong to one.
    Name,
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (host, ports) = text
            .rsplit_once(':')
            .filter(|(_, ports)| !ports.contains(']'))
            .ok_or("the port is missing; add one, or `:*` for any")?;
        if ports.starts_with("//") || host.contains("://") {
            return Err("this is a URL; write HOST:PORT, or unix:PATH for a socket".into());
        }
        let ports = parse_ports(ports)
            .ok_or("a port is a number up to 65535, a rising range such as 8000-8999, or `*`")?;
        Ok(Self { host: Host::parse(host)?, ports })
    }

    pub fn matches(&self, to: SocketAddr) -> bool {
        let written = to.ip().to_canonical();
        // Linux takes a connection to the unspecified address to loopback.
        let reached = match written {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        self.ports.contains(&to.port())
            && match &self.host {
                Host::Any => true,
                Host::Loopback => reached.is_loopback(),
                Host::Network(network) => network.contains(&written) || network.contains(&reached),
                Host::Name => false,
            }
    }
}

impl Host {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "*" {
            Ok(Self::Any)
        } else if text.eq_ignore_ascii_case("localhost") {
            Ok(Self::Loopback)
        } else if let Some(network) = parse_network(text) {
            Ok(Self::Network(network))
        } else if is_host_name(text) {
            Ok(Self::Name)
        } else {
            Err("the host must look like 192.0.2.1, 192.0.2.0/24, [2001:db8::1], \
                 [2001:db8::/32], localhost, example.com or `*`")
        }
    }
}

fn parse_ports(text: &str) -> Option<RangeInclusive<u16>> {
    if text == "*" {
        return Some(0..=u16::MAX);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|ports| !ports.is_empty())
}

fn parse_network(text: &str) -> Option<IpNet> {
    // The prefix length of an IPv6 network may stand inside the brackets or after them.
    let bracketed = text.strip_prefix('[').and_then(|text| text.split_once(']'));
    let bare = bracketed.map_or(text.into(), |(inside, after)| format!("{inside}{after}"));
    let (address, length) = match bare.split_once('/') {
        Some((address, length)) => (address, Some(length.parse::<u8>().ok()?)),
        None => (bare.as_str(), None),
    };
    let address: IpAddr = match bracketed {
        Some((_, after)) if !after.is_empty() && !after.starts_with('/') => return None,
        Some(_) => IpAddr::V6(address.parse().ok()?),
        None => IpAddr::V4(address.parse().ok()?),
    };
    let canonical = address.to_canonical();
    match length {
        None => Some(canonical.into()),
        Some(length) if canonical == address => IpNet::new(address, length).ok(),
        Some(length) => IpNet::new(canonical, length.checked_sub(96)?).ok(),
    }
}

/// The last label must start with a letter, so that a mistyped address is not taken for a name.
fn is_host_name(text: &str) -> bool {
    let name = text.strip_prefix("*.").unwrap_or(text);
    let name = name.strip_suffix('.').unwrap_or(name);
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    name.split('.').all(|label| !label.is_empty() && label.chars().all(plain))
        && name.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic))
}
