//! Open requests. Each is decided once, and an approval counts only when it is on disk.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::{mpsc, watch};
use vaultsudo_common::Digest;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::{Decision, Question, Request, program_name};
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;

use crate::peer::Party;
use crate::recorder::{Receipt, Recorder};
use crate::sessions::Live;
use crate::{id, limits};

/// A warden's question, with what the daemon works out for itself.
pub struct Case {
    pub question: Question,
    pub hash: Digest,
    pub summary: String,
    /// About how many bytes it takes, in memory and in the chain.
    pub weight: usize,
    /// Otherwise `hash` is of more than `question` shows.
    pub is_whole: bool,
}

pub struct Pending {
    pub id: String,
    pub case: Case,
    pub live: Arc<Live>,
    pub expires: BootTime,
    outcome: watch::Sender<Option<Decision>>,
}

#[derive(Clone)]
pub enum Notice {
    Opened(Arc<Pending>),
    Closed { id: String, decision: Decision },
}

#[derive(Clone)]
pub struct Requests {
    recorder: Recorder,
    desk: Arc<Mutex<Desk>>,
}

#[derive(Default)]
struct Desk {
    /// Oldest first, each with the receipt for its question's record.
    open: Vec<(Arc<Pending>, Receipt)>,
    closed: VecDeque<Closed>,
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

impl Case {
    pub fn new(live: &Live, question: Question) -> Self {
        let session = &live.dossier.session;
        let wish = question.action.describe(session.home.as_path());
        let detail = question.detail.as_ref().map(|detail| format!(" ({})", printable(detail)));
        let agent = program_name(&session.command);
        let summary = format!("{agent} wants to {wish}{}", detail.unwrap_or_default());
        let stored = serde_json::to_vec(&question).expect("a question is plain data").len();
        // Three records repeat the summary: asked, decided and finished.
        let weight = stored + 3 * summary.len();
        Self { hash: question.action.hash(), weight, summary, question, is_whole: true }
    }

    pub fn abridged(live: &Live, question: Question, hash: Digest) -> Self {
        let detail = Some("abridged: too large to record in full".into());
        Self { hash, is_whole: false, ..Self::new(live, Question { detail, ..question }) }
    }
}

impl Pending {
    pub fn uid(&self) -> u32 {
        self.live.dossier.session.uid
    }

    pub fn request(&self) -> Request {
        let Question { action, rule, processes, diff, .. } = self.case.question.clone();
        Request {
            id: self.id.clone(),
            summary: self.case.summary.clone(),
            hash: self.case.hash,
            kind: action.kind(),
            allows: format!(
                "Approving lets this one call {}.",
                action.describe(self.live.dossier.session.home.as_path())
            ),
            offer: None,
            waiting: 1,
            session: self.live.dossier.session.id.clone(),
            uid: self.uid(),
            action,
            rule,
            processes,
            diff,
            expires_in_ms: self.expires.remaining().as_millis() as u64,
        }
    }

    /// Fits text about this request into a dialog, and says so where it had to be cut.
    pub fn abridge(&self, text: &str) -> String {
        match text.split_at(text.floor_char_boundary(limits::DIALOG_BYTES)) {
            (all, "") => all.into(),
            (start, _) => format!("[cut short: see `vaultsudo show {}`] {start}…", self.id),
        }
    }

    /// The decision that stands, once it has been recorded.
    pub async fn closed(&self) -> Decision {
        let mut outcome = self.outcome.subscribe();
        let outcome = outcome.wait_for(Option::is_some).await.expect("`self` holds the sender");
        outcome.clone().expect("waited for")
    }

    fn asked(&self) -> Entry {
        let (request, Case { question, hash, summary, .. }) = (self.id.clone(), &self.case);
        let (hash, summary, question) =
            (*hash, summary.clone(), Question { diff: None, ..question.clone() });
        self.live.entry(Event::Asked { request, hash, summary, question })
    }

    fn decided(&self, decision: Decision) -> Entry {
        let (request, summary) = (self.id.clone(), self.case.summary.clone());
        self.live.entry(Event::Decided { request, hash: self.case.hash, summary, decision })
    }
}

impl Requests {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, desk: Arc::default() }
    }

    /// A request that there is no room for is recorded too, and is decided at once.
    pub fn open(&self, live: Arc<Live>, case: Case) -> Arc<Pending> {
        let mut desk = self.desk.lock().unwrap();
        let pending = Arc::new(Pending {
            id: id::request(|id| desk.knows(id)),
            expires: BootTime::after(Duration::from_millis(live.dossier.session.timeout_ms)),
            outcome: watch::Sender::new(None),
            case,
            live,
        });
        let asked = self.recorder.queue([pending.asked()]);
        match desk.obstacle(&pending) {
            Some(decision) => self.conclude(pending.clone(), asked, decision, false),
            None => {
                desk.open.push((pending.clone(), asked));
                desk.announce(&pending, &Notice::Opened(pending.clone()));
            }
        }
        pending
    }

    /// Returns whether this was the first decision. Any later one changes nothing.
    pub fn decide(&self, pending: &Arc<Pending>, decision: Decision) -> bool {
        let mut desk = self.desk.lock().unwrap();
        let Some(place) = desk.open.iter().position(|(open, _)| Arc::ptr_eq(open, pending)) else {
            return false;
        };
        let (pending, asked) = desk.open.remove(place);
        let decision = match decision {
            Decision::Approved { .. } if pending.expires.has_passed() => Decision::Expired,
            decision => decision,
        };
        desk.remember(&pending, &decision);
        self.conclude(pending, asked, decision, true);
        true
    }

    fn conclude(&self, pending: Arc<Pending>, asked: Receipt, decision: Decision, announce: bool) {
        // A refusal takes its place in the chain now, ahead of the end of its session.
        let refusal = (!matches!(decision, Decision::Approved { .. }))
            .then(|| self.recorder.queue([pending.decided(decision.clone())]));
        let requests = self.clone();
        tokio::spawn(async move {
            let decision = match refusal {
                Some(record) => {
                    record.settled().await;
                    decision
                }
                None => requests.record_approval(&pending, asked, decision).await,
            };
            pending.outcome.send_replace(Some(decision.clone()));
            if announce {
                let notice = Notice::Closed { id: pending.id.clone(), decision };
                requests.desk.lock().unwrap().announce(&pending, &notice);
            }
        });
    }

    async fn record_approval(&self, pending: &Pending, asked: Receipt, yes: Decision) -> Decision {
        // The disk may have been full when the question came, and an approval needs it on record.
        let question = asked.durable().await.is_err().then(|| pending.asked());
        let entries = question.into_iter().chain([pending.decided(yes.clone())]);
        match self.recorder.queue(entries).durable().await {
            Ok(()) => yes,
            Err(cause) => {
                let cause = format!("the approval could not be recorded: {cause}");
                let refusal = Decision::Unavailable { cause };
                self.recorder.queue([pending.decided(refusal.clone())]);
                refusal
            }
        }
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Pending>> {
        self.desk.lock().unwrap().open.iter().map(|(pending, _)| pending.clone()).collect()
    }

    pub fn list(&self, party: &Party) -> Vec<Arc<Pending>> {
        self.all().into_iter().filter(|pending| pending.live.is_seen_by(party)).collect()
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
        let open = self.all().into_iter().filter(|pending| watcher.follows(pending)).collect();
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

    fn obstacle(&self, new: &Pending) -> Option<Decision> {
        let of_user =
            || self.open.iter().map(|(open, _)| open).filter(|open| open.uid() == new.uid());
        let of_session = || of_user().filter(|open| Arc::ptr_eq(&open.live, &new.live));
        let bytes = new.case.weight + of_session().map(|open| open.case.weight).sum::<usize>();
        let bounds = [
            (bytes, limits::REQUEST_BYTES_PER_SESSION, "bytes of open requests for a session"),
            (of_session().count() + 1, limits::REQUESTS_PER_SESSION, "open requests for a session"),
            (of_user().count() + 1, limits::REQUESTS_PER_USER, "open requests for a user"),
            (self.open.len() + 1, limits::REQUESTS, "open requests"),
        ];
        if !new.live.is_running() {
            return Some(Decision::Cancelled);
        }
        if self.stopping {
            return Some(stopping());
        }
        let (_, limit, what) = bounds.into_iter().find(|(wanted, limit, _)| wanted > limit)?;
        Some(Decision::Unavailable { cause: format!("that is over the limit of {limit} {what}") })
    }

    fn remember(&mut self, pending: &Pending, decision: &Decision) {
        let how = match decision {
            Decision::Approved { .. } => "was already answered",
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
        pending.live.is_seen_by(&self.party)
            && self.session.as_ref().is_none_or(|id| *id == pending.live.dossier.session.id)
    }
}

fn stopping() -> Decision {
    Decision::Unavailable { cause: "the daemon is stopping".into() }
}

#[cfg(test)]
mod tests;
