//! Unix socket addresses, and which of them are the session's own.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, netlink, sockopt};
use vaultsudo_common::action::Identity;

use crate::sys;
use crate::view::Stat;

const FAMILY: [u8; 2] = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
/// Past this many, the session's older sockets are forgotten and ask like any other.
const REMEMBERED: usize = 100_000;

pub enum Name<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    /// Not a unix name: the kernel refuses it, picks one, or it is for another kind of socket.
    Other,
}

impl<'a> Name<'a> {
    pub fn of(domain: AddressFamily, address: &'a [u8]) -> Result<Self> {
        match address.strip_prefix(&FAMILY).filter(|_| domain == AddressFamily::UNIX) {
            None | Some([]) => Ok(Self::Other),
            Some(_) if address.len() > size_of::<libc::sockaddr_un>() => Err(Errno::INVAL),
            Some([0, name @ ..]) => Ok(Self::Abstract(name)),
            Some(path) => Ok(Self::Path(path.split(|&byte| byte == 0).next().unwrap_or(path))),
        }
    }
}

pub fn address_of(path: &[u8]) -> Vec<u8> {
    [&FAMILY, path].concat()
}

/// The sockets that the session bound.
#[derive(Default)]
pub struct Bound {
    /// A socket file leads only ever to the socket that made it.
    files: HashSet<Identity>,
    /// An abstract name passes to whoever binds it next, so its socket's inode and cookie are kept.
    names: HashMap<(SocketType, Vec<u8>), (u32, u64)>,
}

impl Bound {
    pub fn add_file(&mut self, file: &Stat) {
        if self.files.len() >= REMEMBERED {
            self.files.clear();
        }
        self.files.insert(file.identity());
    }

    pub fn has_file(&self, file: &Stat) -> bool {
        self.files.contains(&file.identity())
    }

    /// Does nothing unless the socket has an abstract name.
    pub fn add_name(&mut self, socket: &OwnedFd) -> Option<()> {
        let address = SocketAddrUnix::try_from(net::getsockname(socket).ok()?).ok()?;
        let key = (sockopt::socket_type(socket).ok()?, address.abstract_name()?.to_vec());
        let owner = (Stat::of(socket).ok()?.0.stx_ino as u32, sockopt::socket_cookie(socket).ok()?);
        if self.names.len() >= REMEMBERED {
            self.names.clear();
        }
        self.names.insert(key, owner).map(drop)
    }

    pub fn has_name(&self, client: &OwnedFd, name: &[u8]) -> Result<bool> {
        // A network namespace that the session made holds only its own sockets.
        Ok(!is_on_host_network(client)?
            || self
                .names
                .get(&(sockopt::socket_type(client)?, name.to_vec()))
                .is_some_and(|&(inode, cookie)| exists(inode, cookie) == Ok(true)))
    }
}

pub fn is_on_host_network(socket: &OwnedFd) -> Result<bool> {
    Ok(sys::network_of(socket.as_fd())? == sys::network_of(spare(SocketType::STREAM)?.as_fd())?)
}

/// Fails as a connect would if the socket file is stale. The server sees nothing of this probe: a
/// datagram socket is of the wrong type for it, and the kernel says so only if it is there.
pub fn is_listening(address: &[u8]) -> Result<()> {
    match sys::connect(spare(SocketType::DGRAM)?.as_fd(), address) {
        Err(Errno::PROTOTYPE) => Ok(()),
        Ok(()) => Err(Errno::PROTOTYPE),
        Err(errno) => Err(errno),
    }
}

/// Fails as a connect would if nobody has this abstract name.
pub fn is_taken(client: &OwnedFd, address: &[u8]) -> Result<()> {
    match sys::bind(spare(sockopt::socket_type(client)?)?.as_fd(), address) {
        Ok(()) => Err(Errno::CONNREFUSED),
        Err(_) => Ok(()),
    }
}

fn spare(kind: SocketType) -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)
}

/// Asks sock_diag(7) whether this very socket is still open on the host's network.
fn exists(inode: u32, cookie: u64) -> Result<bool> {
    const SOCK_DIAG_BY_FAMILY: [u8; 2] = 20_u16.to_ne_bytes();
    let request = [
        // nlmsghdr: length, type, flags, sequence and port.
        &40_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY,
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // unix_diag_req: family, states, inode, what to show, and the cookie's two halves.
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &u32::MAX.to_ne_bytes(),
        &inode.to_ne_bytes(),
        &[0; 4],
        &(cookie as u32).to_ne_bytes(),
        &((cookie >> 32) as u32).to_ne_bytes(),
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::io::write(&kernel, &request.concat())?;
    let mut header = [0; 16];
    rustix::io::read(&kernel, &mut header)?;
    Ok(header[4..6] == SOCK_DIAG_BY_FAMILY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abstract_name_is_the_sessions_only_while_its_socket_is_open() {
        let (server, client) =
            (spare(SocketType::STREAM).unwrap(), spare(SocketType::STREAM).unwrap());
        let name = format!("vaultsudo-test-{}", std::process::id());
        net::bind(&server, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
        let mut bound = Bound::default();
        assert_eq!(bound.has_name(&client, name.as_bytes()), Ok(false));
        bound.add_name(&server);
        assert_eq!(bound.has_name(&client, name.as_bytes()), Ok(true));
        drop(server);
        assert_eq!(bound.has_name(&client, name.as_bytes()), Ok(false));
    }
}
