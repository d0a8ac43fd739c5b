//! The path of a connection: judge its name, look that up, judge the addresses, connect, and
//! hand it to [`inspect`].

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use vaultsudo_common::warden::FromGateway;
use vaultsudo_common::{Action, Verdict};
use vaultsudo_policy::{Policy, Ruling};

use crate::client::Client;
use crate::destination::Destination;
use crate::gate::{Objection, Refusal};
use crate::{Gateway, diag, inspect, relay};

/// How long one address is tried alone, before the next joins it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Why a connection went no further.
pub enum Stop {
    Refused(Box<Refusal>),
    /// As it would have without VaultSudo.
    Failed(io::Error),
}

/// Whether an `ask` holds a connection. A `never` always does, as does a demand on an alias.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Yes,
    No,
}

/// A connection that the gate let through, on which nothing was sent yet.
pub struct Reached {
    pub stream: TcpStream,
    pub to: Destination,
    /// What `stream` is connected to, and the `CONNECT` that went first if that is a proxy.
    pub address: SocketAddr,
    pub tunnel: Option<Vec<u8>>,
    /// Whether its bytes stay on this machine.
    pub is_local: bool,
    /// Whether it took a person or a grant.
    pub approved: bool,
}

pub async fn carry(
    gateway: &Arc<Gateway>,
    client: &Arc<Client>,
    to: Destination,
) -> Result<(), Stop> {
    let has_pass = gateway.passes.take(|named| gateway.names.same(named, &to));
    let asking = if has_pass { Asking::No } else { Asking::Yes };
    let to = listed_name(gateway, &to).unwrap_or(to);
    // Boxed, so that a connection that lasts does not keep the state of its start.
    let reached = Box::pin(reach(gateway, client, &to, asking)).await?;
    inspect::carry(gateway, client, reached).await
}

/// A program reads `/etc/hosts` itself, and comes with an address. Where only a rule on one of
/// that address's names speaks of it, the connection is to that name.
fn listed_name(gateway: &Gateway, destination: &Destination) -> Option<Destination> {
    let &Destination::Address(to) = destination else { return None };
    let names = gateway.names.listed(to.ip()).into_iter();
    let mut named = names.map(|host| Destination::Name { host, port: to.port() });
    gateway.gate.consult(|policy| {
        let allowed = |it: &Destination| policy.judge(&it.action()).verdict == Verdict::Allow;
        named.find(allowed).filter(|_| policy.judge(&destination.action()).is_default())
    })
}

pub async fn reach(
    gateway: &Gateway,
    client: &Client,
    destination: &Destination,
    asking: Asking,
) -> Result<Reached, Stop> {
    let judge = |policy: &Policy| asking.keep(objection(gateway, policy, destination));
    let detail = async {
        let &Destination::Address(to) = destination else { return None };
        describe(gateway, to, gateway.names.listed(to.ip()).first().filter(|_| !is_local(to))).await
    };
    let permit = gateway.gate.decide(Some(client), destination.action(), judge, detail).await?;
    let upstream = match destination {
        Destination::Address(to) => connect(&[*to]).await,
        Destination::Name { host, port } => reach_name(gateway, client, host, *port, asking).await,
    };
    let approved = permit.was_asked();
    permit.spend(&upstream).await;
    let (stream, address) = upstream?;
    let (to, is_local) = (destination.clone(), is_local(address));
    Ok(Reached { stream, to, address, tunnel: None, is_local, approved })
}

/// What stands against a destination. The rules on an address's known names hold for it too.
pub fn objection(gateway: &Gateway, policy: &Policy, to: &Destination) -> Option<Objection> {
    let own = policy.judge(&to.action());
    let Destination::Address(to) = to else { return Objection::of(own) };
    let by_name = |host| policy.judge(&Action::ConnectHost { host, port: to.port() });
    Objection::of(gateway.names.known(to.ip()).into_iter().map(by_name).fold(own, Ruling::heeding))
}

pub fn never(policy: &Policy, hosts: &[String], port: u16) -> Option<Objection> {
    let judge = |host: &String| policy.judge(&Action::ConnectHost { host: host.clone(), port });
    hosts.iter().map(judge).find(|ruling| ruling.verdict == Verdict::Never).and_then(Objection::of)
}

/// What the rules on a host's other names demand, beyond those on its own.
fn demand(policy: &Policy, host: &str, aliases: Vec<String>, port: u16) -> Option<Objection> {
    let to = |host| Action::ConnectHost { host, port };
    let aliases = Vec::from_iter(aliases.into_iter().map(to));
    policy.demands_aside(&to(host.into()), &aliases).map(Objection::ask)
}

/// Call only for a name that the gate has let through: this is where a look-up leaves.
async fn reach_name(
    gateway: &Gateway,
    client: &Client,
    host: &str,
    port: u16,
    asking: Asking,
) -> Result<(TcpStream, SocketAddr), Stop> {
    let Gateway { gate, names, .. } = gateway;
    let (resolved, aliases, addresses) = match names.meaning(client.destination) {
        // The program found the name in /etc/hosts.
        Destination::Address(to) => (host.into(), Vec::new(), vec![to]),
        Destination::Name { .. } => look_up(gateway, client, host, port).await?,
    };
    let judge = |policy: &Policy, to: SocketAddr| {
        let known = [names.known(to.ip()), aliases.clone(), vec![host.into()]].concat();
        let own = || policy.objection_to_address(&resolved, to).and_then(Objection::of);
        match asking.keep(never(policy, &known, port).or_else(own)) {
            Some(barred) if barred.verdict == Verdict::Never => Some(barred),
            other => demand(policy, host, known, port).or(other),
        }
    };
    let verdict = |&to: &SocketAddr| gate.consult(|policy| judge(policy, to)).map(|it| it.verdict);
    let free: Vec<_> = addresses.iter().copied().filter(|to| verdict(to).is_none()).collect();
    let Some(to) = addresses.into_iter().min_by_key(verdict).filter(|_| free.is_empty()) else {
        return connect(&free).await;
    };
    let (action, detail) = (Action::Connect { to }, describe(gateway, to, Some(&resolved)));
    let permit = gate.decide(Some(client), action, |policy| judge(policy, to), detail).await?;
    let upstream = connect(&[to]).await;
    permit.spend(&upstream).await;
    upstream
}

/// The name that resolved, which a search domain may make another than `host`, its aliases, and its
/// addresses.
async fn look_up(
    gateway: &Gateway,
    client: &Client,
    host: &str,
    port: u16,
) -> Result<(String, Vec<String>, Vec<SocketAddr>), Stop> {
    let gate = &gateway.gate;
    let may_try = |name: &str| {
        gate.consult(|policy| {
            let ruling = policy.judge(&Action::ConnectHost { host: name.into(), port });
            match ruling.verdict {
                Verdict::Allow => true,
                // Only `host` has been through the gate.
                Verdict::Ask => name == host || ruling.is_default(),
                Verdict::Never => false,
            }
        })
    };
    let (resolved, found) = match gateway.names.look_up(host, may_try).await {
        Ok(found) => found,
        // The program's own look-up succeeded, so all that it would see is a reset.
        Err(error) => {
            let (cookie, host, cause) = (client.cookie, host.into(), error.to_string());
            gate.supervisor.call(FromGateway::Unresolved { cookie, host, cause }).await;
            return Err(error.into());
        }
    };
    if let Some(objection) = gate.consult(|policy| never(policy, &found.names, port)) {
        let action = Action::ConnectHost { host: host.into(), port };
        let detail = format!("an alias: {}", found.names.join(", "));
        return Err(gate.forbid(Some(client), action, objection, Some(detail)).await.into());
    }
    let addresses = found.addresses.into_iter().map(|address| SocketAddr::new(address, port));
    Ok((resolved, found.names, addresses.collect()))
}

/// What helps a person to judge an address.
async fn describe(
    gateway: &Gateway,
    to: SocketAddr,
    host: Option<impl AsRef<str>>,
) -> Option<String> {
    let mut parts = Vec::from_iter(host.map(|host| format!("the address of {}", host.as_ref())));
    if let Some(inode) = is_local(to).then(|| diag::listener(to)).flatten() {
        parts.extend(gateway.gate.who_listens(inode).await);
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn is_local(to: SocketAddr) -> bool {
    to.ip().is_loopback() || to.ip().is_unspecified()
}

/// The first address to answer. A dead one delays the next only briefly.
async fn connect(addresses: &[SocketAddr]) -> Result<(TcpStream, SocketAddr), Stop> {
    let (mut waiting, mut attempts) = (addresses.iter(), JoinSet::new());
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(&to) = waiting.next() {
            attempts.spawn(async move { TcpStream::connect(to).await.map(|stream| (stream, to)) });
        }
        let patience = if waiting.len() > 0 { HEAD_START } else { Duration::MAX };
        match timeout(patience, attempts.join_next()).await {
            Ok(Some(Ok(Ok(upstream)))) => {
                relay::prepare(&upstream.0)?;
                return Ok(upstream);
            }
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(None) => return Err(Stop::Failed(failure)),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

impl Asking {
    fn keep(self, objection: Option<Objection>) -> Option<Objection> {
        objection.filter(|it| self == Self::Yes || it.verdict == Verdict::Never)
    }
}

impl From<Box<Refusal>> for Stop {
    fn from(refusal: Box<Refusal>) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(refusal) => f.write_str(&refusal.explain()),
            Self::Failed(error) => error.fmt(f),
        }
    }
}
