//! A session's changes as text.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use vaultsudo_common::Bytes;
use vaultsudo_undo::{Change, Effect, Kind, Plan, Tally};

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn tally(Tally { added, changed, moved, deleted }: Tally) -> Option<String> {
    let parts = [(changed, "changed"), (added, "added"), (moved, "moved"), (deleted, "deleted")];
    let parts = parts.iter().filter(|(number, _)| *number > 0);
    let parts: Vec<_> = parts.map(|(number, what)| format!("{number} {what}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// One line for each change: what the session did, or as a plan what an undo does about it.
pub fn summary(plan: &Plan, checkpoint: u32, is_plan: bool) -> String {
    let id = &plan.record.about.session;
    let since =
        if checkpoint == 0 { "its start".into() } else { format!("checkpoint {checkpoint}") };
    if plan.changes.is_empty() {
        let there = if plan.is_of_some_paths() { " at those paths" } else { "" };
        return format!("Session {id} has left no changes{there} since {since}.\n");
    }
    let workspace = plan.record.about.workspace.as_ref();
    let name = |path: &Bytes, kind| {
        let inner = workspace.and_then(|top| path.as_path().strip_prefix(top.as_path()).ok());
        let name = inner.map_or_else(|| path.clone(), Bytes::from);
        let start = if name.0.is_empty() { "." } else { "" };
        format!("{start}{name}{}", if kind == Kind::Folder { "/" } else { "" })
    };
    let mut text =
        format!("Session {id}, {} since {since}:\n", count(plan.changes.len(), "change"));
    for (change, inside) in fold(&plan.changes) {
        let (path, from) =
            (name(&change.path, change.kind), change.from.as_ref().map(|it| name(it, change.kind)));
        let (did, does) = match change.effect {
            Effect::Added => ("added", "remove"),
            Effect::Deleted => ("deleted", "restore"),
            Effect::Modified => ("modified", "revert"),
            Effect::Attributes => ("attributes", "reset"),
            Effect::Moved => ("moved", "move"),
        };
        let is_undone = is_plan && change.obstacle.is_none();
        let verb = if is_undone {
            does
        } else if is_plan {
            "leave"
        } else {
            did
        };
        let what = match from {
            Some(from) if is_undone => format!("{path} -> {from}"),
            Some(from) => format!("{from} -> {path}"),
            None if inside > 0
                && let Some(store) = object_store(change) =>
            {
                format!("{} ({} inside)", name(&Bytes::from(store), Kind::Folder), inside + 1)
            }
            None if inside > 0 => format!("{path} ({inside} inside)"),
            None => path,
        };
        let note = change.obstacle.map(|it| format!("  [{it}]")).unwrap_or_default();
        let _ = writeln!(text, "  {verb:<10}  {what}{note}");
    }
    text
}

/// A folder that was added or deleted stands for all in it that shares its fate, if that is much.
/// Git's objects always share a line: a commit makes several, and their names say nothing.
fn fold(changes: &[Change]) -> Vec<(&Change, usize)> {
    const SHOWN_IN_FULL: usize = 40;
    let mut lines: Vec<(&Change, usize)> = Vec::new();
    let mut folders: HashMap<&[u8], usize> = HashMap::new();
    let mut stores: HashMap<&Path, Vec<usize>> = HashMap::new();
    for change in changes {
        let path = &change.path.0[..];
        let parent = &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
        let is_alike = |line: &usize| {
            (lines[*line].0.effect, lines[*line].0.obstacle) == (change.effect, change.obstacle)
        };
        let peers = object_store(change).map(|store| stores.entry(store).or_default());
        let peer = peers.as_ref().and_then(|peers| peers.iter().copied().find(is_alike));
        let line = match folders.get(parent).copied().filter(is_alike).or(peer) {
            Some(line) => {
                lines[line].1 += 1;
                line
            }
            None => {
                peers.into_iter().for_each(|peers| peers.push(lines.len()));
                lines.push((change, 0));
                lines.len() - 1
            }
        };
        let is_whole = matches!(change.effect, Effect::Added | Effect::Deleted);
        if change.kind == Kind::Folder && is_whole && changes.len() > SHOWN_IN_FULL {
            folders.insert(path, line);
        }
    }
    lines
}

/// The `.git/objects` that it lies in, unless it is a move.
fn object_store(change: &Change) -> Option<&Path> {
    let mut above = change.path.as_path().ancestors().skip(1);
    above.find(|it| it.ends_with(".git/objects")).filter(|_| change.from.is_none())
}
