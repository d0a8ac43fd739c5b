//! What a push does to each ref. The protocol has no flag for force: an update keeps a ref's commits
//! only if a chain of parents leads from the new id to the old.

use std::collections::HashSet;
use std::time::Duration;

use vaultsudo_common::push::{Change, Id};
use vaultsudo_common::text::printable;

use crate::packet::{self, FLUSH, frame};
use crate::{Command, Graph, Order};

/// How often the server is asked for one push, and for how many commits at once.
const REQUESTS: usize = 64;
const WANTS: usize = 256;
/// Git writes commits first, so the bases of their deltas are the first that a pack names.
const THIN_BASES: usize = 8;
const SHOWN_COMMITS: usize = 200;
const SUBJECT_CHARACTERS: usize = 120;

pub struct Proof {
    /// One for each command.
    pub changes: Vec<Change>,
    /// How many commits were found between the old ids and the new.
    pub count: usize,
    /// Whether a ref that exists may gain more than those.
    pub is_partial: bool,
    /// Those commits, a line each. It is safe to print, and says so where it leaves any out.
    pub log: String,
}

impl Proof {
    /// For all the fetches of one proof.
    pub const PATIENCE: Duration = Duration::from_secs(120);
    /// For one fetch. Commits come first in a pack, so the rest of a longer one is not missed.
    pub const PACK_BYTES: usize = 16 << 20;

    /// For a request: "3 commits, 1204 bytes", and the log if it has any line.
    pub fn shown(self, bytes: u64) -> (Option<String>, Option<String>) {
        let commits = if self.count == 1 { "commit" } else { "commits" };
        let bound = if self.is_partial { "at least " } else { "" };
        let extent = format!("{bound}{} {commits}, {bytes} bytes", self.count);
        (Some(extent), Some(self.log).filter(|log| !log.is_empty()))
    }
}

/// How far a search goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Proven,
    /// A merge arrives at the old id by one parent, and brings in commits by the others.
    AllFound,
}

struct Prover<F> {
    graph: Graph,
    upload_pack: F,
    requests: usize,
    /// Whether the server may be one that can leave files out.
    may_filter: bool,
    has_tried_bases: bool,
}

/// A pack leaves out what the server has. `upload_pack` sends a request to that service of the
/// same repository, and returns the answer, or its beginning.
pub fn prove(
    order: &Order,
    graph: Graph,
    upload_pack: impl FnMut(Vec<u8>) -> Option<Vec<u8>>,
) -> Proof {
    let mut prover =
        Prover { graph, upload_pack, requests: 0, may_filter: true, has_tried_bases: false };
    let changes: Vec<_> = order.commands.iter().map(|command| prover.change(command)).collect();
    // Only now, so that what is merely shown uses up no request that a proof needs.
    let mut is_partial = false;
    for (Command { old, new, .. }, change) in order.commands.iter().zip(&changes) {
        if let (Some(old), Some(new)) = (old, new) {
            is_partial |=
                *change == Change::Unproven || prover.descent(old, new, Until::AllFound).is_none();
        }
    }
    is_partial |= !prover.graph.has_room();
    let (count, log) = log(order, &mut prover.graph, is_partial);
    Proof { changes, count, is_partial, log }
}

impl<F: FnMut(Vec<u8>) -> Option<Vec<u8>>> Prover<F> {
    fn change(&mut self, Command { name, old, new }: &Command) -> Change {
        match (old, new) {
            (_, None) => Change::Delete,
            (None, Some(_)) => Change::Create,
            // Those who have fetched a tag keep it as it was, wherever it moves.
            (Some(_), Some(_)) if name.starts_with("refs/tags/") && old != new => Change::Force,
            (Some(old), Some(new)) => {
                self.descent(old, new, Until::Proven).unwrap_or(Change::Unproven)
            }
        }
    }

    fn descent(&mut self, old: &Id, new: &Id, until: Until) -> Option<Change> {
        // What the server withholds from a client that has `old` is among the ancestors of `old`.
        let mut withheld = HashSet::new();
        loop {
            let walk = self.graph.walk(new, Some(old))?;
            if walk.has_arrived && until == Until::Proven {
                return Some(Change::FastForward);
            }
            let unasked = walk.missing.into_iter().filter(|id| !withheld.contains(id));
            let wants: Vec<_> = unasked.take(WANTS).collect();
            if wants.is_empty() {
                let change = if walk.has_arrived { Change::FastForward } else { Change::Force };
                return self.graph.is_whole.then_some(change);
            }
            if self.fetch(&wants, Some(old)) {
                withheld.extend(wants);
            } else if until == Until::Proven && self.graph.walk(new, Some(old))?.has_arrived {
                // The pack was cut short after the commits.
                return Some(Change::FastForward);
            } else {
                self.fetch_thin_bases()?;
            }
        }
    }

    /// A commit that the server lacks may be in the pack as a delta on one that it has.
    fn fetch_thin_bases(&mut self) -> Option<()> {
        if std::mem::replace(&mut self.has_tried_bases, true) {
            return None;
        }
        let bases: Vec<_> = self.graph.thin_bases().take(THIN_BASES).cloned().collect();
        // One at a time, since a server refuses a whole request for a base that is no commit.
        bases.chunks(1).for_each(|base| _ = self.fetch(base, None));
        (!bases.is_empty()).then_some(())
    }

    /// Whether a whole pack came.
    fn fetch(&mut self, wants: &[Id], have: Option<&Id>) -> bool {
        let mut pack = self.may_filter.then(|| self.ask(wants, have, true)).flatten();
        if pack.is_none() {
            pack = self.ask(wants, have, false);
            self.may_filter &= pack.is_none();
        }
        pack.is_some_and(|pack| self.graph.read(&pack[..]).is_ok())
    }

    /// In version 0 of the protocol, which every server speaks. With no `have`, for no ancestors.
    fn ask(&mut self, wants: &[Id], have: Option<&Id>, filters: bool) -> Option<Vec<u8>> {
        self.requests += 1;
        let (first, rest) = wants.split_first().filter(|_| self.requests <= REQUESTS)?;
        let format = if first.len() == 64 { " object-format=sha256" } else { "" };
        let filter = if filters { " filter" } else { "" };
        let abilities = "multi_ack_detailed side-band-64k ofs-delta no-progress";
        let mut request = frame(format!("want {first} {abilities}{filter}{format}\n"));
        request.extend(rest.iter().flat_map(|id| frame(format!("want {id}\n"))));
        if have.is_none() {
            request.extend(frame("deepen 1\n"));
        }
        if filters {
            request.extend(frame("filter tree:0\n"));
        }
        request.extend(FLUSH);
        request.extend(have.into_iter().flat_map(|id| frame(format!("have {id}\n"))));
        request.extend(frame("done\n"));
        let pack = packet::off_band(&(self.upload_pack)(request)?);
        pack.starts_with(b"PACK").then_some(pack)
    }
}

fn log(order: &Order, graph: &mut Graph, mut omits: bool) -> (usize, String) {
    let (mut seen, mut log, mut is_whole) = (HashSet::new(), String::new(), true);
    for Command { old, new, .. } in &order.commands {
        let Some(new) = new else { continue };
        let walk = graph.walk(new, old.as_ref());
        is_whole &= walk.is_some() && graph.is_whole;
        let walk = walk.unwrap_or_default();
        // A new ref gains all of its history, which is not worth fetching.
        omits |= old.is_none() && !walk.missing.is_empty();
        for id in walk.passed {
            if seen.insert(id.clone()) && seen.len() <= SHOWN_COMMITS {
                let subject = format!("{:.SUBJECT_CHARACTERS$}", graph.subject(&id));
                // The mark keeps a line from passing for one of ours.
                log += &format!("+{id:.12} {}\n", printable(&subject));
            }
        }
    }
    if seen.len() > SHOWN_COMMITS {
        log += &format!("[{} more commits are not shown]\n", seen.len() - SHOWN_COMMITS);
    }
    if omits {
        log += "[commits that the server already has may not be shown]\n";
    }
    if !is_whole {
        log += "[the pack is too large or broken, and may hold other commits]\n";
    }
    (seen.len(), log)
}
