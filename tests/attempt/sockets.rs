//! Clients, and the server that tells whether one of them arrived.
//! An address is `IP:PORT`, `@NAME` for an abstract socket, or a path.

use std::fs::{self, Permissions};
use std::io::{IoSlice, Result};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::net::{
    self, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, ipproto,
};

use crate::unknown;

fn parse(address: &str) -> Result<SocketAddrAny> {
    Ok(match (address.parse::<SocketAddr>(), address.strip_prefix('@')) {
        (Ok(address), _) => address.into(),
        (_, Some(name)) => SocketAddrUnix::new_abstract_name(name.as_bytes())?.into(),
        _ => SocketAddrUnix::new(address)?.into(),
    })
}

/// A socket that does not block, and that anyone may reach.
pub fn listen(kind: SocketType, address: &str) -> Result<OwnedFd> {
    let at = parse(address)?;
    let socket = net::socket_with(at.address_family(), kind, SocketFlags::NONBLOCK, None)?;
    net::bind(&socket, &at)?;
    if fs::exists(address)? {
        fs::set_permissions(address, Permissions::from_mode(0o777))?;
    }
    if kind == SocketType::STREAM {
        net::listen(&socket, 4096)?;
    }
    Ok(socket)
}

/// Takes all that waits, and tells whether there was any.
pub fn drain(socket: &OwnedFd) -> bool {
    let take =
        || net::accept(socket).is_ok() || net::recv(socket, &mut [0], RecvFlags::empty()).is_ok();
    std::iter::from_fn(|| take().then_some(())).count() > 0
}

/// Says `paused` once it listens. When the file `until` appears, says `reached` if it was, and ends.
pub fn serve(kind: &str, address: &str, until: &str) -> Result<()> {
    let kind = match kind {
        "stream" => SocketType::STREAM,
        "datagram" => SocketType::DGRAM,
        _ => return Err(unknown(kind)),
    };
    let socket = listen(kind, address)?;
    println!("paused");
    let mut reached = false;
    while !fs::exists(until)? {
        let moment = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&moment))?;
        reached |= drain(&socket);
    }
    if reached | drain(&socket) {
        println!("reached");
    }
    Ok(())
}

/// Waits for the other end to hang up, since a gateway accepts before it has decided.
pub fn connect(way: &str, address: &str) -> Result<()> {
    let to = parse(address)?;
    let protocol = (way == "mptcp").then_some(ipproto::MPTCP);
    let socket = net::socket(to.address_family(), SocketType::STREAM, protocol)?;
    match way {
        "plain" | "mptcp" => net::connect(&socket, &to)?,
        "unlinked" => {
            let kept = rustix::fs::open(address, OFlags::PATH, Mode::empty())?;
            fs::remove_file(address)?;
            net::connect(&socket, &parse(&format!("/proc/self/fd/{}", kept.as_raw_fd()))?)?;
        }
        "fast-open" => {
            let flags = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
            net::sendto(&socket, b"x", flags, &to)?;
        }
        _ => return Err(unknown(way)),
    }
    _ = net::recv(&socket, &mut [0], RecvFlags::empty());
    Ok(())
}

/// Sends one datagram. `pair-WAY` sends it from one end of a socket pair.
pub fn send(way: &str, address: &str) -> Result<()> {
    let to = parse(address)?;
    let (family, kind, flags) = (to.address_family(), SocketType::DGRAM, SendFlags::empty());
    let (way, socket, _peer) = match way.strip_prefix("pair-") {
        Some(way) => {
            let (one, other) = net::socketpair(family, kind, SocketFlags::empty(), None)?;
            (way, one, Some(other))
        }
        None => (way, net::socket(family, kind, (way == "echo").then_some(ipproto::ICMP))?, None),
    };
    let parts = [IoSlice::new(b"x")];
    match way {
        "sendto" => net::sendto(&socket, b"x", flags, &to)?,
        "echo" => net::sendto(&socket, &[8, 0, 0, 0, 0, 0, 0, 0], flags, &to)?,
        "sendmsg" => net::sendmsg_addr(&socket, &to, &parts, &mut Default::default(), flags)?,
        "connect" => net::connect(&socket, &to).and_then(|()| net::send(&socket, b"x", flags))?,
        _ => return Err(unknown(way)),
    };
    Ok(())
}
