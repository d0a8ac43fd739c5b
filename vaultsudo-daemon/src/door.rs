//! What the public socket and the wardens' socket do alike.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio::net::{UnixListener, UnixStream};
use vaultsudo_common::wire;

use crate::advice::Advise;
use crate::limits;

/// Gives descriptors time to free up when `accept` has run out of them.
const BREATHER: Duration = Duration::from_millis(50);

pub async fn accept_all(listener: UnixListener, mut greet: impl FnMut(UnixStream)) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => greet(socket),
            Err(_) => tokio::time::sleep(BREATHER).await,
        }
        // Those already in come before the next of a flood.
        tokio::task::yield_now().await;
    }
}

pub async fn first_message<T: DeserializeOwned>(
    socket: &UnixStream,
    limit: usize,
) -> Result<(T, Vec<OwnedFd>)> {
    let message = tokio::time::timeout(limits::FIRST_MESSAGE, wire::receive_async(socket, limit));
    let message = message.await.ok().context("no message came in time")?;
    message.advise("the daemon cannot read that message", "Are both programs the same version?")
}

/// Waits on a peer that has nothing more to say. Speaking out of turn counts as leaving.
pub async fn hang_up(socket: &UnixStream) {
    while socket.readable().await.is_ok() {
        match socket.try_read(&mut [0]) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            _ => return,
        }
    }
}
