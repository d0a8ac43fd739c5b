//! What the rules say about a path.

use std::fmt;
use std::path::{Path, PathBuf};

use smallvec::SmallVec;
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Guard, Layer, Rule};

use crate::pattern::Pattern;
use crate::ruling::Rank;
use crate::spelling::{Fit, Speller};
use crate::targets::Targets;
use crate::trie::{self, Nodes, Trie};
use crate::{Policy, Ruling};

/// Every path pattern of a policy.
#[derive(Default)]
pub(crate) struct Files {
    trie: Trie<Marks>,
    /// The literal paths of `allow` rules' `write` lists, and of `read` lists.
    pub writable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
}

type Ranks = SmallVec<[Rank; 2]>;

/// The rules at one node. They are added strictest first, so a list is sorted, and where no
/// exception can apply only the first is kept.
#[derive(Default)]
struct Marks {
    // These patterns end here, and cover all that is beneath.
    read: Option<Rank>,
    write: Ranks,
    except: Ranks,
    connect: Option<Rank>,
    // These speak of this path alone.
    remove: Option<Rank>,
    read_beneath: Option<Rank>,
    write_beneath: Ranks,
}

impl Marks {
    fn covers(&self) -> bool {
        self.read.or(self.connect).is_some() || !self.write.is_empty() || !self.except.is_empty()
    }
}

fn keep_first(slot: &mut Option<Rank>, rank: Rank) {
    slot.get_or_insert(rank);
}

fn append(list: &mut Ranks, rank: Rank) {
    if list.last() != Some(&rank) {
        list.push(rank);
    }
}

impl Files {
    /// Rules must come in order of rank.
    pub fn add(&mut self, rank: Rank, verdict: Verdict, targets: &Targets, speller: &mut Speller) {
        let fit = Fit::of_target(verdict);
        for (prefix, pattern) in spell(&targets.read, fit, speller) {
            let above = |marks: &mut Marks| keep_first(&mut marks.read_beneath, rank);
            keep_first(&mut self.trie.insert(&prefix, &pattern.rest, fit, above).read, rank);
            self.unreadable.push(prefix);
        }
        for (prefix, pattern) in spell(&targets.write, fit, speller) {
            let above = |marks: &mut Marks| {
                if verdict != Verdict::Allow {
                    append(&mut marks.write_beneath, rank);
                }
            };
            append(&mut self.trie.insert(&prefix, &pattern.rest, fit, above).write, rank);
            if verdict == Verdict::Allow && pattern.is_literal() {
                self.writable.push(prefix);
            }
        }
        for (prefix, pattern) in spell(&targets.remove, fit, speller) {
            let anchored = !trie::floats(&prefix, &pattern.rest);
            let above = |marks: &mut Marks| {
                if anchored {
                    keep_first(&mut marks.remove, rank);
                }
            };
            keep_first(&mut self.trie.insert(&prefix, &pattern.rest, fit, above).remove, rank);
        }
        for (prefix, pattern) in spell(&targets.sockets, fit, speller) {
            keep_first(&mut self.trie.insert(&prefix, &pattern.rest, fit, |_| ()).connect, rank);
        }
        let fit = Fit::of_exception(verdict);
        for (prefix, pattern) in spell(&targets.except, fit, speller) {
            append(&mut self.trie.insert(&prefix, &pattern.rest, fit, |_| ()).except, rank);
        }
    }
}

fn spell<'a>(
    patterns: &'a [Pattern],
    fit: Fit,
    speller: &mut Speller,
) -> impl Iterator<Item = (PathBuf, &'a Pattern)> {
    patterns.iter().flat_map(move |pattern| {
        speller.prefixes(pattern, fit).into_iter().map(move |prefix| (prefix, pattern))
    })
}

/// A policy's view of one path. Equal cursors give equal rulings, there and for all beneath.
#[derive(Clone)]
pub struct Cursor<'p> {
    policy: &'p Policy,
    /// The nodes that the path reaches.
    here: Nodes,
    /// The nodes where a pattern ended, at this path or at a folder above it.
    covering: Nodes,
}

impl<'p> Cursor<'p> {
    pub(crate) fn new(policy: &'p Policy, path: &Path) -> Self {
        let mut cursor = Self { policy, here: policy.files.trie.start(), covering: Nodes::new() };
        cursor.note_covering();
        trie::components(path).for_each(|name| cursor.step(name));
        cursor
    }

    /// Moves to an entry of this folder. `name` is one component, and not `.` or `..`.
    pub fn step(&mut self, name: &[u8]) {
        self.here = self.policy.files.trie.step(&self.here, name);
        self.note_covering();
    }

    /// The ruling on changing this path. `ours` counts as an `allow` rule that matches.
    pub fn write(&self, ours: bool) -> Ruling<'p> {
        let Policy { rules, fixed, .. } = self.policy;
        let Some(rule) = self.strictest(&self.covering, |marks| (marks.read, &marks.write)) else {
            return Ruling::of(if ours { &fixed.ours } else { &fixed.write });
        };
        let any = |is_meant: fn(&Rule) -> bool| {
            let mut ranks = self.marks(&self.covering).flat_map(|marks| marks.write.iter().rev());
            ranks.any(|&rank| is_meant(&rules[rank]) && !self.is_excepted(rank))
        };
        let is_allowed = || ours || any(|it| it.verdict == Verdict::Allow);
        // `name` lets a new file be deleted, which `keys` asks about. Together they free nothing.
        let displaces = |guard| {
            guard == Guard::Name
                && rule.layer() != Layer::BuiltIn
                && any(|it| it.guard == Some(Guard::Keys))
        };
        let guard = rule.guard.filter(|&guard| is_allowed() && !displaces(guard));
        Ruling { guard, ..Ruling::of(rule) }
    }

    /// What stands against deleting or moving this path as a whole, besides [`Self::write`].
    pub fn remove(&self) -> Option<Ruling<'p>> {
        self.strictest(&self.here, |marks| (marks.remove, &[])).map(Ruling::of)
    }

    /// The strictest `ask` or `never` rule on a name further down, which a symlink put at this
    /// path would lead somewhere else.
    pub fn beneath(&self) -> Option<Ruling<'p>> {
        let rule =
            self.strictest(&self.here, |marks| (marks.read_beneath, &marks.write_beneath))?;
        Some(Ruling { guard: rule.guard, ..Ruling::of(rule) })
    }

    /// Whether a `read` rule covers this path.
    pub fn is_hidden(&self) -> bool {
        self.read().is_some()
    }

    /// The rule that hides this path.
    pub(crate) fn read(&self) -> Option<Rank> {
        self.marks(&self.covering).filter_map(|marks| marks.read).min()
    }

    /// The rule on connecting to a socket at this path.
    pub(crate) fn connect(&self) -> Option<Rank> {
        let ranks = self.marks(&self.covering).flat_map(|marks| [marks.read, marks.connect]);
        ranks.flatten().min()
    }

    /// `pick` gives a node's rule that has no exceptions, and its list of rules that may have.
    fn strictest(
        &self,
        nodes: &Nodes,
        pick: impl Fn(&Marks) -> (Option<Rank>, &[Rank]),
    ) -> Option<&'p Rule> {
        let ranks = self.marks(nodes).map(pick).flat_map(|(firm, writes)| {
            [firm, writes.iter().copied().find(|&rank| !self.is_excepted(rank))]
        });
        ranks.flatten().min().map(|rank| &self.policy.rules[rank])
    }

    fn is_excepted(&self, rank: Rank) -> bool {
        self.marks(&self.covering).any(|marks| marks.except.binary_search(&rank).is_ok())
    }

    fn marks(&self, nodes: &Nodes) -> impl Iterator<Item = &'p Marks> {
        nodes.iter().map(|&id| self.policy.files.trie.value(id))
    }

    fn note_covering(&mut self) {
        for &id in &self.here {
            if self.policy.files.trie.value(id).covers() {
                trie::add(&mut self.covering, id);
            }
        }
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.policy, other.policy)
            && self.here == other.here
            && self.covering == other.covering
    }
}

impl Eq for Cursor<'_> {}

impl fmt::Debug for Cursor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cursor").field(&self.here).field(&self.covering).finish()
    }
}
