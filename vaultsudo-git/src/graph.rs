//! Commits by their ids. Each is filed under the hash that is computed here, so it does not matter
//! who supplied it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, BufRead};
use std::rc::Rc;

use sha2::{Digest, Sha256};
use vaultsudo_common::push::Id;

use crate::pack::{Kind, Pack};
use crate::{Order, delta, packet};

const COMMIT_BYTES: usize = 1 << 20;
/// For all commits together. A delta's result is paid for before it is made.
const COMMITS_BYTES: usize = 64 << 20;
/// A delta whose base is unknown may be a commit's. Most are files', and wait in vain.
const WAITING_BYTES: usize = 8 << 20;
const OVERHEAD: usize = 256;
/// How many links to parents are followed, in all walks together.
const STEPS: usize = 4 << 20;
const CLIENT: usize = 0;

/// A pack's number, and an offset in it.
type Place = (usize, u64);

#[derive(PartialEq, Eq, Hash)]
enum Base {
    At(Place),
    Named(Id),
}

#[derive(Default)]
pub struct Graph {
    width: usize,
    packs: usize,
    commits: HashMap<Base, Rc<[u8]>>,
    /// The client's shallow commits that the server has not shown to have. It would cut them off
    /// from their parents.
    cut: HashSet<Id>,
    waiting: HashMap<Base, Vec<(Place, Vec<u8>)>>,
    /// The bases that the client's pack named and had not yet given, in order.
    named: Vec<Id>,
    commits_bytes: usize,
    waiting_bytes: usize,
    steps: usize,
    /// Whether all of the client's pack was read.
    pub is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Walk {
    pub has_arrived: bool,
    /// Newest first.
    pub passed: Vec<Id>,
    pub missing: Vec<Id>,
}

impl Graph {
    /// A broken or oversized pack gives the commits that came before the fault. Fewer commits can
    /// only prove less.
    pub fn new(order: &Order, pack: impl BufRead) -> Self {
        let mut graph = Self { width: order.width, cut: order.shallow.clone(), ..Self::default() };
        graph.is_whole = graph.read(pack).is_ok() && graph.has_room();
        graph
    }

    /// Any pack but the first must be the server's.
    pub(crate) fn read(&mut self, input: impl BufRead) -> io::Result<()> {
        let number = self.packs;
        self.packs += 1;
        let (mut pack, mut unresolved) = (Pack::open(input, self.width)?, HashSet::new());
        while let Some(entry) = pack.entry()? {
            let (place, size) = ((number, entry.offset), entry.size as usize);
            let (base, may_come) = match &entry.kind {
                Kind::OffsetDelta(at) => (Base::At((number, *at)), unresolved.contains(at)),
                Kind::IdDelta(id) => (Base::Named(id.clone()), true),
                Kind::Commit | Kind::Other => {
                    let is_wanted = matches!(entry.kind, Kind::Commit) && self.pay(size);
                    if let Some(commit) = pack.content(&entry, is_wanted)? {
                        self.add(place, commit);
                    }
                    continue;
                }
            };
            let known = self.commits.get(&base).cloned();
            let may_wait = may_come && self.waiting_bytes + size + OVERHEAD <= WAITING_BYTES;
            let is_wanted = size <= COMMIT_BYTES && (known.is_some() || may_wait);
            let Some(delta) = pack.content(&entry, is_wanted)? else { continue };
            if let Some(base) = known {
                self.patch(&base, &delta).into_iter().for_each(|commit| self.add(place, commit));
                continue;
            }
            if let (Kind::IdDelta(id), CLIENT) = (entry.kind, number) {
                self.named.push(id);
            }
            unresolved.insert(entry.offset);
            self.waiting_bytes += size + OVERHEAD;
            self.waiting.entry(base).or_default().push((place, delta));
        }
        Ok(())
    }

    /// Also adds all that was waiting for it.
    fn add(&mut self, place: Place, commit: Vec<u8>) {
        let mut ready = vec![(place, commit)];
        while let Some((place, commit)) = ready.pop() {
            let Some(id) = self.hash(&commit) else { continue };
            if place.0 != CLIENT {
                self.cut.remove(&id);
            }
            let commit = Rc::<[u8]>::from(commit);
            for name in [Base::At(place), Base::Named(id)] {
                for (place, delta) in self.waiting.remove(&name).unwrap_or_default() {
                    ready.extend(self.patch(&commit, &delta).map(|next| (place, next)));
                }
                self.commits.insert(name, commit.clone());
            }
        }
    }

    fn patch(&mut self, base: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
        self.pay(delta::size(delta)?).then(|| delta::apply(base, delta))?
    }

    /// An oversized commit uses up all that is left, so that the graph does not pass for whole.
    fn pay(&mut self, size: usize) -> bool {
        let cost = if size > COMMIT_BYTES { COMMITS_BYTES } else { size };
        self.commits_bytes = self.commits_bytes.saturating_add(cost + OVERHEAD);
        self.has_room()
    }

    /// Whether no commit was dropped for want of room.
    pub(crate) fn has_room(&self) -> bool {
        self.commits_bytes <= COMMITS_BYTES
    }

    /// `None` for one half of a SHA-1 collision.
    fn hash(&self, commit: &[u8]) -> Option<Id> {
        let object = [format!("commit {}\0", commit.len()).as_bytes(), commit].concat();
        Some(match self.width {
            20 => hex::encode(<[u8; 20]>::from(sha1dc::digest(&object).ok()?)),
            _ => hex::encode(Sha256::digest(&object)),
        })
    }

    /// The bases that a thin pack expects the server to have.
    pub(crate) fn thin_bases(&self) -> impl Iterator<Item = &Id> {
        self.named.iter().filter(|id| self.waiting.contains_key(&Base::Named(id.to_string())))
    }

    /// From a commit through its ancestors, and not past `to`. `None` if that is too much work.
    pub(crate) fn walk(&mut self, from: &Id, to: Option<&Id>) -> Option<Walk> {
        let (mut walk, mut seen) = (Walk::default(), HashSet::new());
        let mut next = VecDeque::from([from.clone()]);
        while let Some(id) = next.pop_front() {
            if Some(&id) == to {
                walk.has_arrived = true;
            } else if seen.insert(id.clone()) {
                let Some(commit) = self.commit(&id).filter(|_| !self.cut.contains(&id)) else {
                    walk.missing.push(id);
                    continue;
                };
                let parents = self.parents(commit);
                self.steps += 1 + parents.len();
                if self.steps > STEPS {
                    return None;
                }
                next.extend(parents);
                walk.passed.push(id);
            }
        }
        Some(walk)
    }

    /// As git reads them: only the lines that directly follow the tree's.
    fn parents(&self, commit: &[u8]) -> Vec<Id> {
        let length = |key: &str| key.len() + self.width * 2 + 1;
        let value = |line: &[u8], key: &[u8]| {
            let id = packet::id(line.strip_prefix(key)?.strip_suffix(b"\n")?)?;
            (id.len() == self.width * 2).then_some(id)
        };
        match commit.split_at_checked(length("tree ")) {
            Some((tree, rest)) if value(tree, b"tree ").is_some() => {
                rest.chunks(length("parent ")).map_while(|line| value(line, b"parent ")).collect()
            }
            _ => Vec::new(),
        }
    }

    fn commit(&self, id: &Id) -> Option<&[u8]> {
        self.commits.get(&Base::Named(id.clone())).map(|commit| &commit[..])
    }

    /// The first line of the commit's message. Not yet safe to print.
    pub(crate) fn subject(&self, id: &Id) -> String {
        let lines = self.commit(id).unwrap_or_default().split(|&byte| byte == b'\n');
        let subject = lines.skip_while(|line| !line.is_empty()).nth(1).unwrap_or_default();
        String::from_utf8_lossy(subject).into()
    }
}
