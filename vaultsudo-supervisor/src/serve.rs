//! The loop that receives calls. It handles each at once, and gives any wait a thread of its own.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::io::Errno;
use vaultsudo_common::line::Line;
use vaultsudo_common::request::Process;
use vaultsudo_common::session::Session;

use crate::call::Call;
use crate::caller::{Caller, Callers};
use crate::calls::{Attempt, Memory};
use crate::cores::{self, Cores};
use crate::crew::Crew;
use crate::drafts::Drafts;
use crate::gate::{Gate, Stop};
use crate::gateway::Gateway;
use crate::guards::Guards;
use crate::hold;
use crate::leases::Leases;
use crate::patience::{self, Patience};
use crate::sys::{Listener, Trap};
use crate::view::Views;

/// How many calls of one session can wait at once. More fail with EAGAIN.
const MAX_WAITING: usize = 2048;
static WAITING: AtomicUsize = AtomicUsize::new(0);
/// As much as the first thread has by default.
const STACK_BYTES: usize = 8 << 20;

pub struct Supervisor {
    pub session: Session,
    /// The HTTP proxies that were named at launch.
    pub proxies: Vec<String>,
    pub listener: Listener,
    pub crew: Crew,
    pub callers: Mutex<Callers>,
    pub line: Line,
    pub gateway: Gateway,
    pub keys: crate::keys::Keys,
    pub caches: crate::calls::Caches,
    pub drafts: Drafts,
    pub leases: Leases,
    pub activity: crate::activity::Log,
    /// Held from pinning to performing, so that no other call of the session comes between.
    pub state: Mutex<State>,
}

pub struct State {
    pub views: Views,
    pub guards: Guards,
    pub memory: Memory,
}

impl State {
    pub fn new(views: Views, guards: Guards) -> Self {
        Self { views, guards, memory: Memory::default() }
    }
}

pub type Waiting = Box<dyn FnOnce(&Patience) -> Result<Reply, Errno> + Send>;

pub enum Reply {
    Value(i64),
    Descriptor {
        fd: OwnedFd,
        cloexec: bool,
    },
    /// The kernel performs the call. Only for `execve`, and for `umask`, which is just watched.
    Release,
    /// The call is permitted, and performing it may block.
    Later(Waiting),
}

pub const DONE: Reply = Reply::Value(0);

/// A call on its way through the supervisor.
pub struct Trapped {
    pub trap: Trap,
    pub caller: Arc<Caller>,
    pub call: Call,
}

impl Trapped {
    pub fn lineage(&self) -> Vec<Process> {
        match &self.call {
            Call::Commit(commit) => commit.draft.processes.clone(),
            _ => self.caller.lineage(),
        }
    }

    pub fn tell(&self, text: &str) {
        match &self.call {
            Call::Commit(commit) => commit.draft.tell(text),
            _ => patience::tell(&self.caller, text),
        }
    }
}

impl Supervisor {
    /// Returns once another thread can do it alone.
    pub fn serve(&'static self) {
        let mut cores = Cores::default();
        loop {
            let Ok(trap) = self.listener.receive() else {
                // The keeper is about to end this process.
                if self.listener.is_deserted() {
                    thread::park();
                }
                continue;
            };
            if self.crew.needs_help(trap.tid, || self.listener.has_queue()) {
                // A new thread would inherit the pin.
                cores.release();
                let helper = thread::Builder::new().stack_size(STACK_BYTES);
                if !cores::are_several() || helper.spawn(|| self.serve()).is_err() {
                    self.crew.got_no_help();
                }
            }
            let mut handled = self.handle(trap, &mut cores);
            if handled.is_err() && self.callers.lock().unwrap().evict_dead(trap.tid) {
                handled = self.handle(trap, &mut cores);
            }
            if let Err(errno) = handled {
                self.listener.answer(&trap, Err(errno));
            }
            if self.crew.can_spare_one() {
                return;
            }
        }
    }

    /// Answers the trap, or has it answered, unless the call fails.
    fn handle(&'static self, trap: Trap, cores: &mut Cores) -> Result<(), Errno> {
        cores.follow(trap.tid);
        let caller = self.callers.lock().unwrap().get(trap.tid)?;
        let trapped = Trapped { trap, call: Call::copy(&trap, &caller)?, caller };
        if !self.listener.is_waiting(&trap) {
            return Err(Errno::SRCH);
        }
        if self.drafts.hold_up(&trapped.call) {
            self.aside(trap, cores, move || {
                self.drafts.wait_for(&trapped.call, &Patience::new(&self.listener, &trapped))?;
                self.start_again(&trapped)
            });
            return Ok(());
        }
        match self.attempt(&trapped, &mut Gate::new(None)) {
            Ok(reply) if !matches!(reply, Reply::Later(_)) => self.reply(&trap, cores, Ok(reply)),
            Err(Stop::Failed(errno)) => return Err(errno),
            unfinished => self.aside(trap, cores, move || self.see_through(&trapped, unfinished)),
        }
        Ok(())
    }

    /// For a call that had to wait before it could be judged.
    pub fn start_again(&'static self, trapped: &Trapped) -> Result<Reply, Errno> {
        self.see_through(trapped, self.attempt(trapped, &mut Gate::new(None)))
    }

    /// Whatever waiting an attempt has left to do.
    fn see_through(
        &'static self,
        trapped: &Trapped,
        attempt: Result<Reply, Stop>,
    ) -> Result<Reply, Errno> {
        match attempt {
            Ok(reply) => self.complete(trapped, reply),
            Err(Stop::Failed(errno)) => Err(errno),
            Err(Stop::Objected(case)) => hold::hear(self, trapped, *case),
            Err(Stop::Changed) => Err(Errno::PERM),
        }
    }

    pub fn attempt(&'static self, trapped: &Trapped, gate: &mut Gate) -> Result<Reply, Stop> {
        let State { views, guards, memory } = &mut *self.crew.lock(&self.state);
        let Trapped { trap, caller, call } = trapped;
        let mut attempt = Attempt { supervisor: self, trap, caller, views, guards, memory, gate };
        match attempt.perform(call) {
            // What it would destroy could not be kept, which is now an objection.
            Err(Stop::Changed) if attempt.gate.loss.is_some() && !attempt.gate.holds_approval() => {
                attempt.perform(call)
            }
            performed => performed,
        }
    }

    /// Sees a reply through that may block.
    pub fn complete(&self, trapped: &Trapped, reply: Reply) -> Result<Reply, Errno> {
        match reply {
            Reply::Later(wait) => wait(&Patience::new(&self.listener, trapped)),
            ready => Ok(ready),
        }
    }

    fn aside(
        &'static self,
        trap: Trap,
        cores: &mut Cores,
        wait: impl FnOnce() -> Result<Reply, Errno> + Send + 'static,
    ) {
        // A new thread would inherit the pin.
        cores.release();
        let finish = move || {
            self.reply(&trap, &mut Cores::default(), wait());
            WAITING.fetch_sub(1, Ordering::Relaxed);
        };
        if WAITING.fetch_add(1, Ordering::Relaxed) >= MAX_WAITING
            || thread::Builder::new().spawn(finish).is_err()
        {
            WAITING.fetch_sub(1, Ordering::Relaxed);
            self.listener.answer(&trap, Err(Errno::AGAIN));
        }
    }

    fn reply(&self, trap: &Trap, cores: &mut Cores, reply: Result<Reply, Errno>) {
        match reply {
            Ok(Reply::Value(value)) => self.listener.answer(trap, Ok(value)),
            Ok(Reply::Descriptor { fd, cloexec }) => {
                // The caller is answered only once this copy is closed. While it is open, running
                // a file that was just written would fail with ETXTBSY.
                let inject = || self.listener.inject(trap, fd.as_fd(), cloexec);
                let injected = if self.crew.is_doubled() {
                    // The other cores are awake, and pins would only crowd this one.
                    cores.release();
                    inject()
                } else {
                    cores.together(trap.tid, inject)
                };
                drop(fd);
                self.listener.answer(trap, injected.map(i64::from));
            }
            Ok(Reply::Release) => self.listener.release(trap),
            Ok(Reply::Later(_)) => unreachable!("`complete` runs these"),
            Err(errno) => self.listener.answer(trap, Err(errno)),
        }
    }
}
