//! What a session did that needed no question, in batches of a bounded size.

use serde::{Deserialize, Serialize};

use crate::spending::Spending;
use crate::{Action, Bytes};

/// How many destinations and how many folders one batch tells apart.
const DESTINATIONS: usize = 128;
const FOLDERS: usize = 64;
/// Stands for the folders beyond those. No name in a folder has a slash.
const OTHER_FOLDERS: &[u8] = b"/";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// Counts from 1 in each session. One that was sent again after a crash has the same number.
    pub batch: u64,
    /// A session that ends with no such batch may have done more than is recorded.
    pub last: bool,
    pub runs: Vec<Run>,
    pub connects: Vec<Connects>,
    pub changes: Vec<Changes>,
    #[serde(default, skip_serializing_if = "Spending::is_empty")]
    pub models: Spending,
    pub lost: Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Milliseconds since 1970.
    pub at: u64,
    pub program: Bytes,
    pub argv: Vec<Bytes>,
    /// There were more arguments. None is ever cut in two, which could hide a secret's shape.
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connects {
    pub action: Action,
    pub count: u64,
}

/// The calls that changed something under one top folder of the workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub folder: Bytes,
    pub created: u64,
    pub changed: u64,
    pub renamed: u64,
    pub deleted: u64,
}

/// What happened and is only counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lost {
    pub runs: u64,
    pub connects: u64,
    pub changes: u64,
}

impl Activity {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
            && self.connects.is_empty()
            && self.changes.is_empty()
            && self.models.is_empty()
            && self.lost == Lost::default()
    }

    pub fn connected(&mut self, action: Action, count: u64) {
        let has_room = self.connects.len() < DESTINATIONS;
        match self.connects.iter_mut().find(|known| known.action == action) {
            Some(known) => known.count += count,
            None if has_room => self.connects.push(Connects { action, count }),
            None => self.lost.connects = self.lost.connects.saturating_add(count),
        }
    }

    /// Allocates only for a folder that is new to this batch.
    pub fn changes_in(&mut self, folder: &[u8]) -> &mut Changes {
        match self.changes.iter().position(|known| known.folder.0 == folder) {
            Some(known) => &mut self.changes[known],
            None if self.changes.len() >= FOLDERS && folder != OTHER_FOLDERS => {
                self.changes_in(OTHER_FOLDERS)
            }
            None => self.changes.push_mut(Changes { folder: folder.into(), ..Changes::default() }),
        }
    }

    /// Turns the bulkiest details into counts. False if none were left.
    pub fn shed(&mut self) -> bool {
        let Self { runs, connects, changes, models, lost, .. } = self;
        let had_details = !(runs.is_empty() && connects.is_empty() && changes.is_empty());
        if runs.is_empty() {
            models.shed();
            lost.connects =
                connects.drain(..).map(|it| it.count).fold(lost.connects, u64::saturating_add);
            lost.changes =
                changes.drain(..).map(|it| it.total()).fold(lost.changes, u64::saturating_add);
        }
        lost.runs = lost.runs.saturating_add(runs.drain(..).len() as u64);
        had_details
    }

    /// "12 commands, 3 connections and 40 changes in the workspace".
    pub fn summary(&self) -> String {
        let connects = self.connects.iter().map(|it| it.count).fold(0, u64::saturating_add);
        let changes = self.changes.iter().map(Changes::total).fold(0, u64::saturating_add);
        let counts = |runs, connects, changes| {
            format!("{runs} command(s), {connects} connection(s) and {changes} change(s)")
        };
        let Lost { runs, connects: more_connects, changes: more_changes } = self.lost;
        let mut listed = counts(self.runs.len() as u64, connects, changes);
        if !self.models.is_empty() {
            listed += &format!(", and {}", self.models.summary());
        }
        match self.lost == Lost::default() {
            true => listed,
            false => format!("{listed}; not listed: {}", counts(runs, more_connects, more_changes)),
        }
    }
}

impl Changes {
    pub fn total(&self) -> u64 {
        [self.created, self.changed, self.renamed, self.deleted]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_stays_bounded_and_loses_no_count() {
        let mut batch = Activity::default();
        for number in 0..1000_u16 {
            batch.connected(Action::Listen { port: number }, 2);
            batch.changes_in(&number.to_be_bytes()).created += 1;
        }
        batch.runs.push(Run { at: 0, program: "a".into(), argv: Vec::new(), cut: false });
        assert_eq!((batch.connects.len(), batch.changes.len()), (DESTINATIONS, FOLDERS + 1));
        assert!(batch.shed() && !batch.connects.is_empty());
        assert!(batch.shed() && !batch.shed());
        assert_eq!(batch.lost, Lost { runs: 1, connects: 2000, changes: 1000 });
    }
}
