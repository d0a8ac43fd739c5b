//! The one call that has no safe wrapper.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use vaultsudo_common::kernel::{Origin, SO_ORIGIN_V1, SOL_VAULTSUDO};

/// Asks the hooks what an accepted connection was meant to be.
pub fn origin(socket: impl AsFd) -> io::Result<Origin> {
    let mut origin = Origin::default();
    let mut length = size_of::<Origin>() as libc::socklen_t;
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut origin).cast());
    // SAFETY: the kernel writes at most `length` bytes, and any bytes make a valid `Origin`.
    match unsafe { libc::getsockopt(socket, SOL_VAULTSUDO, SO_ORIGIN_V1, value, &mut length) } {
        0 => Ok(origin),
        _ => Err(io::Error::last_os_error()),
    }
}
