//! `rename` and `link`, which have two ends.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, CWD, FileType, RenameFlags};
use rustix::io::Errno;
use vaultsudo_common::Action;
use vaultsudo_common::action::Target;

use super::entry::Entry;
use super::{Attempt, target};
use crate::call::{At, Subject};
use crate::gate::{Permit, Stop};
use crate::guards::Arrivals;
use crate::serve::{DONE, Reply};
use crate::view::{Footing, Pinned, Stat, by_descriptor};

impl Attempt<'_> {
    pub(super) fn rename(&mut self, from: &At, to: &At, flags: RenameFlags) -> Result<Reply, Stop> {
        let (from, to) = self.entries(from, to)?;
        let taken = to.path.clone().filter(|_| from.path != to.path);
        let reply = match self.shown_at(&to).filter(|_| flags.is_empty()) {
            Some(shown) => self.rename_onto_shown(&from, &to, &shown)?,
            None => self.move_entry(from, to, flags)?,
        };
        if let Some(path) = &taken {
            self.supervisor.drafts.displace(path, None);
        }
        Ok(reply)
    }

    fn move_entry(
        &mut self,
        mut from: Entry,
        mut to: Entry,
        flags: RenameFlags,
    ) -> Result<Reply, Stop> {
        let exchange = flags == RenameFlags::EXCHANGE;
        let bridge = Bridge::between(&from.folder, &to.folder)?;
        let arrivals = self.against_rename(&from, &to, flags)?;
        // A file that was sealed has a new inode.
        let is_sealed = |end: &Entry| end.path.as_deref().is_some_and(|it| arrivals.includes(it));
        let look = |end: &Entry| {
            if is_sealed(end) { Stat::at(&end.folder.fd, &end.name[..]) } else { end.found }
        };
        (from.found, to.found) = (look(&from), look(&to));
        let never = arrivals.is_never();
        let unmounted = from.not_mounted_on().and(match to.not_mounted_on() {
            Err(_) if !exchange && self.renews_bundle(&from, &to) => Ok(()),
            result => result,
        });
        let permit = self.decide(arrivals.objection(), || {
            if !never {
                from.could_change().and(to.could_change()).and(unmounted)?;
            }
            let (from, to) =
                (by_content(from.target()?, &arrivals), by_content(to.target()?, &arrivals));
            Ok(Action::Rename { from, to, exchange, content: arrivals.content() })
        })?;
        unmounted?;
        self.keep_and_move((&from, &to), exchange, || {
            bridge.cross(permit, |old, new| {
                fs::renameat_with(old, &from.name[..], new, &to.name[..], flags)
            })
        })?;
        for end in [&from, &to] {
            if let (Some(path), Ok(gone)) = (&end.path, &end.found) {
                self.guards.scratch.forget(path, gone);
            }
        }
        self.guards.renamed();
        self.count(from.path.as_deref(), |it| &mut it.renamed);
        if from.path.as_deref().is_none_or(|old| {
            self.supervisor.session.workspace.iter().any(|it| !old.starts_with(it.as_path()))
        }) {
            self.count(to.path.as_deref(), |it| &mut it.created);
        }
        self.made(&to);
        if exchange {
            self.made(&from);
        }
        Ok(DONE)
    }

    fn against_rename(
        &mut self,
        from: &Entry,
        to: &Entry,
        flags: RenameFlags,
    ) -> Result<Arrivals, Errno> {
        let mut all = Arrivals::new(self.gate.holds_approval());
        // With a private folder or dots at one end, the kernel refuses or nothing outside changes.
        let (Some(old), Some(new)) = (&from.path, &to.path) else { return Ok(all) };
        let moved = from.found?;
        match (to.found, flags) {
            (Ok(_), RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            (Err(errno), RenameFlags::EXCHANGE) => return Err(errno),
            (Ok(other), RenameFlags::EXCHANGE) => {
                all.object(self.guards.departure(self.views, new, &other));
                self.guards.arrival(self.views, new, &other, old, &mut all)?;
            }
            (Ok(_), _) => all.object(self.guards.whole(new)),
            (Err(_), _) => {}
        }
        all.object(self.guards.departure(self.views, old, &moved));
        all.object(self.against_moving_keys(old, new));
        if !all.is_never() {
            self.guards.arrival(self.views, old, &moved, new, &mut all)?;
        }
        Ok(all)
    }

    pub(super) fn link(&mut self, from: &Subject, to: &At) -> Result<Reply, Stop> {
        let (mut file, to) = (self.pin(from)?, self.entry(to)?);
        if to.found.is_ok() || to.name.ends_with(b"/") {
            return Err(to.vacant().err().unwrap_or(Errno::NOENT).into());
        }
        if file.stat.is_folder() {
            to.could_take_a_file()?;
            return Err(Errno::PERM.into());
        }
        let mut arrivals = Arrivals::new(self.gate.holds_approval());
        if let Some(new) = &to.path {
            self.against_link(&file, new, &mut arrivals)?;
        }
        if let Some(path) = file.path().filter(|path| arrivals.includes(path)) {
            // It has a new inode now.
            file = self.views.locate(self.caller, self.views.open(path)?)?;
        }
        let bridge = Bridge::between(&file, &to.folder)?;
        let never = arrivals.is_never();
        let permit = self.decide(arrivals.objection(), || {
            if !never {
                to.vacant().and_then(|()| to.could_change())?;
            }
            let from = by_content(target(&file)?, &arrivals);
            Ok(Action::Link { from, to: to.target()?, content: arrivals.content() })
        })?;
        self.keep_and_link(&file, &to, || {
            bridge.cross(permit, |file, folder| {
                fs::linkat(CWD, by_descriptor(file), folder, &to.name[..], AtFlags::SYMLINK_FOLLOW)
            })
        })?;
        self.made(&to);
        self.count(to.path.as_deref(), |it| &mut it.created);
        if let (Some(old), Some(new)) = (file.path(), &to.path) {
            self.guards.linked(&file.stat, old, new);
        }
        Ok(DONE)
    }

    /// Where the answer is EXDEV, `git clone`, pnpm and uv copy the file instead, with no question.
    fn against_link(
        &mut self,
        file: &Pinned,
        new: &std::path::Path,
        all: &mut Arrivals,
    ) -> Result<(), Errno> {
        let at_new = self.guards.name(self.views, new);
        let Some(old) = file.path() else {
            // An `O_TMPFILE` has no name to seal it under, or to show in a request.
            all.object(at_new);
            self.guards.completion(self.views, new, all)?;
            return if all.objection().is_some() { Err(Errno::XDEV) } else { Ok(()) };
        };
        let at_old = match file.stat.kind() {
            FileType::Socket => self.guards.departure(self.views, old, &file.stat),
            _ => self.guards.name(self.views, old),
        };
        if at_new.is_none() && at_old.as_ref().is_some_and(|o| o.guard.is_none() && !o.is_never()) {
            return Err(Errno::XDEV);
        }
        all.object(at_old);
        self.guards.arrival(self.views, old, &file.stat, new, all)?;
        // A new name in /tmp makes the inode the project's, under its other names there too.
        if all.objection().is_none()
            && crate::guards::is_scratch_top(new)
            && self.against_file(file).is_some()
        {
            return Err(Errno::XDEV);
        }
        Ok(())
    }
}

/// A sealed file gets a new inode at each attempt, so its content stands for it.
fn by_content(file: Target, arrivals: &Arrivals) -> Target {
    let object = file.object.filter(|_| !arrivals.includes(file.path.as_path()));
    Target { object, ..file }
}

/// The two ends on one mount. The floor and the zones are separate mounts where the host has one,
/// so between them the call goes through the host's view.
enum Bridge<'a> {
    Direct(&'a OwnedFd, &'a OwnedFd),
    Host(OwnedFd, OwnedFd),
}

impl<'a> Bridge<'a> {
    fn between(a: &'a Pinned, b: &'a Pinned) -> Result<Self, Errno> {
        let same_mount = a.stat.mount() == b.stat.mount();
        if same_mount && b.footing() != Footing::Floor {
            return Ok(Self::Direct(&a.fd, &b.fd));
        }
        if [a, b].iter().any(|end| end.footing() == Footing::Foreign) {
            return Err(Errno::XDEV);
        }
        let (a, b) = (a.on_host()?, b.on_host()?);
        if Stat::of(&a)?.mount() == Stat::of(&b)?.mount() {
            Ok(Self::Host(a, b))
        } else {
            Err(Errno::XDEV)
        }
    }

    fn cross(
        self,
        _: Permit,
        call: impl FnOnce(&OwnedFd, &OwnedFd) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        match &self {
            Self::Direct(a, b) => call(a, b),
            Self::Host(a, b) => call(a, b),
        }
    }
}
