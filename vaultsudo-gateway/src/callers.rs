//! Other machines that call the session's servers. The hooks drop their packets and leave a note,
//! and a caller keeps trying while a person is asked.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tokio::time::timeout;
use vaultsudo_common::kernel::OpenPorts;
use vaultsudo_common::request::Decision;
use vaultsudo_common::{Action, Verdict};
use vaultsudo_policy::Policy;

use crate::gate::{Gate, Objection};
use crate::leases::Leased;
use crate::{Gateway, sys};

/// A hook cannot wake the gateway. This is in time for a caller's second SYN, a second later.
const LOOK: Duration = Duration::from_millis(500);

struct Ports {
    /// Any socket of the gateway's reaches the hooks.
    hooks: OwnedFd,
    open: OpenPorts,
    /// The open ports that a grant opened.
    leased: HashMap<u16, Leased>,
    /// Denied or never allowed. A caller's retries must not ask again, or fill the record.
    refused: HashSet<u16>,
}

pub fn attend(gateway: Arc<Gateway>) -> io::Result<()> {
    let hooks = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let (open, leased, refused) = Default::default();
    let mut ports = Ports { hooks, open, leased, refused };
    tokio::spawn(async move {
        loop {
            ports.close_forbidden(&gateway.gate);
            ports.answer_knock(&gateway.gate).await;
            pause(&gateway.gate).await;
        }
    });
    Ok(())
}

/// Until the next look, or until the grants change.
async fn pause(gate: &Gate) {
    let mut rolls = gate.rolls.clone();
    rolls.mark_unchanged();
    _ = timeout(LOOK, rolls.changed()).await;
}

impl Ports {
    async fn answer_knock(&mut self, gate: &Gate) {
        let Some(knock) = sys::knock(&self.hooks) else { return };
        let port = knock.to.port;
        let is_new = !self.open.contains(&port) && !self.refused.contains(&port);
        let Some(place) = self.open.iter().position(|&it| it == 0).filter(|_| is_new) else {
            return;
        };

        let caller = sys::address(knock.from).ip();
        let detail = format!("{caller} is calling; any machine could");
        let judge = |policy: &Policy| Objection::of(policy.judge(&Action::Listen { port }));
        let mut deciding =
            Box::pin(gate.decide(None, Action::Listen { port }, judge, ready(Some(detail))));
        let decided = loop {
            tokio::select! {
                decided = &mut deciding => break decided,
                () = pause(gate) => self.close_forbidden(gate),
            }
        };
        match decided {
            Ok(permit) => {
                self.open[place] = port;
                self.leased.extend(permit.leased.clone().map(|leased| (port, leased)));
                permit.spend(&sys::open_ports(&self.hooks, &self.open)).await;
            }
            Err(refusal) => {
                if matches!(refusal.decision, Decision::Denied { .. } | Decision::Never { .. }) {
                    self.refused.insert(port);
                }
                refusal.recorded().await;
            }
        }
        // One from during the hold is no new try.
        sys::knock(&self.hooks);
    }

    /// The hooks check each packet, so this also silences the connections that are open.
    fn close_forbidden(&mut self, gate: &Gate) {
        let verdict = |port| gate.consult(|policy| policy.judge(&Action::Listen { port }).verdict);
        let has_ended = |it: &Leased| it.has_ended(gate, &gate.rolls.borrow());
        let closes =
            |port| verdict(port) == Verdict::Never || self.leased.get(&port).is_some_and(has_ended);
        let kept = self.open.map(|port| if closes(port) { 0 } else { port });
        if kept != self.open && sys::open_ports(&self.hooks, &kept).is_ok() {
            self.open = kept;
            self.leased.retain(|port, _| kept.contains(port));
        }
    }
}
