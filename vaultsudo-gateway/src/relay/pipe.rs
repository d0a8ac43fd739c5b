//! Moves bulk traffic from one socket to another through a pipe, so that it is never copied.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// For one session. A stream that finds none free is copied.
const PIPES: usize = 8;
const PIPE_BYTES: usize = 256 << 10;

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });

struct Pool {
    idle: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

/// Goes back to the pool when it is dropped, unless bytes are left in it.
pub struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    /// Takes what waits in `source`. `None` if there is no pipe to spare, or nothing that a pipe can
    /// take: the end of the stream and urgent data are left for an ordinary read.
    pub fn fill(source: &TcpStream) -> io::Result<Option<Self>> {
        let Some(ends) = POOL.lock().unwrap().lend() else { return Ok(None) };
        let taken = splice(source, None, &ends.1, None, PIPE_BYTES, SpliceFlags::NONBLOCK);
        let pipe = Self { ends: Some(ends), held: taken.unwrap_or(0) };
        match taken.map_err(io::Error::from) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(Some(pipe).filter(|pipe| pipe.held > 0)),
        }
    }

    /// Returns how many bytes it held.
    pub async fn drain(mut self, sink: &TcpStream) -> io::Result<usize> {
        let all = self.held;
        while let Some((end, _)) = self.ends.as_ref().filter(|_| self.held > 0) {
            let give = || Ok(splice(end, None, sink, None, self.held, SpliceFlags::NONBLOCK)?);
            self.held -= sink.async_io(Interest::WRITABLE, give).await?;
        }
        Ok(all)
    }
}

impl Pool {
    fn lend(&mut self) -> Option<(OwnedFd, OwnedFd)> {
        let ends = self.idle.pop().or_else(|| (self.lent < PIPES).then(open)?)?;
        self.lent += 1;
        Some(ends)
    }
}

fn open() -> Option<(OwnedFd, OwnedFd)> {
    let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // Past the user's limit on pipe memory it stays small, and only takes more turns.
    _ = fcntl_setpipe_size(&ends.1, PIPE_BYTES);
    Some(ends)
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut pool = POOL.lock().unwrap();
        pool.lent -= 1;
        pool.idle.extend(self.ends.take().filter(|_| self.held == 0));
    }
}
