//! What a grant lets through and then goes on, such as a connection, lasts only while the grant does.
//!
//! The daemon's answer brings a [`Lease`], and each warden follows its session's [`Roll`].

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::grant::{Grant, Term};
use crate::time::BootTime;

/// A grant, as the daemon saw it in force at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lease {
    tenure: Tenure,
    seen: Duration,
}

/// The grants that served a session at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roll {
    tenures: Vec<Tenure>,
    seen: Duration,
    /// The sentinel has suspended the grants, and with them the reuse of earlier approvals.
    pub is_suspended: bool,
    /// The sentinel lets the session make no new connection.
    pub is_restricted: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Tenure {
    /// Of the rule and the scope, so that an equal grant keeps up what another began.
    covers: Digest,
    until: Option<BootTime>,
}

impl Lease {
    /// Call before anything can have revoked the grant.
    pub fn of(grant: &Grant) -> Self {
        Self { tenure: Tenure::of(grant), seen: now() }
    }
}

impl Roll {
    pub fn of<'a>(grants: impl Iterator<Item = &'a Grant>) -> Self {
        Self { tenures: grants.map(Tenure::of).collect(), seen: now(), ..Self::default() }
    }

    /// How long the lease still holds: zero once it has ended, and `MAX` if no end is set.
    pub fn remaining(&self, lease: &Lease) -> Duration {
        // The two come on different connections, so a roll may be older than the lease's grant.
        let own = (lease.seen >= self.seen).then_some(&lease.tenure);
        let equal = self.tenures.iter().chain(own).filter(|it| it.covers == lease.tenure.covers);
        equal
            .map(|it| it.until.map_or(Duration::MAX, BootTime::remaining))
            .max()
            .unwrap_or_default()
    }

    /// What rests on no grant has nothing to lose.
    pub fn upholds(&self, lease: Option<&Lease>) -> bool {
        lease.is_none_or(|lease| !self.remaining(lease).is_zero())
    }
}

impl Tenure {
    fn of(grant: &Grant) -> Self {
        let covers = serde_json::to_vec(&(&grant.rule, grant.rule_hash, &grant.scope))
            .expect("it is plain data");
        let until = if let Term::For { until, .. } = grant.term { Some(until) } else { None };
        Self { covers: Digest::of(&covers), until }
    }
}

/// Finer than [`BootTime`], since it puts a use and a revocation in order.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the clock starts at zero")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenure(scope: u8, until: Option<BootTime>) -> Tenure {
        Tenure { covers: Digest([scope; 32]), until }
    }

    fn upholds(own: Tenure, roll: &[Tenure], roll_is_newer: bool) -> bool {
        let seen = Duration::from_secs(if roll_is_newer { 3 } else { 1 });
        let lease = Lease { tenure: own, seen: Duration::from_secs(2) };
        Roll { tenures: roll.into(), seen, ..Roll::default() }.upholds(Some(&lease))
    }

    #[test]
    fn only_a_newer_roll_or_the_clock_ends_a_lease() {
        let (lasting, expired) = (tenure(1, None), tenure(1, Some(BootTime::now())));
        assert!(upholds(lasting, &[], false));
        assert!(!upholds(lasting, &[tenure(2, None)], true));
        assert!(!upholds(expired, &[], false) && !upholds(expired, &[expired], true));
        assert!(upholds(expired, &[expired, lasting], true));
    }
}
