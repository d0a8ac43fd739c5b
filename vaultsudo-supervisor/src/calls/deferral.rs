//! Commands whose shipped rule steps aside, because the gateway will ask about what they send.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;

use rustix::net::{SocketAddrUnix, getsockname, sockopt};
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::Policy;

use crate::foresight::{Listeners, is_judged_on_the_wire};
use crate::gate::Objection;
use crate::leases::held_sockets;
use crate::remotes::pushes_through_gateway;
use crate::serve::Supervisor;
use crate::view::Views;

/// Only for a push does a `never` step aside too: the gateway knows whose branch it is.
pub fn is_judged_later(
    objection: &Objection,
    run: &Action,
    env: impl Fn() -> Option<Vec<Bytes>>,
    policy: &Policy,
    supervisor: &Supervisor,
    views: &Views,
) -> bool {
    let home = supervisor.session.home.as_path();
    pushes_through_gateway(run, &env, supervisor, views, listeners)
        || !objection.is_never() && is_judged_on_the_wire(policy, run, env, home, views, listeners)
}

/// Where the session listens now. It looks through every process, which is cheaper than a question.
fn listeners() -> Listeners {
    let (mut found, mut seen) = (Listeners::default(), HashSet::new());
    for (holder, fd, _) in held_sockets().filter(|&(_, _, inode)| seen.insert(inode)) {
        let socket =
            holder.descriptor(fd).ok().filter(|it| sockopt::socket_acceptconn(it) == Ok(true));
        let Some(address) = socket.and_then(|it| getsockname(it).ok()) else { continue };
        if let Ok(address) = SocketAddr::try_from(address.clone()) {
            found.ports.push(address.port());
        } else if let Ok(address) = SocketAddrUnix::try_from(address) {
            found.sockets.extend(address.path_bytes().map(|it| OsStr::from_bytes(it).into()));
        }
    }
    found
}
