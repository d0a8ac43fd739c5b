//! A server outside the session. It answers `hello` with `welcome`, when the test lets it.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use vaultsudo_tests::{DEADLINE, wait_for};

use crate::python;

pub struct Server(OwnedFd);

impl Server {
    pub fn tcp(address: &str) -> Self {
        Self::new(TcpListener::bind(address).unwrap().into())
    }

    pub fn unix(path: &str) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        Self::new(listener.into())
    }

    pub fn abstract_unix(name: &str) -> Self {
        let address = SocketAddr::from_abstract_name(name).unwrap();
        Self::new(UnixListener::bind_addr(&address).unwrap().into())
    }

    fn new(listener: OwnedFd) -> Self {
        rustix::io::ioctl_fionbio(&listener, true).unwrap();
        Self(listener)
    }

    /// Takes one waiting connection, if there is one.
    pub fn was_reached(&self) -> bool {
        self.accept().is_some()
    }

    #[track_caller]
    pub fn serve(&self) {
        let client = wait_for("a connection", || self.accept());
        set_socket_timeout(&client, Timeout::Recv, Some(DEADLINE)).unwrap();
        let (mut client, mut greeting) = (File::from(client), [0; 6]);
        client.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting, b"hello\n");
        client.write_all(b"welcome\n").unwrap();
    }

    fn accept(&self) -> Option<OwnedFd> {
        rustix::net::accept_with(&self.0, rustix::net::SocketFlags::CLOEXEC).ok()
    }
}

/// A command that succeeds only if it is welcomed. Both arguments are Python.
pub fn client(family: &str, address: &str) -> String {
    python(&format!(
        "s = socket.socket(socket.{family}); s.connect({address})\n\
         s.sendall(b'hello\\n'); assert s.recv(8) == b'welcome\\n'"
    ))
}
