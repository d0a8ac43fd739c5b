//! Calls that name an address: where a connection goes, and what the agent is told of it.

use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;

use crate::address::{is_ipv4_multicast, is_loopback, specified};
use crate::kernel::{DNS_PORT, Endpoint, Origin};
use crate::sys::{self, AddressCall, EADDRINUSE, ECONNREFUSED, TCP, UDP};
use crate::tag::{Role, Tag};
use crate::{ALLOW, REFUSE, gateway, wall};

#[cgroup_sock_addr(connect4)]
pub fn connect4(context: SockAddrContext) -> i32 {
    connect(AddressCall::<4>::new(&context))
}

#[cgroup_sock_addr(connect6)]
pub fn connect6(context: SockAddrContext) -> i32 {
    connect(AddressCall::<6>::new(&context))
}

#[cgroup_sock_addr(bind4)]
pub fn bind4(context: SockAddrContext) -> i32 {
    bind(AddressCall::<4>::new(&context))
}

#[cgroup_sock_addr(bind6)]
pub fn bind6(context: SockAddrContext) -> i32 {
    bind(AddressCall::<6>::new(&context))
}

#[cgroup_sock_addr(getpeername4)]
pub fn peer_name4(context: SockAddrContext) -> i32 {
    peer_name(AddressCall::<4>::new(&context));
    ALLOW
}

#[cgroup_sock_addr(getpeername6)]
pub fn peer_name6(context: SockAddrContext) -> i32 {
    peer_name(AddressCall::<6>::new(&context));
    ALLOW
}

#[cgroup_sock_addr(recvmsg4)]
pub fn receive4(context: SockAddrContext) -> i32 {
    peer_name(AddressCall::<4>::new(&context));
    ALLOW
}

#[cgroup_sock_addr(recvmsg6)]
pub fn receive6(context: SockAddrContext) -> i32 {
    peer_name(AddressCall::<6>::new(&context));
    ALLOW
}

/// IPv4 hands the host a copy of a multicast or broadcast datagram, and on older kernels that copy
/// passes no egress hook. IPv4-mapped destinations come here too.
#[cgroup_sock_addr(sendmsg4)]
pub fn send4(context: SockAddrContext) -> i32 {
    let call = AddressCall::<4>::new(&context);
    let to = destination(call);
    if call.socket().tag().is_some_and(|tag| tag.is_gateway()) {
        return ALLOW;
    }
    if to.port == DNS_PORT {
        return query(call, to);
    }
    if is_loopback(to.address) {
        return ALLOW;
    }
    wall::log_refused_datagram(&context, to);
    REFUSE
}

#[cgroup_sock_addr(sendmsg6)]
pub fn send6(context: SockAddrContext) -> i32 {
    let call = AddressCall::<6>::new(&context);
    let to = destination(call);
    match call.socket().tag() {
        Some(tag) if to.port == DNS_PORT && !tag.is_gateway() => query(call, to),
        _ => ALLOW,
    }
}

/// Sends UDP for any resolver to the gateway's. The wall checks that it is still the gateway's.
#[inline(always)]
fn query<const IP: u8>(call: AddressCall<IP>, resolver: Endpoint) -> i32 {
    send_to(call, gateway::door_for(resolver.address), Role::Local, resolver)
}

/// Also runs for the `sendto` of TCP Fast Open.
#[inline(always)]
fn connect<const IP: u8>(call: AddressCall<IP>) -> i32 {
    let Some(tag) = call.socket().tag() else { return REFUSE };
    let to = destination(call);
    if call.socket().protocol() != TCP {
        if to.port == DNS_PORT && !tag.is_gateway() {
            return query(call, to);
        }
        // Connecting sends nothing, and resolvers do it to learn their routes. Multicast is
        // refused now because a connected socket does not pass `send4`.
        return if is_ipv4_multicast(to.address) { REFUSE } else { ALLOW };
    }

    if is_loopback(to.address) && to.port != DNS_PORT {
        match listener(call, to) {
            None => return sys::fail(ECONNREFUSED),
            Some(Some(other)) if other.role == Role::Door => return sys::fail(ECONNREFUSED),
            Some(Some(other)) if other.is_own() && !tag.is_gateway() => {
                return send_to(call, to, Role::Local, to);
            }
            Some(_) => {}
        }
    }
    if tag.is_gateway() {
        return ALLOW;
    }
    let door = gateway::door_for(to.address);
    match listener(call, door) {
        Some(Some(other)) if other.is_own_gateway() => send_to(call, door, Role::Redirected, to),
        _ => sys::fail(ECONNREFUSED),
    }
}

/// Always sets the role, since a socket can be disconnected and used again.
#[inline(always)]
fn send_to<const IP: u8>(call: AddressCall<IP>, to: Endpoint, role: Role, meant: Endpoint) -> i32 {
    let origin = Origin { cookie: call.cookie(), destination: meant };
    call.set_endpoint(to);
    let tagged = call.socket().edit_tag(|tag| (tag.role, tag.origin) = (role, origin));
    if tagged { ALLOW } else { REFUSE }
}

/// With `SO_REUSEPORT` the agent could join a listener of the same user, and take its clients.
#[inline(always)]
fn bind<const IP: u8>(call: AddressCall<IP>) -> i32 {
    if call.socket().protocol() != TCP {
        // Only its resolver is bound by the gateway. For its own look-ups it just connects.
        if call.socket().tag().is_some_and(|tag| tag.is_gateway()) {
            call.socket().edit_tag(|tag| tag.role = Role::Resolver);
        }
        return ALLOW;
    }
    match listener(call, destination(call)) {
        Some(other) if !other.is_some_and(|other| other.is_own()) => sys::fail(EADDRINUSE),
        _ => ALLOW,
    }
}

/// Shows the gateway as the peer that the agent meant. Resolvers drop an answer from any other.
#[inline(always)]
fn peer_name<const IP: u8>(call: AddressCall<IP>) {
    let Some(tag) = call.socket().tag() else { return };
    let (peer, meant) = (call.endpoint(), tag.origin.destination);
    let from_resolver = call.socket().protocol() == UDP
        && meant.port == DNS_PORT
        && is_loopback(peer.address)
        && peer.port == gateway::door_for(peer.address).port;
    if tag.role == Role::Redirected || from_resolver {
        call.set_endpoint(meant);
    }
}

#[inline(always)]
fn destination<const IP: u8>(call: AddressCall<IP>) -> Endpoint {
    let named = call.endpoint();
    Endpoint::new(specified(named.address), named.port)
}

/// No connection comes from port zero, so this finds only listeners.
#[inline(always)]
fn listener<const IP: u8>(call: AddressCall<IP>, at: Endpoint) -> Option<Option<Tag>> {
    sys::receiver(call.context(), TCP, Endpoint::new(at.address, 0), at)
}
