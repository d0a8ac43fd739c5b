//! The check on every packet. The agent's packets stay on the loopback device, and those of a
//! connection that it opened go only to a socket of its own session. The one way out is
//! a server's answer on a port that a person has opened.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use aya_log_ebpf::info;

use crate::address::{is_ipv4, is_loopback};
use crate::kernel::Endpoint;
use crate::packet::Packet;
use crate::sys::{self, Socket, TCP, UDP};
use crate::tag::Role;
use crate::{ALLOW, REFUSE, callers, gateway};

/// The same in every network namespace.
const LOOPBACK_DEVICE: u32 = 1;
const LOG_INTERVAL_NS: u64 = 1_000_000_000;

#[cgroup_skb(egress)]
pub fn egress(context: SkBuffContext) -> i32 {
    let Some(tag) = Socket::of_packet(&context).and_then(Socket::tag) else { return REFUSE };
    if tag.is_gateway() {
        return ALLOW;
    }
    let Some(packet) = Packet::parse(&context) else { return REFUSE };
    let local = sys::device_out(&context) == LOOPBACK_DEVICE;
    if tag.role == Role::Server {
        return if local || callers::is_open(packet.from.port) { ALLOW } else { REFUSE };
    }
    let allowed = match tag.role {
        _ if !local => false,
        // The listener can still change before a SYN lands, so it carries nothing. Fast Open
        // then falls back at once to a plain handshake.
        _ if packet.is_syn() && packet.has_data => false,
        role => may_talk(&context, role, packet.protocol, packet.from, packet.to),
    };
    if !allowed && packet.protocol == UDP {
        log_refused_datagram(&context, packet.to);
    }
    if allowed { ALLOW } else { REFUSE }
}

#[cgroup_skb(ingress)]
pub fn ingress(context: SkBuffContext) -> i32 {
    let Some(tag) = Socket::of_packet(&context).and_then(Socket::tag) else { return REFUSE };
    if matches!(tag.role, Role::Upstream | Role::Served) {
        return ALLOW;
    }
    let Some(packet) = Packet::parse(&context) else { return REFUSE };
    if sys::device_in(&context) != LOOPBACK_DEVICE {
        return if callers::admit(&tag, &packet) { ALLOW } else { REFUSE };
    }
    let allowed = match tag.role {
        Role::Server => true,
        Role::Door => gateway::admit(&context, &packet),
        Role::Resolver => gateway::admit_query(&context, &packet),
        // The handshake has settled who is at the other end.
        _ if packet.protocol == TCP && !packet.is_syn() => true,
        role => may_talk(&context, role, packet.protocol, packet.to, packet.from),
    };
    if allowed { ALLOW } else { REFUSE }
}

/// Whether the agent's socket at `near` may exchange packets with whatever is now at `far`.
#[inline(always)]
fn may_talk(
    context: &SkBuffContext,
    role: Role,
    protocol: u32,
    near: Endpoint,
    far: Endpoint,
) -> bool {
    is_loopback(far.address)
        && match sys::receiver(context, protocol, near, far) {
            Some(Some(other)) if role == Role::Redirected => other.is_own_gateway(),
            Some(Some(other)) => other.is_own() || other.is_own_resolver(),
            Some(None) => false,
            // The peer has closed, and the kernel answers for it.
            None => protocol == TCP,
        }
}

/// The agent sees only EPERM, and no request or record names the destination.
#[inline(always)]
pub fn log_refused_datagram(context: &impl EbpfContext, to: Endpoint) {
    if !may_log() {
        return;
    }
    if is_ipv4(to.address) {
        let address = u32::from_be(to.address[3]);
        info!(context, "refused a session's UDP to {:i}:{}", address, to.port);
    } else {
        let address = sys::octets(to.address);
        info!(context, "refused a session's UDP to [{:i}]:{}", address, to.port);
    }
}

/// One line a second for each session, so that none can flood the journal.
#[inline(always)]
fn may_log() -> bool {
    let now = sys::now();
    sys::with_session(|session| {
        let due = now >= session.quiet_until;
        if due {
            session.quiet_until = now + LOG_INTERVAL_NS;
        }
        due
    })
}
