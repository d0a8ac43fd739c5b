//! A session's gateway. The hooks send it the session's DNS and every TCP connection that would
//! leave, and it relays, holds or refuses each. The launcher starts it with no privilege.
//!
//! A connection comes in at a [`door`], [`route`] takes it through the [`gate`], and [`inspect`]
//! hands it to the code for its protocol.

mod agreement;
mod callers;

mod client;
mod destination;
mod diag;
mod dns;
mod door;
mod gate;
mod git;
mod http;
mod inspect;
mod leases;
mod mysql;
mod opening;
mod passes;
mod postgres;
mod proxy;
mod relay;
mod route;
mod sql;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod tally;
mod tls;

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use vaultsudo_common::http::Transport;
use vaultsudo_common::line::Commission;
use vaultsudo_policy::Policy;

use crate::destination::Destination;
use crate::dns::Names;
use crate::door::Doors;
use crate::gate::Gate;
use crate::git::Git;
use crate::tls::Tls;

/// These deliver messages to the daemon, and two of them may be reading git's requests.
const BLOCKING_THREADS: usize = 6;

/// What all of a session's connections share.
struct Gateway {
    awaited: http::Awaited,
    broker: http::Broker,
    gate: Gate,
    git: Arc<Git>,
    names: Names,
    passes: Arc<passes::Passes>,
    proxies: Vec<Destination>,
    tls: Tls,
    room: http::Room,
    classifier: Mutex<vaultsudo_sql::Classifier>,
}

impl Gateway {
    /// Whether each request to this host is judged.
    fn inspects(&self, to: &Destination, transport: Transport) -> bool {
        self.gate.consult(|policy| self.inspects_under(policy, to, transport))
    }

    /// For a caller that is consulting the policy already, and must not lock it twice.
    fn inspects_under(&self, policy: &Policy, to: &Destination, transport: Transport) -> bool {
        let has_secret = transport == Transport::Tls && self.broker.guards(to);
        has_secret || self.git.has_host(to) || policy.inspects(&to.host(), to.port(), transport)
    }

    /// Whether a model or an MCP server answers there.
    fn carries_calls(&self, to: &Destination) -> bool {
        self.gate.consult(|policy| policy.carries_calls(&to.host(), to.port()))
    }

    fn has_rules(&self, to: &Destination, transport: Transport) -> bool {
        self.gate.consult(|policy| policy.inspects(&to.host(), to.port(), transport))
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vaultsudo-gateway: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let commission = Commission::accept()
        .context("got no session on standard input. Start sessions with `vaultsudo-run`")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(commission));
    // Does not wait for a thread that a hung daemon is keeping.
    runtime.shutdown_background();
    result
}

/// Returns when the supervisor has gone, and with it the session.
async fn serve(commission: Commission) -> anyhow::Result<()> {
    let Commission { charter, rules, line, peer, mut rest } = commission;
    let broker = http::Broker::new(rest.pop(), line.folder()?)
        .context("cannot read the session's secrets")?;
    let doors = Doors::open().context("cannot listen on loopback")?;
    let git = Arc::new(Git::default());
    let passes = Arc::new(passes::Passes::default());
    let (databases, handed) = tokio::sync::mpsc::channel(sql::sockets::MAX_CONNECTIONS);
    let (supervisor, conversation) =
        supervisor::link(peer, git.clone(), passes.clone(), databases)?;
    let proxies = charter.proxies.iter().filter_map(|it| Destination::parse(it, None)).collect();
    let (tls, room) = (Tls::new(charter.trust.clone()), http::Room::default());
    let gate = Gate::new(charter, rules, line, supervisor)?;
    let (names, classifier) = (Names::default(), Mutex::default());
    let gateway = Arc::new(Gateway {
        awaited: Default::default(),
        broker,
        gate,
        git,
        names,
        passes,
        proxies,
        tls,
        room,
        classifier,
    });
    callers::attend(gateway.clone()).context("cannot make a socket")?;
    doors.serve(gateway.clone());
    tokio::spawn(sql::sockets::serve(gateway.clone(), handed));
    tokio::spawn(async move { gateway.gate.tally.report(&gateway.gate.supervisor).await });
    conversation.await.context("cannot understand the supervisor")
}
