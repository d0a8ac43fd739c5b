//! The socket for supervisors and gateways.

use std::convert::Infallible;
use std::sync::Arc;

use subtle::ConstantTimeEq;
use tokio::net::UnixListener;
use vaultsudo_common::warden::{Errand, News, Task};
use vaultsudo_common::{Action, Digest, wire};
use vaultsudo_policy::sentinel::restrict;

use crate::daemon::Daemon;
use crate::door::Connection;
use crate::peer::{Peer, Side};
use crate::requests::Case;
use crate::rulebook::Edition;
use crate::seats::{Seat, Seats};
use crate::sessions::{Dossier, Live};
use crate::tools::{self, Asker};
use crate::{door, gate, limits, sentinel};

pub async fn serve(daemon: &Arc<Daemon>, listener: UnixListener) -> Infallible {
    let parties = Seats::new(limits::ERRANDS_PER_PARTY);
    let sides = Seats::new(limits::scaled(limits::ERRANDS_PER_SIDE));
    let grants = daemon.grants.clone();
    tokio::spawn(async move { grants.watch_files().await });
    door::accept_all(daemon, listener, |socket, peer| {
        let Ok(Peer { party, .. }) = peer else { return };
        // A gateway counts against its session's user, since all gateways run as one.
        let live = daemon.sessions.of(&party);
        let uid = live.map_or(party.uid, |live| live.dossier.session.uid);
        if let Some(seats) = sides.take(Side { uid, ..party.side() }).zip(parties.take(party)) {
            tokio::spawn(run_errand(daemon.clone(), socket, seats));
        }
    })
    .await
}

/// A peer that breaks the protocol is told nothing, and a warden takes that as a refusal.
async fn run_errand(daemon: Arc<Daemon>, socket: Connection, seats: (Seat, Seat)) -> Option<()> {
    let (_side, party) = seats;
    // One message of a party at a time is read and paid for. The rest wait in the kernel.
    let turn = party.turn().await;
    let (errand, _) = socket.first_message::<Errand>(limits::ERRAND_BYTES).await.ok()?;
    let live =
        daemon.sessions.get(&errand.session).filter(|live| entitles(&live.dossier, &errand))?;
    let (case, asks) = match errand.task {
        Task::Ask(question) => (Case::new(&live, question), true),
        Task::Refused(question) => (Case::new(&live, question), false),
        Task::Abridged { question, hash, asks } => (Case::abridged(&live, question, hash), asks),
        Task::WhoListens { inode } => {
            let found = tokio::task::spawn_blocking(move || crate::listeners::describe(inode));
            return wire::send_async(&socket, &found.await.ok()?, &[]).await.ok();
        }
        Task::Report(activity) => {
            drop(turn);
            crate::activity::record(&daemon, &live, activity).await?;
            return wire::send_async(&socket, &(), &[]).await.ok();
        }
        Task::Tool { order, processes } => {
            drop(turn);
            daemon.rulebook.refresh();
            let (daemon, live, socket, seat) = (&daemon, &live, &socket, &party);
            let asker =
                Asker { daemon, live, socket, seat, processes: &processes, is_warden: true };
            return tools::obey(&asker, order).await.ok();
        }
        Task::Exited(exit) => {
            crate::elevation::exited(&daemon, &live, exit);
            return wire::send_async(&socket, &(), &[]).await.ok();
        }
        Task::Follow => {
            drop(turn);
            return follow(&daemon, &live, &socket, errand.policy).await;
        }
    };
    let case = Case { is_witnessed: true, ..case };
    if asks {
        gate::ask(&daemon, live, case, &socket, turn).await;
        return Some(());
    }
    daemon.throttles.admit(live.dossier.session.uid, Some(&live), case.weight).await;
    drop(turn);
    gate::record_never(&daemon, &live, case).await;
    wire::send_async(&socket, &(), &[]).await.ok()
}

/// The gateway reads the network's bytes, so its token is good for connections only.
fn entitles(dossier: &Dossier, errand: &Errand) -> bool {
    let holds = |token: &str| bool::from(token.as_bytes().ct_eq(errand.token.as_bytes()));
    let gateways_business = match &errand.task {
        Task::Ask(question) | Task::Refused(question) | Task::Abridged { question, .. } => {
            matches!(
                question.action,
                Action::Connect { .. }
                    | Action::ConnectHost { .. }
                    | Action::Http { .. }
                    | Action::Sql { .. }
                    | Action::Listen { .. }
                    | Action::Push { .. }
            )
        }
        Task::Report(_) | Task::Exited(_) => false,
        Task::Follow | Task::Tool { .. } | Task::WhoListens { .. } => true,
    };
    holds(&dossier.supervisor_token) | (holds(&dossier.gateway_token) & gateways_business)
}

/// `has` is the hash of the rules that the warden has.
async fn follow(
    daemon: &Daemon,
    live: &Live,
    socket: &Connection,
    has: Option<Digest>,
) -> Option<()> {
    let mut editions = daemon.rulebook.follow();
    let mut layers = live.current.layers.subscribe();
    let mut grants = daemon.grants.follow();
    let mut restraint = live.sentinel.restraint.subscribe();
    let is_current = has == Some(live.edition(&editions.borrow()).ok()?.digest);
    if !is_current || live.sentinel.restraint().restricted {
        editions.mark_changed();
    }
    grants.mark_changed();
    let rules = |base: &Edition| {
        let rules = live.edition(base).ok()?.rules.clone();
        Some(News::Rules(match live.sentinel.restraint().restricted {
            true => restrict(rules, &sentinel::settings(daemon, live)),
            false => rules,
        }))
    };
    loop {
        let news = tokio::select! {
            changed = editions.changed() => changed.ok().and(rules(&editions.borrow()))?,
            changed = layers.changed() => changed.ok().and(rules(&editions.borrow()))?,
            _ = grants.changed() => News::Grants(daemon.grants.roll(live)),
            _ = restraint.changed() => {
                editions.mark_changed();
                grants.mark_changed();
                continue;
            }
            () = socket.hang_up() => return Some(()),
        };
        // The kernel must allow what the supervisor is about to.
        crate::lsm::refresh(daemon, live).await;
        wire::send_async(socket, &news, &[]).await.ok()?;
    }
}
