//! Writes and closes are not trapped. So each inode that was touched is looked at again later, to
//! learn how the session left it, or that it is still open and a checkpoint must copy it.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;

use super::Recorder;
use crate::fact::*;
use crate::inode::{self, Inode, Spot, Stat};
use crate::journal::Field;
use crate::model::Tally;
use crate::{gist, sys};

const MAX_LABEL: usize = 200;
const MAX_CHECKPOINTS: u32 = 10_000;
/// A session's end looks at no more files than this. The rest go by the time of the end.
const LAST_LOOKS: usize = 256;

impl Recorder {
    /// Whether anything may still be changing.
    pub fn is_busy(&self) -> bool {
        !self.fresh.is_empty() || !self.lingering.is_empty()
    }

    /// Looks at so many inodes, and says whether more are waiting.
    pub fn settle(&mut self, most: usize) -> bool {
        self.journal.beat();
        for _ in 0..most {
            let Some(node) = self.fresh.pop_front() else { return false };
            if !self.look_at(node, true) {
                self.lingering.push(node);
            }
        }
        true
    }

    /// Has [`Self::settle`] try those again that were still open.
    pub fn recall(&mut self) {
        self.lingering.sort_unstable();
        self.lingering.dedup();
        self.fresh.extend(self.lingering.drain(..));
    }

    /// Call before a folder is closed to its owner, since no path then leads to what is in it.
    pub fn expect_locked_folder(&mut self) {
        self.pins_writers = true;
        self.settle(usize::MAX);
        for &node in &self.lingering {
            let pinned = self.model.path(node).and_then(|path| inode::pin(&path).ok());
            self.pins.extend(pinned.map(|fd| (node, fd)));
        }
    }

    /// Returns whether the session is done with it.
    fn look_at(&mut self, node: NodeId, may_be_open: bool) -> bool {
        let Some(it) = self.model.node(node).filter(|it| it.left == Left::Open) else {
            self.pins.remove(&node);
            return true;
        };
        let path = self.model.path(node);
        let unwritten = |file: &std::fs::File| match sys::keep_writers_out(file) {
            true => Stat::of(file),
            false => Stat::of(file)
                .and_then(|now| if now.id.is(&it.id) { Err(Errno::AGAIN) } else { Ok(now) }),
        };
        let found = match (&path, self.pins.get(&node), may_be_open && it.is_writable) {
            (_, Some(fd), false) => Stat::of(fd),
            (_, Some(_), true) => self.reopen(node).and_then(|it| unwritten(&it.file)),
            (Some(path), None, false) => Stat::at(CWD, path),
            (Some(path), None, true) => inode::open_to_read(path).and_then(|it| unwritten(&it)),
            (None, None, _) => Err(Errno::NOENT),
        };
        let left = match found {
            Ok(now) if now.id.is(&it.id) || now.kind == Kind::Folder => Left::At(now.stamp),
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Left::By(Time::now()),
            Err(_) if it.is_writable => return false,
            Err(_) => Left::By(Time::now()),
        };
        let gist = path.filter(|_| matches!(left, Left::At(_))).and_then(|path| gist::of(&path));
        self.pins.remove(&node);
        self.note(Fact::Left { node, left, gist }).is_ok()
    }

    fn reopen(&self, node: NodeId) -> Result<Inode, Errno> {
        match (self.model.path(node), self.pins.get(&node)) {
            (Some(path), None) => Inode::at(&path),
            (_, Some(fd)) => Spot::file(fd.as_fd(), Path::new(""), Stat::of(fd)?).open(),
            (None, None) => Err(Errno::NOENT),
        }
    }

    /// Returns its number, and how many files that are open for writing could not be copied.
    pub fn checkpoint(&mut self, label: &str) -> io::Result<(u32, usize)> {
        if self.model.epoch >= MAX_CHECKPOINTS && !self.shelf.is_unbounded {
            return Err(io::Error::other(format!(
                "a session can have {MAX_CHECKPOINTS} checkpoints"
            )));
        }
        self.check_length()?;
        self.take_checkpoint(label)
    }

    pub(super) fn take_checkpoint(&mut self, label: &str) -> io::Result<(u32, usize)> {
        self.recall();
        self.settle(usize::MAX);
        let number = self.model.epoch.checked_add(1).ok_or(Errno::OVERFLOW)?;
        let label = label[..label.floor_char_boundary(MAX_LABEL)].into();
        self.note(Fact::Checkpoint(Checkpoint { number, time: Time::now(), label }))?;
        self.is_automatic = false;
        let accepted = std::mem::take(&mut self.accepts_loss);
        let mut missed = 0;
        for node in self.lingering.clone() {
            let kept = self.reopen(node).map_err(io::Error::from).and_then(|file| {
                self.save(node, &file)?;
                self.copy(node, &file)
            });
            // It can change from here on with no call, whether or not it was kept.
            missed += usize::from(self.mark(node, How::Content).and(kept).is_err());
        }
        self.accepts_loss = accepted;
        Ok((number, missed))
    }

    pub fn checkpoint_if_changed(&mut self, label: &str) -> io::Result<()> {
        if self.model.is_dirty {
            self.checkpoint(label)?;
            self.is_automatic = true;
        }
        Ok(())
    }

    /// For when every process of the session is gone.
    pub fn finish(mut self) -> io::Result<()> {
        self.recall();
        for node in std::mem::take(&mut self.fresh).into_iter().rev().take(LAST_LOOKS) {
            self.look_at(node, false);
        }
        self.close(Time::now())
    }

    /// For an undo, which made each of these nodes a replica of that version.
    pub(crate) fn finish_undo(mut self, replicas: &HashMap<NodeId, Stamp>) -> io::Result<()> {
        for node in std::mem::take(&mut self.fresh) {
            self.look_at(node, false);
        }
        for (&node, &of) in replicas {
            if let Some(Left::At(made)) = self.model.node(node).map(|it| it.left)
                && made != of
            {
                self.note(Fact::Replica { made, of })?;
            }
        }
        self.close(Time::now())
    }

    /// Finishes a journal whose writer was killed, perhaps in the middle of a call.
    pub(crate) fn mend(mut self, ended: Time) -> io::Result<()> {
        if let Some(intent) = &self.model.pending {
            let path = self.model.path_to(&intent.place).ok_or(Errno::NOENT);
            let found = path.and_then(|path| Stat::of(inode::pin(&path)?)).ok();
            let now = found.map(|it| it.id);
            let is_as_left = found.is_some_and(|it| it.stamp.changed <= ended);
            let shelved = intent.shelved.filter(|_| is_as_left).and(self.model.at(&intent.place));
            match (now, intent.found) {
                (None, None) => self.withdraw()?,
                (Some(now), Some(then)) if now.is(&then) => {
                    self.withdraw()?;
                    // Taking its link off the shelf has just changed it.
                    if let Some(node) = shelved {
                        self.note(Fact::Left { node, left: Left::By(Time::now()), gist: None })?;
                    }
                }
                _ => self.note(Fact::Done(now.unwrap_or_default()))?,
            }
        }
        self.close(ended)
    }

    fn close(mut self, ended: Time) -> io::Result<()> {
        self.note(Fact::Ended(ended))?;
        // The tally is the session's own, and outlasts an undo.
        if self.journal.header().tally() == Tally::default() {
            let tally = self.model.tally();
            self.journal.set(Field::Added, tally.added);
            self.journal.set(Field::Changed, tally.changed);
            self.journal.set(Field::Moved, tally.moved);
            self.journal.set(Field::Deleted, tally.deleted);
        }
        self.journal.close();
        // Freeing a large model would hold up the exit that comes next.
        if self.model.forgets {
            std::mem::forget(self.model);
        }
        Ok(())
    }
}
