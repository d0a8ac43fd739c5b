//! The sessions whose questions nobody is asked: `vaultsudo doctor`'s, and those with `--observe`.
//! A client can claim either, so only their requests go untold.

use std::collections::HashSet;

use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::Decision;

#[derive(Default)]
pub struct Unattended(HashSet<String>);

impl Unattended {
    /// Whether this is such a question, or its answer. It must see the entries in order.
    pub fn excuses(&mut self, Entry { session, event, .. }: &Entry) -> bool {
        let Some(id) = session else { return false };
        match event {
            Event::SessionStarted { session, drill, .. } if *drill || session.observe => {
                self.0.insert(id.clone());
            }
            Event::SessionEnded { .. } => _ = self.0.remove(id),
            Event::Decided { decision: Decision::Never { .. }, .. } => {}
            // That is how a session shows which began before this courier did.
            Event::Decided { decision: Decision::Observed, .. } => {
                return !self.0.insert(id.clone());
            }
            Event::Asked { .. } | Event::Decided { .. } => return self.0.contains(id),
            _ => {}
        }
        false
    }
}
