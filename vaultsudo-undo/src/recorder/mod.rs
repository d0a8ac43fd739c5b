//! Writes a session's journal. All that a call would destroy is on record before the call is made,
//! so a kill at any moment loses nothing, and nothing needs a sync.

mod exposed;
mod names;
mod settle;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::fact::*;
use crate::inode::{self, Inode, Spot, Stat};
use crate::journal::{Field, Scan, Writer};
use crate::model::{MAX_DEPTH, Model, Node};
use crate::shelf::{Shelf, charge};
use crate::store::{About, Record, Store};
use crate::sys;

/// A journal may grow as large as the quota, within these bounds.
const MIN_JOURNAL: u64 = 16 << 20;
const MAX_JOURNAL: u64 = 1 << 30;
const JUST_NOW_SECONDS: i64 = 60;
/// Room for an intent and its outcome.
const INTENT_BYTES: usize = 2048;

/// A call that changes the file tree.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Alter(Spot<'a>, How),
    /// The same for an inode that is [known](Recorder::knows), by a name that is of no interest.
    AlterKnown(Spot<'a>, How),
    /// Puts an inode that is not known at this name, in place of any that is there.
    Make(Spot<'a>, Kind),
    Link {
        file: Spot<'a>,
        to: Spot<'a>,
    },
    Remove(Spot<'a>),
    /// Comes before a move to a place that is cleared with no call of this session's, as `/tmp` is.
    Abandon(Spot<'a>),
    Move {
        from: Spot<'a>,
        to: Spot<'a>,
        exchange: bool,
    },
}

impl<'a> Call<'a> {
    /// Where it destroys what is there.
    pub fn target(&self) -> &Spot<'a> {
        let (Self::Alter(it, _)
        | Self::AlterKnown(it, _)
        | Self::Make(it, _)
        | Self::Remove(it)
        | Self::Abandon(it)
        | Self::Link { to: it, .. }
        | Self::Move { to: it, .. }) = self;
        it
    }

    /// Whether it can cost nothing that is there, now or later.
    pub fn is_addition(&self) -> bool {
        matches!(self, Self::Make(at, _) if at.found.is_none() && at.name() != names::TAG.as_bytes())
    }
}

pub struct Recorder {
    pub(crate) model: Model,
    pub(crate) journal: Writer,
    pub(crate) shelf: Shelf,
    /// The nodes that were touched, and that have not been looked at since.
    fresh: VecDeque<NodeId>,
    /// Those that were still open for writing then.
    lingering: Vec<NodeId>,
    /// Those that no path leads to: their names are not known, or a folder above may be locked.
    pins: HashMap<NodeId, OwnedFd>,
    pins_writers: bool,
    /// A name or a file was just found changed from outside.
    is_disturbed: bool,
    accepts_loss: bool,
    /// Nobody asked for the latest checkpoint.
    is_automatic: bool,
    /// For an undo: that is an error.
    pub(crate) is_strict: bool,
    /// For an undo: the node that the next [`Call::Make`] brings back, and any blob that it moves.
    pub(crate) reviving: Option<(NodeId, Option<Blob>)>,
}

impl Recorder {
    pub fn begin(store: &Store, about: About) -> io::Result<Self> {
        let (record, journal) = store.create(about)?;
        let mut model = Model::new(0);
        model.forgets = true;
        Self::new(record, Writer::begin(journal)?, model)
    }

    pub(crate) fn resume(
        record: Record,
        file: File,
        model: Model,
        scan: &Scan,
    ) -> io::Result<Self> {
        Self::new(record, Writer::resume(file, scan)?, model)
    }

    fn new(record: Record, journal: Writer, model: Model) -> io::Result<Self> {
        Ok(Self {
            model,
            journal,
            shelf: Shelf::open(record)?,
            fresh: VecDeque::new(),
            lingering: Vec::new(),
            pins: HashMap::new(),
            pins_writers: false,
            is_disturbed: false,
            accepts_loss: false,
            is_automatic: false,
            is_strict: false,
            reviving: None,
        })
    }

    pub fn record(&self) -> &Record {
        &self.shelf.record
    }

    pub fn knows(&self, file: &Stat) -> bool {
        self.model.with_inode(&file.id).is_some()
    }

    /// Says why this file could not be kept, if that is plain before trying.
    pub fn foresee(&mut self, path: &Path) -> io::Result<()> {
        let Ok(file) = Inode::at(path) else { return Ok(()) };
        if file.stat.kind != Kind::File || self.is_rebuildable(path) {
            return Ok(());
        }
        if !file.is_readable && !file.stat.is_own() {
            return Err(rustix::io::Errno::ACCESS.into());
        }
        self.shelf.make_room(&mut self.journal, file.stat.cost, false)
    }

    /// Keeps what the call would destroy. With `accepts_loss`, as much of it as can be kept.
    /// Unless this fails, [`Self::after`] must follow.
    pub fn before(&mut self, call: &Call, accepts_loss: bool) -> io::Result<()> {
        self.accepts_loss = accepts_loss;
        self.journal.beat();
        self.check_length()?;
        match *call {
            Call::Alter(file, how) => {
                let [(_, node)] = self.identify([&file])?;
                node.map_or(Ok(()), |node| self.touch(node, &file, how))
            }
            Call::AlterKnown(file, how) => {
                let node = file.found.and_then(|it| self.model.with_inode(&it.id));
                node.map_or(Ok(()), |node| {
                    self.check_untouched(node, &file)?;
                    self.guard_outside_work(&file, Some(node))?;
                    self.touch(node, &file, how)
                })
            }
            Call::Make(at, kind) => {
                let [(place, old)] = self.identify([&at])?;
                let is_spare = self.spare_for_new(&place, kind)?;
                let (node, unshelved) = self.reviving.take().unwrap_or((self.model.next, None));
                self.intend(Op::Make { node, kind, is_spare, unshelved }, place, old, &at)
            }
            Call::Link { file, to } => {
                let [(_, node), (place, old)] = self.identify([&file, &to])?;
                let Some(node) = node else { return Ok(()) };
                self.touch(node, &file, How::Names)?;
                self.intend(Op::Link { node }, place, old, &to)
            }
            Call::Remove(at) => {
                let [(place, old)] = self.identify([&at])?;
                self.intend(Op::Remove, place, old, &at)
            }
            Call::Abandon(top) => self.keep_all(top.path),
            Call::Move { from, to, exchange } => {
                let [(source, moved), (place, old)] = self.identify([&from, &to])?;
                // Between two names of one inode, the kernel does nothing.
                let Some(moved) = moved.filter(|_| moved != old) else { return Ok(()) };
                self.touch(source.folder, &from.folder(), How::Names)?;
                self.touch(moved, &from, How::Names)?;
                self.intend(Op::Move { from: source, exchange, time: Time::now() }, place, old, &to)
            }
        }
    }

    pub fn after(&mut self, call: &Call, succeeded: bool) {
        let Some(intent) = &self.model.pending else { return };
        let made = match (call, &intent.op) {
            (Call::Make(at, _), &Op::Make { node, unshelved, .. }) => Some((at, node, unshelved)),
            _ => None,
        };
        // Room for either was reserved.
        if !succeeded {
            let _ = self.withdraw();
            return;
        }
        let id = made.and_then(|(at, ..)| at.id().ok()).unwrap_or_default();
        let _ = self.note(Fact::Done(id));
        if let Some((at, node, unshelved)) = made {
            self.pin_writer(node, at);
            self.fresh.push_back(node);
            unshelved.inspect(|blob| charge(&mut self.journal, blob, false));
        }
    }

    /// For a folder that was made out of sight and moved here: all in it is the session's too.
    pub fn adopt(&mut self, folder: &Path) -> io::Result<()> {
        let fd = inode::pin(folder)?;
        for (name, ..) in inode::list(&fd)? {
            let path = folder.join(OsStr::from_bytes(&name));
            let kind = Stat::at(&fd, &name[..])?.kind;
            let call = Call::Make(Spot::entry(fd.as_fd(), &path, None), kind);
            self.before(&call, true)?;
            self.after(&call, true);
            if kind == Kind::Folder && path.iter().count() < MAX_DEPTH {
                self.adopt(&path)?;
            }
        }
        Ok(())
    }

    fn check_length(&self) -> io::Result<()> {
        let limit = self.record().about.quota.clamp(MIN_JOURNAL, MAX_JOURNAL);
        if self.journal.header().get(Field::Length) > limit && !self.shelf.is_unbounded {
            return Err(io::Error::new(ErrorKind::QuotaExceeded, "the session's journal is full"));
        }
        Ok(())
    }

    pub(crate) fn note(&mut self, fact: Fact) -> io::Result<()> {
        self.journal.append(&fact)?;
        self.model.apply(fact);
        Ok(())
    }

    fn node(&self, node: NodeId) -> io::Result<&Node> {
        self.model.node(node).ok_or_else(|| io::Error::other("the journal is damaged"))
    }

    /// Notes that an inode is about to change. One that is newer than the checkpoint costs no call.
    fn touch(&mut self, node: NodeId, spot: &Spot, how: How) -> io::Result<()> {
        let (it, epoch) = (self.node(node)?, Some(self.model.epoch));
        let is_first = it.touched_in[how as usize] != epoch;
        let copies = how == How::Content && is_first && self.lacks_content(it);
        if copies || self.lacks_state(it) {
            let file = spot.open()?;
            self.save(node, &file)?;
            if copies {
                self.copy(node, &file)?;
            }
        }
        self.mark(node, how)?;
        self.pin_writer(node, spot);
        Ok(())
    }

    fn pin_writer(&mut self, node: NodeId, spot: &Spot) {
        if self.pins_writers && self.node(node).is_ok_and(|it| it.is_writable) {
            self.pins.extend(spot.pin().ok().map(|fd| (node, fd)));
        }
    }

    fn lacks_state(&self, node: &Node) -> bool {
        ![node.made_in, node.saved_in].contains(&Some(self.model.epoch))
    }

    fn lacks_content(&self, node: &Node) -> bool {
        node.kind == Kind::File && ![node.made_in, node.kept_in].contains(&Some(self.model.epoch))
    }

    fn mark(&mut self, node: NodeId, how: How) -> io::Result<()> {
        let (it, epoch) = (self.node(node)?, Some(self.model.epoch));
        let is_open = it.left == Left::Open;
        let is_known =
            it.touched_in[how as usize] == epoch || it.made_in == epoch && self.model.forgets;
        if is_open && is_known && (it.is_writable || how != How::Content) {
            return Ok(());
        }
        self.fresh.extend((!is_open).then_some(node));
        self.note(Fact::Touch { node, how })
    }

    fn save(&mut self, node: NodeId, file: &Inode) -> io::Result<()> {
        if !self.lacks_state(self.node(node)?) {
            return Ok(());
        }
        match file.state() {
            Ok(state) => self.note(Fact::Before { node, state: Box::new(state) }),
            Err(_) if self.accepts_loss => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn copy(&mut self, node: NodeId, file: &Inode) -> io::Result<()> {
        let is_spare = self.node(node)?.is_spare;
        match self.shelf.copy(&mut self.journal, file, is_spare) {
            Ok(blob) => self.note(Fact::Kept { node, blob }),
            Err(_) if is_spare || self.accepts_loss => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Notes the call, and keeps what is at `place`.
    fn intend(&mut self, op: Op, place: Place, old: Option<NodeId>, at: &Spot) -> io::Result<()> {
        self.touch(place.folder, &at.folder(), How::Names)?;
        let stays = matches!(op, Op::Move { exchange: true, .. });
        let is_last = !stays && at.found.is_some_and(|it| it.kind == Kind::Folder || it.links <= 1);
        let intent = Intent { op, place, found: at.found.map(|it| it.id), is_last, shelved: None };
        let Some(old) = old else { return self.will(intent) };
        if is_last && self.is_just_unpacked(self.node(old)?) {
            self.note(Fact::Spare { node: old })?;
        } else if !stays && self.lacks_content(self.node(old)?) {
            let file = at.open()?;
            self.save(old, &file)?;
            self.mark(old, How::Names)?;
            if self.shelve(&intent, old, &file, at.path)? {
                return Ok(());
            }
            // A lease would end with this descriptor, and others need not wait for the copy.
            drop(file);
            self.copy(old, &at.open()?)?;
        } else if !is_last || self.lacks_state(self.node(old)?) {
            self.touch(old, at, How::Names)?;
        }
        if !stays && !is_last && self.node(old)?.names.len() == 1 {
            self.pins.insert(old, at.pin()?);
        }
        self.will(intent)
    }

    /// Unpacking an archive and removing it again must stay cheap. Such a file's content is older
    /// than the session, so it is no work of its own, and only the latest checkpoint would have it.
    fn is_just_unpacked(&self, node: &Node) -> bool {
        self.is_automatic
            && !node.past.is_meddled
            && node.kind == Kind::File
            && node.made_in.is_some_and(|made| made + 1 == self.model.epoch)
            && matches!(node.left, Left::At(it) if it.modified.seconds < self.record().about.started.seconds - JUST_NOW_SECONDS
                && Time::now().seconds < it.changed.seconds + JUST_NOW_SECONDS)
    }

    /// Keeps a file by giving it a name on the shelf. That is safe only if nothing else leads to it.
    fn shelve(
        &mut self,
        intent: &Intent,
        node: NodeId,
        file: &Inode,
        path: &Path,
    ) -> io::Result<bool> {
        let is_alone = file.stat.links == 1
            && self.shelf.is_beside(&file.stat)
            && sys::keep_everyone_out(&file.file);
        let is_spare = self.node(node)?.is_spare;
        let room = is_alone.then(|| self.shelf.allot(&mut self.journal, &file.stat, is_spare));
        let Some(Ok(blob)) = room else { return Ok(false) };
        self.will(Intent { shelved: Some(blob), ..intent.clone() })?;
        let is_linked = self.shelf.link(&mut self.journal, path, file, &blob);
        if !is_linked {
            self.note(Fact::Failed)?;
        }
        Ok(is_linked)
    }

    fn will(&mut self, intent: Intent) -> io::Result<()> {
        self.journal.reserve(INTENT_BYTES)?;
        self.note(Fact::Will(intent))
    }

    fn withdraw(&mut self) -> io::Result<()> {
        if let Some(blob) = self.model.pending.as_ref().and_then(|it| it.shelved) {
            self.shelf.discard(&mut self.journal, &blob);
        }
        self.note(Fact::Failed)
    }
}
