//! The socket options through which the gateway and the hooks talk. No safe wrapper has them.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use vaultsudo_common::kernel::{
    Endpoint, Knock, OpenPorts, Origin, SO_KNOCK_V1, SO_OPEN_PORTS_V1, SO_ORIGIN_V1, SOL_VAULTSUDO,
};

/// Asks the hooks what an accepted connection was meant to be.
pub fn origin(socket: impl AsFd) -> io::Result<Origin> {
    // SAFETY: any bytes make a valid `Origin`.
    unsafe { get(socket, SO_ORIGIN_V1) }
}

pub fn knock(socket: impl AsFd) -> Option<Knock> {
    // SAFETY: any bytes make a valid `Knock`.
    unsafe { get(socket, SO_KNOCK_V1) }.ok()
}

pub fn open_ports(socket: impl AsFd, ports: &OpenPorts) -> io::Result<()> {
    let (socket, length) = (socket.as_fd().as_raw_fd(), size_of_val(ports) as libc::socklen_t);
    let value = ports.as_ptr().cast();
    // SAFETY: the kernel reads at most `length` bytes.
    match unsafe { libc::setsockopt(socket, SOL_VAULTSUDO, SO_OPEN_PORTS_V1, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn address(endpoint: Endpoint) -> SocketAddr {
    let octets = endpoint.address.map(u32::to_ne_bytes);
    let address = Ipv6Addr::from_octets(std::array::from_fn(|at| octets[at / 4][at % 4]));
    SocketAddr::new(address.to_canonical(), endpoint.port)
}

/// # Safety
/// Any bytes must make a valid `T`.
unsafe fn get<T: Default>(socket: impl AsFd, option: i32) -> io::Result<T> {
    let mut answer = T::default();
    let mut length = size_of::<T>() as libc::socklen_t;
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut answer).cast());
    // SAFETY: the kernel writes at most `length` bytes.
    match unsafe { libc::getsockopt(socket, SOL_VAULTSUDO, option, value, &mut length) } {
        0 => Ok(answer),
        _ => Err(io::Error::last_os_error()),
    }
}
