//! Compares the model with the disk. One walk goes over the tree as the session left it and finds
//! what must be taken away. A second goes over the checkpoint's, and finds what must be put back.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::{Act, Obstacle, Scope, Steps};
use crate::fact::*;
use crate::gist;
use crate::inode::{self, Inode, Stat};
use crate::model::{MAX_DEPTH, Model, Node};
use crate::store::Record;

/// How many undos can lie between a version and its replica.
const MAX_REPLICAS: usize = 1000;

pub(super) struct Survey<'a> {
    pub record: &'a Record,
    pub model: &'a Model,
    pub steps: Steps,
    shelf: &'a File,
    force: bool,
    replicas: OnceCell<HashMap<Stamp, Stamp>>,
    sights: HashMap<(NodeId, &'a [u8]), Sight>,
    pub live: HashMap<NodeId, Live>,
    /// The first step that puts each node back.
    puts: HashMap<NodeId, usize>,
    fixes: HashMap<NodeId, Option<usize>>,
    /// The folders that the second walk has been in. A damaged journal can have loops.
    entered: HashSet<NodeId>,
}

/// What is at a name now.
enum Sight {
    /// The node that the session left there, and the step that takes it away.
    Own(Option<usize>),
    Foreign(PathBuf, Stat),
}

pub(super) struct Live {
    pub path: PathBuf,
    /// None in a locked folder.
    pub stat: Option<Stat>,
    pub is_as_left: bool,
    /// The step that takes away the nearest folder above it.
    pub above: Option<usize>,
    pub takes: Vec<usize>,
}

pub fn survey(record: &Record, shelf: &File, model: &Model, scope: &Scope) -> io::Result<Steps> {
    let mut survey = Survey {
        record,
        model,
        steps: Steps::default(),
        shelf,
        force: scope.force,
        replicas: OnceCell::new(),
        sights: HashMap::new(),
        live: HashMap::new(),
        puts: HashMap::new(),
        fixes: HashMap::new(),
        entered: HashSet::new(),
    };
    let root = Path::new("/");
    survey.walk_now(ROOT, Some(inode::pin(root)?), root, None, 0)?;
    survey.find_other_names();
    survey.walk_before(ROOT, root, None, 0);
    survey.spare_history();
    survey.check_takes();
    survey.steps.choose(&scope.paths);
    Ok(Steps { live: survey.live.into_keys().collect(), ..survey.steps })
}

impl<'a> Survey<'a> {
    /// The stamp, and those that undos made it a replica of.
    pub fn lineage(&self, stamp: Stamp) -> impl Iterator<Item = Stamp> {
        let earlier =
            |it: Stamp| self.replicas.get_or_init(|| self.record.replicas()).get(&it).copied();
        let mut last = None;
        let next = move || {
            last = Some(match last {
                None => stamp,
                Some(last) => earlier(last)?,
            });
            last
        };
        std::iter::from_fn(next).take(MAX_REPLICAS)
    }

    pub fn is_as_left(&self, node: &Node, now: &Stat, path: &Path) -> bool {
        let is_same = |inode| node.kind == Kind::Folder || inode == node.id.inode;
        match node.left {
            Left::Untouched => true,
            Left::Open => is_same(now.id.inode),
            Left::By(end) => {
                self.lineage(now.stamp).any(|it| is_same(it.inode) && it.changed <= end)
            }
            Left::At(left) => {
                self.lineage(now.stamp).any(|it| it == left)
                    || node.gist.is_some() && node.gist == gist::of(path)
            }
        }
    }

    pub fn object(&mut self, step: usize, obstacle: Obstacle) {
        let yields = obstacle == Obstacle::ChangedOutside && self.force;
        if !yields {
            self.steps.all[step].obstacle.get_or_insert(obstacle);
        }
    }

    pub fn is_forced(&self) -> bool {
        self.force
    }

    /// With no `fd`, a folder above is locked, and all is taken to be as the session left it.
    fn walk_now(
        &mut self,
        folder: NodeId,
        fd: Option<OwnedFd>,
        path: &Path,
        above: Option<usize>,
        depth: usize,
    ) -> io::Result<()> {
        let model = self.model;
        let Some(it) = model.node(folder).filter(|_| depth < MAX_DEPTH) else { return Ok(()) };
        for (name, slot) in &it.slots {
            let path = path.join(OsStr::from_bytes(name));
            let found = match fd.as_ref().map(|fd| Stat::at(fd, &name[..])) {
                Some(Ok(found)) => Some(found),
                Some(Err(Errno::NOENT)) => continue,
                Some(Err(Errno::ACCESS)) if self.steps.locked.last() == Some(&folder) => None,
                Some(Err(Errno::ACCESS)) => {
                    self.steps.locked.push(folder);
                    None
                }
                Some(Err(errno)) => return Err(errno.into()),
                None => None,
            };
            let own = slot.now.and_then(|id| Some((id, model.node(id)?)));
            let own = own.filter(|(_, node)| found.is_none_or(|it| it.kind == node.kind));
            let own = own.map(|(id, node)| {
                (id, node, found.is_none_or(|now| self.is_as_left(node, &now, &path)))
            });
            let is_folder = |node: &Node| node.kind == Kind::Folder;
            let own = own.filter(|&(_, node, is_as_left)| {
                is_as_left || is_folder(node) || found.is_some_and(|it| it.id.is(&node.id))
            });
            let Some((id, node, is_as_left)) = own else {
                self.sights.extend(found.map(|it| ((folder, &name[..]), Sight::Foreign(path, it))));
                continue;
            };
            let take = (slot.now != slot.before).then(|| {
                let place = Place { folder, name: name.clone() };
                let act = Act::Take { place, parks: false };
                let take = self.steps.push(act, Some(id), path.clone(), found);
                if slot.is_meddled || node.past.is_meddled || !is_as_left && !is_folder(node) {
                    self.object(take, Obstacle::ChangedOutside);
                }
                above.inspect(|&above| self.steps.need(above, take));
                take
            });
            self.sights.insert((folder, name), Sight::Own(take));
            let is_first = !self.live.contains_key(&id);
            let live =
                || Live { path: path.clone(), stat: found, is_as_left, above, takes: Vec::new() };
            self.live.entry(id).or_insert_with(live).takes.extend(take);
            if is_folder(node) && is_first {
                let inner = fd.as_ref().filter(|_| found.is_some());
                let inner = inner.map(|fd| inode::pin_at(fd, name)).transpose()?;
                self.walk_now(id, inner, &path, take.or(above), depth + 1)?;
            }
        }
        Ok(())
    }

    /// `above` is the step that puts back the nearest folder above.
    fn walk_before(&mut self, folder: NodeId, path: &Path, above: Option<usize>, depth: usize) {
        let model = self.model;
        let is_new = depth < MAX_DEPTH && self.entered.insert(folder);
        for (name, slot) in
            model.node(folder).filter(|_| is_new).into_iter().flat_map(|it| &it.slots)
        {
            let Some((id, node)) = slot.before.and_then(|id| Some((id, model.node(id)?))) else {
                continue;
            };
            let path = path.join(OsStr::from_bytes(name));
            let sight = self.sights.remove(&(folder, &name[..]));
            let is_folder = node.kind == Kind::Folder;
            if matches!(sight, Some(Sight::Own(None))) {
                self.fix(id, node);
                if is_folder {
                    self.walk_before(id, &path, above, depth + 1);
                }
                continue;
            }
            let act = Act::Put { place: Place { folder, name: name.clone() } };
            let put = self.steps.push(act, Some(id), path.clone(), None);
            if is_folder {
                self.walk_before(id, &path, Some(put), depth + 1);
            }
            // What the session left here was taken away from outside. That matters only if the
            // session had changed it.
            let is_displaced = slot.now == slot.before;
            let is_altered = node.past.is_rewritten || node.past.is_retouched;
            if is_displaced && !is_altered && put + 1 == self.steps.all.len() {
                self.steps.all.pop();
                continue;
            }
            if is_displaced || slot.is_meddled || node.past.is_meddled {
                self.object(put, Obstacle::ChangedOutside);
            }
            match sight {
                Some(Sight::Own(Some(take))) => self.steps.join(put, take),
                Some(Sight::Foreign(path, found)) => {
                    let act =
                        Act::Take { place: Place { folder, name: name.clone() }, parks: false };
                    let take = self.steps.push(act, None, path, Some(found));
                    self.object(take, Obstacle::ChangedOutside);
                    self.steps.join(put, take);
                }
                _ => {}
            }
            above.inspect(|&above| self.steps.need(put, above));
            self.supply(put, id, node);
        }
    }

    /// Finds where a node is to come from.
    fn supply(&mut self, put: usize, id: NodeId, node: &Node) {
        if let Some(&first) = self.puts.get(&id) {
            return self.steps.join(put, first);
        }
        self.puts.insert(id, put);
        if let Some(takes) = self.live.get(&id).map(|it| it.takes.clone()) {
            if node.kind != Kind::Folder && !self.live[&id].is_as_left {
                self.object(put, Obstacle::ChangedOutside);
            }
            if let Some(Act::Take { parks, .. }) =
                takes.first().map(|&it| &mut self.steps.all[it].act)
            {
                *parks = true;
            }
            for other in takes.into_iter().chain(self.fix(id, node)) {
                self.steps.join(put, other);
            }
            return;
        }
        if !node.names.is_empty() {
            self.object(put, Obstacle::ChangedOutside);
        }
        let lack = match node.kind {
            Kind::File => self.lack(node),
            Kind::Device => Some(Obstacle::NotKept),
            Kind::Folder => None,
            _ => node.past.state.is_none().then_some(Obstacle::Damaged),
        };
        lack.inspect(|&lack| self.object(put, lack));
    }

    fn lack(&self, file: &Node) -> Option<Obstacle> {
        match file.past.blob {
            Some(blob) if blob.is_sound(self.shelf) && file.past.state.is_some() => None,
            _ if file.is_spare => Some(Obstacle::Rebuildable),
            Some(_) => Some(Obstacle::Damaged),
            None => Some(Obstacle::NotKept),
        }
    }

    /// The step that makes a live inode as it was, if it differs.
    fn fix(&mut self, id: NodeId, node: &Node) -> Option<usize> {
        if let Some(known) = self.fixes.get(&id) {
            return *known;
        }
        let step = self.differences(id, node).map(|(content, is_as_left)| {
            let Live { path, stat, above, .. } = &self.live[&id];
            let above = *above;
            let step = self.steps.push(Act::Fix { content }, Some(id), path.clone(), *stat);
            if !is_as_left || node.past.is_meddled {
                self.object(step, Obstacle::ChangedOutside);
            }
            let lost = node.past.state.is_none().then_some(Obstacle::NotKept);
            if let Some(lack) = if content { self.lack(node) } else { lost } {
                self.object(step, lack);
            }
            above.inspect(|&above| self.steps.need(above, step));
            step
        });
        self.fixes.insert(id, step);
        step
    }

    /// Whether its content differs too, and whether what differs is the session's doing.
    fn differences(&mut self, id: NodeId, node: &Node) -> Option<(bool, bool)> {
        let (live, past) = (self.live.get(&id)?, &node.past);
        let is_folder = node.kind == Kind::Folder;
        let is_altered = past.is_rewritten || past.is_retouched;
        let (Some(then), Some(now)) = (&past.state, &live.stat) else {
            return is_altered.then_some((past.is_rewritten, live.is_as_left));
        };
        if is_folder && live.is_as_left {
            self.steps.folders.push(id);
            self.steps.is_untidy |=
                now.stamp.modified != then.stamp.modified && node.has_old_entries();
        }
        // It was only opened, and any change came later.
        let is_idle = node.left == Left::At(then.stamp) && !live.is_as_left;
        let (attributes, content) = match is_altered && !is_idle {
            true => self.compare(node, then, now, &live.path),
            false => (false, false),
        };
        if !attributes && !content {
            self.steps.unchanged.extend((live.is_as_left && !is_folder).then_some(id));
            return None;
        }
        // A folder's stamp also changes with its entries.
        let has_its_mode = !matches!(node.left, Left::At(left) if left.mode != now.stamp.mode);
        Some((content, live.is_as_left || is_folder && has_its_mode))
    }

    /// Whether its attributes differ, and whether its content does.
    fn compare(&self, node: &Node, then: &State, now: &Stat, path: &Path) -> (bool, bool) {
        let has_other_stamp = || self.lineage(now.stamp).all(|it| it != then.stamp);
        // Reading what is closed to its owner would change its stamp.
        let Some(file) = Inode::at(path)
            .ok()
            .filter(|it| it.is_readable || !matches!(node.kind, Kind::File | Kind::Folder))
        else {
            let differs = has_other_stamp();
            return (differs, differs && node.past.is_rewritten);
        };
        let has_same_attributes = file.state().is_ok_and(|it| {
            (it.stamp.mode, it.uid, it.gid, &it.xattrs)
                == (then.stamp.mode, then.uid, then.gid, &then.xattrs)
                && (node.kind == Kind::Folder || it.stamp.modified == then.stamp.modified)
        });
        let is_same = |blob: Blob| inode::have_same_content(&blob.open(self.shelf)?, &file.file);
        let has_other_content =
            || node.past.blob.map_or_else(has_other_stamp, |it| !is_same(it).unwrap_or(false));
        (!has_same_attributes, node.past.is_rewritten && has_other_content())
    }
}
