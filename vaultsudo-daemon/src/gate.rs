//! The path of one question: judge it, hold it, answer it, and record what came of the answer.

use std::sync::Arc;

use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, Outcome, QUESTION_BYTES};
use vaultsudo_common::{Action, Verdict, wire};

use crate::daemon::Daemon;
use crate::door::Connection;
use crate::requests::{Case, Pending};
use crate::sessions::Live;
use crate::{alarm, limits, prompt};

pub async fn ask(daemon: &Arc<Daemon>, live: Arc<Live>, mut case: Case, warden: &Connection) {
    let hash = case.hash;
    let answer =
        |decision| Answer { decision, hash, expires: BootTime::after(limits::APPROVAL_LIFE) };

    let objection = match case.is_whole {
        true => objection(daemon, &live, &case.question.action).await,
        false => Some(Decision::Unavailable {
            cause: format!(
                "a request of over {QUESTION_BYTES} bytes is too large to show to anyone"
            ),
        }),
    };
    if let Some(Decision::Never { rule }) = objection {
        case.question.rule = rule.clone();
        record_never(daemon, &live, case).await;
        let _ = wire::send_async(warden, &answer(Decision::Never { rule }), &[]).await;
        return;
    }
    let pending = daemon.requests.open(live, case);
    let silence = match objection {
        Some(decision) => decision,
        None => {
            tokio::spawn(prompt::raise(daemon.clone(), pending.clone()));
            hold(&pending, warden).await
        }
    };
    daemon.requests.decide(&pending, silence);

    let decision = pending.closed().await;
    let approved = matches!(decision, Decision::Approved { .. });
    let delivered = wire::send_async(warden, &answer(decision), &[]).await.is_ok();
    if approved {
        // A warden that dies now leaves the outcome unknown, and the chain claims none.
        let outcome = if delivered { outcome(warden).await } else { Some(Outcome::Unused) };
        if let Some(outcome) = outcome {
            let (request, summary) = (pending.id.clone(), pending.case.summary.clone());
            let finished = Event::Finished { request, hash, summary, outcome };
            daemon.recorder.queue([pending.live.entry(finished)]);
        }
    }
}

/// Why nobody may approve this, by the rules as they are now. The warden's may be older.
pub async fn objection(daemon: &Daemon, live: &Live, action: &Action) -> Option<Decision> {
    match live.policy(daemon.rulebook.refresh()).await {
        Ok(policy) => {
            let ruling = policy.judge(action);
            (ruling.verdict == Verdict::Never).then(|| Decision::Never { rule: ruling.citation() })
        }
        Err(error) => {
            Some(Decision::Unavailable { cause: format!("cannot apply the policy: {error:#}") })
        }
    }
}

pub async fn record_never(daemon: &Daemon, live: &Live, case: Case) {
    let Case { question, hash, summary, .. } = case;
    daemon.recorder.queue([live.entry(Event::Never { hash, summary, question })]).settled().await;
}

/// Waits until someone has decided, or else says how the request ends without an answer.
async fn hold(pending: &Pending, warden: &Connection) -> Decision {
    tokio::select! {
        decision = pending.closed() => decision,
        () = warden.hang_up() => Decision::Cancelled,
        rung = alarm::until(pending.expires) => match rung {
            Ok(()) => Decision::Expired,
            Err(error) => Decision::Unavailable { cause: format!("cannot set a timer: {error}") },
        },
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
