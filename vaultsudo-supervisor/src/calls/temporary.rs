//! Programs save a file by writing a sibling and renaming it. A question about the sibling would
//! mean nothing to a person, so it is kept in memory, and the one question is about the rename and
//! comes with the diff. If the guess is wrong and no rename comes, its own name is asked about.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::Attempt;
use super::attributes::apply;
use super::entry::Entry;
use super::open::descriptor;
use crate::call::{At, Call, Subject};
use crate::drafts::{Draft, Phase};
use crate::gate::{Objection, Stop};
use crate::guards::seal;
use crate::serve::{DONE, Reply};
use crate::sys::io_errno;
use crate::view::Stat;

/// These look for the file before its rename, or leave that to a program which does.
const NEED_A_REAL_FILE: &[&str] = &[
    "sh", "bash", "dash", "zsh", "busybox", "mktemp", "cp", "mv", "install", "tar", "tee", "touch",
    "rsync",
];

impl Attempt<'_> {
    pub(super) fn seems_temporary(
        &self,
        entry: &Entry,
        objection: &Option<Objection>,
        flags: OFlags,
    ) -> bool {
        let exists = |name: &str| !name.is_empty() && Stat::at(&entry.folder.fd, name).is_ok();
        objection.as_ref().is_some_and(|objection| !objection.is_never())
            && !self.gate.holds_approval()
            && str::from_utf8(&entry.name)
                .is_ok_and(|name| is_temporary_name(name, flags.contains(OFlags::EXCL), exists))
            && !self.caller.runs(NEED_A_REAL_FILE)
            && !self.is_optional(entry, objection)
    }

    /// Performs the call if it is about such a file.
    pub(super) fn on_temporary(&mut self, call: &Call) -> Option<Result<Reply, Stop>> {
        if let Call::Make { at, .. }
        | Call::Link { to: at, .. }
        | Call::Rename { to: at, flags: RenameFlags::NOREPLACE, .. } = call
            && self.temporary_in_the_way(call, at).is_some()
        {
            return Some(Err(Errno::EXIST.into()));
        }
        let drafts = &self.supervisor.drafts;
        match call {
            Call::Open { at, flags, .. } => {
                let draft = self.temporary_in_the_way(call, at)?;
                Some(self.reopen_temporary(&draft, *flags))
            }
            Call::Set { file: Subject::Named { at, .. }, attribute } => {
                let file = self.temporary_at(call, at)?.0.file.try_clone().map_err(io_errno);
                let applied = file.and_then(|file| apply(&file.into(), attribute));
                Some(applied.map(|()| DONE).map_err(Stop::from))
            }
            Call::Delete { at, flags } if *flags == AtFlags::empty() => {
                drafts.discard(&self.temporary_at(call, at)?.0).then_some(Ok(DONE))
            }
            Call::Rename { from, to, flags } if *flags != RenameFlags::EXCHANGE => {
                let (draft, _) = self.temporary_at(call, from)?;
                Some(self.rename_temporary(&draft, to, *flags))
            }
            _ => None,
        }
    }

    fn temporary_at(&mut self, call: &Call, at: &At) -> Option<(Arc<Draft>, Entry)> {
        let drafts = self.supervisor.drafts.temporaries(call);
        let entry = (!drafts.is_empty()).then(|| self.entry(at).ok())??;
        let draft = drafts.into_iter().rfind(|draft| Some(draft.path()) == entry.path)?;
        Some((draft, entry))
    }

    /// For a call that would otherwise make a second file of that name.
    fn temporary_in_the_way(&mut self, call: &Call, at: &At) -> Option<Arc<Draft>> {
        let (draft, entry) = self.temporary_at(call, at)?;
        let is_stale = entry.found.is_ok() || draft.is_left_over(self.caller);
        (!(is_stale && self.supervisor.drafts.discard(&draft))).then_some(draft)
    }

    /// The content goes on in a new draft, whose wait for a rename begins at its own last close.
    fn reopen_temporary(&mut self, draft: &Arc<Draft>, flags: OFlags) -> Result<Reply, Stop> {
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST.into());
        }
        let (supervisor, _permit) = (self.supervisor, self.gate.harmless()?);
        let file = OwnedFd::from(draft.file.try_clone().map_err(io_errno)?);
        let writer = match self.reopen_at_once(&file, flags) {
            Err(Errno::AGAIN) => return Ok(self.after_lease(file, flags)),
            opened => opened?,
        };
        if !supervisor.drafts.discard(draft) {
            return Ok(Reply::Later(Box::new(|patience| {
                supervisor.drafts.wait_for(&patience.trapped.call, patience)?;
                supervisor.start_again(patience.trapped)
            })));
        }
        let (path, content) = (draft.path(), (file.into(), None));
        supervisor.drafts.begin(
            supervisor,
            *self.trap,
            self.caller,
            &path,
            content,
            Phase::Temporary,
        )?;
        Ok(descriptor(writer, flags))
    }

    fn rename_temporary(
        &mut self,
        draft: &Arc<Draft>,
        to: &At,
        flags: RenameFlags,
    ) -> Result<Reply, Stop> {
        let to = self.entry(to)?;
        match to.found {
            Ok(_) if flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST.into()),
            Ok(found) if found.is_folder() => return Err(Errno::ISDIR.into()),
            _ => {}
        }
        let (drafts, path) = (&self.supervisor.drafts, to.path.as_deref().ok_or(Errno::XDEV)?);
        if !draft.redirect(path) {
            drafts.claim(draft).then_some(()).ok_or(Errno::NOENT)?;
            let (content, metadata) = seal::read_whole(&draft.file)?;
            self.put_in_place(&to, &content, &metadata)?;
            drafts.remove(draft);
        }
        drafts.displace(path, Some(draft));
        Ok(DONE)
    }
}

/// `sedXXXXXX` and `tmpXXXXXXXX` from `mkstemp`, `NAME.tmp.PID`, `NAME.tmp` and `.NAME.XXXXXX`.
fn is_temporary_name(name: &str, exclusive: bool, exists: impl Fn(&str) -> bool) -> bool {
    let random = |text: &str| {
        text.len() >= 6 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let undotted = name.strip_prefix('.').unwrap_or(name);
    let made_up = ["sed", "tmp", "XX"].iter().filter_map(|prefix| undotted.strip_prefix(prefix));
    let beside = |suffix: fn(&str) -> bool| {
        let stems = [name, undotted].into_iter().filter_map(|name| name.rsplit_once('.'));
        stems.into_iter().any(|(stem, end)| suffix(end) && exists(stem))
    };
    name.contains(".tmp.")
        || beside(|end| end == "tmp")
        || exclusive && (made_up.into_iter().any(random) || beside(|end| end.len() >= 6))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_programs_make_up_seem_temporary() {
        let temporary = |name| is_temporary_name(name, true, |sibling| sibling == "notes");
        for name in ["sedA1b2C3", "tmpk3_x9qzp", "new.txt.tmp.12.34", "notes.tmp", ".notes.Ab12Cd"]
        {
            assert!(temporary(name), "{name}");
        }
        for name in ["sedan", "other.tmp", "notes.lock", ".notes.swp", "notes.bak", "tmp"] {
            assert!(!temporary(name), "{name}");
        }
    }
}
