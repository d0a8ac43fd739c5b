//! The session's grants, and the unix connections that last only as long as one of them.
//!
//! A copy of such a socket would keep it open after the agent had closed its own. So only its inode
//! is kept, and it is looked for in the session's processes when its grant ends.

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rustix::fs::{Dir, OFlags};
use rustix::net::{Shutdown, shutdown};
use vaultsudo_common::lease::{Lease, Roll};
use vaultsudo_common::{Action, Verdict};

use crate::caller::Caller;
use crate::patience;
use crate::serve::Supervisor;

/// How often the clock is looked at while a connection rests on a grant.
const LOOK: Duration = Duration::from_millis(250);
/// How many connections may be added between two searches, which forget those that were closed.
const UNCHECKED: usize = 1024;

#[derive(Default)]
pub struct Leases {
    roll: Mutex<Roll>,
    /// By inode.
    sockets: Mutex<HashMap<u64, (Lease, Action)>>,
    changed: Condvar,
}

impl Leases {
    pub fn update(&self, roll: Roll) {
        *self.roll.lock().unwrap() = roll;
        self.changed.notify_one();
    }

    pub fn upholds(&self, lease: Option<&Lease>) -> bool {
        self.roll.lock().unwrap().upholds(lease)
    }

    pub fn tie(&self, socket: &OwnedFd, lease: Lease, action: Action) -> rustix::io::Result<()> {
        self.sockets.lock().unwrap().insert(rustix::fs::fstat(socket)?.st_ino, (lease, action));
        self.changed.notify_one();
        Ok(())
    }
}

pub fn enforce(supervisor: &Supervisor) -> ! {
    let leases = &supervisor.leases;
    let mut checked = 0;
    loop {
        let sockets = leases.sockets.lock().unwrap();
        let sockets = leases.changed.wait_while(sockets, |all| all.is_empty()).unwrap();
        let sockets = leases.changed.wait_timeout(sockets, LOOK).unwrap().0;
        let has_ended = |lease: &Lease| !leases.upholds(Some(lease));
        if sockets.len() < checked + UNCHECKED && !sockets.values().any(|it| has_ended(&it.0)) {
            continue;
        }
        let mut gone = sockets.clone();
        drop(sockets);

        let policy = supervisor.state.lock().unwrap().guards.policy.clone();
        let mut kept = Vec::new();
        for (holder, fd, inode) in held_sockets() {
            let Some((lease, action)) = gone.get(&inode) else { continue };
            if !has_ended(lease) {
                kept.push(inode);
            } else if policy.judge(action).verdict != Verdict::Allow
                && let Ok(socket) = holder.descriptor(fd)
                && rustix::fs::fstat(&socket).is_ok_and(|found| found.st_ino == inode)
            {
                patience::tell(&holder, &cut(action, supervisor.session.home.as_path()));
                let _ = shutdown(socket, Shutdown::Both);
            }
        }
        kept.iter().for_each(|inode| drop(gone.remove(inode)));
        let mut sockets = leases.sockets.lock().unwrap();
        sockets.retain(|inode, _| !gone.contains_key(inode));
        checked = sockets.len();
    }
}

/// What a process is told when it loses a connection.
pub fn cut(action: &Action, home: &Path) -> String {
    let wish = action.describe(home);
    format!("cut off: the grant to {wish} has ended. Connecting again asks the user.")
}

/// Each socket that a process of the session has open: the process, the descriptor and the inode.
fn held_sockets() -> impl Iterator<Item = (Rc<Caller>, i32, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes =
        entries.filter_map(|it| Caller::open(it.file_name().to_str()?.parse().ok()?).ok());
    processes.filter(Caller::is_in_session).map(Rc::new).flat_map(|process| {
        let names = process.entry("fd", OFlags::RDONLY).and_then(Dir::new);
        names.into_iter().flatten().flatten().filter_map(move |name| {
            let fd = name.file_name().to_str().ok()?.parse().ok()?;
            let link = process.link(&format!("fd/{fd}")).ok()?.to_string();
            let inode = link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
            Some((process.clone(), fd, inode))
        })
    })
}
