//! The part of the file tree that a journal speaks of: as it was at one checkpoint, and as it is.
//!
//! Names belong to a folder's node and not to a path, so moving a folder changes just two of them.
//! A journal may be damaged, so no fact is taken to fit the ones before it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use foldhash::HashMap;

use crate::fact::*;
use crate::gist;

pub const MAX_DEPTH: usize = 2048;

pub struct Model {
    nodes: HashMap<NodeId, Node>,
    /// The files that have a name left, known or not.
    inodes: HashMap<Id, NodeId>,
    pub next: NodeId,
    /// The checkpoint that `before` and [`Past`] refer to.
    since: u32,
    /// The latest one.
    pub epoch: u32,
    pub checkpoints: Vec<Checkpoint>,
    /// Whether anything was changed after it.
    pub is_dirty: bool,
    pub pending: Option<Intent>,
    /// A supervisor has no use for deleted files.
    pub forgets: bool,
}

pub struct Node {
    pub kind: Kind,
    pub id: Id,
    pub is_spare: bool,
    pub is_gone: bool,
    pub names: Vec<Place>,
    pub slots: BTreeMap<Vec<u8>, Slot>,
    pub left: Left,
    pub gist: Option<u32>,
    /// The session may have it open for writing.
    pub is_writable: bool,
    /// The epochs in which it was last made, had its state saved, had its content kept, and was
    /// touched in each way.
    pub made_in: Option<u32>,
    pub saved_in: Option<u32>,
    pub kept_in: Option<u32>,
    pub touched_in: [Option<u32>; 3],
    pub past: Past,
}

/// What became of a node since the checkpoint.
#[derive(Default)]
pub struct Past {
    pub is_born: bool,
    pub state: Option<Box<State>>,
    pub blob: Option<Blob>,
    pub is_touched: bool,
    pub is_retouched: bool,
    pub is_rewritten: bool,
    pub is_meddled: bool,
    pub moved: Option<Time>,
}

#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub before: Option<NodeId>,
    pub now: Option<NodeId>,
    pub is_meddled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub added: u64,
    pub changed: u64,
    pub moved: u64,
    pub deleted: u64,
}

impl Node {
    fn new(kind: Kind, is_spare: bool) -> Self {
        Self {
            kind,
            id: Id::default(),
            is_spare,
            is_gone: false,
            names: Vec::new(),
            slots: BTreeMap::new(),
            left: Left::Untouched,
            gist: None,
            is_writable: false,
            made_in: None,
            saved_in: None,
            kept_in: None,
            touched_in: [None; 3],
            past: Past::default(),
        }
    }

    /// Whether its entries are those of the checkpoint.
    pub fn has_old_entries(&self) -> bool {
        self.slots.values().all(|slot| slot.before == slot.now)
    }
}

impl Model {
    pub fn new(since: u32) -> Self {
        Self {
            nodes: HashMap::from_iter([(ROOT, Node::new(Kind::Folder, false))]),
            inodes: HashMap::default(),
            next: ROOT + 1,
            since,
            epoch: 0,
            checkpoints: Vec::new(),
            is_dirty: false,
            pending: None,
            forgets: false,
        }
    }

    pub fn node(&self, node: NodeId) -> Option<&Node> {
        self.nodes.get(&node)
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub fn with_inode(&self, id: &Id) -> Option<NodeId> {
        self.inodes.get(id).copied()
    }

    pub fn slot(&self, folder: NodeId, name: &[u8]) -> Option<Slot> {
        self.node(folder)?.slots.get(name).copied()
    }

    pub fn at(&self, place: &Place) -> Option<NodeId> {
        self.slot(place.folder, &place.name)?.now
    }

    /// One that leads to it now.
    pub fn path(&self, mut node: NodeId) -> Option<PathBuf> {
        let mut names = Vec::new();
        while node != ROOT {
            let place = self.node(node)?.names.last().filter(|_| names.len() < MAX_DEPTH)?;
            names.push(OsStr::from_bytes(&place.name));
            node = place.folder;
        }
        Some(names.into_iter().chain([OsStr::new("/")]).rev().collect())
    }

    pub fn path_to(&self, place: &Place) -> Option<PathBuf> {
        Some(self.path(place.folder)?.join(OsStr::from_bytes(&place.name)))
    }

    fn counts(&self) -> bool {
        self.epoch >= self.since
    }

    pub fn apply(&mut self, fact: Fact) {
        let (epoch, counts) = (Some(self.epoch), self.counts());
        self.is_dirty |= matches!(fact, Fact::Touch { .. } | Fact::Done(_));
        // Only damage parts an intent from its outcome, and most calls succeed.
        match (self.pending.take(), &fact) {
            (None, _) | (_, Fact::Failed) => {}
            (Some(intent), Fact::Done(id)) => self.perform(intent, *id),
            (Some(intent), _) => self.perform(intent, Id::default()),
        }
        match fact {
            Fact::Checkpoint(checkpoint) => {
                (self.epoch, self.is_dirty) = (checkpoint.number, false);
                self.checkpoints.push(checkpoint);
            }
            Fact::Met { node, id, kind, is_spare } => self.bind(node, id, kind, is_spare),
            Fact::Saw { place, node } => self.saw(&place, node),
            Fact::Meddled { node } => self.edit(node, |it| {
                it.past.is_meddled |= it.past.is_touched || it.past.is_born;
            }),
            Fact::Spare { node } => self.edit(node, |it| it.is_spare = true),
            Fact::Before { node, state } => self.edit(node, |it| {
                it.saved_in = epoch;
                if counts && !it.past.is_touched && !it.past.is_born {
                    it.past.state.get_or_insert(state);
                }
            }),
            Fact::Kept { node, blob } => self.keep(node, blob),
            Fact::Touch { node, how } => self.edit(node, |it| {
                (it.left, it.touched_in[how as usize]) = (Left::Open, epoch);
                it.is_writable |= how == How::Content;
                it.past.is_touched |= counts;
                it.past.is_retouched |= counts && how == How::Attributes;
                it.past.is_rewritten |= counts && how == How::Content;
            }),
            Fact::Will(intent) => self.pending = Some(intent),
            Fact::Left { node, left, gist } => {
                self.edit(node, |it| (it.left, it.gist, it.is_writable) = (left, gist, false));
            }
            Fact::Ended(time) => {
                for node in self.nodes.values_mut().filter(|it| it.left == Left::Open) {
                    (node.left, node.gist, node.is_writable) = (Left::By(time), None, false);
                }
            }
            Fact::Done(_) | Fact::Failed | Fact::Replica { .. } => {}
        }
    }

    fn edit(&mut self, node: NodeId, edit: impl FnOnce(&mut Node)) {
        if let Some(it) = self.nodes.get_mut(&node) {
            edit(it);
        }
    }

    fn bind(&mut self, node: NodeId, id: Id, kind: Kind, is_spare: bool) {
        self.next = self.next.max(node.saturating_add(1));
        let it = self.nodes.entry(node).or_insert_with(|| Node::new(kind, is_spare));
        let old = std::mem::replace(&mut it.id, id);
        it.is_gone = false;
        if kind != Kind::Folder {
            self.inodes.remove(&old);
            self.inodes.insert(id, node);
        }
    }

    /// What is kept after a change that was not is no longer the checkpoint's content.
    fn keep(&mut self, node: NodeId, blob: Blob) {
        let (epoch, counts) = (Some(self.epoch), self.counts());
        self.edit(node, |it| {
            it.kept_in = epoch;
            if counts && !it.past.is_rewritten && !it.past.is_born {
                it.past.blob.get_or_insert(blob);
            }
        });
    }

    fn saw(&mut self, place: &Place, node: Option<NodeId>) {
        let slot = self.slot(place.folder, &place.name).unwrap_or_default();
        let old = slot.now.and_then(|it| self.node(it));
        let is_ours = slot.before != slot.now
            || old.is_some_and(|it| it.past.is_touched || !it.slots.is_empty());
        self.set(place, node, !is_ours, is_ours);
    }

    /// Returns what was there.
    fn set(
        &mut self,
        place: &Place,
        node: Option<NodeId>,
        was_so: bool,
        is_meddled: bool,
    ) -> Option<NodeId> {
        let counts = self.counts();
        let slots = &mut self.nodes.get_mut(&place.folder)?.slots;
        let old = slots.get(&place.name).copied().unwrap_or_default();
        let before = if was_so || !counts { node } else { old.before };
        let is_meddled = counts && (is_meddled || old.is_meddled);
        match (before, node) {
            (None, None) => slots.remove(&place.name),
            _ => slots.insert(place.name.clone(), Slot { before, now: node, is_meddled }),
        };
        old.now.inspect(|&old| self.edit(old, |it| it.names.retain(|name| name != place)));
        node.inspect(|&node| self.edit(node, |it| it.names.push(place.clone())));
        old.now
    }

    /// [`Self::set`] for the session's own call. Each later file of that name may carry on what was
    /// written from outside in the one that leaves it.
    fn replace(&mut self, place: &Place, node: Option<NodeId>) -> Option<NodeId> {
        let is_meddled = self.holds_edit(place);
        let old = self.set(place, node, false, false);
        if is_meddled {
            self.mark_meddled(place);
        }
        old
    }

    /// Whether the file there may hold something that was written from outside.
    fn holds_edit(&self, place: &Place) -> bool {
        let slot = self.slot(place.folder, &place.name).unwrap_or_default();
        let file = slot.now.and_then(|it| self.node(it)).filter(|it| it.kind == Kind::File);
        file.is_some_and(|it| slot.is_meddled || it.past.is_meddled)
    }

    fn mark_meddled(&mut self, place: &Place) {
        self.edit(place.folder, |it| {
            it.slots.entry(place.name.clone()).or_default().is_meddled = true
        });
    }

    fn perform(&mut self, Intent { op, place, is_last, shelved, .. }: Intent, id: Id) {
        let (epoch, counts) = (Some(self.epoch), self.counts());
        let arriving = match op {
            Op::Make { node, kind, is_spare, unshelved } => {
                let is_new = self.node(node).is_none();
                self.bind(node, id, kind, is_spare);
                self.edit(node, |it| {
                    (it.made_in, it.left, it.is_writable) = (epoch, Left::Open, kind == Kind::File);
                    if is_new {
                        it.past.is_born = counts;
                    } else if unshelved.is_some() && unshelved == it.past.blob {
                        it.past.blob = None;
                    } else {
                        it.past.is_retouched |= counts;
                        it.past.is_rewritten |= counts && kind == Kind::File;
                    }
                });
                Some(node)
            }
            Op::Link { node } => Some(node),
            Op::Remove => None,
            Op::Move { from, exchange, time } => {
                let other = self.at(&place).filter(|_| exchange);
                let edits = [self.holds_edit(&from), exchange && self.holds_edit(&place)];
                let moved = self.replace(&from, other);
                for (_, end) in edits.into_iter().zip([&place, &from]).filter(|it| it.0 && counts) {
                    self.mark_meddled(end);
                }
                for node in [moved, other].into_iter().flatten().filter(|_| counts) {
                    self.edit(node, |it| _ = it.past.moved.get_or_insert(time));
                }
                moved
            }
        };
        let Some(displaced) = self.replace(&place, arriving) else { return };
        shelved.inspect(|blob| self.keep(displaced, *blob));
        if is_last && displaced != ROOT {
            self.bury(displaced);
        }
    }

    fn bury(&mut self, node: NodeId) {
        let counts = self.counts();
        let Some(it) = self.nodes.get_mut(&node) else { return };
        (it.is_gone, it.left) = (true, Left::Untouched);
        self.inodes.remove(&it.id);
        // A folder that could go was empty, whatever the journal last saw in it.
        let inner = it.slots.iter().filter(|(_, slot)| slot.now.is_some());
        let inner: Vec<_> =
            inner.map(|(name, _)| Place { folder: node, name: name.clone() }).collect();
        let is_needed = counts && !it.past.is_born && !(self.forgets && it.slots.is_empty());
        inner.iter().for_each(|place| self.saw(place, None));
        if !is_needed {
            self.nodes.remove(&node);
        }
    }

    /// Goes by the journal alone, so a file that was rewritten with its own content counts.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        let lives = |node: NodeId| self.node(node).is_some_and(|it| !it.names.is_empty());
        let was_moved = |node: NodeId| self.node(node).is_some_and(|it| it.past.moved.is_some());
        for (&folder, it) in &self.nodes {
            for (name, slot) in &it.slots {
                // `git status` writes this.
                let path = || self.path_to(&Place { folder, name: name.clone() });
                if name == b"index" && path().is_some_and(|path| gist::is_index(&path)) {
                    continue;
                }
                let is_old = |node| self.node(node).is_some_and(|it| !it.past.is_born);
                match (slot.before, slot.now) {
                    (Some(old), Some(new)) if old == new => {
                        tally.changed += u64::from(self.node(old).is_some_and(is_altered));
                    }
                    (_, Some(new)) if is_old(new) && was_moved(new) => tally.moved += 1,
                    (Some(_), Some(_)) => tally.changed += 1,
                    (None, Some(_)) => tally.added += 1,
                    (Some(old), None) if !(lives(old) && was_moved(old)) => tally.deleted += 1,
                    _ => {}
                }
            }
        }
        tally
    }
}

fn is_altered(node: &Node) -> bool {
    let is_as_found = node.past.state.as_ref().is_some_and(|it| node.left == Left::At(it.stamp));
    (node.past.is_rewritten || node.past.is_retouched) && !is_as_found
}
