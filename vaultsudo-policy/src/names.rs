//! What a name's being allowed says about looking it up, and about the addresses that come back.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use vaultsudo_common::rule::Layer;
use vaultsudo_common::{Action, Verdict};

use crate::{Policy, Ruling};

impl Policy {
    /// Whether some port of this host is allowed, so that a query about it may leave the machine.
    pub fn allows_look_up(&self, host: &str) -> bool {
        let allowed = |port| {
            self.judge(&Action::ConnectHost { host: host.into(), port }).verdict == Verdict::Allow
        };
        self.endpoints.edges(host).into_iter().any(allowed)
    }

    /// What stands against `to` as the address of `host`, once the name has been let through.
    /// Whoever runs a name's DNS chooses its addresses, so the name vouches only for public ones.
    pub fn objection_to_address(&self, host: &str, to: SocketAddr) -> Option<Ruling<'_>> {
        let ruling = self.judge(&Action::Connect { to });
        let rule = |rank: usize| &self.rules[rank];
        let is_ruled =
            self.endpoints.very_address(to).is_some_and(|it| rule(it).verdict == Verdict::Ask);
        let is_named = self.endpoints.naming(host, to.port()).map(rule).any(|rule| {
            rule.verdict != Verdict::Never && matches!(rule.layer(), Layer::Admin | Layer::User)
        });
        match ruling.verdict {
            Verdict::Allow => None,
            Verdict::Never => Some(ruling),
            Verdict::Ask if is_ruled => Some(ruling),
            Verdict::Ask if is_named || !is_private(to.ip()) => None,
            Verdict::Ask => Some(Ruling::of(&self.fixed.private)),
        }
    }
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // This host, and the shared space that carriers and VPNs use.
            matches!(address.octets(), [0, ..] | [100, 64..128, ..])
                || address.is_loopback()
                || address.is_private()
                || address.is_link_local()
        }
        // NAT64 carries an IPv4 address in the last 32 bits.
        IpAddr::V6(address) if matches!(address.segments(), [0x64, 0xff9b, ..]) => {
            is_private(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        // All but global unicast.
        IpAddr::V6(address) => address.segments()[0] >> 13 != 1,
    }
}
