//! A client's side of the daemon's public socket.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use vaultsudo_audit::Record;
use vaultsudo_common::client::{Check, Command, Launch, Reply, Search, Searched, Status};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::session::Session;
use vaultsudo_common::text::printable;
use vaultsudo_common::{Bytes, wire};

/// One command, and the replies to it.
pub struct Call(UnixStream);

/// A session that waits for its [`Start`](vaultsudo_common::control::Start).
pub struct Launched {
    pub session: Session,
    /// Leads to the init. Dropping it ends the session.
    pub control: UnixStream,
    /// Brings the session's requests.
    pub requests: Call,
}

impl Call {
    pub fn new(command: &Command) -> Result<Self> {
        Self::with_fds(command, &[])
    }

    fn with_fds(command: &Command, fds: &[BorrowedFd]) -> Result<Self> {
        let layout = Layout::from_env();
        let socket = wire::connect(&layout.socket()).map_err(|e| unreachable(&layout, &e))?;
        match wire::send(&socket, command, fds) {
            // A daemon that hung up first may have left its reason to be read.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(error).context("cannot write to the daemon")
            }
            _ => Ok(Self(socket)),
        }
    }

    /// The next reply. A refusal is an error.
    pub fn reply(&self) -> Result<Reply> {
        Ok(self.reply_with_fds()?.0)
    }

    /// The session of an elevated command, and the channel to its init.
    pub fn sibling(&self) -> Result<(Session, UnixStream)> {
        let (Reply::Launched(session), mut fds) = self.reply_with_fds()? else {
            return Err(mismatch());
        };
        Ok((session, fds.pop().ok_or_else(mismatch)?.into()))
    }

    fn reply_with_fds(&self) -> Result<(Reply, Vec<OwnedFd>)> {
        match wire::receive_with_fds(&self.0) {
            Ok((Reply::Refused(reason), _)) => bail!(printable(&reason)),
            Ok(reply) => Ok(reply),
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(mismatch()),
            Err(error) => bail!(
                "the daemon hung up without an answer ({error}). See its log \
                 (`journalctl -u vaultsudo`), then try again."
            ),
        }
    }

    /// Waits for [`Reply::Done`].
    pub fn done(&self) -> Result<()> {
        matches!(self.reply()?, Reply::Done).then_some(()).ok_or_else(mismatch)
    }

    /// What `pick` finds in each reply before [`Reply::Done`]. Stop at the first error.
    pub fn list<T>(self, pick: fn(Reply) -> Option<T>) -> impl Iterator<Item = Result<T>> {
        std::iter::from_fn(move || match self.reply() {
            Ok(Reply::Done) => None,
            reply => Some(reply.and_then(|reply| pick(reply).ok_or_else(mismatch))),
        })
    }

    /// False in a session or a container, whose PID namespace has no number for the daemon.
    pub fn daemon_is_visible(&self) -> bool {
        getsockopt(&self.0, PeerCredentials).is_ok_and(|daemon| daemon.pid() != 0)
    }

    pub fn status(&self) -> Result<Status> {
        let Reply::Status(status) = self.reply()? else { return Err(mismatch()) };
        Ok(status)
    }

    pub fn checks(&self) -> Result<Vec<Check>> {
        let Reply::Checks(checks) = self.reply()? else { return Err(mismatch()) };
        Ok(checks)
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets the daemon write the records that it owes. One that is down or stuck is no obstacle.
pub fn catch_up() {
    const PATIENCE: Duration = Duration::from_secs(10);
    if let Ok(call) = Call::new(&Command::AuditCatchUp) {
        let _ = call.0.set_read_timeout(Some(PATIENCE)).map(|()| call.done());
    }
}

pub fn launch(launch: Launch) -> Result<Launched> {
    let (control, far) = UnixStream::pair().context("cannot make the session's channel")?;
    let requests = Call::with_fds(&Command::Launch(launch), &[far.as_fd()])?;
    match requests.reply()? {
        Reply::Launched(session) => Ok(Launched { session, control, requests }),
        _ => Err(mismatch()),
    }
}

/// The lines of the chain, or of a bundle, that the daemon answers with.
pub fn lines(command: &Command) -> Result<impl Iterator<Item = Result<String>> + use<>> {
    let batches = Call::new(command)?.list(|reply| match reply {
        Reply::Record(line) => Some(vec![line]),
        Reply::Records(lines) => Some(lines),
        _ => None,
    });
    Ok(batches.flat_map(|batch| match batch {
        Ok(lines) => lines.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }))
}

pub fn search(query: Search) -> Result<(Vec<Record>, Searched)> {
    let (call, mut found) = (Call::new(&Command::AuditSearch(query))?, Vec::new());
    loop {
        match call.reply()? {
            Reply::Record(line) => found.push(Record::parse(&line)?),
            Reply::Searched(searched) => return Ok((found, searched)),
            _ => return Err(mismatch()),
        }
    }
}

pub fn mismatch() -> Error {
    anyhow!(
        "the daemon's answer makes no sense to this program, so their versions may differ. \
         Restart the daemon (`systemctl restart vaultsudo`)."
    )
}

fn unreachable(layout: &Layout, error: &io::Error) -> Error {
    let remedy = match (error.kind(), layout.is_system()) {
        (ErrorKind::PermissionDenied, _) => "Let this user search the folders above the socket.",
        (_, true) => "Start it with `systemctl start vaultsudo`, or run `vaultsudod` as root.",
        (_, false) => {
            "Run `vaultsudod --root \"$VAULTSUDO_ROOT\"` as root, or unset VAULTSUDO_ROOT."
        }
    };
    anyhow!("cannot reach the daemon at {}: {error}. {remedy}", Bytes::from(layout.socket()))
}
