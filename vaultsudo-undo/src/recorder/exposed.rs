//! Some calls destroy nothing, but leave files where the next session or a reboot can, with nothing
//! kept: in `/tmp`, or in a folder that passes for rebuildable. Such files are copied first.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::names::{PACKAGES, TAG};
use super::{Call, Recorder};
use crate::fact::{How, Kind};
use crate::inode::{self, Spot, Stat};

impl Recorder {
    /// Keeps what this call would make look rebuildable. For a session's calls, before the rest.
    pub fn before_marking(&mut self, call: &Call, accepts_loss: bool) -> io::Result<()> {
        self.accepts_loss = accepts_loss;
        match *call {
            Call::Alter(at, How::Content) | Call::Make(at, _) => self.arrive(None, &at),
            Call::Link { file, to } => self.arrive(Some(&file), &to),
            Call::Move { from, to, exchange } => {
                self.arrive(Some(&from), &to)?;
                if exchange { self.arrive(Some(&to), &from) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    fn arrive(&mut self, from: Option<&Spot>, to: &Spot) -> io::Result<()> {
        let folder = to.folder().path;
        if to.name() == TAG.as_bytes() && !self.holds_workspace(folder) {
            self.keep_all(folder)?;
        }
        match from.filter(|_| to.name() == PACKAGES || self.is_rebuildable(folder)) {
            Some(from) => self.keep_all(from.path),
            None => Ok(()),
        }
    }

    /// As if each inode here and beneath were about to be rewritten.
    pub(super) fn keep_all(&mut self, top: &Path) -> io::Result<()> {
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            if self.is_rebuildable(&path) {
                continue;
            }
            let fd = inode::pin(&path)?;
            let stat = Stat::of(&fd)?;
            let spot = Spot::file(fd.as_fd(), &path, stat);
            if let [(_, Some(node))] = self.identify([&spot])?
                && self.node(node)?.made_in != Some(self.model.epoch)
            {
                let how = if stat.kind == Kind::File { How::Content } else { How::Attributes };
                self.touch(node, &spot, how)?;
            }
            if stat.kind == Kind::Folder {
                let names = inode::list(&fd)?;
                waiting.extend(names.iter().map(|(name, ..)| path.join(OsStr::from_bytes(name))));
            }
        }
        Ok(())
    }
}
