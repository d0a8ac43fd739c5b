//! The way to the keyholder, which uses the user's keys outside the session. It reads the session's
//! bytes, and the supervisor judges what it makes of them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use vaultsudo_common::action::Identity;
use vaultsudo_common::activity::Connects;
use vaultsudo_common::client::COMMAND_BYTES;
use vaultsudo_common::keys::{Greeting, Plea, Service, Visit};
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, FromSupervisor, Outcome, Task};
use vaultsudo_common::{Action, Bytes, Verdict, wire};
use vaultsudo_policy::{Policy, connection};

use crate::caller::Caller;
use crate::hold::GRACE;
use crate::patience;
use crate::serve::Supervisor;
use crate::view::Stat;

/// How many connections to the keyholder can be open. Each takes threads, and perhaps an `ssh`.
const MAX_VISITS: usize = 64;

pub struct Keys {
    /// `vaultsudo-run` starts the keyholder when the first visit arrives here.
    link: Option<Mutex<UnixStream>>,
    greeting: OnceLock<Option<Greeting>>,
    visits: AtomicUsize,
}

impl Keys {
    pub fn new(link: Option<OwnedFd>) -> Self {
        let link = link.map(|link| Mutex::new(link.into()));
        Self { link, greeting: OnceLock::new(), visits: AtomicUsize::new(0) }
    }

    pub fn service(&self, path: &[u8]) -> Option<Service> {
        self.link.as_ref()?;
        Service::ALL.into_iter().find(|service| service.socket().as_bytes() == path)
    }

    /// Whether the user's `SSH_AUTH_SOCK` leads to this socket, wherever it lies.
    pub fn is_users_agent(&self, socket: Identity) -> bool {
        let agent = self.greeting().and_then(|it| it.agent.as_ref());
        let agent = agent.and_then(|path| path.as_path().canonicalize().ok());
        let agent = agent.and_then(|path| Stat::at(rustix::fs::CWD, path.as_path()).ok());
        agent.is_some_and(|agent| agent.identity() == socket)
    }

    fn greeting(&self) -> Option<&Greeting> {
        let read = || wire::receive(&*self.link.as_ref()?.lock().unwrap()).ok();
        self.greeting.get_or_init(read).as_ref()
    }
}

/// Hands `client`, the far end of the caller's connection, to the keyholder.
pub fn visit(
    supervisor: &'static Supervisor,
    caller: Arc<Caller>,
    service: Service,
    client: UnixStream,
) -> Result<(), Errno> {
    let visits = &supervisor.keys.visits;
    let attend = move || {
        _ = Hearing { supervisor, caller, client, approval: None }.attend(service);
        visits.fetch_sub(1, Ordering::Relaxed);
    };
    if visits.fetch_add(1, Ordering::Relaxed) >= MAX_VISITS
        || thread::Builder::new().spawn(attend).is_err()
    {
        visits.fetch_sub(1, Ordering::Relaxed);
        return Err(Errno::AGAIN);
    }
    Ok(())
}

struct Hearing {
    supervisor: &'static Supervisor,
    caller: Arc<Caller>,
    client: UnixStream,
    /// The daemon, while it waits to hear what became of an approval.
    approval: Option<UnixStream>,
}

impl Hearing {
    /// Runs until the keyholder has finished with the connection.
    fn attend(&mut self, service: Service) -> io::Result<()> {
        let keys = &self.supervisor.keys;
        // Read now, so that no trapped call ever waits behind a send on the link.
        keys.greeting();
        let zones = self.policy().zones().into_iter().chain(SCRATCH.map(Bytes::from)).collect();
        let argv = self.caller.argv(COMMAND_BYTES as u64).unwrap_or_default();
        let (pleas, theirs) = UnixStream::pair()?;
        let link = keys.link.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let visit = Visit { service, argv, zones };
        wire::send(&*link.lock().unwrap(), &visit, &[self.client.as_fd(), theirs.as_fd()])?;
        drop(theirs);
        loop {
            let answer = self.answer(wire::receive(&pleas)?);
            wire::send(&pleas, &answer, &[])?;
        }
    }

    fn answer(&mut self, plea: Plea) -> Result<(), String> {
        match plea {
            Plea::Decide { action, detail, diff } => return self.decide(*action, detail, diff),
            Plea::Reach(action) if self.is_open(&action) => self.count(*action),
            Plea::Reach(action) => {
                self.decide(*action, None, None)?;
                self.conclude(Outcome::Done);
            }
            Plea::Look(action) if self.is_open(&action) => {}
            Plea::Look(_) => return Err("a rule stands against it".into()),
            Plea::Done(outcome) => self.conclude(outcome),
            // A rule that somebody wrote for the host still asks.
            Plea::Pass { host, port }
                if self.policy().judge(&connection(&host, port)).is_default() =>
            {
                let host = if host.contains(':') { format!("[{host}]") } else { host };
                let pass = FromSupervisor::Pass { pass: format!("{host}:{port}") };
                self.supervisor.gateway.announce(&pass);
            }
            Plea::Pass { .. } => {}
            Plea::Tell(text) => patience::tell(&self.caller, &printable(&text)),
        }
        Ok(())
    }

    /// Whether the keyholder may make this connection unasked. In a restricted session it goes by
    /// the rules alone, and the daemon refuses what they ask.
    fn is_open(&self, action: &Action) -> bool {
        let policy = self.policy();
        let ruling = policy.judge(action);
        ruling.verdict == Verdict::Allow
            || ruling.is_default() && !self.supervisor.leases.is_restricted()
    }

    fn decide(
        &mut self,
        action: Action,
        detail: Option<String>,
        diff: Option<String>,
    ) -> Result<(), String> {
        let policy = self.policy();
        let ruling = policy.judge(&action);
        let question = Question::new(action.clone(), ruling.citation(), self.caller.lineage());
        let decision = match ruling.verdict {
            Verdict::Allow => {
                self.count(action);
                return Ok(());
            }
            Verdict::Ask => self.ask(Question { detail, diff, ..question }),
            Verdict::Never => {
                self.supervisor.line.report(Question { detail, ..question });
                Decision::Never { rule: ruling.citation() }
            }
        };
        match decision.lets_through() {
            true => Ok(()),
            false => {
                Err(decision.explain(&action.describe(self.supervisor.session.home.as_path())))
            }
        }
    }

    fn ask(&mut self, question: Question) -> Decision {
        let action = question.action.clone();
        let Answer { decision, hash, expires, .. } = match self.wait(question) {
            Ok(Some(answer)) => answer,
            Ok(None) => return Decision::Cancelled,
            Err(error) => {
                let cause = format!("the daemon is not answering ({error})");
                return Decision::Unavailable { cause };
            }
        };
        let policy = self.policy();
        let ruling = policy.judge(&action);
        let (outcome, refusal) = if !decision.lets_through() {
            self.approval = None;
            return decision;
        } else if hash != action.hash() {
            let cause = "the approval was for another action".into();
            (Outcome::Changed, Decision::Unavailable { cause })
        } else if ruling.verdict == Verdict::Never {
            (Outcome::Unused, Decision::Never { rule: ruling.citation() })
        } else if expires.has_passed() {
            (Outcome::Unused, Decision::Expired)
        } else {
            return decision;
        };
        self.conclude(outcome);
        refusal
    }

    /// `None` if the caller has closed its connection. Hanging up then cancels the request.
    fn wait(&mut self, question: Question) -> io::Result<Option<Answer>> {
        let hold = Duration::from_millis(self.supervisor.session.timeout_ms);
        let deadline = BootTime::after(hold + GRACE);
        let daemon = self.supervisor.line.open(Task::Ask(question))?;
        while !deadline.has_passed() {
            let mut sources = [
                PollFd::new(&self.client, PollFlags::empty()),
                PollFd::new(&daemon, PollFlags::IN),
            ];
            _ = poll(&mut sources, deadline.remaining().try_into().ok().as_ref());
            let [has_left, is_answered] = sources.map(|it| !it.revents().is_empty());
            if has_left {
                return Ok(None);
            }
            if is_answered {
                let answer = wire::receive(&daemon)?;
                self.approval = Some(daemon);
                return Ok(Some(answer));
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn conclude(&mut self, outcome: Outcome) {
        if let Some(daemon) = self.approval.take() {
            _ = wire::send(&daemon, &outcome, &[]);
        }
    }

    fn count(&self, action: Action) {
        self.supervisor.activity.connected([Connects { action, count: 1 }], 0);
    }

    fn policy(&self) -> Arc<Policy> {
        self.supervisor.state.lock().unwrap().guards.policy.clone()
    }
}
