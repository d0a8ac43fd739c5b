//! What the machine's own files say about names.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use resolv_conf::{Config, ScopedIp};
use rustix::net::{AddressFamily, SocketType, netdevice, socket};
use vaultsudo_common::kernel::DNS_PORT;
use vaultsudo_policy::host_name;

use crate::destination::is_localhost;

/// A blocklist gives one address a great many names.
const NAMES_OF_ONE: usize = 64;

pub trait SystemFile {
    const PATH: &str;
    fn parse(bytes: &[u8]) -> Self;
}

/// A file that is read at its first use, and again when it has changed, as on a new network.
pub struct Watched<T>(Mutex<Option<(Version, Arc<T>)>>);

type Version = Option<(u64, u64, i64, i64)>;

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: SystemFile> Watched<T> {
    pub fn get(&self) -> Arc<T> {
        let file = fs::metadata(T::PATH).ok();
        let version = file.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let mut kept = self.0.lock().unwrap();
        kept.take_if(|(seen, _)| *seen != version);
        let read = || (version, Arc::new(T::parse(&fs::read(T::PATH).unwrap_or_default())));
        kept.get_or_insert_with(read).1.clone()
    }
}

pub struct Hosts(Vec<(IpAddr, String)>);

impl SystemFile for Hosts {
    const PATH: &str = "/etc/hosts";

    fn parse(bytes: &[u8]) -> Self {
        let mut entries = Vec::new();
        for line in String::from_utf8_lossy(bytes).lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
                entries.extend(words.filter_map(host_name).map(|it| (address.to_canonical(), it)));
            }
        }
        Self(entries)
    }
}

impl Hosts {
    pub fn addresses(&self, host: &str) -> Vec<IpAddr> {
        if is_localhost(host) {
            return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        }
        self.0.iter().filter(|(_, name)| name == host).map(|&(address, _)| address).collect()
    }

    pub fn names(&self, address: IpAddr) -> Vec<String> {
        let entries = self.0.iter().filter(|(at, name)| *at == address && !is_localhost(name));
        entries.take(NAMES_OF_ONE).map(|(_, name)| name.clone()).collect()
    }
}

pub struct Settings {
    pub servers: Vec<SocketAddr>,
    search: Vec<String>,
    /// A name with fewer dots than this is tried under the search domains first.
    ndots: usize,
}

impl SystemFile for Settings {
    const PATH: &str = "/etc/resolv.conf";

    fn parse(bytes: &[u8]) -> Self {
        let (config, _) = Config::parse_with_errors(bytes);
        Self {
            servers: config.get_nameservers_or_local().into_iter().map(server).collect(),
            search: config.get_last_search_or_domain().filter_map(|it| host_name(it)).collect(),
            ndots: config.ndots as usize,
        }
    }
}

impl Settings {
    /// A program's resolver takes the first answer, and here every name has one. So with a high
    /// `ndots` it asks for `pypi.org.svc.cluster.local`, and never gets to the `pypi.org` it means.
    pub fn meant<'a>(&self, asked: &'a str) -> &'a str {
        self.stem(asked).filter(|stem| stem.contains('.')).unwrap_or(asked)
    }

    /// Whether `full` is what becomes of `short` on its way to the gateway.
    pub fn completes(&self, short: &str, full: &str) -> bool {
        short == full || self.stem(full) == Some(short)
    }

    /// The names that the program's resolver would have tried, in order.
    pub fn candidates(&self, host: &str) -> Vec<String> {
        let under = |stem| self.search.iter().map(move |domain| format!("{stem}.{domain}"));
        match self.stem(host) {
            Some(stem) if !stem.contains('.') => under(stem).collect(),
            _ if self.is_short(host) => under(host).chain([host.into()]).collect(),
            _ => vec![host.into()],
        }
    }

    /// What a resolver would have put the first search domain after, to make `name`.
    fn stem<'a>(&self, name: &'a str) -> Option<&'a str> {
        let stem = name.strip_suffix(self.search.first()?.as_str())?.strip_suffix('.')?;
        (self.is_short(stem) && host_name(stem).is_some()).then_some(stem)
    }

    fn is_short(&self, name: &str) -> bool {
        name.matches('.').count() < self.ndots
    }
}

fn server(address: ScopedIp) -> SocketAddr {
    let ScopedIp::V6(address, Some(device)) = address else {
        return SocketAddr::new(address.into(), DNS_PORT);
    };
    let by_name = || {
        let socket = socket(AddressFamily::INET6, SocketType::DGRAM, None).ok()?;
        netdevice::name_to_index(socket, &device).ok()
    };
    let scope = device.parse().ok().or_else(by_name).unwrap_or(0);
    SocketAddrV6::new(address, DNS_PORT, 0, scope).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_domains_are_tried_as_the_programs_own_resolver_would() {
        let office = Settings::parse(b"search a.test b.test\n");
        assert_eq!(office.meant("x.db.a.test"), "x.db.a.test");
        assert_eq!(office.candidates("db.a.test"), ["db.a.test", "db.b.test"]);
        assert_eq!(office.candidates("x.db.a.test"), ["x.db.a.test"]);

        let cluster = Settings::parse(b"search a.test\noptions ndots:5\n");
        assert_eq!(cluster.meant("pypi.org.a.test"), "pypi.org");
        assert_eq!(cluster.meant("db.a.test"), "db.a.test");
        assert_eq!(cluster.candidates("pypi.org"), ["pypi.org.a.test", "pypi.org"]);
    }
}
