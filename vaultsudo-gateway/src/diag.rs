//! What the kernel knows of another program's TCP socket, through sock_diag(7).

use std::net::{IpAddr, SocketAddr};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: usize = 72;
/// Of `idiag_inode` in the reply.
const INODE_OFFSET: usize = 84;
const ANY_COOKIE: u64 = u64::MAX;

/// The inode of the listener that a connection to `at` would reach.
pub fn listener(at: SocketAddr) -> Option<u32> {
    // No connection comes from port zero.
    inode(at, SocketAddr::new(at.ip(), 0), ANY_COOKIE)
}

/// Of the socket at `from` whose peer is `to`. Zero once its last descriptor is closed.
pub fn inode(from: SocketAddr, to: SocketAddr, cookie: u64) -> Option<u32> {
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let request = [
        // nlmsghdr
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2, for any state
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        // inet_diag_sockid, on any device
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from.ip()),
        &padded(to.ip()),
        &[0; 4],
        &(cookie as u32).to_ne_bytes(),
        &((cookie >> 32) as u32).to_ne_bytes(),
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; INODE_OFFSET + 4];
    recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let inode = u32::from_ne_bytes(*reply.last_chunk()?);
    (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()).then_some(inode)
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}
