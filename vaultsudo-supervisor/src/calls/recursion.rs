//! Signs that a process is deleting a whole folder, where its command line does not say so. Like
//! the command line, they only choose the question.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use vaultsudo_common::time::BootTime;

/// How long after its last sign of it a process is taken to be deleting a folder.
const SIGN_LASTS: Duration = Duration::from_secs(2);
/// How long a look at a thread's open folders answers for its deletes beneath the same top.
const LOOK_LASTS: Duration = Duration::from_millis(100);
const MAX_SIGNS: usize = 64;

struct Sign {
    /// Of a process, or for a look of a thread.
    id: u32,
    top: PathBuf,
    until: BootTime,
}

#[derive(Default)]
pub struct Recursion {
    tried: VecDeque<Sign>,
    look: Option<Sign>,
}

impl Recursion {
    /// Go's `RemoveAll` and Node's `rm` first try to remove the top as if it were empty.
    pub fn tried(&mut self, pid: u32, top: &Path) {
        if self.top(pid, top, false).is_none() {
            self.tried.truncate(MAX_SIGNS - 1);
            let until = BootTime::after(SIGN_LASTS);
            self.tried.push_front(Sign { id: pid, top: top.into(), until });
        }
    }

    /// The folder above `path` that the process tried to remove. A call that was `held` has had no
    /// chance to keep its sign fresh.
    pub fn top(&mut self, pid: u32, path: &Path, held: bool) -> Option<PathBuf> {
        // Or a stale sign would come back to life when this very call is approved.
        self.tried.retain(|sign| held || sign.id != pid || !sign.until.has_passed());
        let fits = |sign: &&mut Sign| sign.id == pid && path.starts_with(&sign.top);
        let sign = self.tried.iter_mut().find(fits)?;
        sign.until = BootTime::after(SIGN_LASTS);
        Some(sign.top.clone())
    }

    pub fn has_tried(&self) -> bool {
        !self.tried.is_empty()
    }

    pub fn looked(&mut self, tid: u32, top: &Path) {
        self.look = Some(Sign { id: tid, top: top.into(), until: BootTime::after(LOOK_LASTS) });
    }

    pub fn has_looked(&self, tid: u32, path: &Path) -> bool {
        let fits = |it: &Sign| it.id == tid && path.starts_with(&it.top) && !it.until.has_passed();
        self.look.as_ref().is_some_and(fits)
    }
}
