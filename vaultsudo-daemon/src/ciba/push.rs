//! One approver, asked about one request: from the wait for their device to their answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::MutexGuard;
use vaultsudo_common::approver::{Evidence, Registered};
use vaultsudo_common::ciba::{
    Answer, Ask, Claims, EXPIRY_SECONDS, Mode, Provider, Push, Stage, Step, Ticket, binding,
};
use vaultsudo_common::demand::Factor;
use vaultsudo_common::grant::Reach;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Approver, Channel, Decision, Proof};
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;

use super::claims::{self, Expected};
use super::phone::Pause;
use super::{Bell, is_of_use, send};
use crate::approvers::{Registry, endorse, may_sign};
use crate::daemon::Daemon;
use crate::requests::{Pending, shorten};
use crate::seats::Seat;
use crate::{alarm, authority, id};

/// The least time between two fetches, whatever the provider says or pings.
const BREATH: Duration = Duration::from_secs(1);
/// What `slow_down` adds to the interval (CIBA Core, section 11).
const SLOWER: Duration = Duration::from_secs(5);
/// A ping can be lost, so ping mode polls too, this seldom.
const UNPINGED: Duration = Duration::from_secs(30);
/// How long before the expiry the last fetch is made.
const LAST_CALL: Duration = Duration::from_secs(2);

struct Pusher {
    daemon: Arc<Daemon>,
    pending: Arc<Pending>,
    provider: Provider,
    approver: Registered,
}

enum Reply {
    Yes(Box<Claims>),
    No,
    Silence,
}

pub async fn run(
    daemon: Arc<Daemon>,
    pending: Arc<Pending>,
    provider: Provider,
    approver: Registered,
) {
    let pusher = Pusher { daemon, pending, provider, approver };
    match pusher.push().await {
        Ok(None) => pusher.show(None),
        Ok(Some(stage)) => pusher.report(stage),
        Err(error) => pusher.report(Stage::Failed { cause: cause(&format!("{error:#}")) }),
    }
}

impl Pusher {
    /// Returns what remains to be shown.
    async fn push(&self) -> Result<Option<Stage>> {
        let (Self { daemon, pending, .. }, name) = (self, &self.approver.name);
        let lines = daemon.ciba.phones.lines(name, self.session());
        let lines = lines.context("too many requests wait for them")?;
        // Nobody is disturbed for a call that has given up. A retry starts another push.
        let [_own, shared] = tokio::select! {
            biased;
            _ = pending.closed() => return Ok(None),
            () = pending.deserted() => return Ok(None),
            turns = self.turns(&lines) => match turns? {
                Some(turns) => turns,
                None => return Ok(None),
            },
        };
        let era = daemon.ciba.phones.era(name);
        let mut asking = pin!(self.ask());
        let reply = tokio::select! {
            biased;
            decision = pending.closed() => {
                drop(shared);
                // The push is still on the device, and withdrawing a call must not dodge a no.
                let is_answered =
                    matches!(decision, Decision::Approved { .. } | Decision::Denied { .. });
                if !is_answered && matches!(asking.await, Ok(Reply::No)) {
                    daemon.ciba.phones.note_refusal(name, self.session());
                }
                return Ok(None);
            }
            reply = &mut asking => reply,
        };
        let fault = reply.as_ref().err().map(|error| cause(&format!("{error:#}")));
        daemon.ciba.phones.note_fault(name, &self.provider, fault.as_deref());
        match reply? {
            Reply::Yes(claims) => self.count(*claims, era).await.map(|()| None),
            Reply::No => self.deny(era).await.map(|()| None),
            Reply::Silence => Ok(Some(Stage::Lapsed)),
        }
    }

    /// Waits until their device may ring. `None` if by then there is no reason to ring it.
    async fn turns<'a>(&self, lines: &'a [Seat; 2]) -> Result<Option<[MutexGuard<'a, ()>; 2]>> {
        let (phones, name) = (&self.daemon.ciba.phones, &self.approver.name);
        // The session's turn is kept through a pause, so that its other requests set no timer.
        let own = lines[0].turn().await;
        loop {
            let shared = lines[1].turn().await;
            if !self.as_now().is_ok_and(|approver| is_of_use(&approver, &self.pending)) {
                return Ok(None);
            }
            let Err(Pause { until, cause }) =
                phones.ring(name, self.session(), self.provider.per_hour)
            else {
                return Ok(Some([own, shared]));
            };
            drop(shared);
            self.show(Some(Stage::Waiting { cause }));
            alarm::until(until).await?;
        }
    }

    async fn ask(&self) -> Result<Reply> {
        let (Self { daemon, pending, provider, .. }, remit) = (self, &self.approver.remit);
        let ask = Ask {
            subject: remit.subject.clone().context("they have no subject")?,
            login: remit.login.clone(),
            binding: binding(&pending.id, pending.case.hash),
            nonce: id::token(),
            bell: id::token(),
        };
        let bell = daemon.ciba.hang_bell(&ask.bell);
        self.report(Stage::Asked { binding: ask.binding.clone() });
        let (began, asked) = (BootTime::now(), claims::now());
        let step = Step::Start(Box::new(ask.clone()));
        let Answer::Started(ticket) = send(daemon, provider, step).await? else {
            bail!("the courier answered something else");
        };
        let auth_req_id = bell.auth_req_id.get_or_init(|| ticket.auth_req_id.clone());
        let reply = self.listen(&ticket, began, &bell).await?;
        if let Reply::Yes(claims) = &reply {
            daemon
                .ciba
                .seen
                .admit(claims, &Expected { provider, ask: &ask, auth_req_id, asked })?;
        }
        Ok(reply)
    }

    /// Fetches until there is an answer, or no time for one.
    async fn listen(&self, ticket: &Ticket, began: BootTime, bell: &Bell) -> Result<Reply> {
        let life = Duration::from_secs(ticket.expires_in.min(*EXPIRY_SECONDS.end()));
        let (last_call, end) = (began.plus(life.saturating_sub(LAST_CALL)), began.plus(life));
        let mut interval = Duration::from_secs(ticket.interval).min(life).max(BREATH);
        let (mut awaits_ping, mut has_stalled) = (self.provider.mode == Mode::Ping, false);
        let mut rested = began;
        loop {
            let pause = if awaits_ping { interval.max(UNPINGED) } else { interval };
            tokio::select! {
                rung = alarm::until(BootTime::after(pause).min(last_call)) => rung?,
                () = bell.rung.notified() => awaits_ping = false,
            }
            alarm::until(rested).await?;
            let is_last = last_call.has_passed();
            let step = Step::Fetch(Box::new(ticket.clone()));
            let answer = send(&self.daemon, &self.provider, step).await?;
            rested = BootTime::after(BREATH);
            let mut stage = Stage::Asked { binding: self.binding() };
            match answer {
                Answer::Signed(claims) => return Ok(Reply::Yes(claims)),
                // Auth0 says `access_denied` of one that has expired, and silence is no refusal.
                Answer::Refused if !end.has_passed() => return Ok(Reply::No),
                Answer::Refused | Answer::Expired => return Ok(Reply::Silence),
                Answer::Pending => {}
                Answer::SlowDown => interval += SLOWER,
                Answer::Unreachable(why) if is_last => bail!(why),
                Answer::Unreachable(why) => stage = Stage::Stalled { cause: cause(&why) },
                Answer::Ready | Answer::Started(_) => bail!("the courier answered something else"),
            }
            if is_last {
                return Ok(Reply::Silence);
            }
            let is_stalled = matches!(stage, Stage::Stalled { .. });
            if is_stalled && !std::mem::replace(&mut has_stalled, true) {
                self.report(stage);
            } else {
                self.show(Some(stage));
            }
        }
    }

    async fn count(&self, claims: Claims, era: u64) -> Result<()> {
        let approver = self.entitled(era)?;
        if !is_of_use(&approver, &self.pending) {
            return Ok(());
        }
        let Claims { issuer, subject, token, .. } = claims;
        let evidence = Evidence::Ciba { issuer, subject, token };
        // The device shows no reach, so nobody has agreed to a grant.
        endorse(&self.daemon, &self.pending, Reach::Once, evidence).await.map(drop)
    }

    async fn deny(&self, era: u64) -> Result<()> {
        let (Self { daemon, pending, .. }, name) = (self, &self.approver.name);
        daemon.ciba.phones.note_refusal(name, self.session());
        self.entitled(era)?;
        let proof = Proof::SignIn(name.clone());
        let by = Approver { uid: pending.uid(), via: Channel::Ciba, proof };
        authority::refuse(daemon, pending, by, None).await
    }

    /// The approver, if they may answer and have kept their standing since the push.
    fn entitled(&self, era: u64) -> Result<Registered> {
        let approver = self.as_now()?;
        may_sign(&approver, Factor::Ciba, &self.pending)?;
        let is_unbroken = self.daemon.ciba.phones.era(&approver.name) == era;
        ensure!(is_unbroken, "they were suspended or removed after the push");
        Ok(approver)
    }

    /// The approver as registered now, unless they or the provider are no longer the same.
    fn as_now(&self) -> Result<Registered> {
        let is_same = self.daemon.courier.brief().settings.ciba.as_ref() == Some(&self.provider);
        ensure!(is_same, "the provider's settings have changed since the push");
        let Registered { name, remit, .. } = &self.approver;
        let mut all = Registry::load(&self.daemon.layout)?.approvers.into_iter();
        all.find(|it| it.name == *name && it.remit == *remit).context("they have been removed")
    }

    fn show(&self, stage: Option<Stage>) {
        if self.pending.pushes.set(&self.approver.name, stage) {
            self.daemon.requests.announce(&self.pending);
        }
    }

    /// As [`Self::show`], and records it.
    fn report(&self, stage: Stage) {
        let Self { daemon, pending, .. } = self;
        if daemon.requests.is_open(pending) {
            let push = Push { approver: self.approver.name.clone(), stage: stage.clone() };
            let event = Event::Ciba { request: pending.id.clone(), hash: pending.case.hash, push };
            daemon.recorder.queue([pending.live.entry(event)]);
        }
        self.show(Some(stage));
    }

    /// An elevated command counts as the session that ran it.
    fn session(&self) -> &str {
        let session = &self.pending.live.dossier.session;
        session.parent.as_ref().unwrap_or(&session.id)
    }

    fn binding(&self) -> String {
        binding(&self.pending.id, self.pending.case.hash)
    }
}

fn cause(text: &str) -> String {
    shorten(&printable(text))
}
