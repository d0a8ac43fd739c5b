//! Moves bulk traffic from one socket to another through a pipe, so that it is never copied.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

/// For one session. A stream that finds none free is copied.
const PIPES: usize = 8;
const PIPE_BYTES: usize = 256 << 10;

static TURNS: Semaphore = Semaphore::const_new(PIPES);
static IDLE: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

/// Goes back to the pool when it is dropped, unless bytes are left in it.
pub struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
    _turn: SemaphorePermit<'static>,
}

impl Pipe {
    /// Takes what waits in `source`. `None` if there is no pipe to spare, or nothing that a pipe can
    /// take: the end of the stream and urgent data are left for an ordinary read.
    pub fn fill(source: &TcpStream) -> io::Result<Option<Self>> {
        let Ok(_turn) = TURNS.try_acquire() else { return Ok(None) };
        let Some(ends) = IDLE.lock().unwrap().pop().or_else(open) else { return Ok(None) };
        let taken = splice(source, None, &ends.1, None, PIPE_BYTES, SpliceFlags::NONBLOCK);
        let pipe = Self { ends: Some(ends), held: taken.unwrap_or(0), _turn };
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

fn open() -> Option<(OwnedFd, OwnedFd)> {
    let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // Past the user's limit on pipe memory it stays small, and only takes more turns.
    _ = fcntl_setpipe_size(&ends.1, PIPE_BYTES);
    Some(ends)
}

impl Drop for Pipe {
    fn drop(&mut self) {
        IDLE.lock().unwrap().extend(self.ends.take().filter(|_| self.held == 0));
    }
}
