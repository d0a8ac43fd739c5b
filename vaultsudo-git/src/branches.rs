//! From a proof to the push that is judged, and the branches that a session has created.

use std::collections::HashSet;
use std::sync::Mutex;

use vaultsudo_common::http::UPLOAD_BYTES;
use vaultsudo_common::push::{BRANCHES, Change, Push, Update};

use crate::answer::Answer;
use crate::{Command, Order, Proof};

/// Past this many, a new branch counts as someone else's.
const MAX_BRANCHES: usize = 16 << 10;

/// The session's own, each with its remote.
#[derive(Default)]
pub struct Branches(Mutex<HashSet<(String, String)>>);

/// The branches that a push is to create, until the server has confirmed them.
pub struct Creations {
    remote: String,
    names: HashSet<String>,
    answer: Answer,
}

impl Branches {
    /// `bytes` is the size of all that the client sent.
    pub fn describe(&self, remote: String, order: &Order, proof: &Proof, bytes: u64) -> Push {
        let own = self.0.lock().unwrap();
        let update = |(Command { name, old, new }, &change): (&Command, &Change)| Update {
            name: name.clone(),
            old: old.clone(),
            new: new.clone(),
            change,
            is_own: own.contains(&(remote.clone(), name.clone())),
        };
        let updates = order.commands.iter().zip(&proof.changes).map(update).collect();
        Push { remote, updates, options: order.options.clone(), is_large: bytes > UPLOAD_BYTES }
    }

    /// Call before the push is sent: after a deletion, the next branch of that name may be someone
    /// else's.
    pub fn sending(&self, Push { remote, updates, .. }: Push) -> Creations {
        let mut names = HashSet::new();
        for Update { name, change, .. } in updates {
            match change {
                Change::Delete => _ = self.0.lock().unwrap().remove(&(remote.clone(), name)),
                Change::Create if name.starts_with(BRANCHES) => _ = names.insert(name),
                _ => {}
            }
        }
        Creations { remote, names, answer: Answer::default() }
    }

    /// Call with each part of the server's answer, before the client hears it.
    pub fn hear(&self, creations: &mut Creations, order: &Order, part: &[u8]) {
        if creations.names.is_empty() {
            return;
        }
        for name in creations.answer.add(order, part) {
            let mut own = self.0.lock().unwrap();
            if creations.names.remove(&name) && own.len() < MAX_BRANCHES {
                own.insert((creations.remote.clone(), name));
            }
        }
    }
}
