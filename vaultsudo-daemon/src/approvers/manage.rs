//! Changes to the registry. Each takes an administrator, or one person could be two approvers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use vaultsudo_common::approver::{Change, NAME_RULE, Registered, Remit, Response, is_name};
use vaultsudo_common::text::printable;
use vaultsudo_common::web::Settings;

use super::{Registry, record};
use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::{authority, grants, polkit};

const LINK_LIFE: Duration = Duration::from_secs(30 * 60);
const MOST_APPROVERS: usize = 256;
const MOST_USERS: usize = 256;
/// OpenID Connect's own limit.
const SUBJECT_BYTES: usize = 255;

/// Root sees all, and a user those who answer for them.
pub fn list(daemon: &Daemon, peer: &Peer) -> Result<Response> {
    let (mut all, uid) = (Registry::load(&daemon.layout)?.approvers, peer.party.uid);
    all.retain(|approver| uid == 0 || approver.remit.users.contains(&uid));
    Ok(Response::Listed(all))
}

pub async fn add(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    name: String,
    remit: Option<Remit>,
) -> Result<Response> {
    remit.as_ref().map(check).transpose()?;
    let origins = Settings::load(&daemon.layout)?.origins();
    let change = remit.clone().map_or(Change::Invited, Change::Added);
    authenticate(daemon, peer, &name, &change).await?;

    let _turn = daemon.approvers.turn.lock().await;
    let mut registry = Registry::load(&daemon.layout)?;
    let known = registry.approvers.iter().find(|it| it.name == name);
    if let Some(remit) = remit {
        ensure!(
            known.is_none(),
            "approver {name} exists. Give no options for another link, or remove them first."
        );
        let is_taken = |it: &Registered| it.remit.subject == remit.subject;
        ensure!(
            remit.subject.is_none() || !registry.approvers.iter().any(is_taken),
            "another approver has that subject, and one person must not count twice"
        );
        ensure!(
            registry.approvers.len() < MOST_APPROVERS,
            "there are {MOST_APPROVERS} approvers, the limit. Remove one first."
        );
        let (name, credentials) = (name.clone(), Vec::new());
        registry.approvers.push(Registered { name, remit, suspended: false, credentials });
    } else {
        ensure!(known.is_some(), "{name} is new, so say whose requests they answer: --for USER");
        ensure!(known.is_some_and(|it| !it.suspended), "{name} is suspended. Resume them first.");
    }
    record(daemon, peer, &name, change).await?;
    registry.save(&daemon.layout).await?;
    daemon.approvers.invitations.end(&name);
    let code = daemon.approvers.invitations.issue(&name, LINK_LIFE);
    // The code is in the fragment, which a browser sends to no server or proxy.
    let links = origins.iter().map(|origin| format!("{origin}/#/enrol/{code}")).collect();
    Ok(Response::Invited { links, minutes: LINK_LIFE.as_secs() / 60 })
}

/// Suspends, resumes or removes.
pub async fn change(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    name: &str,
    change: Change,
) -> Result<Response> {
    authenticate(daemon, peer, name, &change).await?;
    let _turn = daemon.approvers.turn.lock().await;
    let mut registry = Registry::load(&daemon.layout)?;
    registry.named(name)?.suspended = change != Change::Resumed;
    registry.approvers.retain(|it| it.name != name || change != Change::Removed);
    daemon.ciba.void_pushes(name);
    if change == Change::Resumed {
        record(daemon, peer, name, change).await?;
        registry.save(&daemon.layout).await?;
    } else {
        // Taking rights away waits for no record, and goes as far as it can on a full disk.
        let ended = end_rights(daemon, peer, name);
        registry.save(&daemon.layout).await?;
        // That is settled, so a record that is lost is only counted, as for a denial.
        let _ = record(daemon, peer, name, change).await;
        ended?;
    }
    Ok(Response::Done)
}

fn end_rights(daemon: &Daemon, peer: &Peer, name: &str) -> Result<()> {
    daemon.approvers.invitations.end(name);
    daemon.approvers.sign_ins.end(name);
    daemon.requests.forget_retries(|by| by.endorsers().iter().any(|it| it.name == name));
    for pending in daemon.requests.all() {
        if pending.quorum.withdraw(name) {
            daemon.requests.announce(&pending);
        }
    }
    let mut ended = Ok(());
    for grant in daemon.grants.all() {
        if grant.by.endorsers().iter().any(|it| it.name == name) {
            match daemon.grants.revoke(&grant) {
                Ok(()) => {
                    drop(daemon.recorder.queue([grants::revoked(&grant, Some(peer.party.uid))]))
                }
                failed => ended = failed,
            }
        }
    }
    ended
}

fn check(Remit { users, subject, login, .. }: &Remit) -> Result<()> {
    ensure!((1..=MOST_USERS).contains(&users.len()), "name 1 to {MOST_USERS} users with --for");
    let fits = |it: &String| (1..=SUBJECT_BYTES).contains(&it.len()) && printable(it) == *it;
    ensure!(
        subject.iter().all(fits),
        "a subject is 1 to {SUBJECT_BYTES} printable characters: the `sub` of their ID tokens"
    );
    ensure!(
        login.iter().all(|it| fits(it) && subject.is_some()),
        "a login is 1 to {SUBJECT_BYTES} printable characters, and goes with a subject"
    );
    Ok(())
}

async fn authenticate(
    daemon: &Arc<Daemon>,
    peer: &Peer,
    name: &str,
    change: &Change,
) -> Result<()> {
    ensure!(is_name(name), NAME_RULE);
    let summary = format!("Have the approver {name} {change}");
    ensure!(
        authority::confirm(daemon, peer, polkit::APPROVERS, &summary).await?,
        "with no polkit, only root may change the approvers. Try it with sudo."
    );
    Ok(())
}
