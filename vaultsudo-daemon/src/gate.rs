//! The path of one question: judge it, hold it, answer it, and record what came of the answer.

use std::sync::Arc;

use tokio::sync::MutexGuard;
use vaultsudo_common::demand::are_met;
use vaultsudo_common::grant::Grant;
use vaultsudo_common::lease::Lease;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, Outcome, QUESTION_BYTES};
use vaultsudo_common::{Action, Digest, Verdict, wire};
use vaultsudo_policy::{Policy, scope};

use crate::daemon::Daemon;
use crate::door::Connection;
use crate::grants::uses;
use crate::lsm::tickets;
use crate::requests::{Case, Hold, shorten};
use crate::sentinel::signals;
use crate::sessions::Live;
use crate::{alarm, ciba, limits, prompt};

/// Where a question stands by the rules and grants as they are now. The warden's rules may be older.
pub enum Standing {
    /// Nobody may approve it.
    Barred(Decision),
    Granted(Box<Grant>),
    Open(Arc<Policy>),
}

/// `turn` keeps the session's next message unread until this one is paid for.
pub async fn ask(
    daemon: &Arc<Daemon>,
    live: Arc<Live>,
    mut case: Case,
    warden: &Connection,
    turn: MutexGuard<'_, ()>,
) {
    let (hash, session) = (case.exact, &live.dossier.session);
    let mut found = standing(daemon, &live, &case).await;
    if matches!(found, Standing::Open(_)) {
        signals::asked(daemon, &live, &case);
    }
    // Granted work bounds its own records, and so is not slowed unless each must be written.
    if !matches!(found, Standing::Granted(_)) || uses::must_wait(daemon) {
        daemon.throttles.admit(session.uid, Some(&live), case.weight).await;
        found = standing(daemon, &live, &case).await;
    }
    drop(turn);
    case.policy = policy_hash(daemon, &live);

    let mut until = case.until;
    let (hold, decision) = loop {
        if let Standing::Open(policy) = &found {
            case.demands = policy.demands_on(&case.question);
        }
        let hold = match found {
            Standing::Barred(Decision::Never { rule }) => {
                case.question.rule = rule.clone();
                record_never(daemon, &live, case).await;
                answer(warden, Decision::Never { rule }, hash, None).await;
                return;
            }
            Standing::Granted(grant) => {
                let lease = Some(Lease::of(&grant));
                let is_listed = match uses::admit(daemon, &live, &grant, &case).await {
                    Ok(is_listed) => is_listed,
                    Err(cause) => {
                        found = Standing::Barred(Decision::Unavailable { cause });
                        continue;
                    }
                };
                let answer = answer(warden, Decision::Approved { by: grant.by }, hash, lease);
                let outcome = tickets::during(daemon, &live, Some(&case.question), answer).await;
                if let Some(outcome) = outcome.filter(|_| is_listed) {
                    let (request, hash, summary) = (grant.id, case.hash, shorten(&case.recorded));
                    let finished = Event::Finished { request, hash, summary, outcome };
                    daemon.recorder.queue([live.entry(finished)]);
                }
                return;
            }
            Standing::Barred(decision) => {
                daemon.requests.settle(live.clone(), case.clone(), decision)
            }
            // Observing lets through what the user could do anyway, and lends no rights.
            Standing::Open(_)
                if session.observe
                    && case.demands.is_empty()
                    && !matches!(case.question.action, Action::Elevate { .. }) =>
            {
                daemon.requests.settle(live.clone(), case.clone(), Decision::Observed)
            }
            Standing::Open(policy) => {
                case.offer = scope::offer(&case.question, &policy, session.home.as_path())
                    .filter(|_| !live.sentinel.restraint().suspended);
                case.rule_hash = scope::rule_hash(&case.question, &policy);
                daemon.requests.hold(live.clone(), case.clone(), until)
            }
        };
        let decision = wait(daemon, &hold, warden).await;
        // One that was kept for a retry may be older than a demand.
        let is_stale = hold.until.is_none()
            && matches!(&decision, Decision::Approved { by } if !are_met(&case.demands, by.endorsers()));
        if !matches!(decision, Decision::Approved { .. }) || !is_stale && hold.pending.spend() {
            break (hold, decision);
        }
        // An equal call took the approval. This one asks anew, unless a grant came with it.
        until = hold.until;
        found = standing(daemon, &live, &case).await;
    };
    if matches!(decision, Decision::Denied { .. }) {
        signals::denied(daemon, &live, &hold.pending.case);
    }
    let approved = decision.lets_through().then_some(&case.question);
    let answer = answer(warden, decision, hash, hold.pending.lease());
    if let Some(outcome) = tickets::during(daemon, &live, approved, answer).await {
        let (request, summary) = (hold.pending.id.clone(), case.recorded);
        let finished = Event::Finished { request, hash: case.hash, summary, outcome };
        daemon.recorder.queue([hold.pending.live.entry(finished)]);
    }
}

/// `never` rules come first, so no grant can cover one.
pub async fn standing(daemon: &Daemon, live: &Live, case: &Case) -> Standing {
    let ruled = ruled(daemon, live, case).await;
    let Standing::Open(policy) = &ruled else { return ruled };
    let grant = daemon.grants.covering(live, &case.question, policy);
    grant.map_or(ruled, |grant| Standing::Granted(Box::new(grant)))
}

/// As [`standing`], were there no grant.
pub async fn ruled(daemon: &Daemon, live: &Live, case: &Case) -> Standing {
    let unavailable = |cause| Standing::Barred(Decision::Unavailable { cause });
    if !case.is_whole {
        return unavailable(format!(
            "a request of over {QUESTION_BYTES} bytes is too large to show to anyone"
        ));
    }
    let policy = match live.policy(daemon.rulebook.refresh()).await {
        Ok(policy) => policy,
        Err(error) => return unavailable(format!("cannot apply the policy: {error:#}")),
    };
    let ruling = policy.judge(&case.question.action);
    if ruling.verdict == Verdict::Never {
        return Standing::Barred(Decision::Never { rule: ruling.citation() });
    }
    if let Some(refusal) = live.sentinel.refusal() {
        return Standing::Barred(refusal);
    }
    Standing::Open(policy)
}

pub async fn record_never(daemon: &Daemon, live: &Live, case: Case) {
    daemon.requests.note_never(live, &case);
    let Case { question, hash, recorded: summary, .. } = case.clone();
    let never = Event::Never { hash, summary, question, policy: policy_hash(daemon, live) };
    let record = daemon.recorder.queue([live.entry(never)]);
    signals::never(daemon, live, &case);
    record.settled().await;
}

/// Of all the session's rules, as its `session_started` and `policy_loaded` records have it.
pub fn policy_hash(daemon: &Daemon, live: &Live) -> Digest {
    // A session whose profile is unknown gets no question answered.
    live.edition(&daemon.rulebook.follow().borrow()).map(|all| all.digest).unwrap_or_default()
}

/// Waits until someone has decided, or else says how the call ends without an answer.
async fn wait(daemon: &Arc<Daemon>, hold: &Hold, warden: &Connection) -> Decision {
    let Hold { pending, until } = hold;
    let Some(until) = *until else { return pending.closed().await };
    if pending.waiting() == 1 {
        tokio::spawn(prompt::raise(daemon.clone(), pending.clone()));
        ciba::raise(daemon, pending);
    }
    let silence = tokio::select! {
        decision = pending.closed() => return decision,
        () = warden.hang_up() => Decision::Cancelled,
        rung = alarm::until(until) => match rung {
            Ok(()) => Decision::Expired,
            Err(error) => Decision::Unavailable { cause: format!("cannot set a timer: {error}") },
        },
    };
    match daemon.requests.leave(pending, silence == Decision::Expired) {
        true => silence,
        false => pending.closed().await,
    }
}

/// Returns what became of a call that was let through. A warden that dies leaves that unknown.
async fn answer(
    warden: &Connection,
    decision: Decision,
    hash: Digest,
    lease: Option<Lease>,
) -> Option<Outcome> {
    let goes_ahead = decision.lets_through();
    let expires = BootTime::after(limits::APPROVAL_LIFE);
    let answer = Answer { decision, hash, expires, lease };
    match wire::send_async(warden, &answer, &[]).await {
        _ if !goes_ahead => None,
        Ok(()) => outcome(warden).await,
        Err(_) => Some(Outcome::Unused),
    }
}

async fn outcome(warden: &Connection) -> Option<Outcome> {
    Some(match warden.receive(wire::SMALL).await.ok()?.0 {
        Outcome::Failed { error } => {
            let end = error.floor_char_boundary(limits::NOTE_BYTES);
            Outcome::Failed { error: printable(&error[..end]) }
        }
        outcome => outcome,
    })
}
