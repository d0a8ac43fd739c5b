//! Opening a file for writing.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Access, FileType, Mode, OFlags};
use rustix::io::Errno;
use vaultsudo_common::Action;
use vaultsudo_common::action::Opening;
use vaultsudo_undo::{How, Kind};

use super::entry::Entry;
use super::intents::Making;
use super::{Attempt, is_never, target};
use crate::call::At;
use crate::drafts::Phase;
use crate::gate::{Objection, Stop, strictest};
use crate::guards::{Arrivals, against_mode};
use crate::serve::Reply;
use crate::view::{Footing, Pinned, Place, Stat, by_descriptor};
use crate::walk::Found;

const PTS_MAJOR: u64 = 136;
/// `O_TMPFILE` without the `O_DIRECTORY` that goes with it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);
/// The flags that the walk has already acted on.
pub const WALKED: OFlags = OFlags::CREATE.union(OFlags::EXCL).union(OFlags::NOFOLLOW);
const ID_MAPS: [&str; 4] = ["uid_map", "gid_map", "projid_map", "setgroups"];

impl Attempt<'_> {
    pub(super) fn open(&mut self, at: &At, flags: OFlags, mode: u32) -> Result<Reply, Stop> {
        let creating = flags.contains(OFlags::CREATE);
        let exclusive = creating && flags.contains(OFlags::EXCL);
        let follow = !exclusive && !flags.contains(OFlags::NOFOLLOW);
        // Another program may create the file between the look and the call.
        for _ in 0..8 {
            let mut walk = self.walk();
            let last = walk.last(at)?;
            match walk.finish(last, follow, creating)? {
                Found::Present(_) if exclusive => break,
                Found::Present(fd) => {
                    let file = self.locate(fd)?;
                    return match flags.contains(UNNAMED) {
                        true => self.open_unnamed(&file, flags, mode),
                        false => self.open_existing(file, flags),
                    };
                }
                Found::Absent(last, errno) if creating => {
                    let entry = self.locate_entry(last, Err(errno))?;
                    match self.create(&entry, flags, mode) {
                        Err(Stop::Failed(Errno::EXIST)) => continue,
                        created => return created,
                    }
                }
                Found::Absent(_, errno) => return Err(errno.into()),
            }
        }
        Err(Errno::EXIST.into())
    }

    fn create(&mut self, entry: &Entry, flags: OFlags, mode: u32) -> Result<Reply, Stop> {
        let mut arrivals = Arrivals::new(self.gate.holds_approval());
        if let Some(path) = &entry.path {
            arrivals.object(self.against_copying_keys(path));
            arrivals.object(strictest([self.guards.name(self.views, path), against_mode(mode)]));
            let objection = arrivals.objection();
            let staged = self.stages(&objection).then_some(Phase::Staged);
            let temporary =
                || self.seems_temporary(entry, &objection, flags).then_some(Phase::Temporary);
            if flags.intersects(OFlags::ACCMODE)
                && let Some(phase) = staged.or_else(temporary)
            {
                entry.vacant().and_then(|()| entry.could_change())?;
                return self.stage(path, None, flags, mode, phase);
            }
        }
        let write = |file| Action::Write { file, how: Opening::Create, mode: Some(mode) };
        let permit = self.pass_new_name(entry, arrivals, write)?;
        let approved = permit.approved;
        self.memory.umasks.adopt(self.caller)?;
        let exactly = flags | OFlags::EXCL | OFlags::CLOEXEC | OFlags::NOCTTY;
        let open = |folder: &OwnedFd| {
            fs::openat(folder, &entry.name[..], exactly, Mode::from_raw_mode(mode))
        };
        let fd = self.keep_and_make(entry, Kind::File, || entry.folder.with(permit, open))?;
        self.made(entry);
        self.count(entry.path.as_deref(), |it| &mut it.created);
        if approved && let Some(path) = &entry.path {
            let making = Making::new(self.caller, path)?;
            self.memory.created.insert(Stat::of(&fd)?.identity(), making);
        }
        Ok(descriptor(fd, flags))
    }

    /// It changes no name until it is linked, and that is judged.
    fn open_unnamed(&mut self, folder: &Pinned, flags: OFlags, mode: u32) -> Result<Reply, Stop> {
        if folder.footing() == Footing::Floor || against_mode(mode).is_some() {
            // Programs then fall back to a named file.
            return Err(Errno::OPNOTSUPP.into());
        }
        let permit = self.gate.harmless()?;
        self.memory.umasks.adopt(self.caller)?;
        let open = |folder: &OwnedFd| {
            fs::openat(folder, c".", flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode))
        };
        Ok(descriptor(folder.with(permit, open)?, flags))
    }

    fn open_existing(&mut self, file: Pinned, flags: OFlags) -> Result<Reply, Stop> {
        let kind = file.stat.kind();
        match kind {
            FileType::Directory => return Err(Errno::ISDIR.into()),
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR.into()),
            FileType::Symlink => return Err(Errno::LOOP.into()),
            FileType::CharacterDevice | FileType::BlockDevice | FileType::Socket => {
                return self.open_device(file, flags);
            }
            // A shell outside may be reading its script from the same pipe.
            FileType::Fifo if file.stat.identity() == self.views.input => {
                return Err(Errno::ACCESS.into());
            }
            _ => {}
        }
        if matches!(file.place, Place::Proc)
            && ID_MAPS
                .iter()
                .any(|map| self.views.spelling(&file.fd).is_ok_and(|path| path.ends_with(map)))
        {
            return self.open_id_map(file.fd, flags - WALKED);
        }
        let fd = if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) {
            let objection = self.against_file(&file);
            if let Some(staged) = self.open_shown(&file, &objection, flags) {
                return staged;
            }
            let copying = file.path().and_then(|path| self.against_copying_keys(path));
            let objection = strictest([objection, copying]);
            // A new version is a new inode, which the file's other names would not get.
            let alone =
                kind.is_file() && flags.intersects(OFlags::ACCMODE) && file.stat.0.stx_nlink == 1;
            if let Some(path) = file.path().filter(|_| alone && self.stages(&objection)) {
                file.could(Access::WRITE_OK)?;
                return self.stage(path, Some(&file), flags, 0, Phase::Staged);
            }
            match self.pass_for_writing(&file, objection, flags) {
                Err(Stop::Failed(Errno::AGAIN)) if !flags.contains(OFlags::NONBLOCK) => {
                    return Ok(self.after_lease(file.fd, flags));
                }
                passed => passed?,
            }
        } else {
            // `O_CREAT` alone, as for a lock file: a read, in the caller's own view.
            let _permit = self.gate.harmless()?;
            file.fd
        };
        if kind == FileType::Fifo {
            return Ok(open_later(fd, flags));
        }
        match self.reopen_at_once(&fd, flags) {
            Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => {
                Ok(self.after_lease(fd, flags))
            }
            opened => Ok(descriptor(opened?, flags)),
        }
    }

    /// Fails with `EAGAIN` where a lease would block the open.
    pub(super) fn reopen_at_once(&self, file: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
        let opened = self.views.reopen(file, (flags - WALKED) | OFlags::NONBLOCK)?;
        fs::fcntl_setfl(&opened, flags)?;
        Ok(opened)
    }

    /// The file may have taken a guarded name by the time the lease is broken, so the call is then
    /// judged again from the start.
    pub(super) fn after_lease(&self, file: OwnedFd, flags: OFlags) -> Reply {
        let supervisor = self.supervisor;
        Reply::Later(Box::new(move |patience| {
            let flags = (flags & OFlags::ACCMODE) | OFlags::CLOEXEC;
            patience.block_on(|| fs::open(by_descriptor(&file), flags, Mode::empty()).map(drop))?;
            supervisor.start_again(patience.trapped)
        }))
    }

    /// Returns the file, pinned in the view where it may be opened.
    fn pass_for_writing(
        &mut self,
        file: &Pinned,
        objection: Option<Objection>,
        flags: OFlags,
    ) -> Result<OwnedFd, Stop> {
        let never = is_never(&objection);
        let permit = self.decide(objection, || {
            if !never {
                file.could(Access::WRITE_OK)?;
            }
            let how = match () {
                () if flags.contains(OFlags::TRUNC) => Opening::Overwrite,

                () if flags.contains(OFlags::APPEND) => Opening::Append,
                () => Opening::Modify,
            };
            Ok(Action::Write { file: target(file)?, how, mode: None })
        })?;

        let pin = || file.with(permit, |fd| rustix::io::fcntl_dupfd_cloexec(fd, 0));
        let pinned = self.keep_and_alter(file, How::Content, pin)?;
        self.count(file.path(), |it| &mut it.changed);
        Ok(pinned)
    }

    /// Always in the caller's view, where only the session's own `/dev` lets a device be opened.
    fn open_device(&mut self, file: Pinned, flags: OFlags) -> Result<Reply, Stop> {
        let _permit = self.gate.harmless()?;
        let device = if file.stat.is_dev_tty() { self.controlling_terminal()? } else { file.fd };
        Ok(descriptor(self.views.reopen(&device, flags - WALKED)?, flags))
    }

    /// The kernel would give the supervisor's.
    fn controlling_terminal(&mut self) -> Result<OwnedFd, Errno> {
        let stat = self.caller.read("stat", u64::MAX)?;
        let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        let number = String::from_utf8_lossy(after_name)
            .split_whitespace()
            .nth(4)
            .and_then(|n| n.parse().ok());
        let device = number
            .filter(|&device| u64::from(fs::major(device)) == PTS_MAJOR)
            .ok_or(Errno::NXIO)?;
        self.views.open(format!("/dev/pts/{}", fs::minor(device)).as_ref()).map_err(|_| Errno::NXIO)
    }
}

pub fn descriptor(fd: OwnedFd, flags: OFlags) -> Reply {
    Reply::Descriptor { fd, cloexec: flags.contains(OFlags::CLOEXEC) }
}

fn open_later(file: OwnedFd, flags: OFlags) -> Reply {
    Reply::Later(Box::new(move |patience| {
        let open =
            || fs::open(by_descriptor(&file), (flags - WALKED) | OFlags::CLOEXEC, Mode::empty());
        Ok(descriptor(patience.block_on(open)?, flags))
    }))
}
