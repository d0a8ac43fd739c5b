//! Requires that the host which a connection names is the one that was judged.

use tokio::net::TcpStream;
use vaultsudo_common::Action;

use crate::claim::{Claim, Reader};
use crate::client::Client;
use crate::destination::Destination;
use crate::gate::Objection;
use crate::route::{Stop, never};
use crate::{Gateway, relay};

pub async fn relay_checked(
    gateway: &Gateway,
    client: &Client,
    upstream: &TcpStream,
    to: &Destination,
) -> Result<(), Stop> {
    let (mut reader, mut fault) = (Reader::default(), None);
    relay::run(&client.stream, upstream, |offset, bytes| {
        fault = reader.read(offset, bytes).and_then(|it| fault_in(gateway, client, to, it));
        fault.is_none()
    })
    .await;
    Box::pin(refuse_fault(gateway, client, to, fault)).await
}

/// The action that a false claim amounts to, and what stands against it.
pub type Fault = (Action, Objection);

/// One server often has many names, so what a client calls it decides what it reaches.
pub fn fault_in(
    gateway: &Gateway,
    client: &Client,
    to: &Destination,
    claim: Claim,
) -> Option<Fault> {
    let (port, by_name) = (to.port(), matches!(to, Destination::Name { .. }));
    let mismatch = |action, reason| by_name.then(|| (action, Objection::mismatch(reason)));
    let unreadable = || mismatch(to.action(), "its HTTP does not say plainly which host it wants");
    let hosts = match claim {
        Claim::Hosts(hosts) => hosts,
        Claim::UnreadableHttp => return unreadable(),
        // By address too, since it could hide a `never` name.
        Claim::UnreadableTls => {
            let reason = "its TLS does not say plainly which host it wants";
            return Some((to.action(), Objection::mismatch(reason)));
        }
    };
    hosts.iter().find_map(|text| match Destination::parse(text, Some(port)) {
        None => unreadable(),
        // An address selects none of the server's names.
        Some(Destination::Address(_)) => None,
        Some(Destination::Name { host, .. }) => {
            let forbidden = gateway.gate.consult(|it| never(it, std::slice::from_ref(&host), port));
            let claimed = Destination::Name { host, port };
            let agrees = gateway.names.same(&claimed, to)
                || gateway.names.same(&claimed, &Destination::Address(client.destination));
            match forbidden {
                Some(objection) => Some((claimed.action(), objection)),
                None if agrees => None,
                None => mismatch(claimed.action(), "it was named on a connection to another host"),
            }
        }
    })
}

pub async fn refuse_fault(
    gateway: &Gateway,
    client: &Client,
    to: &Destination,
    fault: Option<Fault>,
) -> Result<(), Stop> {
    let Some((action, objection)) = fault else { return Ok(()) };
    let detail = Some(format!("on a connection to {to}"));
    Err(gateway.gate.forbid(Some(client), action, objection, detail).await.into())
}
