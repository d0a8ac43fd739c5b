//! One handler for each kind of call. Each pins, gathers objections, passes the gate, and performs.

mod attributes;
mod bundle;
mod caches;
mod deferral;
mod delete;
mod divert;
mod dotenv;
mod entry;
mod exec;
mod intents;
mod keep;
mod make;
mod nested;
mod open;
mod optional;
mod recursion;
mod rename;
mod sockets;
mod staged;
mod subtree;
mod temporary;
mod umask;

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use vaultsudo_common::Action;
use vaultsudo_common::action::{Identity, Target};
use vaultsudo_common::activity::Changes;
use vaultsudo_common::undo::CHECKPOINT_FILE;

pub use self::caches::Caches;
pub use self::staged::Commit;
pub use self::subtree::{arguments as program_arguments, is_recursive_rm};
use crate::call::{Attribute, Call, Subject};
use crate::caller::Caller;
use crate::elevated::Guise;
use crate::gate::{Gate, Objection, Permit, Stop};
use crate::guards::Guards;
use crate::serve::{DONE, Reply, Supervisor};
use crate::sys::Trap;
use crate::view::{Pinned, Place, Stat, Views};
use crate::walk::{Found, Walk};

/// What the handlers keep from one call to the next.
#[derive(Default)]
pub struct Memory {
    pub intents: intents::Intents,
    pub remotes: crate::remotes::Remotes,
    recursion: recursion::Recursion,
    umasks: umask::Umasks,
    sockets: sockets::Bound,
    /// The files that an approval created.
    created: HashMap<Identity, intents::Making>,
    /// The host's folders that were made on the way to a cache.
    for_caches: HashSet<Identity>,
}

pub struct Attempt<'a> {
    pub supervisor: &'static Supervisor,
    pub trap: &'a Trap,
    pub caller: &'a Arc<Caller>,
    pub views: &'a mut Views,
    pub guards: &'a mut Guards,
    pub memory: &'a mut Memory,
    pub gate: &'a mut Gate,
}

impl Attempt<'_> {
    pub fn perform(&mut self, call: &Call) -> Result<Reply, Stop> {
        if !matches!(call, Call::Commit(_)) {
            self.memory.umasks.saw(self.caller);
        }
        let names = matches!(
            call,
            Call::Open { .. }
                | Call::Make { .. }
                | Call::Delete { .. }
                | Call::Link { .. }
                | Call::Rename { .. }
                | Call::Bind { .. }
                | Call::Commit(_)
                | Call::Set { attribute: Attribute::Length(_), .. }
        );
        let _turn = names.then(|| self.guards.scratch.take_turn()).transpose()?;
        if names || matches!(call, Call::Set { .. }) {
            self.guards.held.refresh(&self.supervisor.line, &self.supervisor.session)?;
        }
        let _guise = if matches!(call, Call::Commit(_)) { None } else { Guise::of(self.caller)? };
        if let Some(done) = self.on_temporary(call) {
            return done;
        }
        if matches!(call, Call::Exec { .. }) {
            self.guards.undo.steps.forget(self.caller);
        }
        match call {
            Call::Open { at, flags, .. } if at.path.starts_with(CHECKPOINT_FILE.as_bytes()) => {
                self.checkpoint(&at.path[CHECKPOINT_FILE.len()..], *flags)
            }
            Call::Open { at, flags, mode } => self.open(at, *flags, *mode),
            Call::Make { at, new } => self.make(at, new),
            Call::Delete { at, flags } => self.delete(at, *flags),
            Call::Link { from, to } => self.link(from, to),
            Call::Rename { from, to, flags } => self.rename(from, to, *flags),
            Call::Set { file, attribute } => self.set(file, attribute),
            Call::Access { file, mode } => self.access(file, *mode),
            Call::Exec { program, argv, envp } => self.exec(program, *argv, *envp),
            Call::Connect { socket, address } => self.connect(*socket, address),
            Call::Bind { socket, address } => self.bind(*socket, address),
            Call::DatagramSocket { flags, protocol, pair } => {
                self.datagram_socket(*flags, *protocol, *pair)
            }
            Call::Nothing => Ok(DONE),
            Call::Commit(commit) => self.commit(commit),
            Call::Mount(mount) => self.mount(mount),
            Call::OpenBeneath { at, how } => self.open_beneath(at, *how),
            Call::Umask(mask) => {
                self.memory.umasks.changing(self.caller, *mask)?;
                Ok(Reply::Release)
            }
        }
    }

    fn walk(&mut self) -> Walk<'_> {
        Walk::new(self.caller, self.views)
    }

    fn find(&mut self, subject: &Subject) -> Result<OwnedFd, Errno> {
        match self.walk().subject(subject)? {
            Found::Present(fd) => Ok(fd),
            Found::Absent(_, errno) => Err(errno),
        }
    }

    fn pin(&mut self, subject: &Subject) -> Result<Pinned, Errno> {
        let fd = self.find(subject)?;
        self.locate(fd)
    }

    fn locate(&mut self, fd: OwnedFd) -> Result<Pinned, Errno> {
        let stat = Stat::of(&fd)?;
        let place = match self.views.place(self.caller, &fd, &stat) {
            Err(Errno::PERM) => self.place_by_another_name(&stat)?,
            place => place?,
        };
        Ok(Pinned { fd, stat, place })
    }

    /// For a file that was opened by a name that is gone. It is judged by all that are left.
    fn place_by_another_name(&mut self, stat: &Stat) -> Result<Place, Errno> {
        let name = self.guards.any_name(self.views, stat).ok_or(Errno::PERM)?;
        self.views.confirm(name, stat).ok_or(Errno::PERM)
    }

    /// For the record's summary.
    fn count(&self, path: Option<&Path>, count: fn(&mut Changes) -> &mut u64) {
        if let Some((workspace, path)) = self.supervisor.session.workspace.as_ref().zip(path) {
            self.supervisor.activity.changed(workspace, path, count);
        }
    }

    /// Against changing this inode. Nothing stands against what only the session can see.
    fn against_file(&mut self, file: &Pinned) -> Option<Objection> {
        self.guards.file(self.views, file.path()?, &file.stat)
    }

    /// The gate, but silent for a quiet rule and for a call that repeats one just refused.
    fn decide(
        &mut self,
        objection: Option<Objection>,
        describe: impl FnOnce() -> Result<Action, Errno>,
    ) -> Result<Permit, Stop> {
        match self.gate.decide(self.with_loss(objection), describe) {
            Err(Stop::Objected(case))
                if case.objection.quiet
                    || self.memory.intents.repeats(
                        self.caller,
                        &case.action,
                        case.objection.is_never(),
                    ) =>
            {
                Err(Errno::PERM.into())
            }
            Err(Stop::Objected(mut case)) => {
                self.foresee_loss(&case.action, &mut case.objection);
                Err(Stop::Objected(case))
            }
            decided => decided,
        }
    }
}

fn target(file: &Pinned) -> Result<Target, Errno> {
    let path = file.path().ok_or(Errno::PERM)?.into();
    Ok(Target { path, folder: None, object: Some(file.stat.identity()) })
}

fn is_never(objection: &Option<Objection>) -> bool {
    objection.as_ref().is_some_and(Objection::is_never)
}
