//! The privileged step that builds a session. It is a service of its own because a session would
//! inherit the daemon's hardening, and it has one thread so that it can fork.

mod blanks;
mod covers;
mod disguises;
mod filter;
mod floor;
mod gpg;
mod init;
mod keeper;
mod late;
mod layer;
mod masks;
mod namespace;
mod overlay;
mod own;
mod probes;
mod rights;
mod sentry;
mod sys;
mod trust;
mod watch;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, Signal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use vaultsudo_common::wire;

use crate::filter::Filter;

/// What every session needs, made ready once.
pub struct Parts {
    filter: Filter,
    /// The folder of the supervisor's and the gateway's programs.
    programs: PathBuf,
}

impl Parts {
    /// Opened as root and run by descriptor, since the folder may be closed to the user.
    fn program(&self, name: &str) -> Result<File> {
        let path = self.programs.join(name);
        File::open(&path).with_context(|| format!("cannot open {}", path.display()))
    }
}

fn main() -> Result<()> {
    let socket = std::env::args_os().nth(1).context("usage: vaultsudo-launcher SOCKET")?;
    let programs = std::env::current_exe()?.with_file_name("");
    let parts = Parts { filter: Filter::compile()?, programs };
    let listener = listen(Path::new(&socket))
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    // The daemon watches the keepers, so the kernel may reap them.
    sys::set_disposition(Signal::SIGCHLD, SigHandler::SigIgn);
    println!("ready");
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    loop {
        if let Err(error) = serve_one(&listener, &parts) {
            eprintln!("vaultsudo-launcher: cannot fork: {error}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// The keeper accepts the connection itself. An unread order holds a client's descriptor, and
/// whoever closes that last can be made to wait.
fn serve_one(listener: &UnixListener, parts: &Parts) -> io::Result<()> {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], None)?;
    let (mut accepted, accepting) = io::pipe()?;
    sys::fork(|| {
        let Ok((daemon, _)) = listener.accept() else { return 1 };
        sys::close_all_but(&[&daemon]);
        keeper::keep(&daemon, parts)
    })?;
    drop(accepting);
    accepted.read(&mut [0]).map(drop)
}

fn listen(socket: &Path) -> Result<UnixListener> {
    rustix::process::umask(Mode::from(0o077));
    if let Some(folder) = socket.parent() {
        fs::create_dir_all(folder)?;
    }
    if socket.exists() {
        fs::remove_file(socket)?;
    }
    let listener = wire::at_socket(socket, |path| UnixListener::bind(path))?;
    rustix::process::umask(Mode::empty());
    Ok(listener)
}
