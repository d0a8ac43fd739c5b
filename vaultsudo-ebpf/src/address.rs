//! Addresses of both families in one form, so that each rule is written once.

use crate::kernel::Address;

const MAPPED: u32 = 0xffff_u32.to_be();
pub const LOOPBACK4: Address = mapped(0x7f00_0001_u32.to_be());
pub const LOOPBACK6: Address = [0, 0, 0, 1_u32.to_be()];

#[inline(always)]
pub const fn mapped(ipv4: u32) -> Address {
    [0, 0, MAPPED, ipv4]
}

#[inline(always)]
pub fn is_ipv4(address: Address) -> bool {
    matches!(address, [0, 0, MAPPED, _])
}

#[inline(always)]
pub fn is_loopback(address: Address) -> bool {
    match address {
        [0, 0, MAPPED, ipv4] => ipv4.to_ne_bytes()[0] == 127,
        _ => matches!(address, LOOPBACK6),
    }
}

#[inline(always)]
pub fn is_ipv4_multicast(address: Address) -> bool {
    is_ipv4(address) && address[3].to_ne_bytes()[0] >> 4 == 0xe
}

/// As a destination, 0.0.0.0 and :: mean loopback.
#[inline(always)]
pub fn specified(address: Address) -> Address {
    match address {
        [0, 0, MAPPED, 0] => LOOPBACK4,
        [0, 0, 0, 0] => LOOPBACK6,
        _ => address,
    }
}
