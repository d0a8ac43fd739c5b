//! A connection that the hooks redirected.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};
use tokio::net::TcpStream;
use vaultsudo_common::Action;

use crate::{relay, sys};

pub struct Client {
    pub stream: TcpStream,
    /// The `SO_COOKIE` of the socket at the agent's end.
    pub cookie: u64,
    pub destination: SocketAddr,
}

/// What the agent has done with its end of a connection that is held.
pub enum Presence {
    /// It is open, though perhaps shut down for writing.
    Waiting,
    /// It is closed, and what it sent still waits to be delivered.
    LeftData,
    Gone,
}

impl Client {
    /// Fails for a connection that the hooks do not vouch for.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        relay::prepare(&stream)?;
        let origin = sys::origin(&stream)?;
        let octets = origin.destination.address.map(u32::to_ne_bytes);
        let address = Ipv6Addr::from_octets(std::array::from_fn(|at| octets[at / 4][at % 4]));
        let destination = SocketAddr::new(address.to_canonical(), origin.destination.port);
        Ok(Self { stream, cookie: origin.cookie, destination })
    }

    pub fn action(&self) -> Action {
        Action::Connect { to: self.destination }
    }

    /// Reads nothing, so all that the client sent is still there if it is approved.
    pub fn presence(&self) -> Presence {
        let mut state = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        _ = poll(&mut state, Some(&Timespec::default()));
        let state = state[0].revents();
        if state.intersects(PollFlags::ERR | PollFlags::HUP) {
            return Presence::Gone;
        }
        if self.has_owner().unwrap_or(!state.contains(PollFlags::RDHUP)) {
            return Presence::Waiting;
        }
        match rustix::io::ioctl_fionread(&self.stream) {
            Ok(1..) => Presence::LeftData,
            _ => Presence::Gone,
        }
    }

    /// Whether a process still holds the agent's end. On the wire a close and a half-close are the
    /// same FIN, so this asks sock_diag(7). None if the kernel does not find the socket.
    fn has_owner(&self) -> Option<bool> {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        const REQUEST_BYTES: usize = 72;
        /// Of `idiag_inode`, which is zero once the last descriptor is closed.
        const INODE_OFFSET: usize = 84;

        let (from, to) = (self.stream.peer_addr().ok()?, self.stream.local_addr().ok()?);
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
            &(self.cookie as u32).to_ne_bytes(),
            &((self.cookie >> 32) as u32).to_ne_bytes(),
        ];
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        let kernel = socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
        send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
        let mut reply = [0; INODE_OFFSET + 4];
        recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
        (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()).then(|| reply[INODE_OFFSET..] != [0; 4])
    }
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}
