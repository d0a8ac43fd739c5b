//! A warden's line to the daemon. It holds no connection that a restart could break.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::request::Question;
use crate::rule::Rule;
use crate::session::Charter;
use crate::warden::{Errand, Policy, Task};
use crate::wire;

/// The name of the daemon's socket in [`Layout::wardens`](crate::layout::Layout::wardens).
pub const SOCKET: &str = "daemon.sock";
/// How many refusals wait for a daemon that is down. Later ones still refuse, unrecorded.
const BACKLOG: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

pub struct Line {
    /// Open, not named: the gateway's user may be unable to reach it by path.
    folder: OwnedFd,
    session: String,
    token: String,
    backlog: Mutex<VecDeque<Question>>,
}

/// What the launcher hands a supervisor or a gateway, on the socket that is its standard input.
pub struct Commission {
    pub charter: Charter,
    pub line: Line,
    /// Leads to the session's other warden.
    pub peer: UnixStream,
    /// Any descriptors after the socket's folder and `peer`.
    pub rest: Vec<OwnedFd>,
}

impl Commission {
    pub fn accept() -> io::Result<Self> {
        // Keeps other processes of this user, in other sessions too, out of the token.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let (charter, fds) = wire::receive_with_fds::<Charter>(io::stdin())?;
        let mut fds = fds.into_iter();
        let (folder, peer) = fds.next().zip(fds.next()).ok_or(io::ErrorKind::InvalidInput)?;
        let line = Line {
            folder,
            session: charter.session.id.clone(),
            token: charter.token.clone(),
            backlog: Mutex::default(),
        };
        Ok(Self { charter, line, peer: peer.into(), rest: fds.collect() })
    }
}

impl Line {
    /// Connects and states the task.
    pub fn open(&self, task: Task) -> io::Result<UnixStream> {
        let folder = self.folder.as_raw_fd();
        let daemon = UnixStream::connect(format!("/proc/self/fd/{folder}/{SOCKET}"))?;
        let errand = Errand { session: self.session.clone(), token: self.token.clone(), task };
        wire::send(&daemon, &errand, &[])?;
        Ok(daemon)
    }

    /// Has a `never` recorded: now, or by [`Self::follow`] when the daemon is back.
    pub fn report(&self, refused: Question) {
        if self.deliver(&refused).is_err() {
            let mut backlog = self.backlog.lock().unwrap();
            if backlog.len() < BACKLOG {
                backlog.push_back(refused);
            }
        }
    }

    /// Passes each version of the rules to `apply`, across restarts of the daemon.
    pub fn follow(&self, mut apply: impl FnMut(Vec<Rule>)) -> ! {
        loop {
            if let Ok(daemon) = self.open(Task::Follow) {
                while let Ok(Policy { rules }) = wire::receive(&daemon) {
                    apply(rules);
                    let waiting = std::mem::take(&mut *self.backlog.lock().unwrap());
                    waiting.into_iter().for_each(|refused| self.report(refused));
                }
            }
            std::thread::sleep(RETRY);
        }
    }

    fn deliver(&self, refused: &Question) -> io::Result<()> {
        let daemon = self.open(Task::Refused(refused.clone()))?;
        daemon.set_read_timeout(Some(PATIENCE))?;
        wire::receive(&daemon)
    }
}
