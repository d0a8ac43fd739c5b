//! A kept connection on the public socket, for `check`, the hooks and `mcp`.

use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use vaultsudo_common::client::Reply;
use vaultsudo_common::request::Process;
use vaultsudo_common::tool::{Context, Outside};
use vaultsudo_common::wire;

use super::{Asker, obey, visits};
use crate::daemon::{Daemon, Guest};
use crate::door::Connection;
use crate::{layers, limits};

pub async fn serve(
    daemon: &Arc<Daemon>,
    guest: &Guest,
    socket: &Connection,
    outside: Outside,
    processes: Vec<Process>,
) -> Result<()> {
    let Guest { peer, seat, .. } = guest;
    let (live, visitor) = if peer.party.is_inside() {
        let live = daemon.sessions.own(&peer.party);
        let live = live.context("this process is in a session of another daemon. Ask that one.")?;
        ensure!(
            outside.scope.is_none(),
            "a session's scope is set from outside. Leave --scope out."
        );
        daemon.rulebook.refresh();
        (live, None)
    } else {
        let visitor = visits::arrive(daemon, peer, socket.peer_cred()?.gid(), outside).await?;
        (visitor.live.clone(), Some(visitor))
    };
    let session = &live.dossier.session;
    let (home, folder) = (session.home.clone(), session.workspace.clone());
    let context =
        Context { folder: folder.unwrap_or(home.clone()), home, in_session: visitor.is_none() };
    wire::send_async(socket, &Reply::Tools(context), &[]).await?;

    let asker =
        Asker { daemon, live: &live, socket, seat, processes: &processes, is_warden: false };
    let converse = async {
        loop {
            // Until it speaks, it holds up nobody. Then one message of a party at a time is read.
            socket.hang_up().await;
            let turn = seat.turn().await;
            let order =
                tokio::time::timeout(limits::FIRST_MESSAGE, socket.receive(limits::ERRAND_BYTES));
            let order = match order.await.ok().context("the message did not come in time")? {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                order => order.context("the daemon cannot read that message")?.0,
            };
            drop(turn);
            obey(&asker, order).await?;
        }
    };
    tokio::select! {
        result = converse => result,
        () = layers::keep_current(daemon, &live), if visitor.is_some() => Ok(()),
    }
}
