//! Socket options that would reach past the wall.

use aya_ebpf::macros::cgroup_sockopt;
use aya_ebpf::programs::SockoptContext;

use crate::kernel::{SO_OPEN_PORTS_V1, SOL_VAULTSUDO};
use crate::sys::{self, OptionCall, UDP};
use crate::{ALLOW, REFUSE};

const SOL_IP: i32 = 0;
const SOL_SOCKET: i32 = 1;
const SOL_TCP: i32 = 6;
const SOL_IPV6: i32 = 41;

const SO_REUSEADDR: i32 = 2;
const SO_BROADCAST: i32 = 6;
const SO_REUSEPORT: i32 = 15;
const SO_BINDTODEVICE: i32 = 25;
const SO_ATTACH_REUSEPORT_CBPF: i32 = 51;
const SO_ATTACH_REUSEPORT_EBPF: i32 = 52;
const SO_BINDTOIFINDEX: i32 = 62;
const IP_OPTIONS: i32 = 4;
const IP_ADD_MEMBERSHIP: i32 = 35;
const IP_ADD_SOURCE_MEMBERSHIP: i32 = 39;
const MCAST_JOIN_GROUP: i32 = 42;
const MCAST_JOIN_SOURCE_GROUP: i32 = 46;
const IPV6_2292PKTOPTIONS: i32 = 6;
const IPV6_ADD_MEMBERSHIP: i32 = 20;
const IPV6_JOIN_ANYCAST: i32 = 27;
const IPV6_RTHDR: i32 = 57;
const TCP_ULP: i32 = 31;

#[cgroup_sockopt(setsockopt)]
pub fn set_option(context: SockoptContext) -> i32 {
    let call = OptionCall::new(&context);
    call.pass_unchanged();
    // Unix and netlink sockets come here too, and have no tag.
    let Some(tag) = call.socket().tag() else { return ALLOW };
    if tag.is_gateway() {
        if call.option() == (SOL_VAULTSUDO, SO_OPEN_PORTS_V1)
            && let Some(ports) = call.ports()
        {
            sys::with_session(|session| session.open_ports = ports);
            call.skip_kernel();
        }
        return ALLOW;
    }
    match call.option() {
        // The kernel itself announces a join to the network, with a group of the agent's choice.
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_ADD_SOURCE_MEMBERSHIP)
        | (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_JOIN_ANYCAST)
        | (SOL_IP | SOL_IPV6, MCAST_JOIN_GROUP | MCAST_JOIN_SOURCE_GROUP)
        // The wall would drop these sockets' packets. An error now is kinder than a hang.
        | (SOL_IP, IP_OPTIONS)
        | (SOL_IPV6, IPV6_RTHDR | IPV6_2292PKTOPTIONS)
        | (SOL_SOCKET, SO_BINDTODEVICE | SO_BINDTOIFINDEX)
        // These steer the clients of every listener that shares the port.
        | (SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF | SO_ATTACH_REUSEPORT_EBPF)
        // This puts another protocol in TCP's place.
        | (SOL_TCP, TCP_ULP) => REFUSE,
        // UDP has no handshake to check. If the agent's socket shared its port with another, it
        // could close between the wall and delivery, and the other would get the datagram.
        // Libraries set these as a habit, so they succeed and do nothing.
        (SOL_SOCKET, SO_REUSEADDR | SO_REUSEPORT | SO_BROADCAST)
            if call.socket().protocol() == UDP =>
        {
            call.skip_kernel();
            ALLOW
        }
        _ => ALLOW,
    }
}
