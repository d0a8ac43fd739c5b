//! The socket for supervisors and gateways.

use std::convert::Infallible;
use std::sync::Arc;

use subtle::ConstantTimeEq;
use tokio::net::{UnixListener, UnixStream};
use vaultsudo_common::warden::{Errand, Policy, Task};
use vaultsudo_common::{Action, wire};

use crate::daemon::Daemon;
use crate::peer::{Credentials, Peer};
use crate::requests::Case;
use crate::seats::{Seat, Seats};
use crate::sessions::Dossier;
use crate::{door, gate, limits};

pub async fn serve(daemon: &Arc<Daemon>, listener: UnixListener) -> Infallible {
    let seats = Seats::new(limits::ERRANDS_PER_PARTY);
    door::accept_all(listener, |socket| {
        let peer = Credentials::of(&socket).and_then(|peer| Peer::identify(peer, &daemon.cgroups));
        if let Some(seat) = peer.ok().and_then(|peer| seats.take(peer.party)) {
            tokio::spawn(run_errand(daemon.clone(), socket, seat));
        }
    })
    .await
}

/// A peer that breaks the protocol is told nothing, and a warden takes that as a refusal.
async fn run_errand(daemon: Arc<Daemon>, socket: UnixStream, seat: Seat) -> Option<()> {
    // One message of a party at a time is read and paid for. The rest wait in the kernel.
    let turn = seat.turn().await;
    let (errand, _) = door::first_message::<Errand>(&socket, limits::ERRAND_BYTES).await.ok()?;
    let live =
        daemon.sessions.get(&errand.session).filter(|live| entitles(&live.dossier, &errand))?;
    let admit = async |question| {
        let case = Case::new(&live, question);
        live.throttle.admit(case.weight).await;
        case
    };
    match errand.task {
        Task::Ask(question) => {
            let case = admit(question).await;
            drop(turn);
            gate::ask(&daemon, live, case, &socket).await;
            Some(())
        }
        Task::Refused(question) => {
            let case = admit(question).await;
            drop(turn);
            gate::record_never(&daemon, &live, case).await;
            wire::send_async(&socket, &(), &[]).await.ok()
        }
        Task::Follow => {
            drop(turn);
            follow(&daemon, &socket).await
        }
    }
}

/// The gateway reads the network's bytes, so its token is good for connections only.
fn entitles(dossier: &Dossier, errand: &Errand) -> bool {
    let holds = |token: &str| bool::from(token.as_bytes().ct_eq(errand.token.as_bytes()));
    let gateways_business = match &errand.task {
        Task::Ask(question) | Task::Refused(question) => {
            matches!(question.action, Action::Connect { .. })
        }
        Task::Follow => true,
    };
    holds(&dossier.supervisor_token) | (holds(&dossier.gateway_token) & gateways_business)
}

async fn follow(daemon: &Daemon, socket: &UnixStream) -> Option<()> {
    let mut editions = daemon.rulebook.follow();
    loop {
        let rules = editions.borrow_and_update().rules.clone();
        wire::send_async(socket, &Policy { rules }, &[]).await.ok()?;
        tokio::select! {
            changed = editions.changed() => changed.ok()?,
            () = door::hang_up(socket) => return Some(()),
        }
    }
}
