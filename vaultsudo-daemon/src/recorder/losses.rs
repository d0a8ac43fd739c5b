//! Counts the entries that did not reach the chain, until the chain can say so.

use std::collections::BTreeMap;
use std::time::SystemTime;

use vaultsudo_common::record::{Entry, Event};

use crate::limits;

/// A session and a uid, as an entry has them.
type Owner = (Option<String>, Option<u32>);

#[derive(Default)]
pub struct Losses(BTreeMap<Owner, Loss>);

struct Loss {
    count: u64,
    since: SystemTime,
    has_start: bool,
}

impl Losses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for Entry { session, uid, event } in entries {
            let has_start = matches!(event, Event::SessionStarted { .. });
            let owner = (session, uid);
            self.add(owner.clone(), Loss { count: 1, since: SystemTime::now(), has_start });
            // This bounds the counts. A session that came and went unrecorded has no bundle to warn.
            if matches!(event, Event::SessionEnded { .. })
                && self.0.len() > limits::SESSIONS
                && self.0[&owner].has_start
                && let Some(loss) = self.0.remove(&owner)
            {
                self.add((None, uid), loss);
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(owner, loss)| self.add(owner, loss));
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().map(|((session, uid), loss)| {
            let since = humantime::format_rfc3339_micros(loss.since).to_string();
            let event = Event::RecordsLost { count: loss.count, since };
            Entry { session: session.clone(), uid: *uid, event }
        })
    }

    fn add(&mut self, owner: Owner, more: Loss) {
        let loss = self.0.entry(owner).or_insert(Loss { count: 0, ..more });
        loss.count += more.count;
        loss.since = loss.since.min(more.since);
        loss.has_start |= more.has_start;
    }
}
