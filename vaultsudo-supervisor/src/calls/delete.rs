//! `unlink` and `rmdir`.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, AtFlags, Dir, OFlags};
use rustix::io::Errno;
use vaultsudo_common::Action;
use vaultsudo_common::action::Target;
use vaultsudo_policy::shelf::PROJECT_FILE;

use super::entry::Entry;
use super::{Attempt, is_never};
use crate::call::At;
use crate::gate::{Objection, Permit, Stop};
use crate::serve::{DONE, Reply};
use crate::view::Stat;
use crate::walk::is_dots;

impl Attempt<'_> {
    pub(super) fn delete(&mut self, at: &At, flags: AtFlags) -> Result<Reply, Stop> {
        let entry = self.entry(at)?;
        let before = self.caller.last_deleted_in.swap(0, Relaxed);
        // A new file that is still being staged is nowhere else.
        if entry.found.is_err_and(|errno| errno == Errno::NOENT)
            && flags.is_empty()
            && entry.path.as_deref().is_some_and(|it| self.supervisor.drafts.displace(it, None))
        {
            return Ok(DONE);
        }
        let file = entry.found?;
        let objection =
            entry.path.as_deref().and_then(|it| self.guards.removal(self.views, it, &file));
        if flags.contains(AtFlags::REMOVEDIR)
            && is_never(&objection)
            && self.prunes_too_far(&entry, &file, before)
        {
            return Err(Errno::NOTEMPTY.into());
        }
        // A mount cannot go, but a tool that clears its cache is content if nothing is left in it.
        if flags.contains(AtFlags::REMOVEDIR)
            && file.is_folder()
            && file.is_mount_root()
            && entry.path.as_deref().is_some_and(|path| self.is_a_cache(path))
        {
            return if has_entries(&entry) { Err(Errno::NOTEMPTY.into()) } else { Ok(DONE) };
        }
        if let Some(path) = &entry.path {
            let (tried, by_descriptor) = (self.tried_top(path), at.from != libc::AT_FDCWD);
            if by_descriptor || tried.as_ref().is_some_and(|top| self.guards.is_in_history(top)) {
                self.spare_history(path)?;
            }
            let top = tried.or_else(|| by_descriptor.then(|| self.walked_top(path))?);
            self.spare_whole(top)?;
            if flags.contains(AtFlags::REMOVEDIR) && file.is_folder() {
                self.note_attempt(&entry, path)?;
            }
        }
        let permit =
            self.pass_to_delete(&entry, &file, objection, flags.contains(AtFlags::REMOVEDIR))?;
        entry.not_mounted_on()?;
        let unlink =
            || entry.folder.with(permit, |folder| fs::unlinkat(folder, &entry.name[..], flags));
        // A walk deletes through open folders, or tries the top first.
        let is_recursive = || {
            at.from != libc::AT_FDCWD && !is_placeholder(&file)
                || file.is_folder() && has_entries(&entry)
        };
        self.keep_and_remove(&entry, &is_recursive, unlink)?;
        self.memory.created.remove(&file.identity());
        self.caller.last_deleted_in.store(entry.folder.stat.0.stx_ino, Relaxed);
        self.count(entry.path.as_deref(), |it| &mut it.deleted);
        if let Some(path) = &entry.path {
            self.guards.scratch.forget(path, &file);
            self.supervisor.drafts.displace(path, None);
        }
        Ok(DONE)
    }

    /// Git and `os.removedirs` go on to each folder above what they deleted, until one is not empty.
    /// From another program, the `rmdir` of a folder that a rule names may begin its wipe.
    fn prunes_too_far(&self, entry: &Entry, file: &Stat, last_deleted_in: u64) -> bool {
        let Some(path) = &entry.path else { return false };
        (last_deleted_in == file.0.stx_ino && self.guards.policy.cursor(path).remove().is_none()
            || self.caller.runs(&["git"]))
            && has_entries(entry)
    }

    /// Stops a recursive delete at its first file in an old `.git`, not at its last. Git itself
    /// deletes by path, and `find` is as likely to be after a lock file.
    fn spare_history(&mut self, path: &Path) -> Result<(), Stop> {
        if !self.guards.is_in_history(path) || self.caller.runs(&["find"]) {
            return Ok(());
        }
        let Some(file) = self.subtree(path) else { return Ok(()) };
        let objection = self.guards.wipe(file.path.as_path());
        self.stop_tree(objection, file)
    }

    /// Stops a recursive delete of the home folder at its first file, which may be in the workspace.
    fn spare_whole(&mut self, top: Option<PathBuf>) -> Result<(), Stop> {
        let objection = top.as_ref().and_then(|top| self.guards.whole(top));
        match top.filter(|_| objection.is_some()).and_then(|top| self.tree(&top)) {
            Some(tree) => self.stop_tree(objection, tree),
            None => Ok(()),
        }
    }

    /// Work in a project tries to remove full folders all day, and nothing comes of that.
    fn note_attempt(&mut self, entry: &Entry, folder: &Path) -> Result<(), Errno> {
        let in_home = folder.parent() == Some(self.supervisor.session.home.as_path());
        let matters = in_home
            || self.guards.whole(folder).is_some()
            || self.guards.vital(folder).is_some()
            || self.guards.name(self.views, folder).is_some_and(|it| it.guard.is_none());
        if matters && has_entries(entry) {
            self.memory.recursion.tried(self.caller.pid()?, folder);
        }
        Ok(())
    }

    pub(super) fn stop_tree(
        &mut self,
        objection: Option<Objection>,
        file: Target,
    ) -> Result<(), Stop> {
        if is_never(&objection) {
            self.decide(objection, || Ok(Action::DeleteTree { file })).map(drop)
        } else {
            Ok(())
        }
    }

    fn pass_to_delete(
        &mut self,
        entry: &Entry,
        file: &Stat,
        objection: Option<Objection>,
        rmdir: bool,
    ) -> Result<Permit, Stop> {
        let Some(path) = &entry.path else { return self.gate.harmless() };
        let objection = self.with_loss(objection);
        let alone = || Ok(Action::Delete { file: entry.target()? });
        let Some(asking) = objection.as_ref().filter(|it| !it.is_never()) else {
            return self.decide(objection, alone);
        };
        self.could_delete(entry, file, rmdir)?;
        // A grant may answer for the tree, and no grant for a folder covers a project's rules.
        if path.ends_with(PROJECT_FILE) {
            return self.decide(objection, alone);
        }
        // A lock file, or a probe. Its maker only puts back what was there before.
        let making = self.memory.created.get(&file.identity()).filter(|it| it.path == *path);
        if !self.gate.holds_approval() && making.is_some_and(|it| it.is_still_by(self.caller)) {
            return self.gate.harmless();
        }
        self.memory.intents.prune(&self.supervisor.leases, &self.guards.policy);
        if !self.gate.holds_approval()
            && self.memory.intents.covers(self.caller, self.views, path, asking)
        {
            return self.gate.harmless();
        }
        let Some(tree) = self.subtree(path) else { return self.decide(objection, alone) };
        if self.guards.policy.demands_more(&Action::DeleteTree { file: tree.clone() }, &alone()?) {
            return self.decide(objection, alone);
        }
        let rule = asking.rule.name.clone();
        let permit = self.decide(objection, || Ok(Action::DeleteTree { file: tree.clone() }))?;
        self.memory.intents.approved_tree(self.caller, tree, rule, self.gate.lease);
        Ok(permit)
    }

    /// Programs try `unlink` on a folder and `rmdir` on a full one to learn what it is.
    fn could_delete(&self, entry: &Entry, file: &Stat, rmdir: bool) -> Result<(), Errno> {
        entry.could_change()?;
        let folder = &entry.folder.stat.0;
        let user = rustix::process::geteuid().as_raw();
        if u32::from(folder.stx_mode) & libc::S_ISVTX != 0
            && ![folder.stx_uid, file.0.stx_uid].contains(&user)
        {
            return Err(Errno::PERM);
        }
        match (file.is_folder(), rmdir) {
            (true, false) => Err(Errno::ISDIR),
            (false, _) if rmdir || entry.name.ends_with(b"/") => Err(Errno::NOTDIR),
            (true, true) if has_entries(entry) => Err(Errno::NOTEMPTY),
            _ => entry.not_mounted_on(),
        }
    }
}

/// `tar` puts one where a symlink will go, until the rest is unpacked.
fn is_placeholder(file: &Stat) -> bool {
    u32::from(file.0.stx_mode) == libc::S_IFREG && file.0.stx_size == 0
}

fn has_entries(entry: &Entry) -> bool {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = fs::openat(&entry.folder.fd, &entry.name[..], flags, fs::Mode::empty());
    folder
        .and_then(Dir::new)
        .is_ok_and(|names| names.flatten().any(|name| !is_dots(name.file_name().to_bytes())))
}
