//! Between the gate and the call: what a permitted change would destroy is kept for undo. If it
//! cannot be, the handler runs again with that as an objection.

use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Errno;
use vaultsudo_common::rule::Layer;
use vaultsudo_common::{Action, Verdict};
use vaultsudo_undo::{Call, How, Kind, Spot};

use super::Attempt;
use super::entry::Entry;
use super::open::descriptor;
use crate::gate::{Objection, Stop};
use crate::serve::Reply;
use crate::sys::io_errno;
use crate::undo::RULE;
use crate::view::{Pinned, Stat};

type Performed<T> = Result<T, Errno>;

impl Entry {
    /// None where the kernel will refuse, or no change reaches the host.
    fn spot(&self) -> Option<Spot<'_>> {
        let found = match &self.found {
            Ok(found) => Some((&found.0).into()),
            Err(Errno::NOENT) => None,
            Err(_) => return None,
        };
        Some(Spot::entry(self.folder.fd.as_fd(), self.path.as_deref()?, found))
    }
}

impl Pinned {
    fn spot(&self) -> Option<Spot<'_>> {
        Some(Spot::file(self.fd.as_fd(), self.path()?, (&self.stat.0).into()))
    }
}

impl Attempt<'_> {
    pub(super) fn keep_and_alter<T>(
        &mut self,
        file: &Pinned,
        how: How,
        perform: impl FnOnce() -> Performed<T>,
    ) -> Result<T, Stop> {
        let spot = file.spot().filter(|_| how != How::Content || file.stat.kind().is_file());
        // Restoring what a session sees of a `.env` would put stand-ins over its keys.
        let spot = spot.filter(|_| !self.guards.keyed.is_copy(&file.stat));
        let call = spot.and_then(|spot| match self.matters(&spot) {
            true => Some(Call::Alter(spot, how)),
            // Another of its names may be in the project.
            false => self.by_another_name(spot, how).or_else(|| {
                let is_shared = !file.stat.is_folder() && file.stat.0.stx_nlink > 1;
                (is_shared
                    && self.guards.undo.is_on()
                    && self.has_name_in_project(&spot, &file.stat))
                .then_some(Call::Alter(spot, how))
            }),
        });
        self.keep(call, None, perform)
    }

    /// For the host's file behind a `.env` that shows stand-ins.
    pub(super) fn keep_and_rewrite(
        &mut self,
        host: &File,
        path: &Path,
        perform: impl FnOnce() -> Performed<()>,
    ) -> Result<(), Stop> {
        let spot = Spot::file(host.as_fd(), path, (&Stat::of(host)?.0).into());
        let call = self.matters(&spot).then_some(Call::Alter(spot, How::Content));
        self.keep(call, None, perform)
    }

    pub(super) fn keep_and_make<T>(
        &mut self,
        entry: &Entry,
        kind: Kind,
        perform: impl FnOnce() -> Performed<T>,
    ) -> Result<T, Stop> {
        let call = entry.spot().filter(|it| self.matters(it)).map(|it| Call::Make(it, kind));
        self.keep(call, None, perform)
    }

    pub(super) fn keep_and_remove(
        &mut self,
        entry: &Entry,
        is_recursive: &dyn Fn() -> bool,
        perform: impl FnOnce() -> Performed<()>,
    ) -> Result<(), Stop> {
        let call = entry.spot().and_then(|spot| match self.matters(&spot) {
            true => Some(Call::Remove(spot)),
            false => self.by_another_name(spot, How::Names),
        });
        self.keep(call, Some(is_recursive), perform)
    }

    pub(super) fn keep_and_link(
        &mut self,
        file: &Pinned,
        to: &Entry,
        perform: impl FnOnce() -> Performed<()>,
    ) -> Result<(), Stop> {
        let from = file.spot().map(|it| (it, self.matters(&it)));
        let call = match (from, to.spot().filter(|it| self.matters(it))) {
            (Some((file, true)), Some(to)) => Some(Call::Link { file, to }),
            (Some((file, true)), None) => Some(Call::Alter(file, How::Names)),
            (Some((file, false)), Some(to)) if self.is_known(&file) => {
                Some(Call::Link { file, to })
            }
            (_, Some(to)) => Some(Call::Make(to, file.stat.kind().into())),
            (from, None) => from.and_then(|(file, _)| self.by_another_name(file, How::Names)),
        };
        self.keep(call, None, perform)
    }

    pub(super) fn keep_and_move(
        &mut self,
        (from, to): (&Entry, &Entry),
        exchange: bool,
        perform: impl FnOnce() -> Performed<()>,
    ) -> Result<(), Stop> {
        let Some(((from, to), moved)) = from.spot().zip(to.spot()).zip(from.found.ok()) else {
            return Ok(perform()?);
        };
        let [leaves, arrives] = [from, to].map(|end| {
            self.matters(&end) || self.guards.undo.strays.iter().any(|it| it.starts_with(end.path))
        });
        let call = match (leaves, arrives) {
            (false, false) => self.by_another_name(from, How::Names),
            // It was made out of sight, and undo has no place to send it back to.
            (false, true) if !exchange && !self.is_known(&from) => {
                Some(Call::Make(to, moved.kind().into()))
            }
            _ => Some(Call::Move { from, to, exchange }),
        };
        let is_followed = matches!(call, Some(Call::Move { .. }));
        let ends = [Some(to), exchange.then_some(from)].into_iter().flatten();
        let strays: Vec<_> = ends.filter(|end| is_followed && !self.matters(end)).collect();
        for (source, end) in
            [Some((from, to)), exchange.then_some((to, from))].into_iter().flatten()
        {
            let is_stray = strays.iter().any(|it| it.path == end.path)
                || self.guards.undo.has_strayed(end.path);
            if is_followed && is_stray && self.matters(&source) {
                self.keep(Some(Call::Abandon(source)), None, || Ok(()))?;
            }
        }
        self.keep(call, None, perform)?;
        let undo = &mut self.guards.undo;
        undo.strays.extend(strays.iter().map(|end| end.path.to_owned()));
        if let (Some(Call::Make(_, Kind::Folder)), Some(recorder)) = (call, &mut undo.recorder) {
            // What is missed counts as the user's, and stays.
            let _ = recorder.adopt(to.path);
        }
        Ok(())
    }

    fn keep<T>(
        &mut self,
        call: Option<Call>,
        is_recursive: Option<&dyn Fn() -> bool>,
        perform: impl FnOnce() -> Performed<T>,
    ) -> Result<T, Stop> {
        let Some(call) = call else { return Ok(perform()?) };
        let undo = &mut self.guards.undo;
        // Builds delete their own folders all day.
        let is_routine = is_recursive.is_some()
            && undo
                .recorder
                .as_ref()
                .is_some_and(|it| it.is_rebuildable(call.target().folder().path));
        if let Some(label) =
            (!is_routine).then(|| undo.steps.begins(self.caller, is_recursive)).flatten()
            && let Some(recorder) = &mut undo.recorder
        {
            // The change is kept all the same, from the checkpoint before.
            let _ = recorder.checkpoint_if_changed(&label);
        }
        match undo.around(&call, self.gate.loss.is_some(), perform) {
            Ok(performed) => Ok(performed?),
            // A lease is being broken, which the handler waits for.
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && matches!(call, Call::Alter(..)) =>
            {
                Err(Errno::AGAIN.into())
            }
            Err(error) => {
                self.gate.loss = Some(error.to_string());
                Err(Stop::Changed)
            }
        }
    }

    /// All matters but what the shipped rules hand over: temporary files, and agents' own state.
    fn matters(&mut self, spot: &Spot) -> bool {
        let undo = &self.guards.undo;
        if undo.is_in_project(spot.path) {
            return true;
        }
        if !undo.is_on() || spot.path.starts_with(&undo.tmpdir) {
            return false;
        }
        let is_ours = self.guards.scratch.owns(self.views, spot.path);
        let ruling = self.guards.policy.cursor(spot.path).write(is_ours);
        let is_free = ruling.verdict == Verdict::Allow
            || ruling.guard.is_some() && !self.gate.holds_approval();
        !is_free || ruling.rule.layer() != Layer::BuiltIn
    }

    fn is_known(&self, spot: &Spot) -> bool {
        self.guards.undo.recorder.as_ref().zip(spot.found).is_some_and(|(it, file)| it.knows(&file))
    }

    fn by_another_name<'a>(&self, spot: Spot<'a>, how: How) -> Option<Call<'a>> {
        self.is_known(&spot).then_some(Call::AlterKnown(spot, how))
    }

    fn has_name_in_project(&mut self, spot: &Spot, file: &Stat) -> bool {
        let names = self.guards.names(self.views, spot.path, file);
        names.len() != file.0.stx_nlink as usize
            || names.iter().any(|it| self.guards.undo.is_in_project(it))
    }

    /// Adds that the change cannot be undone, if that has turned out.
    pub(super) fn with_loss(&self, objection: Option<Objection>) -> Option<Objection> {
        let Some(cause) = &self.gate.loss else { return objection };
        Some(warn(objection, cause))
    }

    /// The same for a question that is asked anyway, so that it need not be asked twice.
    pub(super) fn foresee_loss(&mut self, action: &Action, objection: &mut Objection) {
        let destroyed: Option<&Path> = match action {
            Action::Attributes { .. } | Action::Rename { exchange: true, .. } => None,
            _ => action.changes().last().map(|target| target.path.as_path()),
        };
        let cause =
            destroyed.filter(|_| !objection.is_never()).and_then(|it| self.guards.undo.foresee(it));
        if let Some(cause) = cause {
            *objection = warn(Some(objection.clone()), &cause);
        }
    }

    pub(super) fn checkpoint(&mut self, label: &[u8], flags: OFlags) -> Result<Reply, Stop> {
        let _permit = self.gate.harmless()?;
        let answer = self.guards.undo.checkpoint(&String::from_utf8_lossy(label));
        let mut file = File::from(memfd_create("checkpoint", MemfdFlags::CLOEXEC)?);
        serde_json::to_writer(&file, &answer).map_err(|_| Errno::NOMEM)?;
        file.rewind().map_err(io_errno)?;
        Ok(descriptor(file.into(), flags))
    }
}

/// Both rules are cited, so that no grant and no approved folder passes the loss unseen.
fn warn(objection: Option<Objection>, cause: &str) -> Objection {
    let reason = format!("this cannot be undone: {cause}");
    let mut objection = match objection {
        Some(it) if it.is_never() || it.loss.is_some() => return it,
        Some(mut it) => {
            it.rule.name += &format!(" and {RULE}");
            it.rule.reason += &format!("; {reason}");
            it
        }
        None => Objection::own(Verdict::Ask, RULE, &reason).expect("it asks"),
    };
    (objection.is_default, objection.is_particular) = (false, false);
    objection.loss = Some(cause.into());
    objection
}
