//! Enrolling, signing in and approving by WebAuthn. The page only carries messages: every check
//! is here.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use vaultsudo_audit::webauthn::{self, Asserted};
use vaultsudo_common::Digest;
use vaultsudo_common::approver::{
    Assertion, Challenge, Change, Credential, Evidence, PublicKey, Purpose, Registered, Response,
};
use vaultsudo_common::demand::listed;
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::{Approver, Channel, Proof};
use vaultsudo_common::web::Settings;

use super::registry::{answers_for, is_active};
use super::{Registry, endorse, may_sign, record};
use crate::authority;
use crate::daemon::Daemon;
use crate::peer::Peer;

const CHALLENGE_LIFE: Duration = Duration::from_secs(5 * 60);
const SIGN_IN_LIFE: Duration = Duration::from_secs(12 * 60 * 60);
const CREDENTIALS_EACH: usize = 8;
/// Browsers refuse a longer list.
const LISTED: usize = 64;

pub fn begin_enrolment(daemon: &Daemon, code: &str) -> Result<Response> {
    let (approver, registry) = (invited(daemon, code)?, Registry::load(&daemon.layout)?);
    let others = registry.credentials().filter(|(holder, _)| holder.name != approver);
    let others = others.map(|(_, it)| it.id.clone()).take(LISTED).collect();
    Ok(challenge(daemon, Purpose::Enrol { approver }, others))
}

/// Making a credential signs nothing, so the new key must also sign an assertion.
pub async fn enrol(
    daemon: &Daemon,
    peer: &Peer,
    code: &str,
    key: PublicKey,
    assertion: &Assertion,
) -> Result<Response> {
    let _turn = daemon.approvers.turn.lock().await;
    let (name, mut registry) = (invited(daemon, code)?, Registry::load(&daemon.layout)?);
    let origin = webauthn::claimed_origin(assertion).map_err(fault)?;
    let purpose = Purpose::Enrol { approver: name.clone() };
    let Asserted { counter, device_bound } = verify(daemon, assertion, &purpose, &key, &origin)?;
    let id = assertion.credential.clone();
    ensure!(
        registry.credentials().all(|(_, it)| it.id != id && it.key != key),
        "that passkey is already enrolled, and one cannot serve two approvers. Use another."
    );
    let credential = Credential { id, key, origin, device_bound, counter };
    let theirs = &mut registry.named(&name)?.credentials;
    ensure!(
        theirs.len() < CREDENTIALS_EACH,
        "{name} has {CREDENTIALS_EACH} passkeys, the limit. Have them removed and added again."
    );
    theirs.push(credential.clone());
    record(daemon, peer, &name, Change::Enrolled(credential.clone())).await?;
    registry.save(&daemon.layout).await?;
    daemon.approvers.invitations.end(&name);
    Ok(Response::Enrolled(credential))
}

pub fn begin_sign_in(daemon: &Daemon) -> Response {
    challenge(daemon, Purpose::SignIn, Vec::new())
}

/// A user's server shows that user's sessions, so the approver must answer for them. Root's shows
/// each approver their own users.
pub async fn sign_in(daemon: &Daemon, peer: &Peer, assertion: &Assertion) -> Result<Response> {
    let _turn = daemon.approvers.turn.lock().await;
    let (approver, Credential { id, .. }) = identify(daemon, assertion, &Purpose::SignIn).await?;
    match peer.party.uid {
        0 => is_active(&approver)?,
        uid => answers_for(&approver, uid)?,
    }
    record(daemon, peer, &approver.name, Change::SignedIn { credential: id }).await?;
    let ticket = daemon.approvers.sign_ins.issue(&approver.name, SIGN_IN_LIFE);
    Ok(Response::SignedIn { name: approver.name, ticket, users: approver.remit.users })
}

pub fn signed_in(daemon: &Daemon, ticket: &str) -> Result<String> {
    daemon.approvers.sign_ins.holder(ticket).context("your sign-in has ended. Sign in again.")
}

pub async fn begin_approval(
    daemon: &Daemon,
    peer: &Peer,
    id: &str,
    hash: Digest,
    reach: Reach,
) -> Result<Response> {
    let pending = authority::find(daemon, peer, id, Some(hash), reach)?;
    authority::review(daemon, &pending).await;
    let registry = Registry::load(&daemon.layout)?;
    let fit =
        registry.credentials().filter(|(who, it)| may_sign(who, it.factor(), &pending).is_ok());
    let fit: Vec<_> = fit.map(|(_, it)| it.id.clone()).collect();
    let demands = pending.quorum.demands();
    let needs = if demands.is_empty() { "an approver".into() } else { listed(&demands) };
    let rank = if pending.needs_administrator() { " and --administrator" } else { "" };
    ensure!(
        !fit.is_empty(),
        "request {id} needs {needs}{rank}, and no such passkey is enrolled. See `vaultsudo approver list`."
    );
    // With no list, a browser offers every passkey that it has for the site.
    let fit = if fit.len() > LISTED { Vec::new() } else { fit };
    Ok(challenge(daemon, Purpose::Approve { request: id.into(), hash, reach }, fit))
}

pub async fn approve(
    daemon: &Daemon,
    peer: &Peer,
    id: &str,
    assertion: Assertion,
) -> Result<Response> {
    let reach = match assertion.terms.purpose {
        Purpose::Approve { reach, .. } => reach,
        _ => Reach::Once,
    };
    let pending = daemon.requests.find(&peer.party, id)?;
    let purpose = Purpose::Approve { request: id.into(), hash: pending.case.hash, reach };
    let turn = daemon.approvers.turn.lock().await;
    let (_, Credential { key, origin, .. }) = identify(daemon, &assertion, &purpose).await?;
    drop(turn);
    let evidence = Evidence::Webauthn { assertion: Box::new(assertion), key, origin };
    Ok(Response::Endorsed(endorse(daemon, &pending, reach, evidence).await?))
}

/// Any one approver may deny, and needs no signature for it: refusing is always safe.
pub async fn deny(
    daemon: &Daemon,
    peer: &Peer,
    ticket: &str,
    id: &str,
    note: Option<String>,
) -> Result<Response> {
    let (name, pending) = (signed_in(daemon, ticket)?, daemon.requests.find(&peer.party, id)?);
    answers_for(Registry::load(&daemon.layout)?.named(&name)?, pending.uid())?;
    let by = Approver { uid: pending.uid(), via: Channel::Web, proof: Proof::SignIn(name) };
    authority::refuse(daemon, &pending, by, note).await.map(|()| Response::Done)
}

/// Verifies an enrolled credential's assertion, and keeps its counter. The caller holds the turn.
async fn identify(
    daemon: &Daemon,
    assertion: &Assertion,
    purpose: &Purpose,
) -> Result<(Registered, Credential)> {
    let mut registry = Registry::load(&daemon.layout)?;
    let (approver, known) = registry.holder(&assertion.credential)?;
    let (approver, known) = (approver.clone(), known.clone());
    let Asserted { counter, .. } = verify(daemon, assertion, purpose, &known.key, &known.origin)?;
    // Synced passkeys always say zero.
    if (counter, known.counter) != (0, 0) {
        ensure!(
            counter > known.counter,
            "that key's counter has not gone up, so it may have been copied. Tell an administrator."
        );
        let theirs = registry.named(&approver.name)?.credentials.iter_mut();
        theirs.filter(|it| it.id == known.id).for_each(|it| it.counter = counter);
        registry.save(&daemon.layout).await?;
    }
    Ok((approver, known))
}

fn verify(
    daemon: &Daemon,
    assertion: &Assertion,
    purpose: &Purpose,
    key: &PublicKey,
    origin: &str,
) -> Result<Asserted> {
    ensure!(assertion.terms.purpose == *purpose, fault("was made for something else"));
    let is_ours = Settings::load(&daemon.layout)?.origins().iter().any(|it| it == origin);
    ensure!(is_ours, fault("is for an origin that web.toml does not give"));
    let asserted = webauthn::verify(assertion, key, origin).map_err(fault)?;
    daemon.approvers.nonces.spend(&assertion.terms)?;
    Ok(asserted)
}

fn invited(daemon: &Daemon, code: &str) -> Result<String> {
    let holder = daemon.approvers.invitations.holder(code);
    holder.context("this link has been used, or is too old. Ask an administrator for another.")
}

fn challenge(daemon: &Daemon, purpose: Purpose, credentials: Vec<String>) -> Response {
    let terms = daemon.approvers.nonces.issue(purpose, CHALLENGE_LIFE);
    Response::Challenge(Challenge { challenge: terms.challenge(), terms, credentials })
}

fn fault(cause: &str) -> anyhow::Error {
    anyhow!("the assertion {cause}, so it does not count. Reload the page and try again.")
}
