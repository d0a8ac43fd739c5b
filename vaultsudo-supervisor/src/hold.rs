//! A call that policy objects to: record a `never`, or ask a person and act on the answer.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, Outcome, Task};
use vaultsudo_common::{Action, wire};

use crate::brief;
use crate::gate::{Case, Gate, Stop};
use crate::patience::Patience;
use crate::serve::{Reply, Supervisor, Trapped};

/// How long past the session's timeout a daemon that hangs is waited for.
pub const GRACE: Duration = Duration::from_secs(5);

pub fn hear(
    supervisor: &'static Supervisor,
    trapped: &Trapped,
    case: Case,
) -> Result<Reply, Errno> {
    let Case { action, objection } = case;
    let hold = Hold { supervisor, trapped, patience: Patience::new(&supervisor.listener, trapped) };
    let never = objection.is_never();
    let mut question = Question::new(action.clone(), objection.rule.clone(), trapped.lineage());
    if !never {
        question.detail = objection.detail.or_else(|| brief::extent(&action));
        question.diff = brief::diffs(&objection.versions);
        question.folder = brief::folder(&action, &supervisor.session).map(Into::into);
    }
    if never {
        supervisor.line.report(question);
        return hold.refuse(&action, &Decision::Never { rule: objection.rule });
    }
    match hold.ask(question)? {
        Ok((daemon, Answer { decision, hash, expires, lease })) if decision.lets_through() => {
            let mut gate = Gate::new(Some(hash));
            (gate.lease, gate.loss) = (lease, objection.loss);
            let (outcome, reply) = hold.resume(&action, gate, expires);
            // Before the caller runs on, since its session may end with it.
            let _ = wire::send(&daemon, &outcome, &[]);
            reply
        }
        Ok((_, Answer { decision, .. })) => hold.refuse(&action, &decision),
        Err(error) => {
            let cause = format!("the daemon is not answering ({error})");
            hold.refuse(&action, &Decision::Unavailable { cause })
        }
    }
}

struct Hold<'a> {
    supervisor: &'static Supervisor,
    trapped: &'a Trapped,
    patience: Patience<'a>,
}

impl Hold<'_> {
    /// The outer error is the caller's own interruption. Hanging up then cancels the request.
    fn ask(&self, question: Question) -> Result<io::Result<(UnixStream, Answer)>, Errno> {
        let deadline =
            BootTime::after(Duration::from_millis(self.supervisor.session.timeout_ms) + GRACE);
        let daemon = match self.supervisor.line.open(Task::Ask(question)) {
            Ok(daemon) => daemon,
            Err(error) => return Ok(Err(error)),
        };
        let pause = || self.patience.pause().try_into().expect("a pause is short");
        while !matches!(poll(&mut [PollFd::new(&daemon, PollFlags::IN)], Some(&pause())), Ok(1..)) {
            self.patience.still_held()?;
            if deadline.has_passed() {
                return Ok(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        Ok(wire::receive(&daemon).map(|answer| (daemon, answer)))
    }

    fn resume(
        &self,
        action: &Action,
        mut gate: Gate,
        expires: BootTime,
    ) -> (Outcome, Result<Reply, Errno>) {
        if let Err(interrupted) = self.patience.still_held() {
            return (Outcome::Unused, Err(interrupted));
        }
        if expires.has_passed() {
            return (Outcome::Unused, self.refuse(action, &Decision::Expired));
        }
        let result = match self.supervisor.attempt(self.trapped, &mut gate) {
            Ok(reply) if gate.is_spent() => self.supervisor.complete(self.trapped, reply),
            Err(Stop::Failed(errno)) if gate.is_spent() => Err(errno),
            stopped => {
                let wish = action.describe(self.supervisor.session.home.as_path());
                let text = format!("not done: what it means to {wish} changed after the request.");
                self.trapped.tell(&text);
                let errno =
                    if let Err(Stop::Failed(errno)) = stopped { errno } else { Errno::PERM };
                return (Outcome::Changed, Err(errno));
            }
        };
        match &result {
            Ok(_) => (Outcome::Done, result),
            Err(errno) => (Outcome::Failed { error: errno.to_string() }, result),
        }
    }

    fn refuse(&self, action: &Action, decision: &Decision) -> Result<Reply, Errno> {
        let caller = &self.trapped.caller;
        let is_never = matches!(decision, Decision::Never { .. });
        self.supervisor.state.lock().unwrap().memory.intents.refused(caller, action, is_never);
        let wish = action.describe(self.supervisor.session.home.as_path());
        self.trapped.tell(&decision.explain(&wish));
        Err(Errno::PERM)
    }
}
