//! Other machines that call a session's server. The gateway asks a person, and opens the port.

use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::macros::btf_map;

use crate::kernel::Knock;
use crate::packet::Packet;
use crate::sys;
use crate::tag::{Role, Tag};

/// By session. A caller repeats its SYN, so one that is overwritten comes again.
#[btf_map]
static KNOCKS: LruHashMap<u64, Knock, 1024> = LruHashMap::new();

/// Whether a packet from another machine may reach this socket.
#[inline(always)]
pub fn admit(tag: &Tag, packet: &Packet) -> bool {
    if tag.role != Role::Server {
        return false;
    }
    let open = is_open(packet.to.port);
    if !open && packet.is_syn() {
        _ = KNOCKS.insert(tag.session, Knock { from: packet.from, to: packet.to }, 0);
    }
    open
}

#[inline(always)]
#[expect(
    clippy::manual_contains,
    reason = "it has no early exit, which multiplies the verifier's paths"
)]
pub fn is_open(port: u16) -> bool {
    sys::with_session(|session| session.open_ports.iter().any(|&it| it == port))
}

#[inline(always)]
pub fn take_knock(session: u64) -> Option<Knock> {
    sys::take(&KNOCKS, &session)
}
