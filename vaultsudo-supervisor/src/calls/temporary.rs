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
use super::open::{WALKED, descriptor};
use crate::call::{At, Call, Subject};
use crate::drafts::{Draft, Phase, Start};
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
    }

    /// Performs the call if it is about such a file.
    pub(super) fn on_temporary(&mut self, call: &Call) -> Option<Result<Reply, Stop>> {
        let (Call::Rename { from: at, .. }
        | Call::Open { at, .. }
        | Call::Make { at, .. }
        | Call::Link { to: at, .. }
        | Call::Delete { at, .. }
        | Call::Set { file: Subject::Named { at, .. }, .. }) = call
        else {
            return None;
        };
        let drafts = &self.supervisor.drafts;
        let draft = self.temporary_at(at, drafts.temporaries(call))?;
        match call {
            Call::Open { flags, .. } => Some(self.reopen_temporary(&draft, *flags)),
            Call::Make { .. } | Call::Link { .. } => Some(Err(Errno::EXIST.into())),
            Call::Set { attribute, .. } => {
                let file = draft.file.try_clone().map_err(io_errno);
                Some(
                    file.and_then(|file| apply(&file.into(), attribute))
                        .map(|()| DONE)
                        .map_err(Stop::from),
                )
            }
            Call::Delete { flags, .. } if *flags == AtFlags::empty() && drafts.discard(&draft) => {
                Some(Ok(DONE))
            }
            Call::Rename { to, flags, .. } if *flags != RenameFlags::EXCHANGE => {
                Some(self.rename_temporary(&draft, to, *flags))
            }
            _ => None,
        }
    }

    /// After a rename onto the name of such a file.
    pub(super) fn displace_temporary(&mut self, call: &Call, to: &At) {
        let drafts = &self.supervisor.drafts;
        if let Some(draft) = self.temporary_at(to, drafts.temporaries(call)) {
            drafts.discard(&draft);
        }
    }

    /// The content goes on in a new draft, whose wait for a rename begins at its own last close.
    fn reopen_temporary(&mut self, draft: &Arc<Draft>, flags: OFlags) -> Result<Reply, Stop> {
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST.into());
        }
        let (supervisor, _permit) = (self.supervisor, self.gate.harmless()?);
        let file = OwnedFd::from(draft.file.try_clone().map_err(io_errno)?);
        if !supervisor.drafts.discard(draft) {
            return Ok(Reply::Later(Box::new(|patience| {
                supervisor.drafts.wait_for(&patience.trapped.call, patience)?;
                supervisor.start_again(patience.trapped)
            })));
        }
        // The draft goes on even if this open fails.
        let writer = self.views.reopen(&file, flags - WALKED);
        let (path, start) =
            (draft.path(), Start { file: file.into(), base: None, is_locked: false });
        supervisor.drafts.begin(
            supervisor,
            *self.trap,
            self.caller,
            &path,
            start,
            Phase::Temporary,
        )?;
        Ok(descriptor(writer?, flags))
    }

    fn temporary_at(&mut self, at: &At, drafts: Vec<Arc<Draft>>) -> Option<Arc<Draft>> {
        let path = (!drafts.is_empty()).then(|| self.entry(at).ok())??.path?;
        drafts.into_iter().rfind(|draft| draft.path() == path)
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
        if draft.redirect(to.path.as_deref().ok_or(Errno::XDEV)?) {
            return Ok(DONE);
        }
        let drafts = &self.supervisor.drafts;
        drafts.claim(draft).then_some(()).ok_or(Errno::NOENT)?;
        let (content, metadata) = seal::read_whole(&draft.file)?;
        self.put_in_place(&to, &content, &metadata).inspect(|_| drafts.remove(draft))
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
