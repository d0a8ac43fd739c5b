//! Reading, exporting and pruning the chain for a client. All that is slow runs on a thread of its
//! own, so approvals never wait for it.

use std::mem::take;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::{mpsc, oneshot};
use vaultsudo_audit::{Error, Pruning, Record, VerifyingKey, anchor, bundle};
use vaultsudo_common::client::{Reply, Selection};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::wire;

use crate::daemon::Daemon;
use crate::door::Connection;
use crate::peer::Peer;
use crate::seats::Seats;
use crate::{authority, limits};

/// How many replies are read ahead of a client.
const READ_AHEAD: usize = 16;
/// About how much of the log goes in one reply. A longer record goes alone.
const BATCH_BYTES: usize = 64 << 10;

/// Apart from the seats for password checks, which a user's followers would otherwise fill.
static READERS: LazyLock<Seats<u32>> = LazyLock::new(|| Seats::new(limits::CHORES_PER_USER));

/// Lines on their way to a client. A message for each would cost more than reading them.
struct Batch<'a> {
    replies: &'a mpsc::Sender<Reply>,
    lines: Vec<String>,
    bytes: usize,
}

impl Batch<'_> {
    fn add(&mut self, line: String) -> Result<()> {
        if self.bytes + line.len() > BATCH_BYTES {
            self.send()?;
        }
        self.bytes += line.len();
        self.lines.push(line);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        if take(&mut self.bytes) > 0 {
            self.replies.blocking_send(Reply::Records(take(&mut self.lines)))?;
        }
        Ok(())
    }
}

/// Waits for the records of sessions that are ending, and for those in the queue.
pub async fn catch_up(daemon: &Daemon, peer: &Peer, socket: &Connection) -> Result<()> {
    daemon.sessions.let_end(&peer.party).await;
    read_chain(daemon, peer, socket, |_, _| Ok(())).await
}

/// Root gets every record, and a user those of their own sessions.
pub async fn log(daemon: &Daemon, peer: &Peer, socket: &Connection, follow: bool) -> Result<()> {
    let uid = peer.party.uid;
    daemon.sessions.let_end(&peer.party).await;
    read_chain(daemon, peer, socket, move |layout, replies| {
        let reader = vaultsudo_audit::read(layout)?;
        let records: Box<dyn Iterator<Item = Result<Record, Error>>> = match follow {
            true => Box::new(reader.follow(|| !replies.is_closed())),
            false => Box::new(reader),
        };
        // A damaged line does not hide the records after it.
        let (mut batch, mut fault) = (Batch { replies, lines: Vec::new(), bytes: 0 }, None);
        for record in records {
            match record {
                Ok(record) if uid == 0 || record.entry.uid == Some(uid) => {
                    batch.add(record.line())?;
                    if follow {
                        batch.send()?;
                    }
                }
                Ok(_) => {}
                // The parser's complaint could quote another user's record.
                Err(Error::Unreadable { place, .. }) => {
                    let cause = "it is damaged, or newer".into();
                    fault.get_or_insert(Error::Unreadable { place, cause });
                }
                Err(error) => {
                    fault = Some(error);
                    break;
                }
            }
        }
        batch.send()?;
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    })
    .await
}

pub async fn export(
    daemon: &Daemon,
    peer: &Peer,
    socket: &Connection,
    selection: Selection,
) -> Result<()> {
    let uid = peer.party.uid;
    daemon.sessions.let_end(&peer.party).await;
    let key = signing_key(daemon).await?;
    let draft = read_chain(daemon, peer, socket, move |layout, replies| {
        // A chain that was rolled back verifies by itself, and must not be vouched for.
        let checked = anchor::check(layout, Some(key), &[], true)?;
        let emit = |line: &str| replies.blocking_send(Reply::Record(line.into())).is_ok();
        Ok(bundle::export(layout, &checked, uid, &selection, emit)?)
    });
    let draft = draft.await?;
    let sign = daemon.recorder.with_chain(move |chain| Ok((chain.sign_bundle(&draft)?, vec![])));
    Ok(wire::send_async(socket, &Reply::Record(sign.await?), &[]).await?)
}

pub async fn prune(daemon: &Daemon, peer: &Peer, socket: &Connection, before: &str) -> Result<()> {
    authority::keep_sessions_out(daemon, peer, "prune the audit log").await?;
    let uid = peer.party.uid;
    ensure!(uid == 0, "only root may prune the audit log. Try it with sudo.");
    let before = humantime::parse_rfc3339(before)?;
    let key = signing_key(daemon).await?;
    let plan = read_chain(daemon, peer, socket, move |layout, _| {
        anchor::check(layout, Some(key), &[], true)?;
        Ok(Pruning::plan(layout, &key, before)?)
    });
    let plan = plan.await?;
    let prepared = daemon
        .recorder
        .with_chain(move |chain| Ok(((chain.prepare_pruning(&plan)?, plan), vec![])));
    let (Some(_), plan) = prepared.await? else { return Ok(()) };
    // Before the record that lets the others go, so that no copy that verifies is without one.
    let checkpoint = daemon.anchor.insist_on_checkpoint().await;
    checkpoint.map_err(|cause| anyhow!("nothing was pruned, for want of a checkpoint: {cause}"))?;
    let pruned = daemon.recorder.with_chain(move |chain| {
        let record = chain.prune(&plan, uid)?;
        Ok((record.clone(), Vec::from_iter(record)))
    });
    let Some(record) = pruned.await? else { return Ok(()) };
    // Not as a reader, which a client could end by hanging up.
    let (layout, line) = (daemon.layout.clone(), record.line());
    tokio::task::spawn_blocking(move || Pruning::sweep(&layout, &record)).await??;
    Ok(wire::send_async(socket, &Reply::Record(line), &[]).await?)
}

/// The public half of the key in memory. What the daemon vouches for must verify under this one,
/// and not under `audit.pub`, which whoever forged the chain could have replaced.
async fn signing_key(daemon: &Daemon) -> Result<VerifyingKey> {
    daemon.recorder.with_chain(|chain| Ok((chain.key(), vec![]))).await
}

/// Runs `read` on a thread of its own, at the pace of the client, which may be a pager.
pub async fn read_chain<T: Send + 'static>(
    daemon: &Daemon,
    peer: &Peer,
    socket: &Connection,
    read: impl FnOnce(&Layout, &mpsc::Sender<Reply>) -> Result<T> + Send + 'static,
) -> Result<T> {
    ensure!(
        !peer.party.is_inside(),
        "the audit log cannot be read from inside a session. Use another terminal."
    );
    let seat = READERS.take(peer.party.uid);
    let seat = seat.context("you have too many audit commands running. Let one finish first.")?;
    daemon.recorder.flush().await;
    let (replies, mut queue) = mpsc::channel(READ_AHEAD);
    let (done, result) = oneshot::channel();
    let layout = daemon.layout.clone();
    std::thread::Builder::new().spawn(move || {
        let _seat = seat;
        let _ = done.send(read(&layout, &replies));
    })?;
    let relay = async {
        while let Some(reply) = queue.recv().await {
            wire::send_async(socket, &reply, &[]).await?;
        }
        result.await?
    };
    tokio::select! {
        result = relay => result,
        () = socket.hang_up() => anyhow::bail!("the client hung up"),
    }
}
