//! Gathers approvers' endorsements of a request, and approves it when they are enough.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use vaultsudo_audit::webauthn;
use vaultsudo_common::approver::{Evidence, Progress, Registered};
use vaultsudo_common::demand::{Demanded, Endorser, Factor, Signed, listed};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Approver, Channel, Proof};
use vaultsudo_common::time::BootTime;

use super::registry::answers_for;
use super::{Registry, durable};
use crate::authority;
use crate::daemon::Daemon;
use crate::requests::Pending;

/// How long one waits for the others. An agent can keep a request open for ever by trying again.
const ENDORSEMENT_LIFE: Duration = Duration::from_secs(30 * 60);

/// What one request needs by the rules that it was last judged by, and what it has.
#[derive(Default)]
pub struct Quorum {
    demands: Mutex<Vec<Demanded>>,
    /// At most one of each approver.
    endorsements: Mutex<Vec<Endorsement>>,
}

struct Endorsement {
    signed: Signed,
    evidence: Evidence,
    until: BootTime,
}

/// Counts an approver's yes. The caller has verified the evidence, and that it is for this request
/// and reach. A failure leaves the request open.
pub async fn endorse(
    daemon: &Daemon,
    pending: &Arc<Pending>,
    reach: Reach,
    evidence: Evidence,
) -> Result<Progress> {
    daemon.grants.terms(pending, reach)?;
    // This reads the user's files, which may hang, so it comes before the turn.
    let standing = authority::review(daemon, pending).await;
    let turn = daemon.approvers.turn.lock().await;
    let registry = Registry::load(&daemon.layout)?;
    let by = endorser(&registry, &evidence, pending)?;
    authority::still_open(daemon, pending).await?;
    let (request, hash) = (pending.id.clone(), pending.case.hash);
    let event =
        Event::Endorsed { request, hash, by: by.clone(), reach, evidence: evidence.clone() };
    durable(daemon, pending.live.entry(event)).await?;

    let via = if by.factor == Factor::Ciba { Channel::Ciba } else { Channel::Web };
    pending.quorum.withdraw(&by.name);
    let (signed, until) = (Signed { by, reach }, BootTime::after(ENDORSEMENT_LIFE));
    {
        let mut all = pending.quorum.endorsements.lock().unwrap();
        all.push(Endorsement { signed, evidence, until });
        all.retain(|it| {
            endorser(&registry, &it.evidence, pending).is_ok_and(|by| by == it.signed.by)
        });
    }
    let signed = pending.quorum.signed();
    let agreed = signed.iter().filter(|it| it.reach == reach).map(|it| it.by.clone()).collect();
    let by = Approver { uid: pending.uid(), via, proof: Proof::Endorsed(agreed) };
    let approved = !by.endorsers().is_empty() && authority::suffices(pending, &by).is_ok();
    if approved {
        authority::conclude(daemon, pending, standing, by, reach).await?;
        drop(turn);
        authority::release_covered(daemon, pending.uid(), reach).await;
    } else {
        daemon.requests.announce(pending);
    }
    Ok(Progress { approved, signed })
}

/// Fails, saying why, unless this approver's yes by this means would bring the request nearer.
pub fn may_sign(approver: &Registered, factor: Factor, pending: &Pending) -> Result<Endorser> {
    answers_for(approver, pending.uid())?;
    let (name, administrator) = (approver.name.clone(), approver.remit.administrator);
    let (endorser, demands) = (Endorser { name, factor, administrator }, pending.quorum.demands());
    let lends = pending.needs_administrator();
    ensure!(
        administrator || !lends || !demands.is_empty(),
        "request {} lends another user's rights, and {} was not added with --administrator",
        pending.id,
        approver.name
    );
    ensure!(
        demands.is_empty()
            || lends && administrator
            || demands.iter().any(|it| it.demand.counts(&endorser)),
        "request {} needs {}, so {endorser} does not count",
        pending.id,
        listed(&demands)
    );
    Ok(endorser)
}

fn endorser(registry: &Registry, evidence: &Evidence, pending: &Pending) -> Result<Endorser> {
    let (approver, factor) = match evidence {
        Evidence::Webauthn { assertion, .. } => {
            let (approver, credential) = registry.holder(&assertion.credential)?;
            let asserted = webauthn::verify(assertion, &credential.key, &credential.origin);
            let asserted = asserted.ok().context("that passkey is no longer enrolled")?;
            (approver, if asserted.device_bound { credential.factor() } else { Factor::Passkey })
        }
        Evidence::Ciba { subject, .. } => {
            let is_theirs = |it: &&Registered| it.remit.subject.as_ref() == Some(subject);
            let approver = registry.approvers.iter().find(is_theirs);
            (approver.context("no approver has that OpenID subject")?, Factor::Ciba)
        }
    };
    may_sign(approver, factor, pending)
}

impl Quorum {
    pub fn of(demands: Vec<Demanded>) -> Self {
        Self { demands: demands.into(), ..Self::default() }
    }

    pub fn demands(&self) -> Vec<Demanded> {
        self.demands.lock().unwrap().clone()
    }

    /// Returns whether that is a change.
    pub fn demand(&self, demands: Vec<Demanded>) -> bool {
        std::mem::replace(&mut *self.demands.lock().unwrap(), demands.clone()) != demands
    }

    pub fn signed(&self) -> Vec<Signed> {
        let all = self.endorsements.lock().unwrap();
        all.iter().filter(|it| !it.until.has_passed()).map(|it| it.signed.clone()).collect()
    }

    /// Returns whether that approver had signed.
    pub(super) fn withdraw(&self, name: &str) -> bool {
        self.endorsements.lock().unwrap().extract_if(.., |it| it.signed.by.name == name).count() > 0
    }
}
