//! One request, and the calls that are held on it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use vaultsudo_common::action::Rider;
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::grant::{Grant, Reach, Scope};

use vaultsudo_common::lease::Lease;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::{Decision, Proof, Question, Request, program_name};
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::{Action, Digest};
use vaultsudo_redact::conceal;

use crate::approvers::Quorum;
use crate::ciba::Pushes;
use crate::sessions::Live;
use crate::{limits, secrets, throttle};

/// A warden's question, with what the daemon works out for itself.
#[derive(Clone)]
pub struct Case {
    pub question: Question,
    /// Of the action as it is recorded, whose commitments bind it to the real one.
    pub hash: Digest,
    /// Of the action as its warden has it. A reader could test guesses at a secret against this.
    pub exact: Digest,
    /// For the approver.
    pub summary: String,
    /// The same, redacted.
    pub recorded: String,
    /// The hash of the rules in force when it came.
    pub policy: Digest,
    /// About how many bytes it takes in memory.
    pub size: usize,
    /// About how many its records take in the chain.
    pub weight: usize,
    /// Otherwise `exact` is of more than `question` shows.
    pub is_whole: bool,
    /// Whether a warden saw its processes. Otherwise they are the agent's word.
    pub is_witnessed: bool,
    /// What a grant would cover.
    pub offer: Option<Scope>,
    /// What a grant would be bound to.
    pub rule_hash: Option<Digest>,
    /// When its hold runs out, if that is before the session's timeout.
    pub until: Option<BootTime>,
    /// When it came. [`Pending::quorum`] has them as they are now.
    pub demands: Vec<Demanded>,
}

pub struct Pending {
    pub id: String,
    pub case: Case,
    pub live: Arc<Live>,
    pub(super) opened: BootTime,
    pub(super) calls: watch::Sender<Calls>,
    pub(super) outcome: watch::Sender<Option<Decision>>,
    is_spent: AtomicBool,
    /// With the grant's id.
    lease: OnceLock<(String, Lease)>,
    /// The hash of the rules that it was last judged by.
    pub policy: Mutex<Digest>,
    pub quorum: Quorum,
    pub pushes: Pushes,
}

#[derive(Clone, Copy)]
pub(super) struct Calls {
    pub waiting: usize,
    /// When the latest call's hold runs out.
    pub held_until: BootTime,
    /// The last moment for an answer. Each call that joins puts it off.
    pub closes: BootTime,
    /// Whether some call's hold has run out, so that the agent was told that it can try again.
    pub is_overdue: bool,
}

impl Case {
    pub fn new(live: &Live, question: Question) -> Self {
        let session = &live.dossier.session;
        let mut redacted = question.action.clone();
        secrets::redactor(&session.id).action(&mut redacted);
        let detail = question.detail.as_ref().map(|detail| format!(" ({})", printable(detail)));
        let agent = if live.is_visit() {
            "a program outside any session".into()
        } else {
            program_name(&session.command)
        };
        let detail = detail.unwrap_or_default();
        let summary = |action: &Action| {
            format!("{agent} wants to {}{detail}", action.describe(session.home.as_path()))
        };
        let recorded = conceal(&summary(&redacted));
        let plain = serde_json::to_vec(&question).expect("a question is plain data").len();
        let hash = redacted.hash();
        let first = Event::Never {
            hash,
            summary: String::new(),
            question: question.clone(),
            policy: Digest::default(),
        };
        // Three records repeat the summary: asked, decided and finished.
        let weight = throttle::weight(first) + 3 * throttle::stored_bytes(&recorded);
        Self {
            hash,
            size: plain + 3 * recorded.len(),
            exact: question.action.hash(),
            weight,
            summary: summary(&question.action),
            recorded,
            policy: Digest::default(),
            question,
            is_whole: true,
            is_witnessed: false,
            offer: None,
            rule_hash: None,
            until: None,
            demands: Vec::new(),
        }
    }

    pub fn abridged(live: &Live, question: Question, exact: Digest) -> Self {
        let detail = Some("abridged: too large to record in full".into());
        Self { exact, is_whole: false, ..Self::new(live, Question { detail, ..question }) }
    }
}

impl Pending {
    /// It starts with no call on it.
    pub(super) fn new(id: String, live: Arc<Live>, case: Case) -> Self {
        let opened = BootTime::now();
        let calls = watch::Sender::new(Calls {
            waiting: 0,
            held_until: opened,
            closes: opened,
            is_overdue: false,
        });
        Self {
            id,
            policy: Mutex::new(case.policy),
            quorum: Quorum::of(case.demands.clone()),
            pushes: Pushes::default(),
            case,
            live,
            opened,
            calls,
            outcome: watch::Sender::new(None),
            is_spent: AtomicBool::new(false),
            lease: OnceLock::new(),
        }
    }

    pub fn uid(&self) -> u32 {
        self.live.dossier.session.uid
    }

    pub fn needs_administrator(&self) -> bool {
        crate::elevation::needs_administrator(&self.live, &self.case.question.action)
    }

    /// What polkit's yes to this request proves.
    pub fn polkit_proof(&self) -> Proof {
        if self.needs_administrator() { Proof::Administrator } else { Proof::Polkit }
    }

    /// Ties the approval to a grant that is in force now.
    pub(super) fn rest_on(&self, grant: &Grant) {
        self.lease.get_or_init(|| (grant.id.clone(), Lease::of(grant)));
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease.get().map(|(_, lease)| *lease)
    }

    pub fn waiting(&self) -> usize {
        self.calls.borrow().waiting
    }

    pub(super) fn closes(&self) -> BootTime {
        self.calls.borrow().closes
    }

    /// Holds one more call on it.
    pub(super) fn board(&self, until: BootTime) {
        self.calls.send_modify(|calls| {
            calls.waiting += 1;
            (calls.held_until, calls.closes) = (until, until.plus(limits::LATE_APPROVAL));
        });
    }

    /// Takes the approval for one call. False if another has it: calls can join after the approver
    /// has read the request, so their number must not decide how often the action happens.
    pub fn spend(&self) -> bool {
        self.is_connection() || !self.is_spent.swap(true, Ordering::Relaxed)
    }

    /// Programs open many equal connections at once, and one can carry as much as all of them.
    pub fn is_connection(&self) -> bool {
        matches!(
            self.case.question.action,
            Action::Connect { .. }
                | Action::ConnectHost { .. }
                | Action::ConnectUnix { .. }
                | Action::ConnectAbstract { .. }
        )
    }

    pub fn expires_in(&self) -> Duration {
        let Calls { waiting, held_until, .. } = *self.calls.borrow();
        if waiting > 0 { held_until } else { self.closes() }.remaining()
    }

    /// Whether that is the same question from the same session.
    pub(super) fn equals(&self, live: &Arc<Live>, case: &Case) -> bool {
        Arc::ptr_eq(&self.live, live)
            && self.case.exact == case.exact
            && self.case.question.rule == case.question.rule
            && self.case.is_whole == case.is_whole
    }

    pub fn request(&self) -> Request {
        let Question { action, rule, processes, diff, .. } = self.case.question.clone();
        Request {
            id: self.id.clone(),
            summary: self.case.summary.clone(),
            hash: self.case.hash,
            kind: action.kind(),
            session: self.live.dossier.session.id.clone(),
            uid: self.uid(),
            action,
            rule,
            processes,
            diff,
            allows: self.allows(Reach::Once),
            offer: self.offer().map(|scope| format!("A grant lets it {scope}.")),
            waiting: self.waiting(),
            expires_in_ms: self.expires_in().as_millis() as u64,
            demands: self.quorum.demands(),
            signed: self.quorum.signed(),
            pushes: self.pushes.all(),
        }
    }

    /// The scope on offer, in words.
    pub fn offer(&self) -> Option<String> {
        Some(self.case.offer.as_ref()?.describe(self.live.dossier.session.home.as_path()))
    }

    /// What an approval of that reach allows, as a sentence.
    pub fn allows(&self, reach: Reach) -> String {
        if let Some(scope) = self.offer().filter(|_| reach != Reach::Once) {
            return format!("Approving lets it {scope}, {reach}.");
        }
        let effect = match &self.case.question.action {
            Action::Write { .. } => "write whatever it likes to this file while it keeps it open",
            Action::MakeRepository { .. } => {
                "have git heed exactly these hooks and this configuration"
            }
            Action::Replace { .. } => "put exactly this version of the file in place",
            Action::DeleteTree { .. } => "delete this folder and all that is in it",
            Action::Browse { .. } => "open this one page in your browser",
            Action::Run { rider: Some(Rider::Engine), .. } => {
                "start this command and use the engine, which runs anything outside the session"
            }
            Action::Run { rider: Some(Rider::Configuration(_)), .. } => {
                "start this command, and the session plan this same configuration again"
            }
            Action::ConnectUnix { .. } if self.case.question.rule.is_on_engines() => {
                "connect, and its process and that one's children connect again for 10 minutes"
            }
            Action::Elevate { command } if matches!(command.rights, Rights::User { .. }) => {
                "run exactly this command, which cannot be undone. The session gains nothing"
            }
            Action::Elevate { .. } => "run exactly this command, and the session gains nothing",
            Action::Run { .. } => "start this command",
            Action::Http { request } if request.opens_stream() => {
                "open this stream and send anything over it"
            }
            Action::Http { request } if request.content.is_none() => {
                "send the rest of this upload, unseen"
            }
            Action::Http { .. } => "send this one request, with exactly this body",
            Action::Sql { .. } => "run this one statement, with exactly these values",
            Action::Tool { .. } => "run this tool once, with exactly these arguments",
            Action::Tools { .. } => "rely on exactly these definitions until the session ends",
            Action::Listen { .. } => "open this port to other machines until the session ends",
            Action::UseKey { content: Some(_), .. } => "make this one signature",
            Action::UseKey { .. } => "log in once, for as long as that connection lasts",
            Action::Push { .. } => "move these refs to exactly these commits",
            _ if self.is_connection() => "make one connection and send anything over it",
            _ => "make this one change",
        };
        match self.waiting() {
            0 => format!(
                "The call has already failed. Approving lets one identical retry within {} \
                 minutes {effect}.",
                limits::RETRY_LIFE.as_secs() / 60
            ),
            1 => format!("Approving once lets this call {effect}."),
            calls if self.is_connection() => {
                format!("Approving once lets each of {calls} identical calls {effect}.")
            }
            calls => format!(
                "Approving once lets one of {calls} identical calls {effect}. The rest ask again."
            ),
        }
    }

    /// Fits text about this request into a dialog, and says so where it had to be cut.
    pub fn abridge(&self, text: &str) -> String {
        match text.len() <= limits::DIALOG_BYTES {
            true => text.into(),
            false => format!("[cut short: see `vaultsudo show {}`] {}", self.id, shorten(text)),
        }
    }

    /// The decision that stands, once it has been recorded.
    pub async fn closed(&self) -> Decision {
        let mut outcome = self.outcome.subscribe();
        let outcome = outcome.wait_for(Option::is_some).await.expect("`self` holds the sender");
        outcome.clone().expect("waited for")
    }

    /// As [`Self::closed`], without waiting.
    pub fn decision(&self) -> Option<Decision> {
        self.outcome.borrow().clone()
    }

    /// Completes when no call is held on it any more.
    pub async fn deserted(&self) {
        let _ = self.calls.subscribe().wait_for(|calls| calls.waiting == 0).await;
    }

    pub(super) fn asked(&self) -> Entry {
        let Case { question, hash, recorded: summary, policy, .. } = self.case.clone();
        self.live.entry(Event::Asked { request: self.id.clone(), hash, summary, question, policy })
    }

    pub(super) fn hold_expired(&self) -> Entry {
        let (request, summary) = (self.id.clone(), shorten(&self.case.recorded));
        self.live.entry(Event::HoldExpired { request, hash: self.case.hash, summary })
    }

    pub(super) fn decided(&self, decision: Decision) -> Entry {
        let rule =
            if let Decision::Never { rule } = &decision { rule } else { &self.case.question.rule };
        self.live.entry(Event::Decided {
            request: self.id.clone(),
            hash: self.case.hash,
            summary: self.case.recorded.clone(),
            rule: rule.name.clone(),
            policy: *self.policy.lock().unwrap(),
            grant: self.lease.get().map(|(grant, _)| grant.clone()),
            decision,
        })
    }
}

pub fn shorten(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(limits::DIALOG_BYTES)) {
        (all, "") => all.into(),
        (start, _) => format!("{start}…"),
    }
}
