//! Names. The session is told a stand-in address for any name, at once, and nothing leaves for
//! that. The real address is looked up only for a connection that the gate has let through.

mod server;
mod stand_ins;
mod system;
mod upstream;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;

pub use self::server::{serve_datagrams, serve_stream};
use self::stand_ins::StandIns;
use self::system::{Hosts, Settings, Watched};
pub use self::upstream::Found;
use crate::destination::Destination;

/// How many addresses that look-ups gave are remembered.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Names {
    stand_ins: Mutex<StandIns>,
    hosts: Watched<Hosts>,
    settings: Watched<Settings>,
    learned: Mutex<VecDeque<(IpAddr, String)>>,
}

impl Names {
    /// What the session means by this address.
    pub fn meaning(&self, to: SocketAddr) -> Destination {
        match self.stand_ins.lock().unwrap().name(to.ip()) {
            Some(host) => Destination::Name { host: host.into(), port: to.port() },
            None => Destination::Address(to),
        }
    }

    /// Whether a program that is told to connect to `named` can end up asking for `reached`.
    pub fn same(&self, named: &Destination, reached: &Destination) -> bool {
        named.port() == reached.port()
            && match (named, reached) {
                (Destination::Name { host, .. }, Destination::Name { host: full, .. }) => {
                    host == full || self.settings.get().completes(host, full)
                }
                (Destination::Name { host, .. }, Destination::Address(to)) => {
                    self.hosts.get().addresses(host).contains(&to.ip())
                }
                (Destination::Address(one), Destination::Address(other)) => {
                    // `localhost` is read as IPv4, and a program may prefer IPv6 for it.
                    one == other
                        || (one.ip(), other.ip())
                            == (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
                }
                (Destination::Address(_), Destination::Name { .. }) => false,
            }
    }

    /// The names that `/etc/hosts` gives this address.
    pub fn listed(&self, address: IpAddr) -> Vec<String> {
        self.hosts.get().names(address)
    }

    /// Those, and the names whose look-ups gave it. Loopback is too many things to go by them.
    pub fn known(&self, address: IpAddr) -> Vec<String> {
        if address.is_loopback() {
            return Vec::new();
        }
        let learned = self.learned.lock().unwrap();
        let learned = learned.iter().filter(|it| it.0 == address).map(|it| it.1.clone());
        self.listed(address).into_iter().chain(learned).collect()
    }

    /// Asks the machine's resolvers. A search domain adds a name only if `may_try` agrees.
    /// Gives the name that had addresses too.
    pub async fn look_up(
        &self,
        host: &str,
        may_try: impl Fn(&str) -> bool,
    ) -> io::Result<(String, Found)> {
        let settings = self.settings.get();
        for name in settings.candidates(host).into_iter().filter(|name| may_try(name)) {
            let found = upstream::addresses(&settings.servers, &name).await?;
            if !found.addresses.is_empty() {
                self.learn(&found);
                return Ok((name, found));
            }
        }
        Err(io::Error::other("there is no such host"))
    }

    fn learn(&self, found: &Found) {
        let mut learned = self.learned.lock().unwrap();
        for &address in &found.addresses {
            for entry in found.names.iter().map(|name| (address, name.clone())) {
                if !learned.contains(&entry) {
                    learned.truncate(REMEMBERED - 1);
                    learned.push_front(entry);
                }
            }
        }
    }
}
