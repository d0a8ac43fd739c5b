//! From a connection to its verdict.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use vaultsudo_common::line::Line;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::rule::{Citation, Rule};
use vaultsudo_common::session::{Charter, Places};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, FromGateway, Outcome, Task};
use vaultsudo_common::{Verdict, wire};
use vaultsudo_policy::Policy;

use crate::client::{Client, Presence};
use crate::supervisor::Supervisor;

/// How far past its own deadlines the daemon may be before it counts as hung.
const GRACE: Duration = Duration::from_secs(3);
/// How often a held client is looked at. No event says that a half-closed socket was closed.
const WATCH: Duration = Duration::from_millis(100);

pub struct Gate {
    policy: watch::Receiver<Policy>,
    line: Arc<Line>,
    supervisor: Supervisor,
    hold: Duration,
}

/// Proof that the gate let a connection through. Holds the request, if there was one.
#[must_use]
pub struct Permit(Option<UnixStream>);

/// A ruling that can be kept while the policy changes.
struct Judgement {
    verdict: Verdict,
    rule: Citation,
    quiet: bool,
}

impl Gate {
    /// Starts from the charter's rules, and follows the daemon's from then on.
    pub fn new(charter: Charter, line: Line, supervisor: Supervisor) -> anyhow::Result<Self> {
        let Charter { session, places, rules, .. } = charter;
        let (current, policy) = watch::channel(compile(rules, &places)?);
        let line = Arc::new(line);
        let follower = line.clone();
        std::thread::Builder::new().spawn(move || {
            follower.follow(|rules| match compile(rules, &places) {
                Ok(policy) => _ = current.send(policy),
                Err(error) => eprintln!("vaultsudo-gateway: {error:#}. The last one stays."),
            })
        })?;
        Ok(Self { policy, line, supervisor, hold: Duration::from_millis(session.timeout_ms) })
    }

    /// Gives the client back only if it may go on. Otherwise it has been told why, and reset.
    pub async fn decide(&self, client: Client) -> Option<(Client, Permit)> {
        let judgement = self.judge(&client);
        match judgement.verdict {
            Verdict::Allow => return Some((client, Permit(None))),
            Verdict::Ask => match self.ask(&client, judgement.rule).await {
                Ok(permit) => return Some((client, permit)),
                Err(Decision::Cancelled) => {}
                Err(decision) => self.refuse(client, decision).await,
            },
            Verdict::Never if judgement.quiet => {}
            Verdict::Never => self.forbid(client, judgement.rule).await,
        }
        None
    }

    /// The reason comes before the reset, which often ends the process that is to be told.
    pub async fn refuse(&self, client: Client, decision: Decision) {
        let (cookie, action) = (client.cookie, client.action());
        self.supervisor
            .call(FromGateway::Tell { cookie, action: Box::new(action), decision })
            .await;
    }

    fn judge(&self, client: &Client) -> Judgement {
        let policy = self.policy.borrow();
        let ruling = policy.judge(&client.action());
        Judgement { verdict: ruling.verdict, rule: ruling.citation(), quiet: ruling.rule.quiet }
    }

    async fn forbid(&self, client: Client, rule: Citation) {
        let (question, line) = (self.question(&client, rule.clone()).await, self.line.clone());
        let mut report = spawn_blocking(move || line.report(question));
        let late = timeout(GRACE, &mut report).await.is_err();
        self.refuse(client, Decision::Never { rule }).await;
        if late {
            // Keeps the connection's slot, which bounds the reports that wait for a hung daemon.
            _ = report.await;
        }
    }

    async fn ask(&self, client: &Client, rule: Citation) -> Result<Permit, Decision> {
        let deadline = BootTime::after(self.hold.saturating_add(GRACE));
        let question = self.question(client, rule).await;
        // Leaving the exchange hangs up on the daemon, which cancels the request.
        let (daemon, answer) = tokio::select! {
            biased;
            answered = self.exchange(question) => answered.map_err(|error| {
                unavailable(&format!("the daemon is not running, or has stopped ({error})"))
            })?,
            ending = self.watch(client, deadline) => return Err(ending),
        };
        if !matches!(answer.decision, Decision::Approved { .. }) {
            return Err(answer.decision);
        }

        let now = self.judge(client);
        let (outcome, refusal) = if answer.hash != client.action().hash() {
            (Outcome::Changed, unavailable("the approval was for another action"))
        } else if now.verdict == Verdict::Never {
            (Outcome::Unused, Decision::Never { rule: now.rule })
        } else if self.has_left(client).await {
            (Outcome::Unused, Decision::Cancelled)
        } else if answer.expires.has_passed() {
            (Outcome::Unused, Decision::Expired)
        } else {
            return Ok(Permit(Some(daemon)));
        };
        conclude(daemon, outcome).await;
        Err(refusal)
    }

    async fn question(&self, client: &Client, rule: Citation) -> Question {
        let caller = self.supervisor.call(FromGateway::WhoConnected { cookie: client.cookie });
        let processes = caller.await.unwrap_or_default().processes;
        Question::new(client.action(), rule, processes)
    }

    async fn exchange(&self, question: Question) -> io::Result<(UnixStream, Answer)> {
        let line = self.line.clone();
        let daemon = spawn_blocking(move || line.open(Task::Ask(question))).await??;
        daemon.set_nonblocking(true)?;
        let daemon = UnixStream::from_std(daemon)?;
        let (answer, _) = wire::receive_async(&daemon, wire::LARGE).await?;
        Ok((daemon, answer))
    }

    /// Returns when a hold must end with no answer.
    async fn watch(&self, client: &Client, deadline: BootTime) -> Decision {
        loop {
            sleep(WATCH).await;
            if self.has_left(client).await {
                return Decision::Cancelled;
            }
            if deadline.has_passed() {
                return unavailable("the daemon has stopped answering");
            }
        }
    }

    /// A live process may send and close, and expect delivery. One that has ended may have been
    /// stopped by Ctrl-C, so what it sent is dropped.
    async fn has_left(&self, client: &Client) -> bool {
        match client.presence() {
            Presence::Waiting => false,
            Presence::Gone => true,
            Presence::LeftData => {
                let who = self.supervisor.call(FromGateway::WhoConnected { cookie: client.cookie });
                who.await.is_some_and(|caller| caller.processes.is_empty())
            }
        }
    }
}

impl Permit {
    /// Has the attempt to reach the destination recorded, if it took an approval.
    pub async fn spend<T>(self, attempt: &io::Result<T>) {
        let Some(daemon) = self.0 else { return };
        let outcome = match attempt {
            Ok(_) => Outcome::Done,
            Err(error) => Outcome::Failed { error: error.to_string() },
        };
        conclude(daemon, outcome).await;
    }
}

/// The approval is already in the chain, so a daemon that has since died changes nothing.
async fn conclude(daemon: UnixStream, outcome: Outcome) {
    _ = wire::send_async(&daemon, &outcome, &[]).await;
}

fn unavailable(cause: &str) -> Decision {
    Decision::Unavailable { cause: cause.into() }
}

fn compile(mut rules: Vec<Rule>, places: &Places) -> anyhow::Result<Policy> {
    rules.retain(|rule| !rule.connect.is_empty());
    Policy::new(&rules, places, |_| None).context("cannot use this policy")
}
