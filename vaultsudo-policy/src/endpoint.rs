//! `connect` entries for TCP: a host and a range of ports.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use crate::ruling::Rank;

/// The most that DNS can carry.
const NAME_BYTES: usize = 253;
const LABEL_BYTES: usize = 63;

pub(crate) struct Endpoint {
    host: Host,
    ports: RangeInclusive<u16>,
}

enum Host {
    Any,
    Loopback,
    Network(IpNet),
    Name(String),
    /// `*.example.com`: the names beneath this one, at any depth, and not the name itself.
    Beneath(String),
    /// `listen`: other machines that call the session.
    Callers,
}

/// The entries of all rules, by host, so that a verdict does not depend on how many there are.
#[derive(Default)]
pub(crate) struct Endpoints {
    any: Ports,
    loopback: Ports,
    callers: Ports,
    networks: HashMap<IpNet, Ports>,
    /// The prefix lengths that occur in `networks`.
    lengths: Vec<u8>,
    names: HashMap<String, Ports>,
    beneath: HashMap<String, Ports>,
}

/// In order of rank.
type Ports = SmallVec<[(Rank, RangeInclusive<u16>); 1]>;

impl Endpoint {
    /// The port may be left out.
    pub fn parse_with_any_port(text: &str) -> Result<Self, String> {
        let has_port = text.rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
        Self::parse(&format!("{text}{}", if has_port { "" } else { ":*" }))
    }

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
}

impl Endpoints {
    /// Call in order of rank.
    pub fn add(&mut self, rank: Rank, Endpoint { host, ports }: Endpoint) {
        let list = match host {
            Host::Any => &mut self.any,
            Host::Loopback => &mut self.loopback,
            Host::Callers => &mut self.callers,
            Host::Name(name) => self.names.entry(name).or_default(),
            Host::Beneath(name) => self.beneath.entry(name).or_default(),
            Host::Network(network) => {
                if !self.lengths.contains(&network.prefix_len()) {
                    self.lengths.push(network.prefix_len());
                }
                self.networks.entry(network.trunc()).or_default()
            }
        };
        list.push((rank, ports));
    }

    pub fn address(&self, to: SocketAddr) -> Option<Rank> {
        first(self.of_address(to.ip()).chain([&self.any]), to.port())
    }

    pub fn name(&self, host: &str, port: u16) -> Option<Rank> {
        first(self.of_name(&folded(host)), port)
    }

    /// As [`Self::address`], without the entries for any host, which match the name as well.
    pub fn very_address(&self, to: SocketAddr) -> Option<Rank> {
        first(self.of_address(to.ip()), to.port())
    }

    /// Every rule that spells this name out for this port.
    pub fn naming(&self, host: &str, port: u16) -> impl Iterator<Item = Rank> {
        let entries = self.names.get(&folded(host)).into_iter().flatten();
        entries.filter(move |(_, ports)| ports.contains(&port)).map(|&(rank, _)| rank)
    }

    /// The ports at which the ruling on this name can change.
    pub fn edges(&self, host: &str) -> Vec<u16> {
        let ends = |(_, ports): &(Rank, RangeInclusive<u16>)| {
            [*ports.start(), ports.end().saturating_add(1)]
        };
        self.of_name(&folded(host)).flatten().flat_map(ends).collect()
    }

    /// Every entry for this name or address, and port.
    pub fn all(&self, host: &str, port: u16) -> Vec<Rank> {
        let is_open = |it: &&(Rank, RangeInclusive<u16>)| it.1.contains(&port);
        let ranks = |lists: &mut dyn Iterator<Item = &Ports>| {
            lists.flatten().filter(is_open).map(|it| it.0).collect()
        };
        match host.parse() {
            Ok(address) => ranks(&mut self.of_address(address).chain([&self.any])),
            Err(_) => ranks(&mut self.of_name(&folded(host))),
        }
    }

    pub fn listener(&self, port: u16) -> Option<Rank> {
        first([&self.callers], port)
    }

    /// Every `listen` entry for this port.
    pub fn listeners(&self, port: u16) -> impl Iterator<Item = Rank> {
        self.callers.iter().filter(move |it| it.1.contains(&port)).map(|it| it.0)
    }

    fn of_address(&self, address: IpAddr) -> impl Iterator<Item = &Ports> {
        let written = address.to_canonical();
        // Linux takes a connection to the unspecified address to loopback.
        let reached = match written {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        let networks = move |address| {
            let network = move |&length| IpNet::new(address, length).ok();
            self.lengths.iter().filter_map(network).filter_map(|it| self.networks.get(&it.trunc()))
        };
        let spellings = [written].into_iter().chain((reached != written).then_some(reached));
        spellings.flat_map(networks).chain(reached.is_loopback().then_some(&self.loopback))
    }

    fn of_name<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Ports> {
        let parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        parents
            .filter_map(|parent| self.beneath.get(parent))
            .chain(self.names.get(name))
            .chain((name == "localhost").then_some(&self.loopback))
            .chain([&self.any])
    }
}

fn first<'a>(lists: impl IntoIterator<Item = &'a Ports>, port: u16) -> Option<Rank> {
    let matching = |list: &Ports| list.iter().find(|it| it.1.contains(&port)).map(|it| it.0);
    lists.into_iter().filter_map(matching).min()
}

impl Host {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "*" {
            Ok(Self::Any)
        } else if text.eq_ignore_ascii_case("localhost") {
            Ok(Self::Loopback)
        } else if let Some(network) = parse_network(text) {
            Ok(Self::Network(network))
        } else if text == "listen" {
            Ok(Self::Callers)
        } else if let Some(parent) = text.strip_prefix("*.").and_then(host_name) {
            Ok(Self::Beneath(parent))
        } else if let Some(name) = host_name(text) {
            Ok(Self::Name(name))
        } else {
            Err("the host must look like 192.0.2.1, 192.0.2.0/24, [2001:db8::1], \
                 [2001:db8::/32], localhost, example.com, *.example.com or `*`")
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
    let bare = bracketed.map_or(Cow::from(text), |(inside, after)| [inside, after].concat().into());
    let (address, length) = match bare.split_once('/') {
        Some((address, length)) => (address, Some(length.parse::<u8>().ok()?)),
        None => (&*bare, None),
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

/// The one spelling of a host name, if this is one. The last label must start with a letter, so
/// that no way of writing an address, such as `0x7f.1`, passes for a name.
pub fn host_name(text: &str) -> Option<String> {
    let name = folded(text);
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let sound = |label: &str| (1..=LABEL_BYTES).contains(&label.len()) && label.chars().all(plain);
    let valid = name.len() <= NAME_BYTES
        && name.split('.').all(sound)
        && name.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic));
    valid.then_some(name)
}

fn folded(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}
