//! A warden's line to the daemon. It holds no connection that a restart could break.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::disk::optional;
use crate::request::Question;
use crate::rule::Rule;
use crate::session::Charter;
use crate::warden::{Errand, News, Task};
use crate::{Digest, wire};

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
    /// The hash of the rules at launch.
    policy: Digest,
    backlog: Mutex<VecDeque<Task>>,
    backlog_grew: Condvar,
}

/// What the launcher hands a supervisor or a gateway, on the socket that is its standard input.
pub struct Commission {
    pub charter: Charter,
    pub rules: Vec<Rule>,
    pub line: Line,
    /// Leads to the session's other warden.
    pub peer: UnixStream,
    /// Any descriptors after the socket's folder, `peer` and the rules.
    pub rest: Vec<OwnedFd>,
}

/// A file with this JSON, for both wardens. It is sealed, so that neither can change the other's.
pub fn seal_rules(json: &str) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create("rules", flags)?);
    file.write_all(json.as_bytes())?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file)
}

/// The wardens share the file's position, so it is not used.
fn read_rules(file: File) -> io::Result<Vec<Rule>> {
    let mut json = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut json, 0)?;
    Ok(serde_json::from_str(str::from_utf8(&json).map_err(io::Error::other)?)?)
}

impl Commission {
    pub fn accept() -> io::Result<Self> {
        // Keeps other processes of this user, in other sessions too, out of the token.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let (charter, fds) = wire::receive_with_fds::<Charter>(io::stdin())?;
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or(io::ErrorKind::InvalidInput);
        let (folder, peer, rules) = (next()?, next()?, read_rules(next()?.into())?);
        let line = Line {
            folder,
            session: charter.session.id.clone(),
            token: charter.token.clone(),
            policy: charter.policy,
            backlog: Mutex::default(),
            backlog_grew: Condvar::new(),
        };
        Ok(Self { charter, rules, line, peer: peer.into(), rest: fds.collect() })
    }
}

impl Line {
    /// The folder of the daemon's socket.
    pub fn folder(&self) -> io::Result<OwnedFd> {
        self.folder.try_clone()
    }

    /// Connects and states the task.
    pub fn open(&self, task: Task) -> io::Result<UnixStream> {
        self.open_with(task, None)
    }

    fn open_with(&self, task: Task, policy: Option<Digest>) -> io::Result<UnixStream> {
        let (folder, task) = (self.folder.as_raw_fd(), task.fitted());
        let daemon = UnixStream::connect(format!("/proc/self/fd/{folder}/{SOCKET}"))?;
        let (session, token) = (self.session.clone(), self.token.clone());
        wire::send(&daemon, &Errand { session, token, task, policy }, &[])?;
        Ok(daemon)
    }

    /// A file that the daemon keeps beside its socket.
    pub fn file(&self, name: &str) -> rustix::io::Result<OwnedFd> {
        rustix::fs::openat(&self.folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }

    /// What such a file holds, if it is there.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = optional(self.file(name).map_err(Into::into))? else { return Ok(None) };
        let mut text = Vec::new();
        File::from(file).read_to_end(&mut text).map(|_| Some(text))
    }

    /// Has a `never` recorded: now, or by [`Self::follow`] when the daemon is back.
    pub fn report(&self, refused: Question) {
        self.deliver_or_keep(Task::Refused(refused).fitted());
    }

    /// Passes each version of the grants, and each later one of the rules, to `apply`, across
    /// restarts of the daemon.
    pub fn follow(&self, mut apply: impl FnMut(News)) -> ! {
        std::thread::scope(|scope| {
            // On a thread of its own, so that new rules never wait behind a slow record.
            scope.spawn(|| self.work_off_backlog());
            let mut policy = Some(self.policy);
            loop {
                if let Ok(daemon) = self.open_with(Task::Follow, policy.take()) {
                    while let Ok(news) = wire::receive(&daemon) {
                        apply(news);
                    }
                }
                std::thread::sleep(RETRY);
            }
        })
    }

    fn work_off_backlog(&self) {
        loop {
            let backlog = self.backlog.lock().unwrap();
            let oldest =
                self.backlog_grew.wait_while(backlog, |it| it.is_empty()).unwrap().pop_front();
            if !self.deliver_or_keep(oldest.expect("waited for")) {
                std::thread::sleep(RETRY);
            }
        }
    }

    fn deliver_or_keep(&self, refused: Task) -> bool {
        let delivered = self.deliver(refused.clone()).is_ok();
        let mut backlog = self.backlog.lock().unwrap();
        if !delivered && backlog.len() < BACKLOG {
            backlog.push_back(refused);
            self.backlog_grew.notify_one();
        }
        delivered
    }

    /// Hands over something to be recorded.
    pub fn deliver(&self, task: Task) -> io::Result<()> {
        let daemon = self.open(task)?;
        daemon.set_read_timeout(Some(PATIENCE))?;
        match wire::receive(&daemon) {
            // A slow daemon still has the message, and would record a second one too.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::sync::{Arc, mpsc};

    use super::*;
    use crate::Action;
    use crate::rule::Citation;

    #[test]
    fn one_warden_cannot_change_the_rules_that_the_other_reads() {
        let rules = seal_rules(r#"[{"name": "a", "verdict": "never"}]"#).unwrap();
        assert!(rules.write_all_at(b"b", 11).is_err());
        assert!(rules.set_len(2).is_err() && rules.set_len(99).is_err());
        for _ in 0..2 {
            assert_eq!(read_rules(rules.try_clone().unwrap()).unwrap()[0].name, "a");
        }
    }

    #[test]
    fn a_refusal_that_was_turned_away_comes_again_with_no_change_of_policy() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
        let line = Arc::new(Line {
            folder: std::fs::File::open(folder.path()).unwrap().into(),
            session: String::new(),
            token: String::new(),
            policy: Digest::default(),
            backlog: Mutex::default(),
            backlog_grew: Condvar::new(),
        });
        let follower = line.clone();
        std::thread::spawn(move || follower.follow(drop));
        let _following = daemon.accept().unwrap();

        let (arrived, tasks) = mpsc::channel();
        let turn_away = move |warden| drop(arrived.send(wire::receive::<Errand>(warden)));
        std::thread::spawn(move || daemon.incoming().flatten().take(3).for_each(turn_away));
        let action = Action::ConnectAbstract { name: "x".into() };
        let rule = Citation { name: "rule".into(), reason: String::new(), origin: None };
        line.report(Question::new(action, rule, Vec::new()));
        for _ in 0..3 {
            let errand = tasks.recv_timeout(12 * PATIENCE).unwrap().unwrap();
            assert!(matches!(errand.task, Task::Refused(_)));
        }
    }
}
