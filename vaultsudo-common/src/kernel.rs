//! Layouts shared with the eBPF programs. `vaultsudo-ebpf` compiles this same file, so it uses
//! nothing but `core`. No type here has hidden padding, which the verifier would refuse to read.

// The LSM programs are an object of their own, which compiles that file alone.
#[cfg(not(target_arch = "bpf"))]
#[path = "kernel/lsm.rs"]
pub mod lsm;

/// The `getsockopt` level at which the hooks answer a gateway. The kernel has no such level.
pub const SOL_VAULTSUDO: i32 = 0x7653;
/// Gives the [`Origin`] of a connection that the gateway accepted. A new layout takes a new number.
pub const SO_ORIGIN_V1: i32 = 1;
/// Gives the [`Knock`] that waits for the gateway, once.
pub const SO_KNOCK_V1: i32 = 2;
/// Sets the session's [`OpenPorts`].
pub const SO_OPEN_PORTS_V1: i32 = 3;

/// All that is sent to this port, at any address, goes to the gateway.
pub const DNS_PORT: u16 = 53;

/// The ports on which other machines may call the session. Zero marks a free place.
pub type OpenPorts = [u16; 16];

/// An IPv6 address as four words in network byte order. IPv4 is written as IPv4-mapped.
pub type Address = [u32; 4];

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Endpoint {
    pub address: Address,
    /// In host byte order.
    pub port: u16,
    padding: [u16; 3],
}

impl Endpoint {
    pub const fn new(address: Address, port: u16) -> Self {
        Self { address, port, padding: [0; 3] }
    }
}

/// What a redirected connection was meant to be.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// The `SO_COOKIE` of the client's socket.
    pub cookie: u64,
    pub destination: Endpoint,
}

/// Another machine's latest try at a port that is not open.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Knock {
    pub from: Endpoint,
    pub to: Endpoint,
}

/// What the hooks keep for a session, in the storage of its cgroup.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SessionState {
    /// The id of the session's cgroup. The daemon writes it, and the hooks write the rest.
    pub id: u64,
    /// Nothing is logged for this session before this many nanoseconds of `CLOCK_MONOTONIC`.
    pub quiet_until: u64,
    /// Where the gateway listens on 127.0.0.1 and on ::1, or zero. It takes DNS datagrams there too.
    pub gateway_port4: u32,
    pub gateway_port6: u32,
    pub open_ports: OpenPorts,
}
