//! Every raw pointer and helper call. The verifier checks each of them again at load.
//!
//! Fields of the kernel's structures are read and written as volatile, one word at a time: the
//! verifier refuses an access that the compiler has widened, or merged with another.

use core::ffi::c_void;
use core::ptr::{from_ref, null, null_mut};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_map_type::{BPF_MAP_TYPE_CGROUP_STORAGE, BPF_MAP_TYPE_SK_STORAGE};
use aya_ebpf::bindings::{
    BPF_F_CLONE, BPF_F_CURRENT_NETNS, BPF_F_NO_PREALLOC, BPF_SK_STORAGE_GET_F_CREATE, bpf_sock,
};
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::{
    SkBuffContext, SockAddrContext, SockContext, SockOpsContext, SockoptContext,
};

use crate::address::{is_ipv4, mapped};
use crate::kernel::{Address, Endpoint, OpenPorts, SessionState};
use crate::tag::Tag;

pub const TCP: u32 = 6;
pub const UDP: u32 = 17;
pub const SOCK_STREAM: u32 = 1;
pub const SOCK_DGRAM: u32 = 2;
pub const EADDRINUSE: i32 = 98;
pub const ECONNREFUSED: i32 = 111;
const AF_INET: u32 = 2;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

macro_rules! read {
    ($pointer:expr => $($field:tt)+) => {{
        let pointer = $pointer;
        // SAFETY: the kernel passed this pointer, and it is valid while the program runs.
        unsafe { (&raw const (*pointer).$($field)+).read_volatile() }
    }};
}

macro_rules! write {
    ($pointer:expr, $value:expr => $($field:tt)+) => {{
        let (pointer, value) = ($pointer, $value);
        // SAFETY: as for `read`, and the field is one that this kind of program may write.
        unsafe { (&raw mut (*pointer).$($field)+).write_volatile(value) }
    }};
}

macro_rules! read_address {
    ($pointer:expr => $field:ident) => {
        [
            read!($pointer => $field[0]),
            read!($pointer => $field[1]),
            read!($pointer => $field[2]),
            read!($pointer => $field[3]),
        ]
    };
}

/// A map definition as BTF spells it. aya's own storage types offer neither `BPF_F_CLONE` nor a
/// cgroup storage that all kinds of program share.
#[repr(C)]
pub struct Storage<K, V, const TYPE: usize, const FLAGS: usize> {
    r#type: *const [i32; TYPE],
    key: *const K,
    value: *const V,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; FLAGS],
}

// SAFETY: the pointers only carry types, and are never followed.
unsafe impl<K, V, const TYPE: usize, const FLAGS: usize> Sync for Storage<K, V, TYPE, FLAGS> {}

impl<K, V, const TYPE: usize, const FLAGS: usize> Storage<K, V, TYPE, FLAGS> {
    const fn new() -> Self {
        Self { r#type: null(), key: null(), value: null(), max_entries: null(), map_flags: null() }
    }

    #[inline(always)]
    fn as_ptr(&self) -> *mut c_void {
        from_ref(self).cast_mut().cast()
    }
}

#[btf_map]
static SESSIONS: Storage<u64, SessionState, { BPF_MAP_TYPE_CGROUP_STORAGE as usize }, 0> =
    Storage::new();

#[btf_map]
static TAGS: Storage<
    i32,
    Tag,
    { BPF_MAP_TYPE_SK_STORAGE as usize },
    { (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize },
> = Storage::new();

/// The state of the cgroup that the running program is attached to.
#[inline(always)]
pub fn with_session<T>(visit: impl FnOnce(&mut SessionState) -> T) -> T {
    // SAFETY: the helper never fails. Other processors may write a field meanwhile, but each is
    // one aligned word that means something alone.
    visit(unsafe { &mut *helpers::bpf_get_local_storage(SESSIONS.as_ptr(), 0).cast() })
}

/// The socket that a packet from `from` to `to` would reach, if any, and its tag, if it has one.
/// For a connection in its handshake, that is the listener which took the SYN.
#[inline(always)]
pub fn receiver(
    context: &impl EbpfContext,
    protocol: u32,
    from: Endpoint,
    to: Endpoint,
) -> Option<Option<Tag>> {
    #[repr(C)]
    struct Tuple<A>([A; 2], [u16; 2]);

    #[inline(always)]
    fn look_up<A>(context: *mut c_void, protocol: u32, mut tuple: Tuple<A>) -> *mut bpf_sock {
        let (tuple, size) = ((&raw mut tuple).cast(), size_of::<Tuple<A>>() as u32);
        let namespace = BPF_F_CURRENT_NETNS as u64;
        // SAFETY: `Tuple` has the layout of either half of `bpf_sock_tuple`, chosen by its size.
        unsafe {
            match protocol {
                TCP => helpers::bpf_sk_lookup_tcp(context, tuple, size, namespace, 0),
                _ => helpers::bpf_sk_lookup_udp(context, tuple, size, namespace, 0),
            }
        }
    }

    let ports = [from.port.to_be(), to.port.to_be()];
    let found = if is_ipv4(to.address) {
        look_up(context.as_ptr(), protocol, Tuple([from.address[3], to.address[3]], ports))
    } else {
        look_up(context.as_ptr(), protocol, Tuple([from.address, to.address], ports))
    };
    let tag = Socket::new(found)?.tag();
    // SAFETY: gives back the reference that the look-up took. The tag is a copy.
    unsafe { helpers::bpf_sk_release(found.cast()) };
    Some(tag)
}

#[inline(always)]
pub fn take<K, V: Copy, const N: usize>(map: &LruHashMap<K, V, N>, key: &K) -> Option<V> {
    // SAFETY: the value is plain data, and is copied before its entry is removed.
    let value = *unsafe { map.get(key) }?;
    map.remove(key).ok().map(|()| value)
}

/// Refuses the call with this error in place of EPERM.
#[inline(always)]
pub fn fail(errno: i32) -> i32 {
    // SAFETY: takes only a number.
    unsafe { helpers::bpf_set_retval(-errno) };
    crate::REFUSE
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: takes nothing.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn octets(address: Address) -> [u8; 16] {
    // SAFETY: both are sixteen bytes of plain data.
    unsafe { core::mem::transmute(address) }
}

#[inline(always)]
pub fn device_out(context: &SkBuffContext) -> u32 {
    read!(context.skb.skb => ifindex)
}

#[inline(always)]
pub fn device_in(context: &SkBuffContext) -> u32 {
    read!(context.skb.skb => ingress_ifindex)
}

#[derive(Clone, Copy)]
pub struct Socket(*mut bpf_sock);

impl Socket {
    #[inline(always)]
    fn new(socket: *mut bpf_sock) -> Option<Self> {
        (!socket.is_null()).then_some(Self(socket))
    }

    #[inline(always)]
    pub fn created(context: &SockContext) -> Self {
        Self(context.sock)
    }

    #[inline(always)]
    pub fn of_packet(context: &SkBuffContext) -> Option<Self> {
        Self::new(read!(context.skb.skb => __bindgen_anon_2.sk))
    }

    #[inline(always)]
    pub fn of_event(context: &SockOpsContext) -> Option<Self> {
        Self::new(read!(context.ops => __bindgen_anon_2.sk))
    }

    #[inline(always)]
    pub fn kind(self) -> u32 {
        read!(self.0 => type_)
    }

    #[inline(always)]
    pub fn protocol(self) -> u32 {
        read!(self.0 => protocol)
    }

    #[inline(always)]
    pub fn is_ipv4(self) -> bool {
        read!(self.0 => family) == AF_INET
    }

    #[inline(always)]
    pub fn local_port(self) -> u32 {
        read!(self.0 => src_port)
    }

    #[inline(always)]
    pub fn remote(self) -> Endpoint {
        let (ipv4, ipv6) = (read!(self.0 => dst_ip4), read_address!(self.0 => dst_ip6));
        let address = if self.is_ipv4() { mapped(ipv4) } else { ipv6 };
        Endpoint::new(address, u16::from_be(read!(self.0 => dst_port)))
    }

    #[inline(always)]
    pub fn tag(self) -> Option<Tag> {
        // SAFETY: the storage is null or a valid tag.
        unsafe { self.storage(0).as_ref() }.copied()
    }

    /// Makes the tag if there is none. False if the kernel had no memory for it.
    #[inline(always)]
    pub fn edit_tag(self, edit: impl FnOnce(&mut Tag)) -> bool {
        // SAFETY: the storage is null or a valid tag, as all zeros is. Every hook that edits one
        // runs with the socket locked, or before anything else can reach it.
        unsafe { self.storage(BPF_SK_STORAGE_GET_F_CREATE).as_mut() }.map(edit).is_some()
    }

    #[inline(always)]
    fn storage(self, flags: u32) -> *mut Tag {
        let (map, socket) = (TAGS.as_ptr(), self.0.cast());
        // SAFETY: the map is a socket storage, and the socket is the kernel's.
        unsafe { helpers::bpf_sk_storage_get(map, socket, null_mut(), flags.into()) }.cast()
    }
}

/// A call that names an address of IP version 4 or 6. A program may touch only its own version's
/// fields, so the version is a constant.
#[derive(Clone, Copy)]
pub struct AddressCall<'a, const IP: u8>(&'a SockAddrContext);

impl<'a, const IP: u8> AddressCall<'a, IP> {
    #[inline(always)]
    pub fn new(context: &'a SockAddrContext) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn context(self) -> &'a SockAddrContext {
        self.0
    }

    #[inline(always)]
    pub fn socket(self) -> Socket {
        Socket(read!(self.0.sock_addr => __bindgen_anon_1.sk))
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: takes the program's own context.
        unsafe { helpers::bpf_get_socket_cookie(self.0.as_ptr()) }
    }

    #[inline(always)]
    pub fn endpoint(self) -> Endpoint {
        let call = self.0.sock_addr;
        let address = match IP {
            4 => mapped(read!(call => user_ip4)),
            _ => read_address!(call => user_ip6),
        };
        Endpoint::new(address, u16::from_be(read!(call => user_port) as u16))
    }

    #[inline(always)]
    pub fn set_endpoint(self, Endpoint { address, port, .. }: Endpoint) {
        let call = self.0.sock_addr;
        if IP == 4 {
            write!(call, address[3] => user_ip4);
        } else {
            write!(call, address[0] => user_ip6[0]);
            write!(call, address[1] => user_ip6[1]);
            write!(call, address[2] => user_ip6[2]);
            write!(call, address[3] => user_ip6[3]);
        }
        write!(call, port.to_be().into() => user_port);
    }
}

/// A `getsockopt` or a `setsockopt`.
#[derive(Clone, Copy)]
pub struct OptionCall<'a>(&'a SockoptContext);

impl<'a> OptionCall<'a> {
    #[inline(always)]
    pub fn new(context: &'a SockoptContext) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn socket(self) -> Socket {
        Socket(read!(self.0.sockopt => __bindgen_anon_1.sk))
    }

    /// The level and the name.
    #[inline(always)]
    pub fn option(self) -> (i32, i32) {
        (read!(self.0.sockopt => level), read!(self.0.sockopt => optname))
    }

    /// Has the kernel read the caller's own value. The hook's copy stops at one page.
    #[inline(always)]
    pub fn pass_unchanged(self) {
        write!(self.0.sockopt, 0 => optlen);
    }

    /// Has the call succeed with no effect.
    #[inline(always)]
    pub fn skip_kernel(self) {
        write!(self.0.sockopt, -1 => optlen);
    }

    /// The start of the kernel's copy of the value, if it is long enough for a `T`.
    #[inline(always)]
    fn value<T>(self) -> Option<*mut T> {
        let call = self.0.sockopt;
        let value = read!(call => __bindgen_anon_2.optval).cast::<T>();
        let end = read!(call => __bindgen_anon_3.optval_end).cast();
        (value.wrapping_add(1) <= end).then_some(value)
    }

    #[inline(always)]
    pub fn ports(self) -> Option<OpenPorts> {
        // SAFETY: the kernel's buffer is aligned and long enough, and any bytes make ports.
        self.value::<OpenPorts>().map(|value| unsafe { value.read() })
    }

    /// Has the call succeed with this value, if the caller has room for it.
    #[inline(always)]
    pub fn answer<T>(self, answer: T) {
        let call = self.0.sockopt;
        if let Some(value) = self.value::<T>() {
            // SAFETY: the kernel's buffer is aligned and long enough.
            unsafe { value.write(answer) };
            write!(call, size_of::<T>() as i32 => optlen);
            write!(call, 0 => retval);
        }
    }
}
