//! How the gateway is found, and how it learns what each connection was meant to be.

use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::macros::{btf_map, cgroup_sock, cgroup_sockopt};
use aya_ebpf::programs::{SockContext, SockoptContext};

use crate::address::{LOOPBACK4, LOOPBACK6, is_ipv4};
use crate::kernel::{Address, Endpoint, Origin, SO_KNOCK_V1, SO_ORIGIN_V1, SOL_VAULTSUDO};
use crate::packet::Packet;
use crate::sys::{self, OptionCall, Socket, TCP, UDP};
use crate::tag::Role;
use crate::{ALLOW, REFUSE, callers};

#[repr(C)]
struct Arrival {
    session: u64,
    client: Endpoint,
}

/// Carries an origin across a handshake, from [`admit`], which can see the client's socket, to
/// [`welcome`], which can see the accepted one. By `accept` the client may be gone. Each packet of
/// the handshake writes the entry anew, so an old or evicted one does no harm.
#[btf_map]
static ARRIVALS: LruHashMap<Arrival, Origin, 4096> = LruHashMap::new();

#[cgroup_sock(sock_create)]
pub fn gateway_create(context: SockContext) -> i32 {
    let tagged = Socket::created(&context).edit_tag(|tag| tag.role = Role::Upstream);
    if tagged { ALLOW } else { REFUSE }
}

/// The gateway has started to listen on this socket.
#[inline(always)]
pub fn register(listener: Socket) {
    listener.edit_tag(|tag| tag.role = Role::Door);
    let port = listener.local_port();
    if listener.is_ipv4() {
        sys::with_session(|session| session.gateway_port4 = port);
    } else {
        sys::with_session(|session| session.gateway_port6 = port);
    }
}

/// Where the gateway last listened for destinations of this family.
#[inline(always)]
pub fn door_for(destination: Address) -> Endpoint {
    let state = sys::with_session(|session| *session);
    if is_ipv4(destination) {
        Endpoint::new(LOOPBACK4, state.gateway_port4 as u16)
    } else {
        Endpoint::new(LOOPBACK6, state.gateway_port6 as u16)
    }
}

/// Whether a packet for the gateway's listener is from a connection that this session redirected.
#[inline(always)]
pub fn admit(context: &impl aya_ebpf::EbpfContext, packet: &Packet) -> bool {
    match sys::receiver(context, TCP, packet.to, packet.from) {
        Some(Some(client)) if client.is_own() && client.role == Role::Redirected => {
            let arrival = Arrival { session: client.session, client: packet.from };
            ARRIVALS.insert(arrival, client.origin, 0).is_ok()
        }
        // Lets a client that has gone take its half-open connection with it.
        _ => packet.is_reset(),
    }
}

/// Whether a datagram for the gateway's resolver is from this session's agent.
#[inline(always)]
pub fn admit_query(context: &impl aya_ebpf::EbpfContext, packet: &Packet) -> bool {
    matches!(sys::receiver(context, UDP, packet.to, packet.from), Some(Some(it)) if it.is_own())
}

/// A handshake with the gateway's listener has made this socket.
#[inline(always)]
pub fn welcome(accepted: Socket, session: u64) {
    let arrival = Arrival { session, client: accepted.remote() };
    if let Some(origin) = sys::take(&ARRIVALS, &arrival) {
        accepted.edit_tag(|tag| (tag.role, tag.origin) = (Role::Served, origin));
    }
}

/// Runs after the kernel has failed the call, and replaces that answer.
#[cgroup_sockopt(getsockopt)]
pub fn gateway_origin(context: SockoptContext) -> i32 {
    let call = OptionCall::new(&context);
    let Some(tag) = call.socket().tag() else { return ALLOW };
    match call.option() {
        (SOL_VAULTSUDO, SO_ORIGIN_V1) if tag.role == Role::Served => call.answer(tag.origin),
        (SOL_VAULTSUDO, SO_KNOCK_V1) => {
            if let Some(knock) = callers::take_knock(tag.session) {
                call.answer(knock);
            }
        }
        _ => {}
    }
    ALLOW
}
