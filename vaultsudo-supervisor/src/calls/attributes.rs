//! Changing a file's length, mode, owner, times or extended attributes, and `access(W_OK)`.

use std::os::fd::OwnedFd;

use rustix::fs::{
    self, Access, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Uid, XattrFlags,
};
use rustix::io::Errno;
use vaultsudo_common::action::{Change, Number};
use vaultsudo_common::rule::Guard;
use vaultsudo_common::{Action, Digest};
use vaultsudo_undo::How;

use super::{Attempt, is_never, target};
use crate::call::{Attribute, Subject};
use crate::gate::{Stop, strictest};
use crate::guards::{HARD_LINK, against_mode, is_loose_object};
use crate::serve::{DONE, Reply};
use crate::sys;
use crate::view::{Footing, Pinned, Place, Stat, by_descriptor, is_read_only};

impl Attempt<'_> {
    pub(super) fn set(&mut self, subject: &Subject, attribute: &Attribute) -> Result<Reply, Stop> {
        let fd = self.find(subject)?;
        // With both bits set, a descriptor can neither read nor write.
        let is_writing = matches!(subject, Subject::Open(_))
            && [OFlags::WRONLY, OFlags::RDWR].contains(&(fs::fcntl_getfl(&fd)? & OFlags::ACCMODE));
        // It was judged when it was opened, and `touch` and `tar` end each write this way.
        if let (true, Attribute::Times(times)) = (is_writing, attribute) {
            let _permit = self.gate.harmless()?;
            return Ok(fs::futimens(fd, times).map(|()| DONE)?);
        }
        let set_id = matches!(attribute, Attribute::Mode(mode) if mode & 0o6000 != 0);
        let stat = Stat::of(&fd)?;
        let place = match self.views.place(self.caller, &fd, &stat) {
            // An `O_TMPFILE` that was linked since is known by no name.
            Err(Errno::PERM) if is_writing && !set_id => Place::Private,
            Err(Errno::PERM) => self.place_by_another_name(&stat)?,
            place => place?,
        };
        let file = Pinned { fd, stat, place };
        let mapped;
        let attribute = match *attribute {
            Attribute::Owner { uid, gid } => {
                mapped = Attribute::Owner {
                    uid: self.host_id("uid_map", uid)?,
                    gid: self.host_id("gid_map", gid)?,
                };
                &mapped
            }
            _ => attribute,
        };
        // The mode of an entry in /proc is the same in every mount of it, the host's too.
        if matches!(file.place, Place::Proc) && !matches!(attribute, Attribute::Length(_)) {
            return Err(Errno::PERM.into());
        }
        let against_file = self.against_file(&file).filter(|objection| {
            // `tar` sets the mode and times of each folder, and `git init` those of its config.
            let harmless = match objection.guard {
                Some(Guard::GitConfig | Guard::Keys) => !matches!(attribute, Attribute::Length(_)),
                Some(Guard::Name) => file.stat.is_folder(),
                None => false,
            };
            // `cp -p` finishes a file that it was allowed to create. `install` goes by its path.
            let is_plain = matches!(attribute, Attribute::Mode(_) | Attribute::Times(_));
            let making = self.memory.created.get(&file.stat.identity()).filter(|_| !set_id);
            let finishing =
                making.is_some_and(|it| is_writing || is_plain && it.is_still_by(self.caller));
            objection.is_never() || !harmless && !finishing
        });
        let against_mode = match attribute {
            Attribute::Mode(mode) if !file.stat.is_folder() => against_mode(*mode),
            _ => None,
        };
        let objection = strictest([against_file, against_mode]);
        let never = is_never(&objection);
        // A local clone shares its objects. When git cannot freshen one, it goes on without.
        if file.path().is_some_and(is_loose_object)
            && matches!(attribute, Attribute::Times(_))
            && objection.as_ref().is_some_and(|o| o.rule.name == HARD_LINK)
        {
            return Err(Errno::PERM.into());
        }
        // Installers set the mode that a file already has, on links into their stores. A folder
        // that was made for a cache keeps its own.
        let unchanged = matches!(attribute, Attribute::Mode(mode) if u32::from(file.stat.0.stx_mode) & 0o7777 == *mode
 || self.memory.for_caches.contains(&file.stat.identity()));
        if objection.is_some() && !never && unchanged {
            return Ok(could_set(&file, attribute).map(|()| DONE)?);
        }
        let permit = self.decide(objection, || {
            if !never {
                could_set(&file, attribute)?;
            }
            Ok(describe(target(&file)?, attribute))
        })?;
        if let (Attribute::Times(_), Some(path)) = (attribute, file.path()) {
            self.guards.history.freshening(path);
        }
        if file.stat.is_folder() && matches!(attribute, Attribute::Mode(mode) if mode & 0o100 == 0)
        {
            self.guards.undo.expect_locked_folder(file.path());
        }
        let how =
            if matches!(attribute, Attribute::Length(_)) { How::Content } else { How::Attributes };
        match self.keep_and_alter(&file, how, || file.with(permit, |fd| apply(fd, attribute))) {
            Err(Stop::Failed(Errno::AGAIN)) if how == How::Content => {
                Ok(self.after_lease(file.fd, OFlags::WRONLY))
            }
            applied => applied.map(|()| DONE),
        }
    }

    /// An id in the caller's user namespace, as the supervisor's knows it.
    fn host_id(&self, map: &str, id: Option<u32>) -> Result<Option<u32>, Errno> {
        let Some(id) = id else { return Ok(None) };
        let ranges = self.caller.read(map, u64::MAX)?;
        let ranges: Vec<u32> =
            String::from_utf8_lossy(&ranges).split_whitespace().flat_map(str::parse).collect();
        let outside = ranges.as_chunks().0.iter().find_map(|&[inside, outside, count]| {
            id.checked_sub(inside).filter(|&offset| offset < count).map(|offset| outside + offset)
        });
        outside.map(Some).ok_or(Errno::INVAL)
    }

    /// Says what the host would, so that a program goes on to the call that can be asked about.
    pub(super) fn access(&mut self, subject: &Subject, mode: u32) -> Result<Reply, Stop> {
        let (fd, mode) = (self.find(subject)?, Access::from_bits_retain(mode as _));
        match fs::accessat(CWD, by_descriptor(&fd), mode, AtFlags::empty()) {
            Err(Errno::ROFS) => {
                let file = self.views.locate(self.caller, fd).map_err(|_| Errno::ROFS)?;
                self.could_on_host(&file, mode)?
            }
            answer => answer?,
        }
        Ok(DONE)
    }
}

fn could_set(file: &Pinned, attribute: &Attribute) -> Result<(), Errno> {
    let frozen = match file.footing() {
        Footing::Floor => is_read_only(file.on_host()?)?,
        Footing::Zone | Footing::Foreign => is_read_only(&file.fd)?,
    };
    let owner = file.stat.0.stx_uid == rustix::process::geteuid().as_raw();
    match attribute {
        Attribute::Length(_) if file.stat.is_folder() => Err(Errno::ISDIR),
        Attribute::Length(_) if file.stat.kind() != FileType::RegularFile => Err(Errno::INVAL),
        _ if frozen => Err(Errno::ROFS),
        Attribute::Mode(_) | Attribute::Owner { .. } if !owner => Err(Errno::PERM),
        Attribute::Length(_) => file.could(Access::WRITE_OK),
        _ if owner => Ok(()),
        _ => file.could(Access::WRITE_OK),
    }
}

fn describe(file: vaultsudo_common::action::Target, attribute: &Attribute) -> Action {
    let time = |time: Timespec| match time.tv_nsec {
        libc::UTIME_NOW => "now".into(),
        libc::UTIME_OMIT => "keep".into(),
        nanos => format!("{}.{nanos:09}", time.tv_sec),
    };
    let change = match attribute {
        Attribute::Length(length) => return Action::Truncate { file, length: Number(*length) },
        Attribute::Mode(mode) => Change::Mode(*mode),
        Attribute::Owner { uid, gid } => Change::Owner { uid: *uid, gid: *gid },
        Attribute::Times(times) => Change::Times {
            accessed: time(times.last_access),
            modified: time(times.last_modification),
        },
        Attribute::SetXattr { name, value, .. } => {
            Change::SetXattr { name: name.as_bytes().into(), value: Digest::of(value) }
        }
        Attribute::RemoveXattr { name } => Change::RemoveXattr { name: name.as_bytes().into() },
    };
    Action::Attributes { file, change }
}

pub fn apply(fd: &OwnedFd, attribute: &Attribute) -> Result<(), Errno> {
    match attribute {
        Attribute::Length(length) => {
            // `truncate` would wait for a lease to be broken, and every other call with it. None
            // can be held while this is open. `ftruncate` would set the times of an unchanged file.
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let open = || fs::open(by_descriptor(fd), flags, Mode::empty());
            let _writer = Stat::of(fd)?.kind().is_file().then(open).transpose()?;
            nix::unistd::truncate(by_descriptor(fd).as_str(), *length as i64).map_err(sys::errno)
        }
        Attribute::Mode(mode) => fs::chmod(by_descriptor(fd), Mode::from_raw_mode(*mode)),
        // The supervisor's marker group is not the user's to give.
        Attribute::Owner { gid: Some(vaultsudo_common::session::INSIDE_GID), .. } => {
            Err(Errno::PERM)
        }
        Attribute::Owner { uid, gid } => fs::chownat(
            fd,
            c"",
            uid.map(Uid::from_raw),
            gid.map(Gid::from_raw),
            AtFlags::EMPTY_PATH,
        ),
        Attribute::Times(times) => fs::utimensat(fd, c"", times, AtFlags::EMPTY_PATH),
        Attribute::SetXattr { name, value, flags } => {
            fs::setxattr(by_descriptor(fd), name, value, XattrFlags::from_bits_retain(*flags))
        }
        Attribute::RemoveXattr { name } => fs::removexattr(by_descriptor(fd), name),
    }
}
