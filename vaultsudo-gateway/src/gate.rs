//! From a connection to its verdict.

mod tools;

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use vaultsudo_common::lease::Roll;
use vaultsudo_common::line::Line;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::rule::{Citation, Rule};
use vaultsudo_common::session::{Charter, Places};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, FromGateway, News, Outcome, Task};
use vaultsudo_common::{Action, Verdict, tool, wire};
use vaultsudo_policy::{Policy, Ruling};

use crate::client::{Client, Presence};
use crate::leases::Leased;
use crate::supervisor::Supervisor;
use crate::tally::Tally;

/// How far past its own deadlines the daemon may be before it counts as hung.
const GRACE: Duration = Duration::from_secs(3);
/// How often a held client is looked at. No event says that a half-closed socket was closed.
const WATCH: Duration = Duration::from_millis(100);

pub struct Gate {
    policy: watch::Receiver<Policy>,
    pub rolls: watch::Receiver<Roll>,
    line: Arc<Line>,
    pub supervisor: Supervisor,
    pub tally: Tally,
    hold: Duration,
    context: tool::Context,
}

/// Proof that the gate let a connection through.
#[must_use]
pub struct Permit {
    request: Option<UnixStream>,
    /// A client's is also among its leases.
    pub leased: Option<Leased>,
}

/// An `ask` or a `never`, in a form that can be kept while the policy changes.
pub struct Objection {
    pub verdict: Verdict,
    rule: Citation,
    quiet: bool,
}

/// What helps a person decide. See [`Question::detail`] and [`Question::diff`].
pub struct Showing {
    pub detail: Option<String>,
    pub content: Option<String>,
}

impl From<Option<String>> for Showing {
    fn from(detail: Option<String>) -> Self {
        Self { detail, content: None }
    }
}

pub struct Refusal {
    action: Action,
    pub decision: Decision,
    quiet: bool,
    /// A record that the daemon has not yet taken.
    report: Option<JoinHandle<()>>,
}

impl Gate {
    /// Starts from these rules, and follows the daemon's from then on.
    pub fn new(
        charter: Charter,
        rules: Vec<Rule>,
        line: Line,
        supervisor: Supervisor,
    ) -> anyhow::Result<Self> {
        let Charter { session, places, models, .. } = charter;
        let (home, workspace) = (places.home.clone(), places.workspace.clone());
        let context =
            tool::Context { folder: workspace.unwrap_or(home.clone()), home, in_session: true };
        let (current, policy) = watch::channel(compile(rules, &places, &models)?);
        let (roll, rolls) = watch::channel(Roll::default());
        let line = Arc::new(line);
        let follower = line.clone();
        std::thread::Builder::new().spawn(move || {
            follower.follow(|news| match news {
                News::Grants(latest) => _ = roll.send(latest),
                News::Rules(rules) => match compile(rules, &places, &models) {
                    Ok(policy) => _ = current.send(policy),
                    Err(error) => eprintln!("vaultsudo-gateway: {error:#}. The last one stays."),
                },
            })
        })?;
        Ok(Self {
            policy,
            rolls,
            line,
            supervisor,
            tally: Tally::default(),
            hold: Duration::from_millis(session.timeout_ms),
            context,
        })
    }

    pub fn consult<T>(&self, read: impl FnOnce(&Policy) -> T) -> T {
        read(&self.policy.borrow())
    }

    /// Asks nobody, and records nothing.
    pub fn allow(&self, judge: impl Fn(&Policy) -> Option<Objection>) -> Result<Permit, Objection> {
        self.consult(judge).map_or(Ok(Permit { request: None, leased: None }), Err)
    }

    /// `judge` runs again after an approval. `showing` is awaited only if there is an objection.
    pub async fn decide(
        &self,
        client: Option<&Client>,
        action: Action,
        judge: impl Fn(&Policy) -> Option<Objection>,
        showing: impl Future<Output: Into<Showing>>,
    ) -> Result<Permit, Box<Refusal>> {
        let objection = match self.allow(&judge) {
            Err(objection) => objection,
            Ok(permit) => {
                // A request's connection was counted already.
                if !matches!(action, Action::Http { .. } | Action::Sql { .. }) {
                    self.tally.count(action);
                }
                return Ok(permit);
            }
        };
        if objection.verdict == Verdict::Never {
            let detail = if objection.quiet { None } else { showing.await.into().detail };
            return Err(self.forbid(client, action, objection, detail).await);
        }
        let Showing { detail, content } = showing.await.into();
        let question = self.question(client, action.clone(), objection.rule, detail).await;
        let question = Question { diff: content, ..question };
        self.ask(client, question, judge).await.map_err(|it| Refusal::new(action, it).into())
    }

    /// Records a `never`.
    pub async fn forbid(
        &self,
        client: Option<&Client>,
        action: Action,
        Objection { rule, quiet, .. }: Objection,
        detail: Option<String>,
    ) -> Box<Refusal> {
        let mut report = None;
        if !quiet {
            let question = self.question(client, action.clone(), rule.clone(), detail).await;
            let line = self.line.clone();
            let mut reporting = spawn_blocking(move || line.report(question));
            report = timeout(GRACE, &mut reporting).await.is_err().then_some(reporting);
        }
        Box::new(Refusal { action, decision: Decision::Never { rule }, quiet, report })
    }

    /// The reason comes before the reset, which often ends the process that is to be told.
    pub async fn refuse(&self, client: Arc<Client>, refusal: Refusal) {
        self.tell(&client, &refusal).await;
        drop(client);
        refusal.recorded().await;
    }

    /// For a protocol that can give the reason itself, which this returns. The process gets it on
    /// its stderr too, since many clients show no server's words.
    pub async fn turn_down(&self, client: &Client, refusal: Refusal) -> String {
        self.tell(client, &refusal).await;
        let reason = refusal.explain();
        refusal.recorded().await;
        reason
    }

    pub async fn tell(&self, client: &Client, refusal: &Refusal) {
        if !refusal.quiet {
            let (action, decision) = (Box::new(refusal.action.clone()), refusal.decision.clone());
            self.supervisor
                .call(FromGateway::Tell { cookie: client.cookie, action, decision })
                .await;
        }
    }

    pub async fn who_listens(&self, inode: u32) -> Option<String> {
        timeout(GRACE, self.exchange(Task::WhoListens { inode })).await.ok()?.ok()?.1
    }

    async fn ask(
        &self,
        client: Option<&Client>,
        question: Question,
        judge: impl Fn(&Policy) -> Option<Objection>,
    ) -> Result<Permit, Decision> {
        let deadline = BootTime::after(self.hold.saturating_add(GRACE));
        let (hash, action) = (question.action.hash(), question.action.clone());
        // Leaving the exchange hangs up on the daemon, which cancels the request.
        let (daemon, answer) = tokio::select! {
            biased;
            answered = self.exchange::<Answer>(Task::Ask(question)) => answered.map_err(stopped)?,
            ending = self.watch(client, deadline) => return Err(ending),
        };
        if !answer.decision.lets_through() {
            return Err(answer.decision);
        }

        let never = self.consult(judge).filter(|now| now.verdict == Verdict::Never);
        let (outcome, refusal) = if answer.hash != hash {
            (Outcome::Changed, unavailable("the approval was for another action"))
        } else if let Some(Objection { rule, .. }) = never {
            (Outcome::Unused, Decision::Never { rule })
        } else if self.has_left(client).await {
            (Outcome::Unused, Decision::Cancelled)
        } else if answer.expires.has_passed() {
            (Outcome::Unused, Decision::Expired)
        } else {
            let leased = answer.lease.map(|lease| Leased { action, lease });
            if let Some((client, leased)) = client.zip(leased.clone().filter(Leased::lasts)) {
                client.leases.add(leased);
            }
            return Ok(Permit { request: Some(daemon), leased });
        };
        conclude(daemon, outcome).await;
        Err(refusal)
    }

    async fn question(
        &self,
        client: Option<&Client>,
        action: Action,
        rule: Citation,
        detail: Option<String>,
    ) -> Question {
        let caller = match client {
            Some(it) => self.supervisor.call(FromGateway::WhoConnected { cookie: it.cookie }).await,
            None => None,
        };
        Question { detail, ..Question::new(action, rule, caller.unwrap_or_default().processes) }
    }

    async fn exchange<T: DeserializeOwned>(&self, task: Task) -> io::Result<(UnixStream, T)> {
        let line = self.line.clone();
        let daemon = spawn_blocking(move || line.open(task)).await??;
        daemon.set_nonblocking(true)?;
        let daemon = UnixStream::from_std(daemon)?;
        let (answer, _) = wire::receive_async(&daemon, wire::LARGE).await?;
        Ok((daemon, answer))
    }

    /// Returns when a hold must end with no answer.
    async fn watch(&self, client: Option<&Client>, deadline: BootTime) -> Decision {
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
    async fn has_left(&self, client: Option<&Client>) -> bool {
        let Some(client) = client else { return false };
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

impl Objection {
    pub fn of(ruling: Ruling) -> Option<Self> {
        let Ruling { verdict, rule, .. } = ruling;
        (verdict != Verdict::Allow).then(|| Self {
            verdict,
            rule: ruling.citation(),
            quiet: rule.quiet,
        })
    }

    pub fn ask(rule: Citation) -> Self {
        Self { verdict: Verdict::Ask, rule, quiet: false }
    }

    pub fn mismatch(reason: &str) -> Self {
        Self::never("name-mismatch", reason)
    }

    /// For traffic that is broken or too large to judge.
    pub fn malformed(reason: &str) -> Self {
        Self::never("malformed-traffic", reason)
    }

    /// For a git push whose effect the gateway cannot see.
    pub fn unjudged_push(cause: &str) -> Self {
        let reason =
            format!("this push cannot be judged: {cause}; push with git to an https:// URL");
        Self::never("unjudged-push", &reason)
    }

    pub fn hidden_git() -> Self {
        let reason = "git cannot be judged behind this proxy; name an HTTP proxy in HTTPS_PROXY";
        Self::never("unjudged-git", reason)
    }

    fn never(name: &str, reason: &str) -> Self {
        let rule = Citation { name: name.into(), reason: reason.into(), origin: None };
        Self { verdict: Verdict::Never, rule, quiet: false }
    }
}

impl Refusal {
    pub fn new(action: Action, decision: Decision) -> Self {
        Self { action, quiet: decision == Decision::Cancelled, decision, report: None }
    }

    pub fn explain(&self) -> String {
        self.decision.explain(&self.action.describe(Path::new("/")))
    }

    /// Waiting here keeps the connection's slot, which bounds the reports that a hung daemon holds.
    pub async fn recorded(self) {
        if let Some(report) = self.report {
            _ = report.await;
        }
    }
}

impl Permit {
    /// Whether it took a person or a grant.
    pub fn was_asked(&self) -> bool {
        self.request.is_some()
    }

    /// Has the attempt to reach the destination recorded, if it took an approval.
    pub async fn spend<T>(self, attempt: &Result<T, impl Display>) {
        let Some(daemon) = self.request else { return };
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

fn stopped(error: io::Error) -> Decision {
    unavailable(&format!("the daemon is not running, or has stopped ({error})"))
}

fn unavailable(cause: &str) -> Decision {
    Decision::Unavailable { cause: cause.into() }
}

fn compile(mut rules: Vec<Rule>, places: &Places, models: &[String]) -> anyhow::Result<Policy> {
    rules.push(vaultsudo_policy::rule_for_models(models));
    rules.retain(|it| {
        [&it.connect, &it.http, &it.sql, &it.model, &it.mcp].iter().any(|list| !list.is_empty())
    });
    Policy::new(&rules, places, |_| None).context("cannot use this policy")
}
