//! `sudo` and the credential tools: find what the command is, ask, and start it in a sibling session.

mod account;
mod examine;
mod files;
pub mod held;
mod sibling;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use vaultsudo_common::client::Reply;
use vaultsudo_common::elevation::{Exit, Rights, Wish};
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::warden::Outcome;
use vaultsudo_common::{Action, Verdict, wire};

pub use self::sibling::{Heritage, Sibling};
use crate::daemon::{Daemon, Guest};
use crate::deputy;
use crate::door::Connection;
use crate::gate::{self, Standing};
use crate::requests::Case;
use crate::sessions::Live;

pub async fn elevate(
    daemon: &Arc<Daemon>,
    guest: &Guest,
    asker: &Connection,
    wish: Wish,
) -> Result<()> {
    let live = daemon.sessions.own(&guest.peer.party);
    let live = live.filter(|live| live.dossier.session.parent.is_none()).context(
        "only a session's own commands can be elevated, and an elevated one cannot ask for more",
    )?;
    let turn = guest.seat.turn().await;
    let policy = live.policy(daemon.rulebook.refresh()).await?;
    let found = examine::examine(&live, &policy, &wish).await?;
    let action = Action::Elevate { command: Box::new(found.command.clone()) };
    let ruling = policy.judge(&action);

    let start = || sibling::start(daemon, &live, &policy, &wish, &found);
    let is_free = ruling.verdict == Verdict::Allow && live.sentinel.refusal().is_none();
    let (session, control) = if is_free {
        drop(turn);
        start().await?
    } else {
        let case = Case::new(
            &live,
            Question {
                detail: found.warning.clone(),
                diff: found.shown.clone(),
                ..Question::new(action.clone(), ruling.citation(), wish.processes.clone())
            },
        );
        ensure!(
            wish.may_ask
                || !matches!(gate::standing(daemon, &live, &case).await, Standing::Open(_)),
            "an approval is required, and no grant covers this command. Run it without -n to ask."
        );
        let needs_administrator = needs_administrator(&live, &action);
        let act = |decision| async move {
            let started = match decision {
                Decision::Approved { by } if by.is_administrator() || !needs_administrator => {
                    start().await
                }
                _ => Err(anyhow!("nobody who may lend these rights has approved")),
            };
            let outcome = match &started {
                Ok((session, _)) => Outcome::Started { session: session.id.clone() },
                Err(error) if error.is::<sibling::Changed>() => Outcome::Changed,
                Err(error) => Outcome::Failed { error: format!("{error:#}") },
            };
            (outcome, started)
        };
        deputy::ask(daemon, &live, case, asker, turn, act).await?
    };
    Ok(wire::send_async(asker, &Reply::Launched(session), &[control.as_fd()]).await?)
}

/// Whether approving this lends another user's rights, or adds to what a command does with them.
pub fn needs_administrator(live: &Live, action: &Action) -> bool {
    let asked = if let Action::Elevate { command } = action { Some(&command.rights) } else { None };
    asked.into_iter().chain(&live.dossier.session.rights).any(Rights::are_anothers)
}

/// The sibling's client hears of the end only after this, and finds its files free again.
pub fn exited(daemon: &Daemon, live: &Live, exit: Exit) {
    if live.dossier.sibling.is_some() && !live.has_exited.swap(true, Ordering::Relaxed) {
        daemon.recorder.queue([live.entry(Event::Exited { exit })]);
        held::release(daemon, live);
    }
}

/// A sibling ends with its parent, whoever holds its channel by then.
pub fn end_siblings(daemon: &Daemon, parent: &Live) {
    daemon.sessions.children(parent).for_each(|sibling| sibling.end(None));
}
