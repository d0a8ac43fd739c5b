//! Records the assertions that did not count. A counter that has not gone up, or a replay, may be
//! the only sign of a copied key.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use vaultsudo_common::approver::Order;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;

use super::Registry;
use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::requests::shorten;

/// Signing in takes no token, so anyone who reaches the page could otherwise fill the disk.
const PER_HOUR: u32 = 30;
const HOUR: Duration = Duration::from_secs(60 * 60);

/// By the caller's uid and the key's holder, so that a flood of unknown keys hides no known one.
#[derive(Default)]
pub struct Refusals(Mutex<HashMap<(u32, Option<String>), Ration>>);

#[derive(Default)]
struct Ration {
    until: Option<BootTime>,
    recorded: u32,
    omitted: u64,
}

/// What an order claims.
pub struct Attempt {
    credential: String,
    request: Option<String>,
}

impl Attempt {
    /// `None` for an order with no assertion.
    pub fn of(order: &Order) -> Option<Self> {
        let (assertion, request) = match order {
            Order::Enrol { assertion, .. } | Order::SignIn { assertion } => (assertion, None),
            Order::Approve { id, assertion } => (assertion, Some(id.clone())),
            _ => return None,
        };
        Some(Self { credential: assertion.credential.clone(), request })
    }

    pub async fn refused(self, daemon: &Daemon, peer: &Peer, error: &anyhow::Error) {
        let (uid, registry) = (peer.party.uid, Registry::load(&daemon.layout).ok());
        let approver =
            registry.and_then(|it| Some(it.holder(&self.credential).ok()?.0.name.clone()));
        let Some(omitted) = daemon.approvers.refusals.admit(uid, approver.clone()) else { return };
        let pending = self.request.and_then(|id| daemon.requests.find(&peer.party, &id).ok());
        let request = pending.as_ref().map(|it| it.id.clone());
        let cause = shorten(&printable(&format!("{error:#}")));
        let event = Event::AssertionRefused { approver, request, cause, omitted };
        let entry = match pending {
            Some(pending) => pending.live.entry(event),
            None => Entry { session: None, uid: Some(uid), event },
        };
        daemon.recorder.queue([entry]).settled().await;
    }
}

impl Refusals {
    fn admit(&self, uid: u32, approver: Option<String>) -> Option<u64> {
        self.0.lock().unwrap().entry((uid, approver)).or_default().take(BootTime::now())
    }
}

impl Ration {
    /// If one more may be recorded, how many were not since the last.
    fn take(&mut self, now: BootTime) -> Option<u64> {
        if self.until.is_none_or(|until| until <= now) {
            (self.until, self.recorded) = (Some(now.plus(HOUR)), 0);
        }
        if self.recorded == PER_HOUR {
            self.omitted += 1;
            return None;
        }
        self.recorded += 1;
        Some(std::mem::take(&mut self.omitted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_past_the_ration_is_counted_in_the_next_record() {
        let (mut ration, now) = (Ration::default(), BootTime::now());
        assert_eq!(Vec::from_iter((0..100).filter_map(|_| ration.take(now))), [0; 30]);
        assert_eq!([(); 2].map(|()| ration.take(now.plus(HOUR))), [Some(70), Some(0)]);
    }
}
