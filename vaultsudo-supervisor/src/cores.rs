//! Keeps a caller and the supervisor on one core while a descriptor passes between them.
//!
//! The caller must wake to take it, and then wake the supervisor. The kernel would put each on an
//! idle core, and rousing one costs several times as much as the whole call.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

pub fn are_several() -> bool {
    sched_getaffinity(None).is_ok_and(|own| own.count() > 1)
}

/// A serving thread's own cores.
#[derive(Default)]
pub struct Cores {
    /// The caller that it stays put for, and the cores that it had before.
    staying: Option<(u32, CpuSet)>,
}

impl Cores {
    /// The caller runs none of its own code before it has its cores back.
    pub fn together<T>(&mut self, tid: u32, exchange: impl FnOnce() -> T) -> T {
        let (caller, core) = (Pid::from_raw(tid as i32), sched_getcpu());
        let theirs = sched_getaffinity(caller).ok();
        let Some(theirs) = theirs.filter(|theirs| core < CpuSet::MAX_CPU && theirs.is_set(core))
        else {
            return exchange();
        };
        let mut here = CpuSet::new();
        here.set(core);
        if self.staying.is_none() {
            self.staying = sched_getaffinity(None).ok().map(|own| (tid, own));
            let _ = sched_setaffinity(None, &here);
        }
        let _ = sched_setaffinity(caller, &here);
        let result = exchange();
        let _ = sched_setaffinity(caller, &theirs);
        result
    }

    /// Another caller is on another core, and the kernel should be free to wake the supervisor there.
    pub fn follow(&mut self, tid: u32) {
        if self.staying.as_ref().is_some_and(|staying| staying.0 != tid) {
            self.release();
        }
    }

    pub fn release(&mut self) {
        if let Some((_, own)) = self.staying.take() {
            let _ = sched_setaffinity(None, &own);
        }
    }
}
