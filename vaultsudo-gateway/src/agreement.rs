//! Requires that the host which a connection names is the one that was judged.

use vaultsudo_common::Action;

use crate::Gateway;
use crate::client::Client;
use crate::destination::Destination;
use crate::gate::Objection;
use crate::route::{Stop, never};

/// The action that a false claim amounts to, and what stands against it.
pub type Fault = (Action, Objection);

/// One server often has many names, so what a client calls it decides what it reaches. Each claim
/// is `HOST` or `HOST:PORT`.
pub fn check<'a>(
    gateway: &Gateway,
    client: &Client,
    to: &Destination,
    claims: impl IntoIterator<Item = &'a str>,
) -> Result<(), Box<Fault>> {
    let (port, by_name) = (to.port(), to.is_name());
    let mismatch = |action, reason| by_name.then(|| (action, Objection::mismatch(reason)));
    let fault = claims.into_iter().find_map(|text| match Destination::parse(text, Some(port)) {
        None => mismatch(to.action(), "it does not say plainly which host it wants"),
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
    });
    fault.map_or(Ok(()), |fault| Err(fault.into()))
}

/// What a connection may reach besides `to`. With no name among its claims, that is whatever the
/// address is known as.
pub fn aliases<'a>(
    gateway: &Gateway,
    to: &Destination,
    claims: impl IntoIterator<Item = &'a str>,
) -> Vec<Destination> {
    let parse = |name: &str| Destination::parse(name, Some(to.port()));
    let mut aliases: Vec<_> = claims.into_iter().filter_map(parse).collect();
    if let Destination::Address(to) = to
        && !aliases.iter().any(Destination::is_name)
    {
        aliases.extend(gateway.names.known(to.ip()).iter().filter_map(|name| parse(name)));
    }
    aliases
}

/// Records the fault, and always fails.
pub async fn refuse<T>(
    gateway: &Gateway,
    client: &Client,
    to: &Destination,
    (action, objection): Fault,
) -> Result<T, Stop> {
    let detail = Some(format!("on a connection to {to}"));
    Err(gateway.gate.forbid(Some(client), action, objection, detail).await.into())
}
