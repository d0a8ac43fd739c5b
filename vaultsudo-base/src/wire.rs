//! Messages on unix stream sockets: a four-byte big-endian length, then JSON. Descriptors ride on
//! the first byte.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;

/// The limit for a client's command.
pub const SMALL: usize = 64 << 10;
/// The limit for everything else. It fits a command line and environment of the usual `ARG_MAX`.
pub const LARGE: usize = 16 << 20;
const MAX_FDS: usize = 8;

/// Calls `open` with a path to the socket that fits in `sun_path`, however deep its folder is.
pub fn at_socket<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() >= 108 => {
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            open(&PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => open(path),
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    at_socket(path, |path| UnixStream::connect(path))
}

pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let mut frame = Outgoing::new(message, fds)?;
    retry_interrupted(|| frame.write(socket.as_fd()))
}

pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<T> {
    Ok(receive_with_fds(socket)?.0)
}

/// A hang-up is `UnexpectedEof`. Never reads past the message, so `poll` stays truthful.
pub fn receive_with_fds<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut frame, mut fds) = (Incoming::new(LARGE), Vec::new());
    let message = retry_interrupted(|| frame.read(|into| read(socket.as_fd(), into, &mut fds)))?;
    Ok((message, fds))
}

pub async fn send_async(
    socket: &tokio::net::UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut frame = Outgoing::new(message, fds)?;
    socket.async_io(Interest::WRITABLE, || frame.write(socket.as_fd())).await
}

/// Dropping the future loses what it had read of a message.
pub async fn receive_async<T: DeserializeOwned>(
    socket: &tokio::net::UnixStream,
    limit: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut fds = Vec::new();
    let message = receive_by(socket, limit, |into| read(socket.as_fd(), into, &mut fds)).await?;
    Ok((message, fds))
}

/// For a peer that is not trusted: `read` fetches the bytes, and so decides what becomes of any
/// descriptors. The other functions close them on the calling thread, which a peer can make block.
pub async fn receive_by<T: DeserializeOwned>(
    socket: &tokio::net::UnixStream,
    limit: usize,
    mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
) -> io::Result<T> {
    let mut frame = Incoming::new(limit);
    socket.async_io(Interest::READABLE, || frame.read(&mut read)).await
}

fn read(socket: BorrowedFd, into: &mut [u8], fds: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let into = &mut [IoSliceMut::new(into)];
    let got = rustix::net::recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    for message in control.drain() {
        if let (RecvAncillaryMessage::ScmRights(passed), []) = (message, &fds[..]) {
            fds.extend(passed);
        }
    }
    Ok(got.bytes)
}

fn retry_interrupted<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match step() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// A message on its way out. `write` can be called again after `WouldBlock`.
struct Outgoing<'a> {
    bytes: Vec<u8>,
    sent: usize,
    fds: &'a [BorrowedFd<'a>],
}

impl<'a> Outgoing<'a> {
    fn new(message: &impl Serialize, fds: &'a [BorrowedFd<'a>]) -> io::Result<Self> {
        let mut bytes = vec![0; 4];
        serde_json::to_writer(&mut bytes, message)?;
        let length = within(bytes.len() - 4, LARGE)? as u32;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(Self { bytes, sent: 0, fds })
    }

    fn write(&mut self, socket: BorrowedFd) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !self.fds.is_empty() {
                assert!(control.push(SendAncillaryMessage::ScmRights(self.fds)), "too many fds");
            }
            let rest = [IoSlice::new(&self.bytes[self.sent..])];
            self.sent += rustix::net::sendmsg(socket, &rest, &mut control, SendFlags::NOSIGNAL)?;
        }
        Ok(())
    }
}

/// A message on its way in. It grows as bytes arrive, so a false length costs nothing.
struct Incoming {
    bytes: Vec<u8>,
    limit: usize,
}

impl Incoming {
    fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit }
    }

    fn read<T: DeserializeOwned>(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<T> {
        let mut chunk = [0; 16 << 10];
        loop {
            let total = match self.bytes.first_chunk() {
                Some(header) => 4 + within(u32::from_be_bytes(*header) as usize, self.limit)?,
                None => 4,
            };
            let wanted = (total - self.bytes.len()).min(chunk.len());
            if wanted == 0 {
                return serde_json::from_slice(&self.bytes[4..])
                    .map_err(|error| io::Error::new(ErrorKind::InvalidData, error));
            }
            match read(&mut chunk[..wanted])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                got => self.bytes.extend_from_slice(&chunk[..got]),
            }
        }
    }
}

fn within(length: usize, limit: usize) -> io::Result<usize> {
    if length > limit {
        let cause = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn descriptors_stay_with_their_message() {
        let (near, far) = UnixStream::pair().unwrap();
        send(&near, &"first", &[]).unwrap();
        send(&near, &"second", &[near.as_fd()]).unwrap();
        for expected in [("first", 0), ("second", 1)] {
            let (text, fds) = receive_with_fds::<String>(&far).unwrap();
            assert_eq!((text.as_str(), fds.len()), expected);
        }
    }

    #[test]
    fn a_false_length_is_refused_before_the_body_arrives() {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(&[0xff; 4]).unwrap();
        assert!(receive::<String>(&far).unwrap_err().to_string().contains("over the limit"));
    }

    #[test]
    fn a_socket_in_a_deep_folder_is_reachable() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("d".repeat(200));
        std::fs::create_dir(&folder).unwrap();
        let path = folder.join("s");
        let _listener = at_socket(&path, |path| UnixListener::bind(path)).unwrap();
        connect(&path).unwrap();
    }
}
