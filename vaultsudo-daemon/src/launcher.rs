//! The daemon's side of `vaultsudo-launcher`, which builds sessions.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::wire;

use crate::advice::Advise;
use crate::journal::Journal;
use crate::peer::Credentials;
use crate::process::Process;
use crate::sys;

/// How long the launcher has to start, or to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long a launch waits for a launcher that is being restarted.
const RESTART: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);
const RESPAWN_PAUSE: Duration = Duration::from_millis(250);

/// A launcher that is the daemon's child, for want of a systemd unit.
pub struct OwnLauncher {
    program: PathBuf,
    socket: PathBuf,
    child: Child,
}

impl OwnLauncher {
    /// Call it on the main thread, whose end the launcher does not survive.
    pub async fn start(programs: &Path, layout: &Layout) -> Result<Self> {
        let (program, socket) = (programs.join("vaultsudo-launcher"), layout.launcher_socket());
        Ok(Self { child: spawn(&program, &socket).await?, program, socket })
    }

    pub async fn keep_running(&mut self, journal: &Journal) -> Infallible {
        loop {
            if let Ok(status) = self.child.wait().await {
                journal.warn(format!("the launcher ended ({status}); starting it again"));
            }
            let mut pause = RESPAWN_PAUSE;
            self.child = loop {
                sleep(pause).await;
                match spawn(&self.program, &self.socket).await {
                    Ok(child) => break child,
                    Err(error) => journal.warn(format!("{error:#}")),
                }
                pause = PATIENCE.min(2 * pause);
            };
        }
    }

    pub async fn stop(mut self) {
        let _ = self.child.kill().await;
    }
}

impl Drop for OwnLauncher {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}

async fn spawn(program: &Path, socket: &Path) -> Result<Child> {
    let _ = std::fs::remove_file(socket);
    let mut command = Command::new(program);
    command.arg(socket).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    sys::tie_to_this_thread(command.stdin(Stdio::null()).stdout(Stdio::piped()));
    let mut child = command.spawn().with_context(|| {
        format!("cannot start {}, which belongs beside the daemon", program.display())
    })?;
    let mut said = String::new();
    let mut stdout = BufReader::new(child.stdout.as_mut().expect("stdout is piped"));
    let _ = timeout(PATIENCE, stdout.read_line(&mut said)).await;
    ensure!(said == "ready\n", "{} did not become ready", program.display());
    Ok(child)
}

/// A connection for one order, and the process that takes it.
pub async fn connect(layout: &Layout) -> Result<(UnixStream, Process)> {
    let deadline = Instant::now() + RESTART;
    let socket = loop {
        match wire::at_socket(&layout.launcher_socket(), connect_now) {
            Err(_) if Instant::now() < deadline => sleep(RETRY).await,
            result => break result,
        }
    };
    let socket = socket.advise(
        "the launcher is not running",
        "See `systemctl status vaultsudo-launcher` or the daemon's log.",
    )?;
    let Credentials { pid, pidfd, .. } = Credentials::of(&socket)?;
    let pid = pid.context("the launcher is outside the daemon's PID namespace")?;
    Ok((socket, Process::open(pid, pidfd).context("the launcher has ended")?))
}

fn connect_now(path: &Path) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    UnixStream::from_std(socket.into())
}
