//! The headers of a packet.

use aya_ebpf::programs::SkBuffContext;

use crate::address::{is_ipv4, mapped};
use crate::kernel::{Address, Endpoint};
use crate::sys::{TCP, UDP};

const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const HOP_BY_HOP: u8 = 0;
/// The start of an extension header of 8 bytes that holds only a length. Linux 6 puts it on TCP
/// packets above 64 KiB, and 6.18 makes those on loopback even with default settings.
const JUMBO: [u8; 4] = [TCP as u8, 0, 0xc2, 4];

pub struct Packet {
    pub protocol: u32,
    pub from: Endpoint,
    pub to: Endpoint,
    /// These two are zero and false for UDP.
    flags: u8,
    pub has_data: bool,
}

impl Packet {
    /// None unless TCP or UDP follows a bare IP header, or [`JUMBO`]. Options and other extension
    /// headers can name further hops, so the address in such a packet proves nothing.
    #[inline(always)]
    pub fn parse(context: &SkBuffContext) -> Option<Self> {
        let (protocol, start, from, to) = match context.load::<u8>(0).ok()? {
            0x45 => {
                let [from, to] = context.load::<[u32; 2]>(12).ok()?;
                (context.load::<u8>(9).ok()?, 20, mapped(from), mapped(to))
            }
            0x60..=0x6f => {
                let [from, to] = context.load::<[Address; 2]>(8).ok()?;
                // It would be looked up among the IPv4 sockets, and delivered among the others.
                if is_ipv4(from) || is_ipv4(to) {
                    return None;
                }
                match context.load::<u8>(6).ok()? {
                    HOP_BY_HOP if context.load(40) == Ok(JUMBO) => (TCP as u8, 48, from, to),
                    protocol => (protocol, 40, from, to),
                }
            }
            _ => return None,
        };
        let (flags, has_data) = match protocol.into() {
            TCP => {
                let [words, flags] = context.load::<[u8; 2]>(start + 12).ok()?;
                (flags, context.len() as usize > start + usize::from(words >> 4) * 4)
            }
            UDP => (0, false),
            _ => return None,
        };
        let [from_port, to_port] = context.load::<[u16; 2]>(start).ok()?;
        Some(Self {
            protocol: protocol.into(),
            from: Endpoint::new(from, u16::from_be(from_port)),
            to: Endpoint::new(to, u16::from_be(to_port)),
            flags,
            has_data,
        })
    }

    #[inline(always)]
    pub fn is_syn(&self) -> bool {
        self.flags & SYN != 0
    }

    #[inline(always)]
    pub fn is_reset(&self) -> bool {
        self.flags & RST != 0
    }
}
