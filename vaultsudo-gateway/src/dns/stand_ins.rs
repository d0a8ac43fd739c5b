//! The addresses that stand for names inside a session. They come from the ranges that are kept
//! for benchmarks, and an address never changes its name.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const FIRST4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FIRST6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0);
/// All of 198.18.0.0/15.
const PLACES: u32 = 1 << 17;
/// Bounds the memory that a session can make the gateway use, at about 5 MB.
const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct StandIns(HashMap<u32, Box<str>>);

impl StandIns {
    /// None once the session has used too many names.
    pub fn addresses(&mut self, name: &str) -> Option<[IpAddr; 2]> {
        // By hash, so that a program that keeps an address finds it the same in the next session.
        let start = BuildHasherDefault::<DefaultHasher>::default().hash_one(name) as u32 % PLACES;
        let fits = |place: &u32| self.0.get(place).is_none_or(|taken| **taken == *name);
        let place = (start..PLACES).chain(0..start).find(fits)?;
        if !self.0.contains_key(&place) {
            if self.0.len() == MAX_NAMES {
                return None;
            }
            self.0.insert(place, name.into());
        }
        Some([
            Ipv4Addr::from_bits(FIRST4.to_bits() + place).into(),
            Ipv6Addr::from_bits(FIRST6.to_bits() + u128::from(place)).into(),
        ])
    }

    pub fn name(&self, address: IpAddr) -> Option<&str> {
        let place = match address {
            IpAddr::V4(address) => address.to_bits().checked_sub(FIRST4.to_bits())?,
            IpAddr::V6(address) => {
                address.to_bits().checked_sub(FIRST6.to_bits())?.try_into().ok()?
            }
        };
        self.0.get(&place).map(|name| &**name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_names_share_an_address_and_a_full_table_keeps_its_own() {
        let mut table = StandIns::default();
        let names: Vec<_> = (0..MAX_NAMES).map(|number| format!("n{number}.test")).collect();
        let given: Vec<_> = names.iter().map(|name| table.addresses(name).unwrap()).collect();
        assert_eq!(table.addresses("one-more.test"), None);
        for (name, addresses) in names.iter().zip(given) {
            assert_eq!(table.addresses(name), Some(addresses));
            assert_eq!(addresses.map(|address| table.name(address)), [Some(&**name); 2]);
        }
    }
}
