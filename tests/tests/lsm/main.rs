//! The LSM wall. It needs a kernel that runs LSM programs: `cargo xtask vm --suite lsm`.
//!
//! A guest is slow, so each test starts one machine and tells a longer story on it.

mod agent;
#[path = "../faults/kills.rs"]
mod kills;
mod lifetime;
mod ordinary;
#[path = "../faults/round.rs"]
mod round;
mod supervisor;
#[path = "../faults/traces.rs"]
mod traces;

use std::fs::{self, Permissions};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use vaultsudo_tests::{Daemon, Host, Shell, assert_mentions, wait_until};

use crate::traces::BPFFS;

const REFUSED: &str = "Operation not permitted";

/// A shell of Sam's with the host's mounts and no seccomp filter, so the other walls are not there.
fn bare_shell(host: &Host) -> Shell {
    Shell::new(host.command(&["bash"]).start())
}

/// The same, in the `agent` or the `supervisor` cgroup of the daemon's one session.
fn intruder(host: &Host, daemon: &Daemon, role: &str) -> Shell {
    let shell = bare_shell(host);
    let cgroup = format!("{}/{role}", daemon.sessions()[0]["id"].as_str().unwrap());
    let cgroup = host.cgroups().into_iter().find(|path| path.ends_with(&cgroup)).unwrap();
    fs::write(cgroup.join("cgroup.procs"), shell.job.pid().to_string()).unwrap();
    shell
}

#[track_caller]
fn refused(shell: &mut Shell, command: &str) {
    assert_mentions(&shell.fails(command), REFUSED);
}

/// Waits until the chain has a refusal of the kernel's that ends like this.
#[track_caller]
fn recorded(daemon: &Daemon, endings: &[&str]) {
    wait_until(&format!("records of {endings:?}"), || {
        let events = daemon.events("kernel_refused");
        let has =
            |end| events.iter().any(|event| event["summary"].as_str().unwrap().ends_with(end));
        endings.iter().all(has)
    });
}

fn listen(path: &str) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    listener
}

/// As OpenSSH's ControlMaster does.
fn listen_through_a_link(path: &str) -> UnixListener {
    let draft = format!("{path}.draft");
    let listener = listen(&draft);
    fs::hard_link(&draft, path).and_then(|()| fs::remove_file(&draft)).unwrap();
    listener
}

fn mount_tmpfs(folder: &str) {
    fs::create_dir_all(folder).unwrap();
    mount("tmpfs", folder, "tmpfs", MountFlags::empty(), None).unwrap();
}

fn listen_abstract(name: &str) -> UnixListener {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
}

/// A command that connects to a unix socket. `\0` begins an abstract name.
fn connect(name: &str) -> String {
    format!("python3 -IS -c 'import _socket as s; s.socket(s.AF_UNIX).connect(\"{name}\")'")
}

/// A second daemon that finds no bpffs, and so has the wall off.
fn daemon_with_no_wall(host: &Host) -> Daemon {
    mount_tmpfs(BPFFS);
    let daemon = host.second_daemon();
    // A session waits until the daemon has tried.
    daemon.works("true");
    unmount(BPFFS, UnmountFlags::empty()).unwrap();
    daemon
}
