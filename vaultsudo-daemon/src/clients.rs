//! The public socket. A connection carries one command.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use vaultsudo_audit::anchor::{self, Witness};
use vaultsudo_audit::bundle::trusted_key;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::Channel;
use vaultsudo_common::text::printable;
use vaultsudo_common::wire;

use crate::audit::{self, read_chain};
use crate::daemon::{Daemon, Guest};
use crate::door::Connection;
use crate::peer::Peer;
use crate::requests::Notice;
use crate::sentinel::operator;
use crate::{authority, broker, browser, door, elevation, launch, limits, status, tools};

pub async fn serve(daemon: &Arc<Daemon>, listener: UnixListener) -> Infallible {
    door::accept_all(daemon, listener, |socket, peer| {
        match peer.and_then(|peer| daemon.admit(peer)) {
            Ok(guest) => drop(tokio::spawn(attend(daemon.clone(), guest, socket))),
            // The socket does not block, and a new one has room for this.
            Err(error) => drop(wire::send(&*socket, &refusal(&error), &[])),
        }
    })
    .await
}

async fn attend(daemon: Arc<Daemon>, mut guest: Guest, socket: Connection) {
    if let Err(error) = converse(&daemon, &mut guest, &socket).await {
        let _ = send_in_time(&socket, refusal(&error)).await;
    }
}

async fn converse(daemon: &Arc<Daemon>, guest: &mut Guest, socket: &Connection) -> Result<()> {
    let party = &mut guest.peer.party;
    let limit =
        if party.is_inside() { wire::SMALL } else { vaultsudo_common::client::MESSAGE_BYTES };
    let (command, mut fds) = socket.first_message(limit).await?;
    let command = crate::web::narrow(party, command)?;
    let (guest, peer) = (&*guest, &guest.peer);
    // Only a launch has a use for descriptors, and no other command may keep them open.
    if !matches!(command, Command::Launch(_)) {
        fds.clear();
    }
    match command {
        Command::Launch(order) => {
            authority::keep_sessions_out(daemon, peer, "start another session").await?;
            if order.observe {
                authority::may_observe(daemon, peer).await?;
            }
            let gid = socket.peer_cred()?.gid();
            let session = launch::launch(daemon, peer, gid, order, fds).await?;
            let id = session.id.clone();
            send(socket, Reply::Launched(session)).await?;
            return watch(daemon, peer, Some(id), socket).await;
        }
        Command::Watch { session } => {
            session.as_ref().map(|id| daemon.sessions.find(&peer.party, id)).transpose()?;
            return watch(daemon, peer, session, socket).await;
        }
        Command::Status => {
            let turn = guest.seat.turn().await;
            let status = status::report(daemon, peer).await;
            drop(turn);
            return send(socket, Reply::Status(status)).await;
        }
        Command::AuditCheckpoint => {
            authority::keep_sessions_out(daemon, peer, "take a checkpoint of the chain").await?;
            let _chore = daemon.chore(peer)?;
            let line = daemon.recorder.witness().await?;
            return send(socket, Reply::Checkpoint(line)).await;
        }
        Command::AuditRotate => {
            authority::keep_sessions_out(daemon, peer, "change the signing key").await?;
            ensure!(peer.party.uid == 0, "only root may change the signing key. Try it with sudo.");
            daemon.anchor.rotate().await?;
            broker::reseal(daemon.clone()).await;
        }
        Command::Secrets => {
            authority::keep_sessions_out(daemon, peer, "list the stored secrets").await?;
            for stored in broker::list(daemon, peer.party.uid).await? {
                send_in_time(socket, Reply::Secret(stored)).await?;
            }
        }
        Command::AddSecret { name, secret } => {
            authority::keep_sessions_out(daemon, peer, "add a secret").await?;
            broker::add(daemon, peer.party.uid, name, secret).await?;
        }
        Command::RemoveSecret { name } => {
            authority::keep_sessions_out(daemon, peer, "remove a secret").await?;
            broker::remove(daemon, peer.party.uid, name).await?;
        }
        Command::StandIns(values) => {
            authority::keep_sessions_out(daemon, peer, "start another session").await?;
            return send_in_time(socket, broker::stand_ins(daemon, peer.party.uid, &values).await?)
                .await;
        }
        Command::AuditVerify { key, checkpoints, use_tpm } => {
            let key = key.map(|digits| trusted_key(&digits).context("that is not a public key"));
            let key = key.transpose()?;
            let verify = move |layout: &Layout, replies: &mpsc::Sender<Reply>| {
                let witnesses = checkpoints.iter().map(|line| Witness::parse(line));
                let witnesses: Vec<_> = witnesses.collect::<Result<_, _>>().map_err(Error::msg)?;
                let verified = anchor::check(layout, key, &witnesses, use_tpm)?;
                Ok(replies.blocking_send(Reply::Verified(verified.to_string()))?)
            };
            return read_chain(daemon, peer, socket, verify).await;
        }
        Command::AuditCatchUp => audit::catch_up(daemon, peer, socket).await?,
        Command::AuditLog => audit::log(daemon, peer, socket, false).await?,
        Command::AuditFollow => audit::log(daemon, peer, socket, true).await?,
        Command::AuditAfter { seq } => crate::web::follow(daemon, peer, socket, seq).await?,
        Command::AuditSearch(query) => {
            return crate::web::search(daemon, peer, socket, query).await;
        }
        Command::WebToken { renew } => {
            return send(socket, crate::web::token(daemon, peer, renew).await?).await;
        }
        Command::Among { .. } => unreachable!("it was unwrapped, and none may be inside another"),
        Command::Bounds { session } => {
            return send_in_time(socket, crate::web::bounds(daemon, peer, &session).await?).await;
        }
        Command::AuditExport(selection) => audit::export(daemon, peer, socket, selection).await?,
        Command::AuditPrune { before } => audit::prune(daemon, peer, socket, &before).await?,
        Command::Pending => {
            for pending in daemon.requests.list(&peer.party) {
                send_in_time(socket, Notice::Opened(pending).into()).await?;
            }
        }
        Command::Sessions => {
            for session in daemon.sessions.list(&peer.party) {
                let listed = operator::listed(daemon, &peer.party, session);
                send_in_time(socket, Reply::Session(listed)).await?;
            }
        }
        Command::Approve { id, hash, reach } => {
            authority::approve(daemon, peer, Channel::Socket, &id, hash, reach).await?;
        }
        Command::Trajectory { session } => {
            for reading in operator::readings(daemon, peer, session.as_deref()).await? {
                send_in_time(socket, Reply::Reading(reading)).await?;
            }
        }
        Command::ResetScore { session } => operator::reset(daemon, peer, &session).await?,
        Command::Resume { session } => operator::resume(daemon, peer, &session).await?,
        Command::Grants => {
            for grant in authority::visible_grants(daemon, &peer.party) {
                send_in_time(socket, Reply::Grant(Box::new(grant))).await?;
            }
        }
        Command::Approvers(order) => {
            let response = crate::approvers::obey(daemon, peer, *order).await?;
            return send_in_time(socket, Reply::Approvers(response)).await;
        }
        Command::CourierStatus => {
            return send(socket, Reply::Checks(crate::courier::checks(daemon, peer).await)).await;
        }
        Command::AlertTest { receiver } => {
            return send(socket, crate::courier::test(daemon, peer, receiver).await?).await;
        }
        Command::Revoke { id } => authority::revoke(daemon, peer, &id).await?,
        Command::Why => {
            for setback in daemon.requests.setbacks(&peer.party) {
                send_in_time(socket, Reply::Setback(Box::new(setback))).await?;
            }
        }
        Command::Deny { id, note } => {
            authority::deny(daemon, peer, Channel::Socket, &id, note).await?;
        }
        Command::Undo(deed) => crate::undo::record(daemon, peer, deed).await?,
        Command::Trust => {
            authority::keep_sessions_out(daemon, peer, "trust a project's policy").await?;
        }
        Command::Init => authority::keep_sessions_out(daemon, peer, "write a policy").await?,
        Command::SavePolicy(saving) => crate::saving::admit(daemon, peer, saving).await?,
        Command::Browse { page, processes } => {
            browser::browse(daemon, guest, socket, page, processes).await?;
        }
        Command::Tools { outside, processes } => {
            return tools::desk::serve(daemon, guest, socket, outside, processes).await;
        }
        Command::Scopes => {
            for in_use in tools::scopes::in_use(daemon, &peer.party) {
                send_in_time(socket, Reply::Scope(in_use)).await?;
            }
        }
        Command::SetScope { session, name } => {
            tools::scopes::change(daemon, peer, &session, name).await?;
        }
        Command::Elevate(wish) => return elevation::elevate(daemon, guest, socket, wish).await,
        Command::Kill { session } => authority::kill(daemon, peer, &session).await?,
    }
    send(socket, Reply::Done).await
}

async fn watch(
    daemon: &Daemon,
    peer: &Peer,
    session: Option<String>,
    socket: &Connection,
) -> Result<()> {
    let mut pages = session.as_ref().and_then(|id| browser::pages(daemon, peer, id));
    let mut restraints = session.as_ref().and_then(|id| operator::follow(daemon, &peer.party, id));
    let (open, mut notices) = daemon.requests.watch(peer.party.clone(), session);
    for pending in open {
        send_in_time(socket, Notice::Opened(pending).into()).await?;
    }
    loop {
        tokio::select! {
            notice = notices.recv() => match notice {
                Some(notice) => send_in_time(socket, notice.into()).await?,
                // It fell behind. Connecting again gives it a true picture.
                None => return Ok(()),
            },
            Some(page) = async { pages.as_mut()?.recv().await.ok() } => {
                send_in_time(socket, Reply::Browse(page)).await?;
            }
            Some(restraint) = operator::next(&mut restraints) => {
                send_in_time(socket, Reply::Restrained(restraint)).await?;
            }
            () = socket.hang_up() => return Ok(()),
        }
    }
}

async fn send(socket: &UnixStream, reply: Reply) -> Result<()> {
    Ok(wire::send_async(socket, &reply, &[]).await?)
}

/// A message cut short must be the last, so a slow reader's socket is shut.
async fn send_in_time(socket: &UnixStream, reply: Reply) -> Result<()> {
    let sent = timeout(limits::SLOW_WATCHER, send(socket, reply)).await;
    if sent.is_err() {
        rustix::net::shutdown(socket, rustix::net::Shutdown::Both)?;
    }
    sent.context("the client stopped reading")?
}

fn refusal(error: &anyhow::Error) -> Reply {
    Reply::Refused(printable(&format!("{error:#}")))
}

impl From<Notice> for Reply {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Opened(pending) => Self::Opened(Box::new(pending.request())),
            Notice::Closed { id, decision } => Self::Closed { id, decision },
        }
    }
}
