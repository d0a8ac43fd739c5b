//! A ticket lets the supervisor past the LSM wall, for what an approval or a grant let through.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use vaultsudo_common::Action;
use vaultsudo_common::Bytes;
use vaultsudo_common::action::{Rider, Target};
use vaultsudo_common::kernel::lsm::Terms;
use vaultsudo_common::kernel::lsm::kind::{CONNECT, DELETE, LASTING, MOVE_FROM, MOVE_TO};
use vaultsudo_common::request::Question;
use vaultsudo_common::time::BootTime;
use vaultsudo_hooks::{Entry, Lsm};

use super::bounds::client_mounts;
use super::{Shared, key};
use crate::daemon::Daemon;
use crate::limits;
use crate::sessions::Live;

/// As long as the supervisor goes on with an approved folder or container engine.
const INTENT_LIFE: Duration = Duration::from_secs(600);

/// The terms of each call that is using a ticket. Under a grant equal calls can run at once, and
/// long paths that begin alike have one entry.
pub type Holders = HashMap<Entry, Vec<Terms>>;

/// Has a ticket for the action in force while `perform` runs, and no longer than an approval lasts.
pub async fn during<T>(
    daemon: &Daemon,
    live: &Live,
    approved: Option<&Question>,
    perform: impl Future<Output = T>,
) -> T {
    let Some(question) = approved else { return perform.await };
    let Some(lsm) = daemon.lsm.around(live).await else { return perform.await };
    let mut held = Vec::new();
    if let Err(error) = issue(&lsm, live, question, &mut held) {
        daemon.journal.warn(format!("the LSM wall will refuse an approved call: {error:#}"));
    }
    let outcome = perform.await;
    for (ticket, terms) in held {
        let leave = |all: &mut Vec<Terms>| {
            if let Some(place) = all.iter().position(|it| *it == terms) {
                all.swap_remove(place);
            }
        };
        // If this fails, the wider terms stay until they lapse.
        let _ = amend(&mut lsm.lock().unwrap(), live, ticket, leave);
    }
    outcome
}

/// Changes a ticket's holders, and gives the kernel terms that serve all of them.
fn amend(
    lsm: &mut Lsm,
    live: &Live,
    ticket: Entry,
    change: impl FnOnce(&mut Vec<Terms>),
) -> Result<()> {
    let mut holders = live.ward.tickets.lock().unwrap();
    let mut all = holders.remove(&ticket).unwrap_or_default();
    change(&mut all);
    let widen = |one: Terms, other: Terms| Terms {
        until: one.until.max(other.until),
        inode: if one.inode == other.inode { one.inode } else { 0 },
    };
    let Some(terms) = all.iter().copied().reduce(widen) else {
        lsm.retain(key(live), |entry, _| *entry != ticket);
        return Ok(());
    };
    holders.insert(ticket.clone(), all);
    Ok(lsm.insert(key(live), ticket, terms)?)
}

fn issue(
    lsm: &Shared,
    live: &Live,
    question: &Question,
    held: &mut Vec<(Entry, Terms)>,
) -> Result<()> {
    let (mut lsm, action) = (lsm.lock().unwrap(), &question.action);
    let until = BootTime::after(limits::APPROVAL_LIFE);
    let lasting = lasting_tickets(live, question)?;
    for ticket in &lasting {
        let terms = Terms { until: until.plus(INTENT_LIFE).as_millis(), inode: 0 };
        lsm.insert(key(live), ticket.clone(), terms)?;
        // The kernel heeds only the longest match, which would lapse sooner.
        let is_shadow = |entry: &Entry| ticket.covers(entry) && !lasting.contains(entry);
        lsm.retain(key(live), |entry, _| !is_shadow(entry));
    }
    if !lasting.is_empty() {
        return Ok(());
    }
    for (ticket, inode) in tickets(live, action)? {
        let terms = Terms { until: until.as_millis(), inode };
        held.push((ticket.clone(), terms));
        amend(&mut lsm, live, ticket, |all| all.push(terms))?;
    }
    Ok(())
}

/// For an approval that also answers the calls which follow it.
fn lasting_tickets(live: &Live, question: &Question) -> Result<Vec<Entry>> {
    Ok(match &question.action {
        Action::DeleteTree { file } => {
            let start = Bytes::from(file.path.as_path().join(""));
            Entry::beneath(DELETE + LASTING, &client_mounts(live)?, &start.0)
        }
        // A symlink can take an engine's socket anywhere, and it gives more than any other does.
        Action::Run { rider: Some(Rider::Engine), .. } => {
            Entry::beneath(CONNECT + LASTING, &client_mounts(live)?, b"/")
        }
        Action::ConnectUnix { socket } if question.rule.is_on_engines() => {
            Entry::file(CONNECT + LASTING, &client_mounts(live)?, socket.path.as_path())
                .into_iter()
                .collect()
        }
        _ => Vec::new(),
    })
}

/// Each with the inode that it is good for, or zero.
fn tickets(live: &Live, action: &Action) -> Result<Vec<(Entry, u64)>> {
    let files: Vec<(u32, &Target)> = match action {
        Action::Delete { file } => vec![(DELETE, file)],
        Action::Replace { file, .. } => vec![(MOVE_TO, file)],
        Action::Rename { from, to, exchange: false, .. } => vec![(MOVE_FROM, from), (MOVE_TO, to)],
        Action::Rename { from, to, .. } => {
            vec![(MOVE_FROM, from), (MOVE_TO, to), (MOVE_FROM, to), (MOVE_TO, from)]
        }
        Action::ConnectUnix { socket } => vec![(CONNECT, socket)],
        Action::ConnectAbstract { name } => {
            return Ok(vec![(Entry::abstract_sockets(CONNECT, &name.0).exactly(), 0)]);
        }
        _ => return Ok(Vec::new()),
    };
    let mounts = client_mounts(live)?;
    let ticket = |(kind, file): (u32, &Target)| {
        let inode = file.object.map_or(0, |object| object.inode.0);
        Some((Entry::file(kind, &mounts, file.path.as_path())?, inode))
    };
    Ok(files.into_iter().filter_map(ticket).collect())
}
