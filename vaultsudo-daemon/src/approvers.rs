//! Registered approvers. docs/approvers.md is the manual.
//!
//! An administrator changes the [`registry`] through [`manage`]. An assertion passes [`ceremonies`],
//! and a yes from any source ends in [`quorum`].

mod ceremonies;
mod manage;
mod nonces;
mod quorum;
mod refusals;
mod registry;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use vaultsudo_common::Digest;
use vaultsudo_common::approver::{Change, Order, Response};
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::time::BootTime;

use self::nonces::Nonces;
pub use self::quorum::{Quorum, endorse, may_sign};
use self::refusals::{Attempt, Refusals};
pub use self::registry::Registry;
use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::{authority, ciba, id};

/// Of one approver's links, and of their sign-ins.
const TICKETS_EACH: usize = 16;

#[derive(Default)]
pub struct Approvers {
    /// Held from reading the registry until what was decided on it is on disk, so that a
    /// suspension comes wholly before an approval or wholly after.
    turn: tokio::sync::Mutex<()>,
    nonces: Nonces,
    refusals: Refusals,
    invitations: Tickets,
    sign_ins: Tickets,
}

/// Secrets that each stand for an approver for a time. They end with the daemon.
#[derive(Default)]
struct Tickets(Mutex<Vec<(Digest, String, BootTime)>>);

pub async fn obey(daemon: &Arc<Daemon>, peer: &Peer, order: Order) -> Result<Response> {
    authority::keep_sessions_out(daemon, peer, "act as an approver, or on the approvers").await?;
    let attempt = Attempt::of(&order);
    let response = perform(daemon, peer, order).await;
    if let (Some(attempt), Err(error)) = (attempt, &response) {
        attempt.refused(daemon, peer, error).await;
    }
    response
}

async fn perform(daemon: &Arc<Daemon>, peer: &Peer, order: Order) -> Result<Response> {
    match order {
        Order::List => manage::list(daemon, peer),
        Order::Add { name, remit } => manage::add(daemon, peer, name, remit).await,
        Order::Suspend { name } => manage::change(daemon, peer, &name, Change::Suspended).await,
        Order::Resume { name } => manage::change(daemon, peer, &name, Change::Resumed).await,
        Order::Remove { name } => manage::change(daemon, peer, &name, Change::Removed).await,
        Order::BeginEnrolment { code } => ceremonies::begin_enrolment(daemon, &code),
        Order::Enrol { code, key, assertion } => {
            ceremonies::enrol(daemon, peer, &code, key, &assertion).await
        }
        Order::BeginSignIn => Ok(ceremonies::begin_sign_in(daemon)),
        Order::SignIn { assertion } => ceremonies::sign_in(daemon, peer, &assertion).await,
        Order::Check { ticket } => ceremonies::signed_in(daemon, &ticket).map(|_| Response::Done),
        Order::BeginApproval { id, hash, reach } => {
            ceremonies::begin_approval(daemon, peer, &id, hash, reach).await
        }
        Order::Approve { id, assertion } => ceremonies::approve(daemon, peer, &id, assertion).await,
        Order::Deny { ticket, id, note } => {
            ceremonies::deny(daemon, peer, &ticket, &id, note).await
        }
        Order::Probe => ciba::probe(daemon, peer).await.map(Response::Probed),
        Order::Ping { token, auth_req_id } => {
            Ok(Response::Pinged { known: daemon.ciba.ping(token, &auth_req_id) })
        }
    }
}

async fn record(daemon: &Daemon, peer: &Peer, approver: &str, change: Change) -> Result<()> {
    let event = Event::Approver { approver: approver.into(), change };
    durable(daemon, Entry { session: None, uid: Some(peer.party.uid), event }).await
}

async fn durable(daemon: &Daemon, entry: Entry) -> Result<()> {
    let written = daemon.recorder.queue([entry]).durable().await;
    written.map_err(|cause| anyhow!("that could not be recorded, so it does not count: {cause}"))
}

impl Tickets {
    fn issue(&self, name: &str, life: Duration) -> String {
        let (secret, mut all) = (id::token(), self.0.lock().unwrap());
        let theirs: Vec<_> = (0..all.len()).filter(|&at| all[at].1 == name).collect();
        if theirs.len() >= TICKETS_EACH {
            all.remove(theirs[0]);
        }
        all.push((Digest::of(secret.as_bytes()), name.into(), BootTime::after(life)));
        secret
    }

    /// Hashes are compared, so the time that it takes tells nothing of a secret.
    fn holder(&self, secret: &str) -> Option<String> {
        let (hash, all) = (Digest::of(secret.as_bytes()), self.0.lock().unwrap());
        all.iter().find(|(it, _, until)| *it == hash && !until.has_passed()).map(|it| it.1.clone())
    }

    fn end(&self, name: &str) {
        self.0.lock().unwrap().retain(|(_, holder, _)| holder != name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_ends_with_its_time_or_its_holder() {
        let tickets = Tickets::default();
        assert_eq!(tickets.holder(&tickets.issue("kim", Duration::ZERO)), None);
        let [kim, lee] = ["kim", "lee"].map(|name| tickets.issue(name, Duration::MAX));
        tickets.end("kim");
        assert_eq!([tickets.holder(&kim), tickets.holder(&lee)], [None, Some("lee".into())]);
    }
}
