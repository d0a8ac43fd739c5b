//! Ends what a grant let through, when the grant ends. It races whatever carries a connection, so it
//! knows nothing of the protocol.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use vaultsudo_common::lease::{Lease, Roll};
use vaultsudo_common::{Action, Verdict};

use crate::gate::Gate;

/// The runtime's timers stop during suspend, and a grant's time does not.
const LOOK: Duration = Duration::from_secs(1);

/// An action that a grant let through.
#[derive(Clone)]
pub struct Leased {
    pub action: Action,
    pub lease: Lease,
}

/// All that one connection owes to grants.
#[derive(Clone, Default)]
pub struct Leases(watch::Sender<Vec<Leased>>);

impl Leased {
    /// Whether it goes on after it was let through. One request does not, unless it opens a stream.
    pub fn lasts(&self) -> bool {
        match &self.action {
            Action::Http { request } => request.opens_stream(),
            Action::Push { .. } | Action::Sql { .. } => false,
            _ => true,
        }
    }

    /// Whether neither a grant nor a rule allows it any longer.
    pub fn has_ended(&self, gate: &Gate, roll: &Roll) -> bool {
        !roll.upholds(Some(&self.lease))
            && gate.consult(|policy| policy.judge(&self.action).verdict != Verdict::Allow)
    }
}

impl Leases {
    pub fn add(&self, new: Leased) {
        self.0.send_modify(|all| {
            all.retain(|old| old.action != new.action);
            all.push(new);
        });
    }

    /// Returns the first action that is no longer allowed. With no lease, it never wakes.
    pub async fn ended(&self, gate: &Gate) -> Action {
        let (mut leases, mut rolls) = (self.0.subscribe(), gate.rolls.clone());
        _ = leases.wait_for(|all| !all.is_empty()).await;
        loop {
            let pause = {
                let (all, roll) = (leases.borrow(), rolls.borrow_and_update());
                if let Some(ended) = all.iter().find(|it| it.has_ended(gate, &roll)) {
                    return ended.action.clone();
                }
                let left = all.iter().map(|it| roll.remaining(&it.lease));
                left.filter(|left| !left.is_zero()).fold(LOOK, Duration::min)
            };
            _ = timeout(pause, rolls.changed()).await;
        }
    }
}
