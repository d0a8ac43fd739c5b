//! Open requests. Each is decided once, and an approval counts only when it is on disk.
//!
//! Equal calls share a request. It outlasts their holds, and an approval that finds no call
//! waiting is kept for one retry.

mod crowd;
mod pending;
mod setbacks;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use vaultsudo_common::grant::Grant;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Approver, Decision};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::why::Setback;

use self::crowd::Room;
pub use self::pending::{Case, Pending, shorten};
use self::setbacks::Setbacks;
use crate::grants::{self, Grants};
use crate::peer::Party;
use crate::recorder::{Receipt, Recorder};
use crate::sessions::Live;
use crate::{alarm, id, limits};

/// A call's place on a request.
pub struct Hold {
    pub pending: Arc<Pending>,
    /// Absent if the request is decided already.
    pub until: Option<BootTime>,
}

#[derive(Clone)]
pub enum Notice {
    Opened(Arc<Pending>),
    Closed { id: String, decision: Decision },
}

#[derive(Clone)]
pub struct Requests {
    recorder: Recorder,
    grants: Arc<Grants>,
    desk: Arc<Mutex<Desk>>,
}

#[derive(Default)]
struct Desk {
    /// Oldest first, each with the receipt for its question's record.
    open: Vec<(Arc<Pending>, Receipt)>,
    /// Approved with no call waiting, each with the last moment for its retry.
    retries: Vec<(Arc<Pending>, BootTime)>,
    closed: VecDeque<Closed>,
    setbacks: Setbacks,
    watchers: Vec<Watcher>,
    stopping: bool,
}

struct Closed {
    id: String,
    uid: u32,
    session: String,
    how: &'static str,
}

struct Watcher {
    party: Party,
    session: Option<String>,
    notices: mpsc::Sender<Notice>,
}

impl Requests {
    pub fn new(recorder: Recorder, grants: Arc<Grants>) -> Self {
        Self { recorder, grants, desk: Arc::default() }
    }

    /// Finds the request that answers this call: one approved late, an equal one, or a new one.
    /// A call that was held before keeps its `until`, since its warden will not wait any longer.
    pub fn hold(&self, live: Arc<Live>, case: Case, until: Option<BootTime>) -> Hold {
        let mut desk = self.desk.lock().unwrap();
        desk.retries.retain(|(pending, until)| pending.live.is_running() && !until.has_passed());
        if let Some(place) = desk.retries.iter().position(|(it, _)| it.equals(&live, &case)) {
            return Hold { pending: desk.retries.remove(place).0, until: None };
        }
        let timeout = Duration::from_millis(live.dossier.session.timeout_ms);
        let until = until.unwrap_or_else(|| BootTime::after(timeout));
        if let Some(equal) = desk.pendings().into_iter().find(|it| it.equals(&live, &case)) {
            // Each held call takes one of the session's connections, and other requests need some.
            if desk.calls_of(&live) >= limits::CALLS_PER_SESSION && equal.waiting() > 0 {
                let limit = limits::CALLS_PER_SESSION;
                let cause = format!("that is over the limit of {limit} held calls for a session");
                return self.dispatch(&mut desk, live, case, Decision::Unavailable { cause });
            }
            equal.board(until);
            equal.quorum.demand(case.demands);
            desk.announce(&equal, &Notice::Opened(equal.clone()));
            return Hold { pending: equal, until: Some(until) };
        }

        let pending = desk.draft(live, case);
        pending.board(until);
        let asked = self.recorder.queue([pending.asked()]);
        if let Some(decision) = desk.obstacle(&pending).or_else(|| self.seat(&mut desk, &pending)) {
            self.conclude(&mut desk, pending.clone(), asked, decision, None, false);
            return Hold { pending, until: None };
        }
        desk.open.push((pending.clone(), asked));
        desk.announce(&pending, &Notice::Opened(pending.clone()));
        Hold { pending, until: Some(until) }
    }

    /// Records a question together with its decision. Nobody is asked.
    pub fn settle(&self, live: Arc<Live>, case: Case, decision: Decision) -> Hold {
        self.dispatch(&mut self.desk.lock().unwrap(), live, case, decision)
    }

    fn dispatch(&self, desk: &mut Desk, live: Arc<Live>, case: Case, decision: Decision) -> Hold {
        let pending = desk.draft(live, case);
        let asked = self.recorder.queue([pending.asked()]);
        let decision = desk.obstacle(&pending).unwrap_or(decision);
        self.conclude(desk, pending.clone(), asked, decision, None, false);
        Hold { pending, until: None }
    }

    /// Makes room for a new request, or says why there is none.
    fn seat(&self, desk: &mut Desk, new: &Arc<Pending>) -> Option<Decision> {
        loop {
            let rival = match crowd::room(&desk.pendings(), new) {
                Room::Enough => return None,
                Room::None(cause) => return Some(Decision::Unavailable { cause }),
                Room::Taken(rival) => rival,
            };
            let cause = "too many requests like it are open, and another needed the room".into();
            let decision = match rival.waiting() {
                0 => Decision::Expired,
                _ => Decision::Unavailable { cause },
            };
            self.close(desk, &rival, decision, None);
        }
    }

    /// A call stops waiting. Returns false if a decision came first, which is then the call's too.
    pub fn leave(&self, pending: &Arc<Pending>, ran_out: bool) -> bool {
        let mut desk = self.desk.lock().unwrap();
        if desk.place(pending).is_none() {
            return false;
        }
        let was_overdue = pending.calls.borrow().is_overdue;
        pending.calls.send_modify(|calls| {
            (calls.waiting, calls.is_overdue) = (calls.waiting - 1, was_overdue || ran_out);
        });
        if ran_out {
            self.recorder.queue([pending.hold_expired()]);
        }
        if ran_out && !was_overdue {
            tokio::spawn(self.clone().close_in_time(pending.clone()));
        }
        if ran_out || was_overdue || pending.waiting() > 0 {
            desk.announce(pending, &Notice::Opened(pending.clone()));
        } else {
            self.close(&mut desk, pending, Decision::Cancelled, None);
        }
        true
    }

    async fn close_in_time(self, pending: Arc<Pending>) {
        while !pending.closes().has_passed() {
            tokio::select! {
                _ = pending.closed() => return,
                rung = alarm::until(pending.closes()) => if rung.is_err() { break },
            }
        }
        self.decide(&pending, Decision::Expired);
    }

    /// Returns whether this was the first decision. Any later one changes nothing.
    pub fn decide(&self, pending: &Arc<Pending>, decision: Decision) -> bool {
        self.close(&mut self.desk.lock().unwrap(), pending, decision, None)
    }

    /// As [`Self::decide`], for a request that a grant has come to cover.
    pub fn release(&self, pending: &Arc<Pending>, grant: &Grant) -> bool {
        let first = self.decide(pending, Decision::Approved { by: grant.by.clone() });
        if first {
            pending.rest_on(grant);
        }
        first
    }

    /// As [`Self::decide`]. The grant is in force before the calls resume.
    pub fn approve(&self, pending: &Arc<Pending>, by: Approver, grant: Option<Grant>) -> bool {
        let mut desk = self.desk.lock().unwrap();
        if pending.closes().has_passed() {
            return self.close(&mut desk, pending, Decision::Expired, None);
        }
        let is_for_a_retry = pending.waiting() == 0 && grant.is_none();
        let first = self.close(&mut desk, pending, Decision::Approved { by }, grant);
        if first && is_for_a_retry {
            desk.retries.push((pending.clone(), BootTime::after(limits::RETRY_LIFE)));
        }
        first
    }

    fn close(
        &self,
        desk: &mut Desk,
        pending: &Arc<Pending>,
        decision: Decision,
        grant: Option<Grant>,
    ) -> bool {
        let Some(place) = desk.place(pending) else { return false };
        let (pending, asked) = desk.open.remove(place);
        self.conclude(desk, pending, asked, decision, grant, true);
        true
    }

    fn conclude(
        &self,
        desk: &mut Desk,
        pending: Arc<Pending>,
        asked: Receipt,
        decision: Decision,
        grant: Option<Grant>,
        was_open: bool,
    ) {
        if was_open {
            desk.remember(&pending, &decision);
        }
        // A refusal takes its place in the chain now, ahead of the end of its session.
        let refusal = (!decision.lets_through())
            .then(|| self.recorder.queue([pending.decided(decision.clone())]));
        let requests = self.clone();
        tokio::spawn(async move {
            let decision = match refusal {
                Some(record) => {
                    record.settled().await;
                    decision
                }
                None => requests.record_approval(&pending, asked, decision, grant).await,
            };
            let mut desk = requests.desk.lock().unwrap();
            if !decision.lets_through() || pending.waiting() == 0 {
                desk.setbacks.note(&pending.live, Some(&pending.id), &pending.case, &decision);
            }
            pending.outcome.send_replace(Some(decision.clone()));
            if was_open {
                desk.announce(&pending, &Notice::Closed { id: pending.id.clone(), decision });
            }
        });
    }

    async fn record_approval(
        &self,
        pending: &Pending,
        asked: Receipt,
        yes: Decision,
        grant: Option<Grant>,
    ) -> Decision {
        // The disk may have been full when the question came, and an approval needs it on record.
        let question = asked.durable().await.is_err().then(|| pending.asked());
        let granted = grant.clone().map(|grant| pending.live.entry(Event::Granted { grant }));
        let entries = question.into_iter().chain([pending.decided(yes.clone())]).chain(granted);
        let cause = match (self.recorder.queue(entries).durable().await, grant) {
            (Ok(()), None) => return yes,
            (Ok(()), Some(grant)) => {
                let Err(error) = self.grants.keep(grant.clone(), &pending.live) else {
                    pending.rest_on(&grant);
                    return yes;
                };
                self.recorder.queue([grants::revoked(&grant, None)]);
                format!("the grant could not be kept: {error:#}")
            }
            (Err(cause), _) => format!("the approval could not be recorded: {cause}"),
        };
        let refusal = Decision::Unavailable { cause };
        self.recorder.queue([pending.decided(refusal.clone())]);
        refusal
    }

    /// Tells watchers that an open request has changed.
    pub fn announce(&self, pending: &Arc<Pending>) {
        let mut desk = self.desk.lock().unwrap();
        if desk.place(pending).is_some() {
            desk.announce(pending, &Notice::Opened(pending.clone()));
        }
    }

    pub fn is_open(&self, pending: &Arc<Pending>) -> bool {
        self.desk.lock().unwrap().place(pending).is_some()
    }

    /// Drops some of the approvals that wait for a retry.
    pub fn forget_retries(&self, is_void: impl Fn(&Approver) -> bool) {
        self.desk.lock().unwrap().retries.retain(|(pending, _)| {
            !matches!(pending.decision(), Some(Decision::Approved { by }) if is_void(&by))
        });
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Pending>> {
        self.desk.lock().unwrap().pendings()
    }

    /// In the order in which they deserve attention.
    pub fn list(&self, party: &Party) -> Vec<Arc<Pending>> {
        let mut seen = self.all();
        seen.retain(|pending| pending.live.is_seen_by(party));
        crowd::order(&seen)
    }

    /// A `never` rule refused a call, so it has no request.
    pub fn note_never(&self, live: &Live, case: &Case) {
        let never = Decision::Never { rule: case.question.rule.clone() };
        self.desk.lock().unwrap().setbacks.note(live, None, case, &never);
    }

    pub fn setbacks(&self, party: &Party) -> Vec<Setback> {
        let open = self.list(party);
        self.desk.lock().unwrap().setbacks.latest(party, open.iter().map(Arc::as_ref))
    }

    /// Closes the requests of a session that has ended.
    pub fn end_session(&self, live: &Arc<Live>) {
        for pending in self.all().iter().filter(|pending| Arc::ptr_eq(&pending.live, live)) {
            let is_overdue = pending.waiting() == 0;
            self.decide(pending, if is_overdue { Decision::Expired } else { Decision::Cancelled });
        }
    }

    /// Another user's request is reported as no request at all.
    pub fn find(&self, party: &Party, id: &str) -> Result<Arc<Pending>> {
        const REMEDY: &str = "`vaultsudo pending` lists the open ones.";
        if let Some(pending) = self.list(party).into_iter().find(|pending| pending.id == id) {
            return Ok(pending);
        }
        let desk = self.desk.lock().unwrap();
        match desk.closed.iter().find(|old| old.id == id && party.sees(old.uid, &old.session)) {
            Some(old) => bail!("request {id} {}. {REMEDY}", old.how),
            None => bail!("there is no request {}. {REMEDY}", id.escape_debug()),
        }
    }

    /// The open requests, and all that happens from now on. It ends if the reader falls behind.
    pub fn watch(
        &self,
        party: Party,
        session: Option<String>,
    ) -> (Vec<Arc<Pending>>, mpsc::Receiver<Notice>) {
        let (notices, queue) = mpsc::channel(limits::WATCHER_QUEUE);
        let watcher = Watcher { party, session, notices };
        let mut open = self.list(&watcher.party);
        open.retain(|pending| watcher.follows(pending));
        let watchers = &mut self.desk.lock().unwrap().watchers;
        watchers.retain(|watcher| !watcher.notices.is_closed());
        watchers.push(watcher);
        (open, queue)
    }

    /// Refuses every open request, and each that comes later.
    pub async fn stop(&self) {
        self.desk.lock().unwrap().stopping = true;
        let open = self.all();
        for pending in &open {
            self.decide(pending, stopping());
        }
        for pending in &open {
            pending.closed().await;
        }
    }
}

impl Desk {
    fn knows(&self, id: &str) -> bool {
        self.open.iter().any(|(open, _)| open.id == id)
            || self.closed.iter().any(|old| old.id == id)
    }

    fn pendings(&self) -> Vec<Arc<Pending>> {
        self.open.iter().map(|(pending, _)| pending.clone()).collect()
    }

    fn place(&self, pending: &Arc<Pending>) -> Option<usize> {
        self.open.iter().position(|(open, _)| Arc::ptr_eq(open, pending))
    }

    fn calls_of(&self, live: &Arc<Live>) -> usize {
        let own = self.open.iter().filter(|(open, _)| Arc::ptr_eq(&open.live, live));
        own.map(|(open, _)| open.waiting()).sum()
    }

    fn draft(&self, live: Arc<Live>, case: Case) -> Arc<Pending> {
        Arc::new(Pending::new(id::request(|id| self.knows(id)), live, case))
    }

    fn obstacle(&self, new: &Pending) -> Option<Decision> {
        if !new.live.is_running() {
            return Some(Decision::Cancelled);
        }
        self.stopping.then(stopping)
    }

    fn remember(&mut self, pending: &Pending, decision: &Decision) {
        let how = match decision {
            Decision::Approved { .. } | Decision::Observed => "was already answered",
            Decision::Denied { .. } => "was already denied",
            Decision::Expired => "has expired",
            Decision::Cancelled => "was cancelled",
            Decision::Never { .. } | Decision::Unavailable { .. } => "was refused",
        };
        if self.closed.len() == limits::CLOSED_REQUESTS {
            self.closed.pop_front();
        }
        let session = pending.live.dossier.session.id.clone();
        self.closed.push_back(Closed { id: pending.id.clone(), uid: pending.uid(), session, how });
    }

    fn announce(&mut self, pending: &Pending, notice: &Notice) {
        self.watchers.retain(|watcher| {
            !watcher.follows(pending) || watcher.notices.try_send(notice.clone()).is_ok()
        });
    }
}

impl Watcher {
    fn follows(&self, pending: &Pending) -> bool {
        let its = &pending.live.dossier.session;
        pending.live.is_seen_by(&self.party)
            && self
                .session
                .as_ref()
                .is_none_or(|id| *id == its.id || Some(id) == its.parent.as_ref())
    }
}

fn stopping() -> Decision {
    Decision::Unavailable { cause: "the daemon is stopping".into() }
}

#[cfg(test)]
mod tests;
