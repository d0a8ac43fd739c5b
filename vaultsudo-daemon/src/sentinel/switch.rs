//! The kill switch.

use vaultsudo_common::record::Event;

use super::update;
use crate::daemon::Daemon;
use crate::grants;
use crate::sessions::Live;

/// Freezes the session and takes its grants. An `--always` grant is the workspace's, and no session
/// may delete the user's rules by misbehaving, so it ends for this session alone.
pub(super) fn throw(daemon: &Daemon, live: &Live, violations: usize, summary: &str) {
    let session = &live.dossier.session;
    let mut taken = daemon.grants.all();
    taken.retain(|grant| !session.observe && grants::serves(grant, session));
    update(daemon, live, |state, now, _| {
        taken.retain(|grant| !state.withheld.contains(&grant.id));
        state.withheld.extend(taken.iter().map(|grant| grant.id.clone()));
        match session.observe {
            true => state.trajectory.resume(now),
            false => state.trajectory.frozen = true,
        }
        let frozen =
            Event::Frozen { violations, summary: summary.into(), observed: session.observe };
        [frozen].into_iter().chain(taken.iter().map(grants::withdrawn)).collect()
    });
    for child in daemon.sessions.children(live) {
        update(daemon, &child, |state, _, _| {
            state.withheld.extend(taken.iter().map(|grant| grant.id.clone()));
            Vec::new()
        });
    }
    for grant in taken.iter().filter(|grant| grant.term.session().is_some()) {
        if let Err(error) = daemon.grants.revoke(grant) {
            daemon.journal.warn(format!("{error:#}"));
        }
    }
}

/// A session that should be frozen and cannot be must not run on.
pub(super) fn apply(daemon: &Daemon, live: &Live, frozen: bool) {
    if let Err(error) = live.dossier.cgroup.freeze(frozen) {
        daemon.journal.warn(format!("{error:#}. That session is ended."));
        live.end(None);
    }
}
