//! Staged files, from their open to their verdict.
//!
//! A close is not trapped, so the writer runs on while its file is judged. Its later calls must not
//! overtake the verdict: each waits for the check, and one that names the file waits for the person
//! too. So does the session's end.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use vaultsudo_common::request::Process;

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

pub struct Draft {
    pub path: PathBuf,
    /// Taken at the open, since the writer may be gone by the verdict.
    pub processes: Vec<Process>,
    /// Holding this also keeps an agent that reads the command's output waiting for the verdict.
    pub stderr: Option<OwnedFd>,
    file: File,
    asking: AtomicBool,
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
        file: File,
    ) -> Result<(), Errno> {
        let (processes, stderr) = (caller.lineage(), caller.descriptor(2).ok());
        let draft =
            Arc::new(Draft { path: path.into(), processes, stderr, file, asking: false.into() });
        let mut open = self.open.lock().unwrap();
        if open.len() >= MAX_DRAFTS {
            return Err(Errno::NFILE);
        }
        let (own, caller) = (draft.clone(), caller.clone());
        let judge = move || {
            if let Err(errno) = own.clone().judge(supervisor, trap, caller)
                && errno != Errno::PERM
            {
                let path = vaultsudo_common::Bytes::from(own.path.as_path());
                patience::tell_on(own.stderr.as_ref(), &format!("{path} was not written: {errno}"));
            }
            supervisor.drafts.open.lock().unwrap().retain(|draft| !Arc::ptr_eq(draft, &own));
            supervisor.drafts.progress.notify_all();
        };
        thread::Builder::new().spawn(judge).map_err(sys::io_errno)?;
        open.push(draft);
        Ok(())
    }

    pub fn hold_up(&self, call: &Call) -> bool {
        self.open.lock().unwrap().iter().any(|draft| draft.holds_up(call))
    }

    pub fn wait_for(&self, call: &Call, patience: &Patience) -> Result<(), Errno> {
        let mut open = self.open.lock().unwrap();
        while open.iter().any(|draft| draft.holds_up(call)) {
            patience.still_held()?;
            open = self.progress.wait_timeout(open, TICK).unwrap().0;
        }
        Ok(())
    }

    /// For the session's end, when every writer is gone.
    pub fn wait_for_all(&self) {
        drop(self.progress.wait_while(self.open.lock().unwrap(), |open| !open.is_empty()));
    }
}

impl Draft {
    fn holds_up(&self, call: &Call) -> bool {
        match self.asking.load(Ordering::Acquire) {
            true => self.path.file_name().is_some_and(|name| call.names(name)),
            false => sys::has_no_writer(&self.file),
        }
    }

    fn judge(
        self: Arc<Self>,
        supervisor: &'static Supervisor,
        trap: Trap,
        caller: Arc<Caller>,
    ) -> Result<(), Errno> {
        flock(&self.file, FlockOperation::LockShared)?;
        // The writer may have unlocked it itself, or opened it a second time.
        let mut pause = std::time::Duration::from_micros(50);
        while !sys::has_no_writer(&self.file) {
            thread::sleep(pause);
            pause = TICK.min(2 * pause);
        }
        let (content, metadata) = seal::read_whole(&self.file)?;
        let call = Call::Commit(Box::new(Commit { draft: self.clone(), content, metadata }));
        let trapped = Trapped { trap, caller, call };
        match supervisor.attempt(&trapped, &mut Gate::new(None)) {
            Ok(_) => Ok(()),
            Err(Stop::Failed(errno)) => Err(errno),
            Err(Stop::Changed) => Err(Errno::PERM),
            Err(Stop::Objected(case)) => {
                self.asking.store(true, Ordering::Release);
                supervisor.drafts.progress.notify_all();
                hold::hear(supervisor, &trapped, *case).map(drop)
            }
        }
    }
}
