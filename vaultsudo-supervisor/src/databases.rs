//! Puts the gateway between the session and a database's unix socket, so that each statement is
//! judged. The supervisor connects to the server, which therefore sees the user as its peer.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use vaultsudo_common::random;
use vaultsudo_common::sql::Database;
use vaultsudo_common::warden::FromSupervisor;

use crate::caller::Caller;
use crate::gateway::Gateway;
use crate::view::by_descriptor;

/// `client` is the caller's socket, and `file` the server's, pinned.
pub fn connect(
    gateway: &Gateway,
    caller: &Caller,
    database: Database,
    client: &OwnedFd,
    file: &OwnedFd,
) -> Result<()> {
    let (server, cookie) = (socket()?, sockopt::socket_cookie(client)?);
    connect_to(&server, file)?;
    let near = answer(client)?;
    gateway.expect(cookie, caller.pid()?);
    gateway.hand(&FromSupervisor::Database { database, cookie }, &[near.as_fd(), server.as_fd()]);
    Ok(())
}

/// Connects the socket, and returns its other end. An abstract name would not do, since the socket
/// may belong to a nested sandbox's network.
fn answer(client: &OwnedFd) -> Result<OwnedFd> {
    let listener = socket()?;
    let path = format!("/tmp/.vaultsudo-{:x}", u128::from_ne_bytes(random::bytes()));
    net::bind(&listener, &SocketAddrUnix::new(&path)?)?;
    let file = fs::open(&path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    fs::unlink(&path)?;
    net::listen(&listener, 1)?;
    connect_to(client, &file?)?;
    let near = net::accept_with(&listener, SocketFlags::CLOEXEC)?;
    match sockopt::socket_peercred(&near)?.pid == rustix::process::getpid() {
        true => Ok(near),
        false => Err(Errno::CONNREFUSED),
    }
}

fn connect_to(socket: &OwnedFd, file: &OwnedFd) -> Result<()> {
    net::connect(socket, &SocketAddrUnix::new(by_descriptor(file))?)
}

fn socket() -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}
