//! Who may approve, deny, revoke and kill. Every way in ends here.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::Digest;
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
    let pending = daemon.requests.find(&peer.party, id)?;
    ensure!(
        hash.is_none_or(|hash| hash == pending.case.hash),
        "request {id} is for another action than that hash. Read it with `vaultsudo show {id}`."
    );
    // Nobody should type a password for a grant that cannot be made.
    daemon.grants.terms(&pending, reach)?;
    let proof = authenticate(daemon, peer, &pending, reach).await?;
    grant(daemon, &pending, Approver { uid: peer.party.uid, via, proof }, reach).await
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

/// The last step of every approval. `Ok` means that it is in the chain.
pub async fn grant(
    daemon: &Daemon,
    pending: &Arc<Pending>,
    by: Approver,
    reach: Reach,
) -> Result<()> {
    ensure!(
        by.is_administrator() || !pending.needs_administrator(),
        "only an administrator may approve request {}",
        pending.id
    );
    let standing = gate::standing(daemon, &pending.live, &pending.case).await;
    *pending.policy.lock().unwrap() = gate::policy_hash(daemon, &pending.live);
    let first = match standing {
        Standing::Barred(decision) => daemon.requests.decide(pending, decision),
        Standing::Granted(_) | Standing::Open(_) => {
            let grant = daemon.grants.draft(pending, reach, by.clone())?;
            daemon.requests.approve(pending, by, grant)
        }
    };
    match pending.closed().await {
        Decision::Approved { .. } if first => {}
        decision => bail!(too_late(pending, &decision)),
    }
    if reach != Reach::Once {
        release_covered(daemon, pending.uid()).await;
    }
    Ok(())
}

/// Approves those of the user's open requests that a grant has come to cover.
async fn release_covered(daemon: &Daemon, uid: u32) {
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
    let own = daemon.sessions.of(party).filter(|live| live.is_seen_by(party));
    let mut all = daemon.grants.all();
    all.retain(|grant| match &own {
        Some(live) => grants::serves(grant, &live.dossier.session),
        None => !party.is_inside() && [0, grant.uid].contains(&party.uid),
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
    ensure!(
        note.as_ref().is_none_or(|note| note.len() <= limits::NOTE_BYTES),
        "the note is over the limit of {} bytes. Shorten it.",
        limits::NOTE_BYTES
    );
    let pending = daemon.requests.find(&peer.party, id)?;
    let by = Approver { uid: peer.party.uid, via, proof: Proof::PeerCredentials };
    // Nothing has been awaited since the request was found open, so this answer is the first.
    daemon.requests.decide(&pending, Decision::Denied { by, note });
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
    let live = daemon.sessions.of(&peer.party).filter(|live| live.is_seen_by(&peer.party));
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
