//! Staged files, from their open to their verdict.
//!
//! A close is not trapped, so the writer runs on while its file is judged. Its later calls must not
//! overtake the verdict: each waits for the check, and one that names the file waits for the person
//! too. So does the session's end.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use vaultsudo_common::request::Process;
use vaultsudo_common::{Bytes, Digest};

use crate::call::Call;
use crate::caller::Caller;
use crate::calls::Commit;
use crate::gate::{Gate, Stop};
use crate::guards::seal;
use crate::hold;
use crate::patience::{self, Patience, TICK};
use crate::serve::{Supervisor, Trapped};
use crate::sys::{self, Trap};

/// How many can be open or undecided at once.
const MAX_DRAFTS: usize = 256;
/// How long after its close a temporary file waits for its rename.
const RENAME_COMES_WITHIN: Duration = Duration::from_millis(500);
/// How many times it waits that long while its writer lives, which a busy machine may hold up.
const RENAME_WAITS: usize = 10;

pub struct Draft {
    path: Mutex<PathBuf>,
    /// The hash of the content that it began with, unless it began empty.
    pub base: Option<Digest>,
    /// Taken at the open, since the writer may be gone by the verdict.
    pub processes: Vec<Process>,
    /// Holding this also keeps an agent that reads the command's output waiting for the verdict.
    stderr: Mutex<Option<OwnedFd>>,
    pub file: File,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It is judged at its last close.
    Staged,
    /// It seems to be on its way to another name, so it is judged only if no rename comes for it.
    Temporary,
    /// A rename did come, and is judged in its stead.
    Claimed,
    Asking,
}

#[derive(Default)]
pub struct Drafts {
    open: Mutex<Vec<Arc<Draft>>>,
    progress: Condvar,
}

impl Drafts {
    pub fn begin(
        &self,
        supervisor: &'static Supervisor,
        trap: Trap,
        caller: &Arc<Caller>,
        path: &Path,
        (file, base): (File, Option<Digest>),
        phase: Phase,
    ) -> Result<(), Errno> {
        let (processes, stderr) = (caller.lineage(), caller.descriptor(2).ok());
        let draft = Arc::new(Draft {
            path: Mutex::new(path.into()),
            base,
            processes,
            stderr: stderr.into(),
            file,
            phase: phase.into(),
        });
        let mut open = self.open.lock().unwrap();
        if open.len() >= MAX_DRAFTS {
            open.retain(|draft| draft.phase() != Phase::Claimed);
        }
        if open.len() >= MAX_DRAFTS {
            return Err(Errno::NFILE);
        }
        let (own, caller) = (draft.clone(), caller.clone());
        let judge = move || {
            if let Err(errno) = own.clone().judge(supervisor, trap, caller)
                && errno != Errno::PERM
            {
                let path = Bytes::from(own.path());
                own.tell(&format!("{path} was not written: {errno}"));
            }
            if own.phase() != Phase::Claimed {
                supervisor.drafts.remove(&own);
            }
        };
        thread::Builder::new().spawn(judge).map_err(sys::io_errno)?;
        open.push(draft);
        Ok(())
    }

    pub fn remove(&self, gone: &Arc<Draft>) {
        self.open.lock().unwrap().retain(|draft| !Arc::ptr_eq(draft, gone));
        self.progress.notify_all();
    }

    /// The temporary files that this call may be about.
    pub fn temporaries(&self, call: &Call) -> Vec<Arc<Draft>> {
        let named = |draft: &&Arc<Draft>| {
            matches!(draft.phase(), Phase::Temporary | Phase::Claimed) && draft.is_named_by(call)
        };
        self.open.lock().unwrap().iter().filter(named).cloned().collect()
    }

    /// Fails if it has waited too long, and is being judged under its own name.
    pub fn claim(&self, draft: &Draft) -> bool {
        let _open = self.open.lock().unwrap();
        self.progress.notify_all();
        let claimed = draft.advance(Phase::Temporary, Phase::Claimed) == Phase::Claimed;
        // It stays for an unlink that may never come, and must not keep a reader of this waiting.
        draft.stderr.lock().unwrap().take_if(|_| claimed);
        claimed
    }

    /// Fails as [`Self::claim`] does.
    pub fn discard(&self, draft: &Arc<Draft>) -> bool {
        self.claim(draft).then(|| self.remove(draft)).is_some()
    }

    /// `path` has been renamed over or deleted, so no draft but `newer` may land there after that.
    /// Says whether one was going to.
    pub fn displace(&self, path: &Path, newer: Option<&Arc<Draft>>) -> bool {
        let mut open = self.open.lock().unwrap();
        let before = open.len();
        open.retain(|draft| {
            let is_older = newer.is_none_or(|it| !Arc::ptr_eq(draft, it)) && draft.path() == path;
            let give_up = |from| draft.advance(from, Phase::Claimed) == Phase::Claimed;
            !(is_older && (give_up(Phase::Temporary) || give_up(Phase::Staged)))
        });
        let has_dropped = open.len() < before;
        if has_dropped {
            self.progress.notify_all();
        }
        has_dropped
    }

    pub fn hold_up(&self, call: &Call) -> bool {
        self.open.lock().unwrap().iter().any(|draft| draft.holds_up(call))
    }

    pub fn wait_for(&self, call: &Call, patience: &Patience) -> Result<(), Errno> {
        let mut open = self.open.lock().unwrap();
        while open.iter().any(|draft| draft.holds_up(call)) {
            patience.still_held()?;
            open = self.progress.wait_timeout(open, patience.pause()).unwrap().0;
        }
        Ok(())
    }

    /// For the session's end, when every writer is gone.
    pub fn wait_for_all(&self) {
        drop(self.progress.wait_while(self.open.lock().unwrap(), |open| {
            open.iter().any(|draft| draft.phase() != Phase::Claimed)
        }));
    }
}

impl Draft {
    pub fn path(&self) -> PathBuf {
        self.path.lock().unwrap().clone()
    }

    pub fn tell(&self, text: &str) {
        patience::tell_on(self.stderr.lock().unwrap().as_ref(), text);
    }

    /// For a rename that comes before the last close: it is then judged at that, under its new name.
    pub fn redirect(&self, to: &Path) -> bool {
        let open = !sys::has_no_writer(&self.file)
            && self.advance(Phase::Temporary, Phase::Staged) == Phase::Staged;
        open.then(|| *self.path.lock().unwrap() = to.into()).is_some()
    }

    /// Its rename was refused, and this is not the process that might try again.
    pub fn is_left_over(&self, caller: &Caller) -> bool {
        let maker = self.processes.first().map(|process| process.pid);
        self.is_claimed() && maker != caller.pid().ok()
    }

    pub fn is_claimed(&self) -> bool {
        self.phase() == Phase::Claimed
    }

    fn phase(&self) -> Phase {
        *self.phase.lock().unwrap()
    }

    /// Returns the phase that it is then in.
    fn advance(&self, from: Phase, to: Phase) -> Phase {
        let mut phase = self.phase.lock().unwrap();
        if *phase == from {
            *phase = to;
        }
        *phase
    }

    fn is_named_by(&self, call: &Call) -> bool {
        self.path().file_name().is_some_and(|name| call.names(name))
    }

    fn holds_up(&self, call: &Call) -> bool {
        match self.phase() {
            Phase::Staged => sys::has_no_writer(&self.file),
            Phase::Asking => self.is_named_by(call),
            Phase::Temporary | Phase::Claimed => false,
        }
    }

    fn judge(
        self: Arc<Self>,
        supervisor: &'static Supervisor,
        trap: Trap,
        caller: Arc<Caller>,
    ) -> Result<(), Errno> {
        if self.phase() == Phase::Staged {
            flock(&self.file, FlockOperation::LockShared)?;
            flock(&self.file, FlockOperation::Unlock)?;
        }
        // The writer may have no lock, or have opened it a second time.
        let mut pause = Duration::from_micros(50);
        while self.phase() != Phase::Claimed && !sys::has_no_writer(&self.file) {
            thread::sleep(pause);
            pause = TICK.min(2 * pause);
        }
        let Drafts { open, progress } = &supervisor.drafts;
        for _ in 0..RENAME_WAITS {
            let unclaimed = |_: &mut _| self.phase() == Phase::Temporary;
            drop(progress.wait_timeout_while(open.lock().unwrap(), RENAME_COMES_WITHIN, unclaimed));
            if self.phase() != Phase::Temporary || !caller.is_alive() {
                break;
            }
        }
        if self.advance(Phase::Temporary, Phase::Staged) == Phase::Claimed {
            return Ok(());
        }
        let (content, metadata) = seal::read_whole(&self.file)?;
        let call = Call::Commit(Box::new(Commit { draft: self.clone(), content, metadata }));
        let trapped = Trapped { trap, caller, call };
        match supervisor.attempt(&trapped, &mut Gate::new(None)) {
            Ok(_) => Ok(()),
            Err(Stop::Failed(errno)) => Err(errno),
            Err(Stop::Changed) => Err(Errno::PERM),
            Err(Stop::Objected(case)) => {
                self.advance(Phase::Staged, Phase::Asking);
                progress.notify_all();
                hold::hear(supervisor, &trapped, *case).map(drop)
            }
        }
    }
}
