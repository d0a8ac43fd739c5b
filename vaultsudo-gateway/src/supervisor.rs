//! The link to the session's supervisor, which knows the process behind each connection.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use vaultsudo_common::warden::{Caller, FromGateway, FromSupervisor};
use vaultsudo_common::wire;

use crate::destination::Destination;
use crate::git::Git;
use crate::passes::Passes;
use crate::sql::sockets::Handed;

const PATIENCE: Duration = Duration::from_secs(5);
const QUEUE: usize = 64;

type Exchange = (FromGateway, oneshot::Sender<Caller>);

pub struct Supervisor(mpsc::Sender<Exchange>);

/// Says that the gateway is ready. The future carries the link's messages until it is closed.
pub fn link(
    peer: std::os::unix::net::UnixStream,
    git: Arc<Git>,
    passes: Arc<Passes>,
    databases: mpsc::Sender<Handed>,
) -> io::Result<(Supervisor, impl Future<Output = io::Result<()>>)> {
    peer.set_nonblocking(true)?;
    let peer = UnixStream::from_std(peer)?;
    let (sender, queue) = mpsc::channel(QUEUE);
    let conversation = async move {
        match converse(&peer, queue, &git, &passes, &databases).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(error),
            _ => Ok(()),
        }
    };
    Ok((Supervisor(sender), conversation))
}

impl Supervisor {
    /// None if the answer is late. It never decides a verdict, so the connection goes on without.
    pub async fn call(&self, message: FromGateway) -> Option<Caller> {
        tokio::time::timeout(PATIENCE, self.notify(message)).await.ok()?
    }

    /// Waits for as long as it takes.
    pub async fn notify(&self, message: FromGateway) -> Option<Caller> {
        let (reply, answer) = oneshot::channel();
        self.0.send((message, reply)).await.ok()?;
        answer.await.ok()
    }
}

/// One exchange at a time, since an answer does not name its question.
async fn converse(
    peer: &UnixStream,
    mut queue: mpsc::Receiver<Exchange>,
    git: &Git,
    passes: &Passes,
    databases: &mpsc::Sender<Handed>,
) -> io::Result<()> {
    wire::send_async(peer, &FromGateway::Ready, &[]).await?;
    loop {
        let answer = next_answer(peer, git, passes, databases);
        tokio::pin!(answer);
        let (message, reply) = tokio::select! {
            Some(exchange) = queue.recv() => exchange,
            unasked = &mut answer => return unasked.and(Err(ErrorKind::InvalidData.into())),
        };
        wire::send_async(peer, &message, &[]).await?;
        _ = reply.send(answer.await?);
    }
}

async fn next_answer(
    peer: &UnixStream,
    git: &Git,
    passes: &Passes,
    databases: &mpsc::Sender<Handed>,
) -> io::Result<Caller> {
    loop {
        let (message, descriptors) = wire::receive_async(peer, wire::LARGE).await?;
        match message {
            // With no room for it, or for its descriptors, the connection is closed.
            FromSupervisor::Database { database, cookie } => {
                if let Ok(ends) = descriptors.try_into() {
                    _ = databases.try_send(Handed { database, cookie, ends });
                }
            }
            FromSupervisor::Answer(caller) => return Ok(caller),
            FromSupervisor::GitConnects { git_connects } => git.expect(git_connects),
            FromSupervisor::Pass { pass } => {
                Destination::parse(&pass, None).into_iter().for_each(|to| passes.add(to));
            }
            FromSupervisor::GitHosts { git_hosts } => {
                // Only on loopback does the port count.
                let ports = |host| [80, 443].map(|port| Destination::parse(host, Some(port)));
                let hosts = git_hosts.iter().map(String::as_str).flat_map(ports);
                hosts.flatten().for_each(|to| git.add_host(&to));
            }
        }
    }
}
