//! Carries a plan out. Each call goes through a folder that was opened with no symlink on the way,
//! replaces no name, and is recorded as a session's would be. So an undo that is killed can be run
//! again, and one that is regretted can be undone.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use vaultsudo_common::Bytes;

use crate::fact::*;
use crate::inode::{self, Inode, Spot, Stat};
use crate::model::Node;
use crate::plan::{Act, Obstacle, Plan, Steps, survey};
use crate::recorder::{Call, Recorder};

pub struct Outcome {
    /// Going back to this one undoes the undo.
    pub checkpoint: u32,
    /// What went wrong, besides the obstacles that the plan showed.
    pub problems: Vec<Problem>,
}

pub struct Problem {
    pub path: Bytes,
    pub cause: String,
}

struct Folder {
    node: NodeId,
    fd: OwnedFd,
    path: PathBuf,
}

/// A name in a pinned folder.
struct Entry {
    folder: Rc<Folder>,
    path: PathBuf,
    found: Option<Stat>,
}

struct Restorer {
    recorder: Recorder,
    shelf: File,
    last: Option<Rc<Folder>>,
    /// The folders that were opened up, with the modes that they had.
    opened: HashMap<NodeId, u32>,
    /// The folders that get all their old attributes.
    renewed: HashSet<NodeId>,
    /// The nodes that are out of the way under a made-up name, and where they were.
    parked: HashMap<NodeId, (Place, Place)>,
    /// The nodes that can be linked to.
    placed: HashMap<NodeId, Place>,
    replicas: HashMap<NodeId, Stamp>,
    problems: Vec<Problem>,
}

impl Plan {
    /// Does every change that has no obstacle. Only for a plan from [`crate::Record::plan`].
    pub fn apply(self) -> io::Result<Outcome> {
        let Self { record, scope, model, scan, mut steps, shelf, journal, .. } = self;
        let journal = journal.ok_or_else(|| io::Error::other("this plan is only for showing"))?;
        // A session may have begun to write while the plan was being read.
        let turn = steps
            .rests_on_more_than_names()
            .then(|| record.store().hold_newcomers())
            .transpose()?;
        if turn.is_some() && steps.is_outdated_by(&survey(&record, &shelf, &model, &scope)?) {
            return Err(io::Error::other(
                "a session or a change came after the plan was made, so nothing was done",
            ));
        }
        let mut recorder = Recorder::resume(record.clone(), journal, model, &scan)?;
        (recorder.is_strict, recorder.shelf.is_unbounded) = (!scope.force, true);
        let (checkpoint, _) = recorder.checkpoint("before an undo")?;
        let mut restorer = Restorer {
            recorder,
            shelf,
            last: None,
            opened: HashMap::new(),
            renewed: HashSet::new(),
            parked: HashMap::new(),
            placed: HashMap::new(),
            replicas: HashMap::new(),
            problems: Vec::new(),
        };
        let shown: HashSet<_> = match steps.locked.is_empty() {
            true => HashSet::new(),
            false => steps.all.iter().filter(|it| it.is_due()).map(|it| it.path.clone()).collect(),
        };
        let mut folders = steps.folders.clone();
        while restorer.unlock(&steps.locked) {
            steps = survey(&record, &restorer.shelf, &restorer.recorder.model, &scope)?;
            folders.extend(&steps.folders);
        }
        for step in steps.all.iter().filter(|it| !shown.is_empty() && shown.contains(&it.path)) {
            step.obstacle.inspect(|obstacle| restorer.complain(&step.path, obstacle));
        }
        restorer.run(&mut steps)?;
        restorer.close_folders(folders);
        let Restorer { recorder, replicas, problems, .. } = restorer;
        recorder.finish_undo(&replicas)?;
        Ok(Outcome { checkpoint, problems })
    }
}

impl Entry {
    fn spot(&self) -> Spot<'_> {
        Spot::entry(self.folder.fd.as_fd(), &self.path, self.found)
    }

    fn name(&self) -> &[u8] {
        self.spot().name()
    }
}

impl Restorer {
    fn complain(&mut self, path: &Path, cause: &impl ToString) {
        self.problems.push(Problem { path: path.into(), cause: cause.to_string() });
    }

    fn node(&self, node: NodeId) -> io::Result<&Node> {
        self.recorder.model.node(node).ok_or_else(damaged)
    }

    fn run(&mut self, steps: &mut Steps) -> io::Result<()> {
        self.accept(steps)?;
        let due = steps.all.iter().filter(|step| step.is_due());
        let doomed = due.filter(|it| matches!(it.act, Act::Take { parks: false, .. }));
        let doomed: HashSet<_> = doomed.filter_map(|step| step.node).collect();
        let of = |kind: fn(&Act) -> bool| -> Vec<usize> {
            (0..steps.all.len())
                .filter(|&it| steps.all[it].is_due() && kind(&steps.all[it].act))
                .collect()
        };
        // An inode is as it was before it goes back, and a folder is emptied before it goes.
        let fixes = of(|act| matches!(act, Act::Fix { .. }));
        let takes = of(|act| matches!(act, Act::Take { .. }));
        let puts = of(|act| matches!(act, Act::Put { .. }));
        for index in fixes.into_iter().chain(takes.into_iter().rev()).chain(puts) {
            let step = &steps.all[index];
            let result = match (&step.act, step.node) {
                _ if !step.is_due() => Err(io::Error::other(Obstacle::Dependent.to_string())),
                (Act::Fix { content }, Some(node)) => self.fix(node, &step.path, *content),
                (Act::Take { place, parks: true }, Some(node)) => self.park(node, place, &doomed),
                (Act::Take { place, .. }, _) => self.remove(place),
                (Act::Put { place }, Some(node)) => self.put(node, place),
                (_, None) => Err(damaged()),
            };
            if let Err(error) = result {
                self.complain(&step.path, &error);
                step.node.inspect(|node| _ = self.replicas.remove(node));
                steps.block_after(index);
            }
        }
        for (_, (parked, origin)) in std::mem::take(&mut self.parked) {
            if self.rename(&parked, &origin).is_err() {
                let path = self.recorder.model.path_to(&parked).unwrap_or_default();
                self.complain(&path, &"a file or folder that could not be moved back is here");
            }
        }
        Ok(())
    }

    /// Has the journal say what the plan saw, so that the recorder notices any change since.
    fn accept(&mut self, steps: &Steps) -> io::Result<()> {
        let due = || steps.all.iter().filter(|step| step.is_due());
        let taken: HashSet<_> = due()
            .filter_map(|it| if let Act::Take { place, .. } = &it.act { Some(place) } else { None })
            .collect();
        for step in due() {
            let Some(node) = step.node else { continue };
            let it = self.node(node)?;
            let (is_spare, state) = (it.is_spare, it.past.state.as_ref().map(|it| it.stamp));
            if let Some(Stat { id, kind, stamp, .. }) =
                step.found.filter(|it| it.kind != Kind::Folder)
                && (it.id != id || it.left != Left::At(stamp))
            {
                self.recorder.note(Fact::Met { node, id, kind, is_spare })?;
                self.recorder.note(Fact::Left { node, left: Left::At(stamp), gist: None })?;
            }
            if let Act::Put { place } = &step.act {
                // What the session left here is gone already.
                if self.recorder.model.at(place).is_some() && !taken.contains(place) {
                    self.recorder.note(Fact::Saw { place: place.clone(), node: None })?;
                }
                let stays = self.node(node)?.names.iter().find(|name| !taken.contains(name));
                let stays = stays.filter(|_| steps.live.contains(&node)).cloned();
                self.placed.extend(stays.map(|name| (node, name)));
            }
            if self.node(node)?.kind != Kind::Folder {
                self.replicas.extend(state.map(|stamp| (node, stamp)));
            }
        }
        for (node, path, stat) in &steps.elsewhere {
            if !self.replicas.contains_key(node) {
                continue;
            }
            let Stat { id, kind, stamp, .. } = *stat;
            self.recorder.note(Fact::Met { node: *node, id, kind, is_spare: false })?;
            self.recorder.note(Fact::Left { node: *node, left: Left::At(stamp), gist: None })?;
            self.alter(path, How::Names)?;
            self.placed.extend(self.node(*node)?.names.last().cloned().map(|name| (*node, name)));
        }
        for &node in &steps.unchanged {
            let state = self.node(node)?.past.state.as_ref().map(|it| it.stamp);
            self.replicas.extend(state.map(|stamp| (node, stamp)));
        }
        Ok(())
    }

    fn record(
        &mut self,
        call: &Call,
        perform: impl FnOnce() -> Result<(), Errno>,
    ) -> io::Result<()> {
        self.recorder.before(call, false)?;
        let result = perform();
        self.recorder.after(call, result.is_ok());
        Ok(result?)
    }

    /// Returns the inode, which may now be changed in that way.
    fn alter(&mut self, path: &Path, how: How) -> io::Result<Inode> {
        let file = Inode::at(path)?;
        self.recorder
            .before(&Call::Alter(Spot::file(file.file.as_fd(), path, file.stat), how), false)?;
        Ok(file)
    }

    /// Says whether it opened up any.
    fn unlock(&mut self, locked: &[NodeId]) -> bool {
        let before = self.opened.len();
        for &node in locked {
            // The steps in it then fail, and say so.
            let _ = self.folder(node);
        }
        self.opened.len() > before
    }

    /// Opens it up if its owner may not change it.
    fn folder(&mut self, node: NodeId) -> io::Result<Rc<Folder>> {
        if let Some(last) = self.last.clone().filter(|it| it.node == node) {
            return Ok(last);
        }
        let path = self.recorder.model.path(node).ok_or(Errno::NOENT)?;
        let fd = inode::pin(&path)?;
        let stat = Stat::of(&fd)?;
        if stat.kind != Kind::Folder {
            return Err(Errno::NOTDIR.into());
        }
        let mode = stat.stamp.mode;
        if mode & 0o700 != 0o700 && stat.is_own() && !self.opened.contains_key(&node) {
            let is_ours = !matches!(self.node(node)?.left, Left::At(left) if left.mode != mode);
            if !is_ours && self.recorder.is_strict {
                return Err(io::Error::other(Obstacle::ChangedOutside.to_string()));
            }
            self.alter(&path, How::Attributes)?.set_mode(mode | 0o700)?;
            self.opened.insert(node, mode);
        }
        Ok(self.last.insert(Rc::new(Folder { node, fd, path })).clone())
    }

    fn vacancy(&mut self, place: &Place) -> io::Result<Entry> {
        let folder = self.folder(place.folder)?;
        Ok(Entry { path: folder.path.join(OsStr::from_bytes(&place.name)), folder, found: None })
    }

    fn entry(&mut self, place: &Place) -> io::Result<Entry> {
        let entry = self.vacancy(place)?;
        Ok(Entry { found: Some(entry.spot().stat()?), ..entry })
    }

    fn fix(&mut self, node: NodeId, path: &Path, content: bool) -> io::Result<()> {
        if self.node(node)?.kind == Kind::Folder {
            self.renewed.insert(node);
            return Ok(());
        }
        let file = self.alter(path, How::Attributes)?;
        if content {
            self.alter(path, How::Content)?;
            // In place, so that each of its names has the old content.
            self.fill(node, &file.reopen(OFlags::WRONLY | OFlags::TRUNC)?)?;
        }
        self.renew(node, &file)
    }

    fn fill(&mut self, node: NodeId, file: &File) -> io::Result<()> {
        let blob = self.node(node)?.past.blob.ok_or_else(damaged)?;
        inode::copy(&blob.open(&self.shelf)?, file, || self.recorder.journal.beat())
    }

    fn renew(&self, node: NodeId, file: &Inode) -> io::Result<()> {
        Ok(file.set_state(self.node(node)?.past.state.as_ref().ok_or_else(damaged)?)?)
    }

    fn remove(&mut self, place: &Place) -> io::Result<()> {
        let at = self.entry(place)?;
        let is_folder = at.found.is_some_and(|it| it.kind == Kind::Folder);
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.record(&Call::Remove(at.spot()), || fs::unlinkat(&at.folder.fd, at.name(), flags))
    }

    /// Out of the way first, so that any shuffle of names and folders can be put right.
    fn park(&mut self, node: NodeId, place: &Place, doomed: &HashSet<NodeId>) -> io::Result<()> {
        let mut folder = place.folder;
        for _ in 0..doomed.len() {
            if !doomed.contains(&folder) {
                break;
            }
            folder = self.node(folder)?.names.last().ok_or_else(damaged)?.folder;
        }
        let name = format!(".vaultsudo-undo-{}-{node}", self.recorder.model.epoch).into();
        let parked = Place { folder, name };
        self.rename(place, &parked)?;
        self.parked.insert(node, (parked, place.clone()));
        Ok(())
    }

    fn rename(&mut self, from: &Place, to: &Place) -> io::Result<()> {
        // Moving a folder writes its `..`.
        let moved = self.recorder.model.at(from).ok_or(Errno::NOENT)?;
        if self.node(moved)?.kind == Kind::Folder && from.folder != to.folder {
            self.folder(moved)?;
        }
        let (from, to) = (self.entry(from)?, self.vacancy(to)?);
        self.last = None;
        let (old, new) = (&from.folder.fd, &to.folder.fd);
        self.record(&Call::Move { from: from.spot(), to: to.spot(), exchange: false }, || {
            fs::renameat_with(old, from.name(), new, to.name(), RenameFlags::NOREPLACE)
        })
    }

    fn put(&mut self, node: NodeId, place: &Place) -> io::Result<()> {
        if let Some((parked, _)) = self.parked.get(&node).cloned() {
            self.rename(&parked, place)?;
            self.parked.remove(&node);
        } else if let Some(other) = self.placed.get(&node).cloned() {
            let (from, to) = (self.entry(&other)?, self.vacancy(place)?);
            self.record(&Call::Link { file: from.spot(), to: to.spot() }, || {
                fs::linkat(&from.folder.fd, from.name(), &to.folder.fd, to.name(), AtFlags::empty())
            })?;
        } else {
            self.revive(node, place)?;
        }
        self.placed.insert(node, place.clone());
        Ok(())
    }

    fn revive(&mut self, node: NodeId, place: &Place) -> io::Result<()> {
        let at = self.vacancy(place)?;
        let (folder, name, it) = (&at.folder.fd, at.name(), self.node(node)?);
        let (kind, is_retouched) = (it.kind, it.past.is_retouched || it.past.is_meddled);
        let call = Call::Make(at.spot(), kind);
        let target = it.past.state.as_ref().map(|it| it.target.clone()).unwrap_or_default();
        if let Some(blob) = it.past.blob.filter(|it| it.is_linked) {
            self.recorder.reviving = Some((node, Some(blob)));
            self.recorder.before(&call, false)?;
            let moved =
                fs::renameat_with(&self.shelf, blob.path(), folder, name, RenameFlags::NOREPLACE);
            self.recorder.after(&call, moved.is_ok());
            match moved {
                Ok(()) if is_retouched => return self.renew(node, &at.spot().open()?),
                Err(Errno::XDEV) => {}
                moved => return Ok(moved?),
            }
        }
        let (mut file, own) = (None, Mode::RUSR | Mode::WUSR);
        self.recorder.reviving = Some((node, None));
        self.record(&call, || match kind {
            Kind::File => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                fs::openat(folder, name, flags, own).map(|fd| file = Some(File::from(fd)))
            }
            Kind::Folder => fs::mkdirat(folder, name, Mode::RWXU),
            Kind::Symlink => fs::symlinkat(&target[..], folder, name),
            Kind::Fifo => fs::mknodat(folder, name, FileType::Fifo, own, 0),
            Kind::Socket => fs::mknodat(folder, name, FileType::Socket, own, 0),
            Kind::Device => Err(Errno::PERM),
        })?;
        match file {
            _ if kind == Kind::Folder => {
                self.renewed.insert(node);
                Ok(())
            }
            Some(file) => {
                self.fill(node, &file)?;
                self.renew(node, &Inode { stat: Stat::of(&file)?, file, is_readable: true })
            }
            None => self.renew(node, &at.spot().open()?),
        }
    }

    /// Sets the folders' modes and times, from the bottom up, now that nothing more goes in.
    fn close_folders(&mut self, timed: Vec<NodeId>) {
        let mut timed: HashSet<_> = timed.into_iter().collect();
        timed.retain(|&node| self.node(node).is_ok_and(Node::has_old_entries));
        let all: HashSet<_> = timed.iter().chain(&self.renewed).chain(self.opened.keys()).collect();
        let located = all.into_iter().filter_map(|&it| Some((self.recorder.model.path(it)?, it)));
        let mut located: Vec<_> = located.collect();
        located.sort_by_key(|(path, _)| std::cmp::Reverse(path.as_os_str().len()));
        for (path, node) in located {
            if let Err(error) = self.close_folder(node, &path, timed.contains(&node)) {
                self.complain(&path, &error);
            }
        }
    }

    fn close_folder(&mut self, node: NodeId, path: &Path, is_timed: bool) -> io::Result<()> {
        let it = self.node(node)?;
        let (state, has_old_entries) = (it.past.state.clone(), it.has_old_entries());
        let is_renewed = self.renewed.contains(&node);
        let mode = self.opened.get(&node).copied();
        if !is_renewed && mode.is_none() {
            // Only its owner can set a folder's times, and not through a folder that is locked.
            let now = inode::pin(path).and_then(Stat::of).ok().filter(Stat::is_own);
            if now
                .zip(state.as_ref())
                .is_none_or(|(now, then)| now.stamp.modified == then.stamp.modified)
            {
                return Ok(());
            }
        }
        let how = if is_renewed || mode.is_some() { How::Attributes } else { How::Names };
        let folder = self.alter(path, how)?;
        mode.map(|mode| folder.set_mode(mode)).transpose()?;
        let Some(mut state) = state else { return Ok(()) };
        if has_old_entries {
            self.replicas.insert(node, state.stamp);
        } else {
            state.stamp.modified = folder.stat.stamp.modified;
        }
        match (is_renewed, is_timed) {
            (true, _) => Ok(folder.set_state(&state)?),
            (false, true) => Ok(folder.set_times(&state)?),
            (false, false) => Ok(()),
        }
    }
}

fn damaged() -> io::Error {
    io::Error::other(Obstacle::Damaged.to_string())
}
