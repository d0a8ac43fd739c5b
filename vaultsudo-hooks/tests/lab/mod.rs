//! A network namespace and hooked cgroups of the test's own. Needs root.
//!
//! A socket belongs for good to the cgroup that made it. So a test steps into a cgroup only to
//! make a socket, and then uses it from outside, as the supervisor does.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use socket2::{Domain, Socket, Type};
use vaultsudo_common::session::{AGENT, GATEWAY, SUPERVISOR};
use vaultsudo_hooks::Hooks;

/// How long a test waits for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Tests take turns, because a whole process moves between cgroups.
static TURN: Mutex<()> = Mutex::new(());
static SESSIONS: AtomicU32 = AtomicU32::new(0);

pub struct Lab {
    pub hooks: Hooks,
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    /// Moves the calling thread to a network with only loopback.
    pub fn new() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        enter_new_network();
        Self { hooks: Hooks::load().unwrap_or_else(|error| panic!("{error}")), _turn: turn }
    }

    pub fn session(&self) -> Session {
        let number = SESSIONS.fetch_add(1, Ordering::Relaxed);
        let home = own_cgroup();
        let cgroup = home.join(format!("vaultsudo-lab-{}-{number}", std::process::id()));
        let session = Session { cgroup, home };
        for part in [AGENT, SUPERVISOR, GATEWAY] {
            fs::create_dir_all(session.cgroup.join(part)).unwrap();
        }
        self.hooks.attach(&session.cgroup).unwrap_or_else(|error| panic!("{error}"));
        session
    }
}

pub struct Session {
    cgroup: PathBuf,
    home: PathBuf,
}

impl Session {
    pub fn inside<T>(&self, part: &str, work: impl FnOnce() -> T) -> T {
        join(&self.cgroup.join(part));
        let result = work();
        join(&self.home);
        result
    }

    /// An agent's socket of the right family for `address`.
    pub fn tcp(&self, address: SocketAddr) -> Socket {
        self.inside(AGENT, || tcp(address))
    }

    pub fn connect(&self, to: SocketAddr) -> io::Result<Socket> {
        connected(self.tcp(to), to)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        join(&self.home);
        for part in [AGENT, SUPERVISOR, GATEWAY, ""] {
            let removed = fs::remove_dir(self.cgroup.join(part));
            assert!(removed.is_ok() || std::thread::panicking(), "a cgroup is left: {removed:?}");
        }
    }
}

fn join(cgroup: &Path) {
    fs::write(cgroup.join("cgroup.procs"), "0").unwrap();
}

fn own_cgroup() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let mount = mounts.lines().find(|line| line.contains(" - cgroup2 ")).expect("cgroup v2");
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    Path::new(mount.split(' ').nth(4).unwrap()).join(own)
}

pub fn enter_new_network() {
    unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root: use `cargo xtask test`");
    ip("link set lo up");
}

pub fn ip(arguments: &str) {
    let status = std::process::Command::new("ip").args(arguments.split(' ')).status();
    assert!(status.expect("these tests need iproute2").success(), "ip {arguments}");
}

pub fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

pub fn socket(address: SocketAddr, kind: Type) -> Socket {
    let socket = Socket::new(Domain::for_address(address), kind, None).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn tcp(address: SocketAddr) -> Socket {
    socket(address, Type::STREAM)
}

pub fn listening(socket: Socket, address: SocketAddr) -> Socket {
    socket.bind(&address.into()).unwrap();
    socket.listen(128).unwrap();
    socket
}

pub fn listen(address: SocketAddr) -> Socket {
    listening(tcp(address), address)
}

pub fn connected(socket: Socket, to: SocketAddr) -> io::Result<Socket> {
    socket.connect(&to.into()).map(|()| socket)
}

pub fn accept(listener: &Socket) -> Socket {
    listener.accept().unwrap().0
}

#[track_caller]
pub fn assert_no_caller(listener: &Socket) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    listener.set_nonblocking(false).unwrap();
}
