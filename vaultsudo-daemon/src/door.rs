//! What the public socket and the wardens' socket do alike. All that peers send is read here.

use std::convert::Infallible;
use std::io::{self, IoSliceMut};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, Shutdown, recv, recvmsg,
    shutdown, sockopt,
};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};
use vaultsudo_common::wire;

use crate::advice::Advise;
use crate::closers::{Lane, Passed};
use crate::daemon::Daemon;
use crate::limits;
use crate::peer::{Credentials, Peer, Side};

/// Gives descriptors time to free up when `accept` has run out of them.
const BREATHER: Duration = Duration::from_millis(50);

/// An accepted socket. Read it only through these methods: a plain read closes any descriptors
/// that it comes across, and that can block.
pub struct Connection {
    socket: Option<UnixStream>,
    side: Side,
}

pub async fn accept_all(
    daemon: &Daemon,
    listener: UnixListener,
    mut greet: impl FnMut(Connection, Result<Peer>),
) -> Infallible {
    // Connections that were never accepted hold descriptors too. Nothing lingers at exit.
    let listener = ManuallyDrop::new(listener);
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let peer = Credentials::of(&socket).and_then(|peer| daemon.identify(peer));
                let uid = socket.peer_cred().map_or(u32::MAX, |peer| peer.uid());
                let side = peer.as_ref().map_or(Side { uid, inside: true }, |it| it.party.side());
                // Otherwise a read discards an out-of-band byte, with its descriptors.
                let inline = sockopt::set_socket_oobinline(&socket, true);
                let connection = Connection { socket: Some(socket), side };
                if inline.is_ok() {
                    greet(connection, peer);
                }
            }
            Err(_) => tokio::time::sleep(BREATHER).await,
        }
        // Those already in come before the next of a flood.
        tokio::task::yield_now().await;
    }
}

impl Connection {
    /// A socket of the daemon's own making, used on this peer's behalf.
    pub fn beside(&self, socket: UnixStream) -> Self {
        Self { socket: Some(socket), side: self.side }
    }

    pub async fn first_message<T: DeserializeOwned>(
        &self,
        limit: usize,
    ) -> Result<(T, Vec<Passed>)> {
        const REMEDY: &str =
            "If it is too long, shorten it. Otherwise check that both programs are one version.";
        let message = tokio::time::timeout(limits::FIRST_MESSAGE, self.receive(limit));
        let message = message.await.ok().context("no message came in time")?;
        message.advise("the daemon cannot read that message", REMEDY)
    }

    pub async fn receive<T: DeserializeOwned>(&self, limit: usize) -> io::Result<(T, Vec<Passed>)> {
        let mut passed = Vec::new();
        let message = wire::receive_by(self, limit, |into| self.read(into, &mut passed)).await?;
        Ok((message, passed))
    }

    /// Waits on a peer that has nothing more to say. Speaking out of turn counts as leaving.
    pub async fn hang_up(&self) {
        let peek = || Ok(recv(&**self, &mut [0; 1], RecvFlags::PEEK)?);
        let _ = self.async_io(Interest::READABLE, peek).await;
    }

    /// Peeks first, and consumes only bytes whose descriptors it holds copies of.
    fn read(&self, into: &mut [u8], passed: &mut Vec<Passed>) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::default();
        if passed.is_empty()
            && Lane::Passed(self.side).waiting() < limits::scaled(limits::UNCLOSED_PER_SIDE)
        {
            control = RecvAncillaryBuffer::new(&mut space);
        }
        let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
        let seen = recvmsg(&**self, &mut [IoSliceMut::new(into)], &mut control, flags)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                passed.extend(fds.map(|fd| Passed::new(fd, self.side)));
            }
        }
        if seen.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("it comes with too many descriptors"));
        }
        Ok(rustix::io::read(&**self, &mut into[..seen.bytes])?)
    }
}

impl Deref for Connection {
    type Target = UnixStream;

    fn deref(&self) -> &UnixStream {
        self.socket.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(Ok(socket)) = self.socket.take().map(UnixStream::into_std) else { return };
        // Descriptors ride on bytes, so a socket that is shut and empty holds none.
        let unread =
            shutdown(&socket, Shutdown::Both).and_then(|()| rustix::io::ioctl_fionread(&socket));
        if unread != Ok(0) {
            Lane::Connections(self.side).close(socket.into());
        }
    }
}
