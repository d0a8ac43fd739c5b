//! The dialog that appears by itself, in the login session of `vaultsudo-run`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep_until};
use vaultsudo_common::Action;
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::{Approver, Channel, Decision};

use crate::daemon::Daemon;
use crate::polkit::{self, Response};
use crate::requests::Pending;
use crate::seats::Seat;
use crate::{authority, bus, limits};

/// A pause in a session's dialogs. An agent can take one down while its user types, and the next
/// must not be there to catch the password.
#[derive(Default)]
pub struct Lull {
    length: Duration,
    until: Option<Instant>,
}

impl Lull {
    fn begin(&mut self) {
        self.length = (2 * self.length).clamp(*limits::LULL.start(), *limits::LULL.end());
        self.until = Some(Instant::now() + self.length);
    }
}

pub async fn raise(daemon: Arc<Daemon>, pending: Arc<Pending>) {
    // polkit authorises root without asking, which would approve all that a root session wants.
    if pending.uid() == 0
        || pending.live.dossier.drill
        || !pending.quorum.demands().is_empty()
        || !polkit::fits_a_dialog(&pending, reach(&pending))
    {
        return;
    }
    // One dialog at a time for each user, since failed ones count towards locking the account.
    let Some(seat) = daemon.dialogs.take(pending.uid()) else { return };
    // A session's requests first queue among themselves, so its flood delays another's by one.
    let turns = async {
        (pending.live.dialog.lock().await, turn_after_lull(&seat, &pending.live.lull).await)
    };
    let _turns = tokio::select! {
        biased;
        _ = pending.closed() => return,
        () = pending.deserted() => return,
        turns = turns => turns,
    };
    if let Err(error) = show(&daemon, &pending).await {
        let id = &pending.id;
        daemon.journal.warn(format!("the dialog for request {id} came to nothing: {error:#}"));
    }
}

/// A dialog has no choice to offer, and programs seldom connect only once. What they send over a
/// connection is approved once, like any other change.
fn reach(pending: &Pending) -> Reach {
    let is_listener = matches!(pending.case.question.action, Action::Listen { .. });
    match pending.case.offer {
        Some(_) if pending.is_connection() || is_listener => Reach::Session,
        _ => Reach::Once,
    }
}

/// Other sessions' dialogs go ahead during a lull.
async fn turn_after_lull<'a>(seat: &'a Seat, lull: &Mutex<Lull>) -> MutexGuard<'a, ()> {
    loop {
        let turn = seat.turn().await;
        let until = lull.lock().unwrap().until.filter(|until| *until > Instant::now());
        let Some(until) = until else { return turn };
        drop(turn);
        sleep_until(until).await;
    }
}

async fn show(daemon: &Arc<Daemon>, pending: &Arc<Pending>) -> Result<()> {
    let Some(polkit) = bus::polkit(daemon).await? else { return Ok(()) };
    let by = Approver { uid: pending.uid(), via: Channel::Prompt, proof: pending.polkit_proof() };
    let (client, reach) = (pending.live.client(), reach(pending));
    // A dialog that no call waits on would keep those of held calls from showing.
    let response = polkit.ask(by.uid, client, pending, reach, pending.deserted()).await?;
    if matches!(response, Response::Authorised | Response::Refused) {
        *pending.live.lull.lock().unwrap() = Lull::default();
    }
    match response {
        Response::Authorised => authority::grant(daemon, pending, by, reach).await?,
        Response::Refused => {
            daemon.requests.decide(pending, Decision::Denied { by, note: None });
        }
        // The agent knows when a request expires, so that serves it as well as cancelling.
        Response::Withdrawn => {
            let is_answered = matches!(
                pending.decision(),
                Some(Decision::Approved { .. } | Decision::Denied { .. })
            );
            if !is_answered {
                pending.live.lull.lock().unwrap().begin();
            }
        }
        Response::NoAgent => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seats::Seats;

    #[tokio::test(start_paused = true)]
    async fn each_lull_is_longer_and_holds_up_no_other_session() {
        let seats = Seats::new(2);
        let [seat, neighbour] = [(); 2].map(|()| seats.take(1000).unwrap());
        let lull = Mutex::<Lull>::default();
        for seconds in [3, 6, 12, 24, 48, 48] {
            let start = Instant::now();
            let wait = async |seat, lull: &_| {
                drop(turn_after_lull(seat, lull).await);
                start.elapsed().as_secs()
            };
            // The next request is already in line when the dialog is taken down.
            let showing = seat.turn().await;
            let cancel = async {
                lull.lock().unwrap().begin();
                drop(showing);
                wait(&neighbour, &Mutex::default()).await
            };
            assert_eq!(tokio::join!(biased; wait(&seat, &lull), cancel), (seconds, 0));
        }
    }
}
