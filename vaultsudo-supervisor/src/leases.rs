//! The session's grants, and the unix connections that last only as long as one of them.
//!
//! A copy of such a socket would keep it open after the agent had closed its own. So only its inode
//! is kept. When its grant ends, it is looked for in the session until it is found or closed.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rustix::event::epoll;
use rustix::fs::{Dir, OFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use vaultsudo_common::lease::{Lease, Roll};
use vaultsudo_common::{Action, Digest, Verdict};

use crate::caller::Caller;
use crate::patience;
use crate::serve::Supervisor;

/// How often the clock is looked at while a connection rests on a grant.
const LOOK: Duration = Duration::from_millis(250);
/// How many connections may be added between two checks, which forget those that were closed.
const UNCHECKED: usize = 1024;

pub struct Leases {
    roll: Mutex<Roll>,
    /// By inode and action, so that a second `connect`, which fails, cannot displace the first.
    sockets: Mutex<HashMap<(u64, Digest), (Lease, Action)>>,
    /// An epoll set that nobody waits on. It keeps no socket open, and lists each until its last
    /// close, wherever it is held.
    register: OwnedFd,
    changed: Condvar,
}

impl Leases {
    pub fn new() -> rustix::io::Result<Self> {
        let register = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            roll: Mutex::default(),
            sockets: Mutex::default(),
            register,
            changed: Condvar::new(),
        })
    }

    pub fn update(&self, roll: Roll) {
        *self.roll.lock().unwrap() = roll;
        self.changed.notify_one();
    }

    pub fn is_suspended(&self) -> bool {
        self.roll.lock().unwrap().is_suspended
    }

    pub fn is_restricted(&self) -> bool {
        self.roll.lock().unwrap().is_restricted
    }

    pub fn upholds(&self, lease: Option<&Lease>) -> bool {
        self.roll.lock().unwrap().upholds(lease)
    }

    pub fn tie(&self, socket: &OwnedFd, lease: Lease, action: Action) -> rustix::io::Result<()> {
        let inode = rustix::fs::fstat(socket)?.st_ino;
        let label = epoll::EventData::new_u64(inode);
        match epoll::add(&self.register, socket, label, epoll::EventFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno),
        }
        self.sockets.lock().unwrap().insert((inode, action.hash()), (lease, action));
        self.changed.notify_one();
        Ok(())
    }

    /// The inodes of the tied sockets that are still open.
    fn still_open(&self) -> Option<HashSet<u64>> {
        let listing = format!("/proc/self/fdinfo/{}", self.register.as_raw_fd());
        let listing = fs::read_to_string(listing).ok()?;
        let labels = listing.split("data:").skip(1).map(|it| it.split_whitespace().next());
        labels.map(|label| u64::from_str_radix(label?, 16).ok()).collect()
    }
}

pub fn enforce(supervisor: &Supervisor) -> ! {
    let leases = &supervisor.leases;
    let mut checked = 0;
    loop {
        let sockets = leases.sockets.lock().unwrap();
        let sockets = leases.changed.wait_while(sockets, |all| all.is_empty()).unwrap();
        let mut sockets = leases.changed.wait_timeout(sockets, LOOK).unwrap().0;
        let has_ended = |lease: &Lease| !leases.upholds(Some(lease));
        if sockets.len() < checked + UNCHECKED && !sockets.values().any(|it| has_ended(&it.0)) {
            continue;
        }
        if let Some(open) = leases.still_open() {
            sockets.retain(|(inode, _), _| open.contains(inode));
        }
        checked = sockets.len();
        let ended = sockets.iter().filter(|(_, (lease, _))| has_ended(lease));
        let ended: Vec<_> = ended.map(|(key, (_, action))| (*key, action.clone())).collect();
        drop(sockets);

        let policy = supervisor.state.lock().unwrap().guards.policy.clone();
        let is_allowed = |action: &Action| policy.judge(action).verdict == Verdict::Allow;
        let due = ended.iter().filter(|(_, action)| !is_allowed(action));
        let due = due.map(|((inode, _), action)| (*inode, action)).collect();
        let missed = shut_down(due, supervisor.session.home.as_path());
        let mut sockets = leases.sockets.lock().unwrap();
        for (key, _) in ended.iter().filter(|((inode, _), _)| !missed.contains_key(inode)) {
            sockets.remove(key);
        }
    }
}

/// Takes sockets by inode, and returns those that it did not find.
fn shut_down<'a>(mut due: HashMap<u64, &'a Action>, home: &Path) -> HashMap<u64, &'a Action> {
    let mut held = held_sockets();
    while !due.is_empty()
        && let Some((holder, fd, inode)) = held.next()
    {
        if let Some(action) = due.get(&inode)
            && let Ok(socket) = holder.descriptor(fd)
            && rustix::fs::fstat(&socket).is_ok_and(|found| found.st_ino == inode)
        {
            patience::tell(&holder, &cut(action, home));
            let _ = shutdown(socket, Shutdown::Both);
            due.remove(&inode);
        }
    }
    due
}

/// What a process is told when it loses a connection.
pub fn cut(action: &Action, home: &Path) -> String {
    let wish = action.describe(home);
    format!("cut off: the grant to {wish} has ended. Connecting again asks the user.")
}

/// The processes or threads that a folder of `/proc` lists.
fn listed(folder: String) -> impl Iterator<Item = Caller> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| Caller::open(it.file_name().to_str()?.parse().ok()?).ok())
}

/// Each socket that a thread of the session has open: the thread, the descriptor and the inode.
/// A thread can have a table of descriptors to itself.
pub fn held_sockets() -> impl Iterator<Item = (Rc<Caller>, i32, u64)> {
    let processes = listed("/proc".into()).filter(Caller::is_in_session);
    let threads = processes.flat_map(|process| listed(format!("/proc/{}/task", process.tid)));
    threads.map(Rc::new).flat_map(|thread| {
        let names = thread.entry("fd", OFlags::RDONLY).and_then(Dir::new);
        names.into_iter().flatten().flatten().filter_map(move |name| {
            let fd = name.file_name().to_str().ok()?.parse().ok()?;
            let link = thread.link(&format!("fd/{fd}")).ok()?.to_string();
            let inode = link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
            Some((thread.clone(), fd, inode))
        })
    })
}
