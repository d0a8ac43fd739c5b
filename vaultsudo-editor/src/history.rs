//! The newest records of a kind, within bounds that a long chain does not stretch.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use vaultsudo_audit::Record;
use vaultsudo_common::client::Search;
use vaultsudo_common::record::Event;
use vaultsudo_common::session::Session;

use crate::desk::resolve;
use crate::{Daemon, Desk};

/// For each walk. A page that was asked for in time is still read.
const PATIENCE: Duration = Duration::from_secs(1);
const RECORDS: usize = 10_000;
const PAGE: usize = 500;
const WORKSPACES: usize = 20;
pub(crate) const STARTS: [&str; 2] = ["session_started", "visit_started"];

/// Gives `take` pages of records, newest first. If it stopped short, returns the time that it had
/// got back to, or an empty text if it had found nothing.
pub(crate) fn walk(
    daemon: &dyn Daemon,
    kinds: &[&str],
    mut take: impl FnMut(Vec<Record>),
) -> Result<Option<String>> {
    let (began, mut count, mut reached) = (Instant::now(), 0, String::new());
    let mut query = newest(kinds);
    loop {
        let (records, searched) = daemon.search(query.clone())?;
        count += records.len();
        reached = records.last().map_or(reached, |record| record.time.clone());
        take(records);
        query.before = searched.next;
        if query.before.is_none() {
            return Ok(None);
        } else if count >= RECORDS || began.elapsed() >= PATIENCE {
            return Ok(Some(reached));
        }
    }
}

fn newest(kinds: &[&str]) -> Search {
    let kinds = kinds.iter().map(|kind| (*kind).into()).collect();
    Search { kinds, limit: PAGE, ..Search::default() }
}

/// None for a drill of `vaultsudo doctor` too.
pub(crate) fn started(record: Record) -> Option<Session> {
    match record.entry.event {
        Event::SessionStarted { session, drill: false, .. }
        | Event::VisitStarted { session, .. } => Some(session),
        _ => None,
    }
}

/// Those of the user's latest sessions that are still there, the latest first.
pub fn workspaces(desk: &Desk, daemon: &dyn Daemon) -> Result<Vec<PathBuf>> {
    let sessions = daemon.search(newest(&STARTS))?.0.into_iter().filter_map(started);
    let mut found = Vec::new();
    for session in sessions.filter(|it| it.uid == desk.uid && it.parent.is_none()) {
        let Some(workspace) = session.workspace.map(|it| it.as_path().to_owned()) else { continue };
        let is_new = found.len() < WORKSPACES && !found.contains(&workspace);
        if is_new && resolve(&workspace).is_some_and(|real| real == workspace) {
            found.push(workspace);
        }
    }
    Ok(found)
}
