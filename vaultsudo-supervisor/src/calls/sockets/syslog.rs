//! The system's log, for a `sudo` command. Packages' scripts pipe their work into `logger` or
//! `systemd-cat`, and that work dies of SIGPIPE if those give up. No session may write to the
//! journal, so the lines are dropped.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::{io, thread};

use rustix::io::Errno;

pub const PATHS: [&[u8]; 3] =
    [b"/dev/log", b"/run/systemd/journal/dev-log", b"/run/systemd/journal/stdout"];

pub fn discard(lines: OwnedFd) -> Result<(), Errno> {
    let drain = move || io::copy(&mut File::from(lines), &mut io::sink());
    thread::Builder::new().spawn(drain).map(drop).map_err(|_| Errno::AGAIN)
}
