//! `/dev/log` for a `sudo` command. Packages' scripts pipe their work into `logger`, and that work
//! dies of SIGPIPE if `logger` gives up. No session may write to the journal, so the lines are dropped.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::{io, thread};

use rustix::fs::{self, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, sockopt};

use crate::calls::Attempt;
use crate::gate::Stop;
use crate::serve::{DONE, Reply};

pub const PATH: &[u8] = b"/dev/log";

impl Attempt<'_> {
    /// One end of a pair takes the place of the caller's socket.
    pub(super) fn connect_log(&mut self, number: i32, socket: &OwnedFd) -> Result<Reply, Stop> {
        let _permit = self.gate.harmless()?;
        let kind = sockopt::socket_type(socket)?;
        let (near, far) = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        fs::fcntl_setfl(&near, fs::fcntl_getfl(socket)? & OFlags::NONBLOCK)?;
        let (listener, cloexec) = (&self.supervisor.listener, self.caller.closes_on_exec(number)?);
        Ok(Reply::Later(Box::new(move |patience| {
            let drain = move || io::copy(&mut File::from(far), &mut io::sink());
            thread::Builder::new().spawn(drain).map_err(|_| Errno::AGAIN)?;
            listener.inject_at(&patience.trapped.trap, near.as_fd(), Some(number), cloexec)?;
            Ok(DONE)
        })))
    }
}
