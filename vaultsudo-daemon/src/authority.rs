//! Who may approve, deny, revoke and kill. Every way in ends here.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::Digest;
use vaultsudo_common::demand::{Endorser, are_met, listed};
use vaultsudo_common::grant::{Grant, Reach};
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::{Approver, Channel, Decision, Proof};

use crate::advice::Advise;
use crate::daemon::Daemon;
use crate::gate::Standing;
use crate::grants::{self, uses};
use crate::peer::{Party, Peer};
use crate::polkit::Response;
use crate::requests::Pending;
use crate::{bus, drill, gate, limits, throttle};

/// How much of an id that a session made up goes into its record.
const QUOTED_BYTES: usize = 32;

pub async fn approve(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    via: Channel,
    id: &str,
    hash: Option<Digest>,
    reach: Reach,
) -> Result<()> {
    keep_sessions_out(daemon, peer, &format!("approve request {}", quote(id))).await?;
    let pending = find(daemon, peer, id, hash, reach)?;
    // Nobody should type a password that cannot be enough.
    review(daemon, &pending).await;
    meets_demands(&pending, &[])?;
    let proof = authenticate(daemon, peer, &pending, reach).await?;
    grant(daemon, &pending, Approver { uid: peer.party.uid, via, proof }, reach).await
}

/// The open request, if it is for that action and can be approved that far.
pub fn find(
    daemon: &Daemon,
    peer: &Peer,
    id: &str,
    hash: Option<Digest>,
    reach: Reach,
) -> Result<Arc<Pending>> {
    let pending = daemon.requests.find(&peer.party, id)?;
    ensure!(
        hash.is_none_or(|hash| hash == pending.case.hash),
        "request {id} is for another action than that hash. Read it with `vaultsudo show {id}`."
    );
    daemon.grants.terms(&pending, reach)?;
    Ok(pending)
}

/// A failure here leaves the request open.
async fn authenticate(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    pending: &Pending,
    reach: Reach,
) -> Result<Proof> {
    const BROKEN: &str = "polkit cannot check your password";
    const REMEDY: &str = "Approve as root, and see `vaultsudo doctor`.";
    if peer.party.uid == 0
        || (reach == Reach::Once
            && drill::needs_no_password(&pending.live, &pending.case.question.action).await)
    {
        return Ok(Proof::PeerCredentials);
    }
    let _chore = daemon.chore(peer)?;
    let Some(polkit) = bus::polkit(daemon).await.advise(BROKEN, REMEDY)? else {
        ensure!(
            !pending.needs_administrator(),
            "request {0} lends another user's rights, and with no polkit only root can do that. \
             Run `sudo vaultsudo approve {0}`.",
            pending.id
        );
        return Ok(Proof::PeerCredentials);
    };
    let asked =
        polkit.ask(peer.party.uid, peer.process.identity, pending, reach, peer.process.ended());
    let id = &pending.id;
    match asked.await.advise(BROKEN, REMEDY)? {
        Response::Authorised => Ok(pending.polkit_proof()),
        Response::Refused => bail!("polkit did not authorise you, so request {id} is still open"),
        Response::NoAgent => bail!(
            "nothing here can ask for your password, so request {id} is still open. Run \
             `vaultsudo approve {id}` in a terminal, with pkttyagent installed, or as root."
        ),
        Response::Withdrawn if peer.process.has_ended() => bail!("the approver has gone"),
        Response::Withdrawn => bail!(too_late(pending, &pending.closed().await)),
    }
}

/// Has polkit authorise something that is no request. False if there is no polkit to ask.
pub async fn confirm(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    action: &str,
    summary: &str,
) -> Result<bool> {
    const BROKEN: &str = "polkit cannot check your password";
    const REMEDY: &str = "Do it as root, and see `vaultsudo doctor`.";
    if peer.party.uid == 0 {
        return Ok(true);
    }
    let _chore = daemon.chore(peer)?;
    let Some(polkit) = bus::polkit(daemon).await.advise(BROKEN, REMEDY)? else { return Ok(false) };
    let asked = polkit.confirms(peer.party.uid, peer.process.identity, action, summary);
    let is_authorised = tokio::select! {
        answer = asked => answer.advise(BROKEN, REMEDY)?,
        () = peer.process.ended() => false,
    };
    ensure!(
        is_authorised,
        "polkit did not authorise you, so nothing has changed. Try again in a terminal, with \
         pkttyagent installed, or as root."
    );
    Ok(true)
}

/// `Ok` means that the approval is in the chain.
pub async fn grant(
    daemon: &Daemon,
    pending: &Arc<Pending>,
    by: Approver,
    reach: Reach,
) -> Result<()> {
    let standing = review(daemon, pending).await;
    conclude(daemon, pending, standing, by, reach).await?;
    release_covered(daemon, pending.uid(), reach).await;
    Ok(())
}

/// Judges an open request by the rules as they are now.
pub async fn review(daemon: &Daemon, pending: &Arc<Pending>) -> Standing {
    let standing = gate::ruled(daemon, &pending.live, &pending.case).await;
    *pending.policy.lock().unwrap() = gate::policy_hash(daemon, &pending.live);
    if let Standing::Open(policy) = &standing
        && pending.quorum.demand(policy.demands_on(&pending.case.question))
    {
        daemon.requests.announce(pending);
    }
    standing
}

/// Fails, saying what is needed, unless this approval is enough for the request.
pub fn suffices(pending: &Pending, by: &Approver) -> Result<()> {
    ensure!(
        by.is_administrator() || !pending.needs_administrator(),
        "only an administrator may approve request {}",
        pending.id
    );
    meets_demands(pending, by.endorsers())
}

fn meets_demands(pending: &Pending, endorsers: &[Endorser]) -> Result<()> {
    let demands = pending.quorum.demands();
    ensure!(
        are_met(&demands, endorsers),
        "request {} needs {}. Neither a password nor root can stand in for that, so it is still \
         open. They can sign it on the page of `vaultsudo web`.",
        pending.id,
        listed(&demands)
    );
    Ok(())
}

pub async fn still_open(daemon: &Daemon, pending: &Arc<Pending>) -> Result<()> {
    ensure!(daemon.requests.is_open(pending), too_late(pending, &pending.closed().await));
    Ok(())
}

/// The last step of every approval. `standing` is from [`review`].
pub async fn conclude(
    daemon: &Daemon,
    pending: &Arc<Pending>,
    standing: Standing,
    by: Approver,
    reach: Reach,
) -> Result<()> {
    let first = match standing {
        Standing::Barred(decision) => daemon.requests.decide(pending, decision),
        Standing::Granted(_) | Standing::Open(_) => {
            suffices(pending, &by)?;
            let grant = daemon.grants.draft(pending, reach, by.clone())?;
            daemon.requests.approve(pending, by, grant)
        }
    };
    match pending.closed().await {
        Decision::Approved { .. } if first => Ok(()),
        decision => bail!(too_late(pending, &decision)),
    }
}

/// Approves those of the user's open requests that a grant has come to cover.
pub async fn release_covered(daemon: &Daemon, uid: u32, reach: Reach) {
    if reach == Reach::Once {
        return;
    }
    let mut released = daemon.requests.all();
    released.retain(|pending| pending.uid() == uid);
    for pending in std::mem::take(&mut released) {
        if let Standing::Granted(grant) = gate::standing(daemon, &pending.live, &pending.case).await
            && daemon.requests.release(&pending, &grant)
        {
            *pending.policy.lock().unwrap() = gate::policy_hash(daemon, &pending.live);
            uses::record(&daemon.recorder, &pending.live, &grant, &pending.case);
            released.push(pending);
        }
    }
    for pending in released {
        pending.closed().await;
    }
}

/// Inside a session, those that serve it.
pub fn visible_grants(daemon: &Daemon, party: &Party) -> Vec<Grant> {
    let own = daemon.sessions.own(party);
    let mut all = daemon.grants.all();
    all.retain(|grant| match &own {
        Some(live) => grants::serves(grant, &live.dossier.session),
        None => !party.is_inside() && party.users().is_none_or(|it| it.contains(&grant.uid)),
    });
    all
}

/// Needs no password: it only makes VaultSudo ask again.
pub async fn revoke(daemon: &Daemon, peer: &Peer, id: &str) -> Result<()> {
    keep_sessions_out(daemon, peer, &format!("revoke grant {}", quote(id))).await?;
    let grant = visible_grants(daemon, &peer.party).into_iter().find(|grant| grant.id == id);
    let grant = grant.with_context(|| {
        format!("there is no grant {}. `vaultsudo grants` lists those in force.", quote(id))
    })?;
    daemon.grants.revoke(&grant)?;
    daemon.recorder.queue([grants::revoked(&grant, Some(peer.party.uid))]).settled().await;
    Ok(())
}

/// Anyone may start a session that only observes, unless an administrator's polkit rule says no.
pub async fn may_observe(daemon: &Arc<Daemon>, peer: &Peer) -> Result<()> {
    const REMEDY: &str = "Leave --observe out, and see `vaultsudo doctor`.";
    let _chore = daemon.chore(peer)?;
    let allowed = async {
        match bus::polkit(daemon).await? {
            Some(polkit) => polkit.lets_observe(peer.party.uid, peer.process.identity).await,
            None => Ok(true),
        }
    };
    ensure!(
        allowed.await.advise("polkit cannot say whether you may observe", REMEDY)?,
        "this machine's administrator does not allow --observe. Leave it out."
    );
    Ok(())
}

/// Needs no password: refusing is always safe.
pub async fn deny(
    daemon: &Daemon,
    peer: &Peer,
    via: Channel,
    id: &str,
    note: Option<String>,
) -> Result<()> {
    keep_sessions_out(daemon, peer, &format!("deny request {}", quote(id))).await?;
    let by = Approver { uid: peer.party.uid, via, proof: Proof::PeerCredentials };
    refuse(daemon, &daemon.requests.find(&peer.party, id)?, by, note).await
}

/// The last step of a denial, for a request that has just been found open.
pub async fn refuse(
    daemon: &Daemon,
    pending: &Arc<Pending>,
    by: Approver,
    note: Option<String>,
) -> Result<()> {
    ensure!(
        note.as_ref().is_none_or(|note| note.len() <= limits::NOTE_BYTES),
        "the note is over the limit of {} bytes. Shorten it.",
        limits::NOTE_BYTES
    );
    // Nothing has been awaited since the request was found open, so this answer is the first.
    daemon.requests.decide(pending, Decision::Denied { by, note });
    pending.closed().await;
    Ok(())
}

pub async fn kill(daemon: &Daemon, peer: &Peer, session: &str) -> Result<()> {
    keep_sessions_out(daemon, peer, &format!("kill session {}", quote(session))).await?;
    let live = daemon.sessions.find(&peer.party, session)?;
    live.end(Some(peer.party.uid));
    live.ended().await;
    Ok(())
}

/// Refuses a peer inside any session, and records its attempt.
pub async fn keep_sessions_out(daemon: &Daemon, peer: &Peer, attempt: &str) -> Result<()> {
    if !peer.party.is_inside() {
        return Ok(());
    }
    let live = daemon.sessions.own(&peer.party);
    let summary = format!("a process inside a session tried to {attempt}");
    let event = Event::Trespass { summary: summary.clone() };
    daemon.throttles.admit(peer.party.uid, live.as_deref(), throttle::weight(event.clone())).await;
    let session = live.as_ref().map(|live| live.dossier.session.id.clone());
    let entry = Entry { session, uid: Some(peer.party.uid), event };
    let record = daemon.recorder.queue([entry]);
    if let Some(live) = &live {
        crate::sentinel::signals::trespassed(daemon, live, &summary);
    }
    record.settled().await;
    bail!(
        "nothing inside a session may {attempt}, and the attempt is on record. Ask the user to do \
         it from another terminal."
    )
}

fn too_late(pending: &Pending, decision: &Decision) -> String {
    let id = &pending.id;
    match decision {
        Decision::Approved { .. } | Decision::Observed => {
            format!("request {id} was already approved")
        }
        Decision::Denied { .. } => format!("request {id} was already denied"),
        Decision::Expired => format!("request {id} has expired. Have the agent try again."),
        Decision::Cancelled => format!("request {id} was cancelled: its caller stopped waiting"),
        Decision::Never { rule } => format!("request {id} is never allowed now (rule {rule})"),
        Decision::Unavailable { cause } => format!("request {id} was refused: {cause}"),
    }
}

fn quote(id: &str) -> String {
    id[..id.floor_char_boundary(QUOTED_BYTES)].escape_default().to_string()
}
