//! What the hooks know about a socket. The tag is freed with the socket, and an accepted socket
//! starts with a copy of its listener's.

use aya_ebpf::bindings::{BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, BPF_SOCK_OPS_TCP_LISTEN_CB};
use aya_ebpf::macros::{cgroup_sock, sock_ops};
use aya_ebpf::programs::{SockContext, SockOpsContext};

use crate::kernel::Origin;
use crate::sys::{self, SOCK_DGRAM, SOCK_STREAM, Socket, TCP, UDP};
use crate::{ALLOW, REFUSE, gateway};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tag {
    pub session: u64,
    pub role: Role,
    /// Set for [`Role::Redirected`] and [`Role::Served`], and once UDP has asked a resolver.
    pub origin: Origin,
}

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The agent's, and may talk only to the agent's other sockets. A new tag is all zeros.
    Local = 0,
    /// The agent's listener, or a connection that it accepted.
    Server,
    /// The agent's, and connected to the gateway in place of its destination.
    Redirected,
    /// The gateway's, for reaching a destination.
    Upstream,
    /// The gateway's listener.
    Door,
    /// The gateway's end of a redirected connection.
    Served,
    /// The gateway's socket for the agent's DNS datagrams.
    Resolver,
}

impl Tag {
    #[inline(always)]
    pub fn is_in_this_session(&self) -> bool {
        self.session == sys::with_session(|session| session.id)
    }

    #[inline(always)]
    pub fn is_gateway(&self) -> bool {
        matches!(self.role, Role::Upstream | Role::Door | Role::Served | Role::Resolver)
    }

    /// Whether the socket belongs to this session's agent.
    #[inline(always)]
    pub fn is_own(&self) -> bool {
        self.is_in_this_session() && !self.is_gateway()
    }

    /// Whether the socket is on the agent's side of this session's gateway.
    #[inline(always)]
    pub fn is_own_gateway(&self) -> bool {
        self.is_in_this_session() && matches!(self.role, Role::Door | Role::Served)
    }

    #[inline(always)]
    pub fn is_own_resolver(&self) -> bool {
        self.is_in_this_session() && self.role == Role::Resolver
    }
}

/// Other protocols have ways out that pass none of these hooks.
#[cgroup_sock(sock_create)]
pub fn create(context: SockContext) -> i32 {
    let socket = Socket::created(&context);
    let plain =
        matches!((socket.kind(), socket.protocol()), (SOCK_STREAM, TCP) | (SOCK_DGRAM, UDP));
    let session = sys::with_session(|session| session.id);
    if plain && socket.edit_tag(|tag| tag.session = session) { ALLOW } else { REFUSE }
}

#[sock_ops]
pub fn progress(context: SockOpsContext) -> u32 {
    let event = context.op();
    if matches!(event, BPF_SOCK_OPS_TCP_LISTEN_CB | BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB)
        && let Some(socket) = Socket::of_event(&context)
        && let Some(tag) = socket.tag()
    {
        match (event, tag.role) {
            (BPF_SOCK_OPS_TCP_LISTEN_CB, _) if tag.is_gateway() => gateway::register(socket),
            (BPF_SOCK_OPS_TCP_LISTEN_CB, _) => _ = socket.edit_tag(|tag| tag.role = Role::Server),
            (_, Role::Door) => gateway::welcome(socket, tag.session),
            _ => {}
        }
    }
    ALLOW as u32
}
