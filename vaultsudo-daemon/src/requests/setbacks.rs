//! The latest refusals, for `vaultsudo why`. They outlast their session, but not the daemon.

use std::collections::{HashMap, VecDeque};

use vaultsudo_common::demand::listed;
use vaultsudo_common::request::Decision;
use vaultsudo_common::rule::Citation;
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::why::{Fate, Setback};

use super::{Case, Pending, shorten};
use crate::limits;
use crate::peer::Party;
use crate::sessions::Live;

/// By user, oldest first.
#[derive(Default)]
pub struct Setbacks(HashMap<u32, VecDeque<(BootTime, Setback)>>);

impl Setbacks {
    /// An approval is a setback only if it came after its call had failed.
    pub fn note(&mut self, live: &Live, request: Option<&str>, case: &Case, decision: &Decision) {
        const ASK: &str = "Ask the user how to go on.";
        let (outcome, note, next) = match decision {
            Decision::Observed => return,
            Decision::Approved { .. } => {
                let minutes = limits::RETRY_LIFE.as_secs() / 60;
                let next = format!("Repeat the very same call within {minutes} minutes of this.");
                (Fate::Approved, None, next)
            }
            Decision::Denied { note, .. } => {
                (Fate::Denied, note.as_ref(), format!("Do not try another way. {ASK}"))
            }
            Decision::Expired => {
                (Fate::Expired, None, "Nobody answered. Tell the user, then try again.".into())
            }
            Decision::Cancelled => {
                (Fate::Cancelled, None, "The call stopped waiting. Trying again asks anew.".into())
            }
            Decision::Never { .. } => {
                (Fate::Never, None, format!("No approval can allow this, in any spelling. {ASK}"))
            }
            Decision::Unavailable { cause } => {
                (Fate::Unavailable, Some(cause), "Ask the user to run `vaultsudo doctor`.".into())
            }
        };
        let rule = if let Decision::Never { rule } = decision { rule } else { &case.question.rule };
        let note = note.map(|note| printable(note));
        let new = Setback { note, ..setback(live, request, case, rule, outcome, next) };

        let kept = self.0.entry(live.dossier.session.uid).or_default();
        let of_session = |(_, old): &(_, Setback)| old.session == new.session;
        if kept.iter().filter(|old| of_session(old)).count() == limits::SETBACKS_PER_SESSION {
            kept.remove(kept.iter().position(of_session).expect("they were counted"));
        } else if kept.len() == limits::SETBACKS_PER_USER {
            kept.pop_front();
        }
        kept.push_back((BootTime::now(), new));
    }

    /// With the open requests that the party sees. Newest first.
    pub fn latest<'a>(
        &self,
        party: &Party,
        open: impl Iterator<Item = &'a Pending>,
    ) -> Vec<Setback> {
        let closed = self.0.iter().flat_map(|(uid, kept)| {
            kept.iter().filter(|(_, old)| party.sees(*uid, &old.session)).cloned()
        });
        let open = open.take(limits::SETBACKS_PER_SESSION).map(|it| (it.opened, unanswered(it)));
        let mut all: Vec<_> = closed.chain(open).collect();
        all.sort_by_key(|(when, _)| *when);
        let dated = |(when, setback): (BootTime, _)| Setback {
            seconds_ago: when.elapsed().as_secs(),
            ..setback
        };
        all.into_iter().rev().take(limits::SETBACKS_PER_SESSION).map(dated).collect()
    }
}

fn unanswered(pending: &Pending) -> Setback {
    let Pending { id, case, live, .. } = pending;
    let approve = format!("the user can run `vaultsudo approve {id}` outside the session");
    let (outcome, next) = match pending.waiting() {
        0 => {
            let minutes = pending.expires_in().as_secs().div_ceil(60);
            let next = format!(
                "The request stays open for {minutes} minutes: {approve}. Then repeat the very \
                 same call."
            );
            (Fate::Expired, next)
        }
        _ => (Fate::Held, format!("The call is waiting for an answer: {approve}.")),
    };
    let mut troubles = pending.pushes.all();
    troubles.retain(|push| push.stage.is_trouble());
    let note = (!troubles.is_empty()).then(|| shorten(&listed(&troubles)));
    Setback { note, ..setback(live, Some(id), case, &case.question.rule, outcome, next) }
}

fn setback(
    live: &Live,
    request: Option<&str>,
    case: &Case,
    rule: &Citation,
    outcome: Fate,
    next: String,
) -> Setback {
    let session = &live.dossier.session;
    Setback {
        session: session.id.clone(),
        request: request.map(Into::into),
        target: shorten(&case.question.action.describe(session.home.as_path())),
        rule: rule.clone(),
        outcome,
        note: None,
        next,
        seconds_ago: 0,
    }
}
