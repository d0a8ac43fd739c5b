//! Many path patterns as one automaton that reads a path a component at a time. A literal
//! component is a hash look-up, so the cost of a step does not grow with the number of patterns.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foldhash::HashMap;
use smallvec::SmallVec;
use vaultsudo_common::glob::{Glob, Text};

use crate::pattern::Part;
use crate::spelling::Fit;

pub(crate) type NodeId = usize;

/// Sorted and without repeats, so that equal sets compare equal.
pub(crate) type Nodes = SmallVec<[NodeId; 8]>;

const EXACT_ROOT: NodeId = 0;
const LOOSE_ROOT: NodeId = 1;

/// Each node carries a `T`: what the patterns that pass through it have to say there.
pub(crate) struct Trie<T> {
    nodes: Vec<Node<T>>,
}

struct Node<T> {
    /// The edges of a loose node are in lower case.
    fit: Fit,
    names: HashMap<Text, NodeId>,
    globs: Vec<(Glob, NodeId)>,
    /// The node for a `**` that comes next. It is entered together with this one.
    any_depth: Option<NodeId>,
    /// This is the node for a `**`, so no name leaves it.
    stays: bool,
    value: T,
}

impl<T: Default> Default for Trie<T> {
    fn default() -> Self {
        let mut trie = Self { nodes: Vec::new() };
        trie.add_node(Fit::Exact, false);
        trie.add_node(Fit::Loose, false);
        trie
    }
}

impl<T: Default> Trie<T> {
    /// Adds a pattern, and returns its last node's value. `on_the_way` gets each earlier one that
    /// shows some progress: all of them, but for the two that a leading `**` gives to any path.
    pub fn insert(
        &mut self,
        prefix: &Path,
        rest: &[Part],
        fit: Fit,
        mut on_the_way: impl FnMut(&mut T),
    ) -> &mut T {
        let mut at = if fit == Fit::Exact { EXACT_ROOT } else { LOOSE_ROOT };
        for name in components(prefix) {
            on_the_way(&mut self.nodes[at].value);
            at = self.name_edge(at, name);
        }
        let free_steps = if floats(prefix, rest) { 2 } else { 0 };
        for (index, part) in rest.iter().enumerate() {
            if index >= free_steps {
                on_the_way(&mut self.nodes[at].value);
            }
            at = match part {
                Part::Name(name) => self.name_edge(at, name),
                Part::Glob(glob) => self.glob_edge(at, glob),
                Part::AnyDepth => self.any_depth_edge(at),
            };
        }
        &mut self.nodes[at].value
    }

    fn name_edge(&mut self, from: NodeId, name: &[u8]) -> NodeId {
        let fit = self.nodes[from].fit;
        let lower = lowercase(name);
        let name = if fit == Fit::Loose { &lower } else { name };
        if let Some(&to) = self.nodes[from].names.get(name) {
            return to;
        }
        let to = self.add_node(fit, false);
        self.nodes[from].names.insert(Text::from_slice(name), to);
        to
    }

    fn glob_edge(&mut self, from: NodeId, glob: &Glob) -> NodeId {
        let fit = self.nodes[from].fit;
        let glob = if fit == Fit::Loose { glob.to_lowercase() } else { glob.clone() };
        if let Some(&(_, to)) = self.nodes[from].globs.iter().find(|(known, _)| *known == glob) {
            return to;
        }
        let to = self.add_node(fit, false);
        self.nodes[from].globs.push((glob, to));
        to
    }

    fn any_depth_edge(&mut self, from: NodeId) -> NodeId {
        let Node { any_depth, fit, .. } = self.nodes[from];
        let to = any_depth.unwrap_or_else(|| self.add_node(fit, true));
        *self.nodes[from].any_depth.insert(to)
    }

    fn add_node(&mut self, fit: Fit, stays: bool) -> NodeId {
        let (names, globs, value) = Default::default();
        self.nodes.push(Node { fit, names, globs, any_depth: None, stays, value });
        self.nodes.len() - 1
    }
}

impl<T> Trie<T> {
    /// The nodes that `/` reaches.
    pub fn start(&self) -> Nodes {
        let mut nodes = Nodes::new();
        self.enter(EXACT_ROOT, &mut nodes);
        self.enter(LOOSE_ROOT, &mut nodes);
        nodes
    }

    /// The nodes that one more component reaches.
    pub fn step(&self, from: &Nodes, name: &[u8]) -> Nodes {
        let lower = lowercase(name);
        let mut next = Nodes::new();
        for &id in from {
            let node = &self.nodes[id];
            let name = if node.fit == Fit::Loose { &lower } else { name };
            if node.stays {
                add(&mut next, id);
            }
            if let Some(&to) = node.names.get(name) {
                self.enter(to, &mut next);
            }
            for (_, to) in node.globs.iter().filter(|(glob, _)| glob.matches_name(name)) {
                self.enter(*to, &mut next);
            }
        }
        next
    }

    /// The values at the nodes that the whole path reaches.
    pub fn find(&self, path: &Path) -> impl Iterator<Item = &T> {
        let nodes = components(path).fold(self.start(), |nodes, name| self.step(&nodes, name));
        nodes.into_iter().map(|id| self.value(id))
    }

    pub fn value(&self, id: NodeId) -> &T {
        &self.nodes[id].value
    }

    fn enter(&self, id: NodeId, nodes: &mut Nodes) {
        add(nodes, id);
        if let Some(any_depth) = self.nodes[id].any_depth {
            add(nodes, any_depth);
        }
    }
}

pub(crate) fn add(nodes: &mut Nodes, id: NodeId) {
    if nodes.last().is_none_or(|&last| last < id) {
        nodes.push(id);
    } else if let Err(index) = nodes.binary_search(&id) {
        nodes.insert(index, id);
    }
}

/// Whether a pattern begins with `**`, and so is tied to no folder.
pub(crate) fn floats(prefix: &Path, rest: &[Part]) -> bool {
    rest.first() == Some(&Part::AnyDepth) && components(prefix).next().is_none()
}

pub(crate) fn components(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

fn lowercase(name: &[u8]) -> SmallVec<[u8; 64]> {
    let mut lower = SmallVec::from_slice(name);
    lower.make_ascii_lowercase();
    lower
}
