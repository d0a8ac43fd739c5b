//! The daemon's part in `vaultsudo web`: its token, an approver's view, searching and following the
//! chain, and what a session may do.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_audit::{Error, LONGEST_FOUND, is_among};
use vaultsudo_common::approver::Order;
use vaultsudo_common::client::{Command, Reply, Search};
use vaultsudo_common::disk::optional;
use vaultsudo_common::web::Bounds;
use vaultsudo_common::{Verdict, durable};

use crate::audit::read_chain;
use crate::daemon::Daemon;
use crate::door::Connection;
use crate::peer::{Party, Peer};
use crate::process::{Identity, Process};
use crate::{authority, id};

/// After this a search answers with what it has, and says where to go on.
const PATIENCE: Duration = Duration::from_millis(400);
const MOST_RECORDS: usize = 500;
const MOST_TEXT: usize = 256;
const MOST_KINDS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Served {
    token: String,
    server: Identity,
}

/// It is kept here because no file of the user's is safe from every session.
pub async fn token(daemon: &Daemon, peer: &Peer, renew: bool) -> Result<Reply> {
    authority::keep_sessions_out(daemon, peer, "serve or sign in to the web page").await?;
    // So that the port in `web.toml` is closed to sessions before it is in use.
    daemon.rulebook.refresh();
    let path = daemon.layout.private().join(format!("web-token-v1-{}", peer.party.uid));
    if renew {
        let served = Served { token: id::token(), server: peer.process.identity };
        durable::save(&path, &served).context("cannot keep the web page's token")?;
    }
    let served = optional(fs::read(&path))?.and_then(|it| serde_json::from_slice(&it).ok());
    // Anyone may hold the port of a server that has ended, so nobody is sent there.
    let served = served.filter(|it: &Served| Process::find(it.server).is_some());
    Ok(Reply::WebToken(served.map(|it| it.token)))
}

/// Unwraps [`Command::Among`], for the commands that are known to heed it.
pub fn narrow(party: &mut Party, command: Command) -> Result<Command> {
    let Command::Among { users, command } = command else { return Ok(command) };
    let heeds = match &*command {
        Command::Approvers(order) => matches!(
            **order,
            Order::Check { .. }
                | Order::BeginApproval { .. }
                | Order::Approve { .. }
                | Order::Deny { .. }
        ),
        Command::AuditSearch(_)
        | Command::Bounds { .. }
        | Command::Grants
        | Command::Kill { .. }
        | Command::Pending
        | Command::Revoke { .. }
        | Command::Scopes
        | Command::Sessions
        | Command::Status
        | Command::Trajectory { .. }
        | Command::Watch { .. } => true,
        _ => false,
    };
    ensure!(heeds, "an approver may not do that on root's page. Ask root.");
    party.among = Some(users);
    Ok(*command)
}

pub async fn search(
    daemon: &Daemon,
    peer: &Peer,
    socket: &Connection,
    mut query: Search,
) -> Result<()> {
    ensure!((1..=MOST_RECORDS).contains(&query.limit), "limit must be from 1 to {MOST_RECORDS}");
    ensure!(query.text.len() <= MOST_TEXT, "the text is over {MOST_TEXT} bytes. Shorten it.");
    ensure!(query.kinds.len() <= MOST_KINDS, "name at most {MOST_KINDS} types");
    // In the chain's own spelling, times sort as their bytes do.
    for time in [&mut query.since, &mut query.until].into_iter().flatten() {
        let parsed = humantime::parse_rfc3339(time).ok();
        let parsed = parsed.context("a time must be in UTC, as in 2026-01-31T09:30:00Z")?;
        *time = humantime::format_rfc3339_micros(parsed).to_string();
    }
    let party = peer.party.clone();
    read_chain(daemon, peer, socket, move |layout, replies| {
        let (records, searched) = vaultsudo_audit::search(layout, &query, party.users(), PATIENCE)?;
        for record in records {
            replies.blocking_send(Reply::Record(record.line()))?;
        }
        Ok(replies.blocking_send(Reply::Searched(searched))?)
    })
    .await
}

pub async fn follow(daemon: &Daemon, peer: &Peer, socket: &Connection, after: u64) -> Result<()> {
    let party = peer.party.clone();
    read_chain(daemon, peer, socket, move |layout, replies| {
        for record in vaultsudo_audit::read_near(layout, after)?.follow(|| !replies.is_closed()) {
            let line = match record {
                Ok(it) if it.seq > after && is_among(party.users(), it.entry.uid) => it.line(),
                Ok(_) | Err(Error::Unreadable { .. }) => continue,
                Err(error) => return Err(error.into()),
            };
            if line.len() <= LONGEST_FOUND {
                replies.blocking_send(Reply::Record(line))?;
            }
        }
        Ok(())
    })
    .await
}

pub async fn bounds(daemon: &Daemon, peer: &Peer, session: &str) -> Result<Reply> {
    authority::keep_sessions_out(daemon, peer, "list what a session may do").await?;
    let live = daemon.sessions.find(&peer.party, session)?;
    let edition = daemon.rulebook.refresh();
    let all = live.edition(&edition)?;
    let rules = all.rules.iter().filter(|it| it.verdict == Verdict::Allow);
    let reachable = rules.flat_map(|rule| rule.connect.clone()).collect();
    let policy = live.policy(edition).await?;
    Ok(Reply::Bounds(Bounds { writable: policy.zones(), unreadable: policy.masks(), reachable }))
}
