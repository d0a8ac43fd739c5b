//! The namespaces that a test lives in. The real machine is read-only there and has no network,
//! so a guard that fails harms nothing.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_bind, mount_change, move_mount, open_tree, unmount,
};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use vaultsudo_common::layout::PROGRAMS;

use crate::user::STAFF;
use crate::{ALEX, ROOT, SAM, sys, wait_until};

/// Where the programs under test appear, since the checkout may be hidden or private.
pub const BIN: &str = "/srv/bin";
/// The cgroup that commands start in.
const LOGIN: &str = "login";

pub struct Machine {
    /// The mount point of cgroup2. Inside, the test's own cgroup is the root of it.
    cgroupfs: PathBuf,
    /// The test's cgroup, as the real machine names it.
    cgroup: PathBuf,
    login: File,
    way_back: [File; 4],
    cwd: PathBuf,
}

/// A live process that the test started, directly or not.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The file name of its program.
    pub program: String,
    pub cgroup: PathBuf,
}

impl Machine {
    /// Each of `lent` is a folder of the real machine, and where it appears.
    pub fn enter(lent: &[(PathBuf, &str)]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        assert!(geteuid().is_root(), "these tests need root: run `cargo xtask test`");
        let programs = programs();
        let cgroupfs = cgroupfs();
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let cgroup = cgroupfs.join(format!("vaultsudo-test-{}-{number}", std::process::id()));
        fs::create_dir_all(cgroup.join(LOGIN)).expect("make the test's cgroup");
        let machine = Self {
            login: File::create(cgroup.join(LOGIN).join("cgroup.procs")).unwrap(),
            way_back: ["mnt", "net", "ipc", "cgroup"]
                .map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap()),
            cwd: std::env::current_dir().unwrap(),
            cgroupfs,
            cgroup,
        };

        // First, because a file that is open for writing on the new mounts, if only in another
        // test's child that has yet to exec, would stop them becoming read-only.
        machine.enter_cgroup_namespace();
        sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWIPC)
            .expect("make namespaces");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        sys::raise_loopback().expect("bring loopback up");
        sys::set_read_only(c"/", true).expect("make the machine read-only");
        sys::set_read_only(c"/proc", false).unwrap();
        unmount(&machine.cgroupfs, UnmountFlags::DETACH).unwrap();
        mount("cgroup2", &machine.cgroupfs, "cgroup2", MountFlags::empty(), None).unwrap();

        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let programs = open_tree(CWD, programs, copy).unwrap();
        let lent = lent.iter().map(|(from, to)| (open_tree(CWD, from, copy).unwrap(), to));
        let lent: Vec<_> = lent.collect();
        rustix::process::chdir("/").unwrap();
        for folder in ["/tmp", "/dev/shm"] {
            mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"mode=1777").unwrap();
        }
        for folder in ["/home", "/root", "/run", "/srv"] {
            mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
        }
        mount("bpf", "/sys/fs/bpf", "bpf", MountFlags::empty(), c"mode=700").unwrap();
        mount("devpts", "/dev/pts", "devpts", MountFlags::empty(), c"ptmxmode=666").unwrap();
        fs::create_dir(BIN).unwrap();
        move_mount(programs, "", CWD, BIN, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).unwrap();
        for (tree, place) in lent {
            fs::create_dir(place).unwrap();
            move_mount(tree, "", CWD, *place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).unwrap();
        }
        add_accounts();
        // As under systemd. The peer groups are new, so nothing reaches the real machine.
        mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).unwrap();
        machine
    }

    /// A cgroup namespace is rooted where its maker is, and a lone thread cannot move there.
    fn enter_cgroup_namespace(&self) {
        let mut maker = Command::new("unshare");
        maker.args(["--cgroup", "sh", "-c", "echo; read _"]);
        let procs = File::create(self.cgroup.join("cgroup.procs")).unwrap();
        sys::log_in(&mut maker, procs.into(), 0, false);
        let mut maker = maker.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        maker.stdout.take().unwrap().read_exact(&mut [0]).expect("run unshare");
        let namespace = File::open(format!("/proc/{}/ns/cgroup", maker.id())).unwrap();
        move_into_link_name_space(namespace.as_fd(), None).unwrap();
        maker.wait().unwrap();
    }

    pub fn login(&self) -> OwnedFd {
        self.login.try_clone().unwrap().into()
    }

    pub fn cgroupfs(&self) -> &Path {
        &self.cgroupfs
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        subtree(&self.cgroupfs)
    }

    pub fn processes(&self) -> Vec<Process> {
        let mut found = Vec::new();
        for cgroup in self.cgroups() {
            let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
            found.extend(pids.lines().filter_map(|pid| Process::read(pid, &cgroup)));
        }
        found
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // A thread that shares its root folder with another cannot change mount namespace.
        sys::unshare(UnshareFlags::FS).unwrap();
        for namespace in &self.way_back {
            move_into_link_name_space(namespace.as_fd(), None).unwrap();
        }
        rustix::process::chdir(&self.cwd).unwrap();
        wait_until("the test's cgroups to go", || {
            fs::write(self.cgroup.join("cgroup.kill"), "1").unwrap();
            subtree(&self.cgroup).iter().all(|cgroup| fs::remove_dir(cgroup).is_ok())
        });
    }
}

impl Process {
    fn read(pid: &str, cgroup: &Path) -> Option<Self> {
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some(Self {
            pid: pid.parse().ok()?,
            parent: parent.trim().parse().ok()?,
            program: program.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").into(),
            cgroup: cgroup.into(),
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid).unwrap(), signal).unwrap();
    }
}

fn programs() -> PathBuf {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/debug");
    let folder = std::env::var_os("VAULTSUDO_BIN").map_or_else(built, PathBuf::from);
    for program in PROGRAMS.map(|name| folder.join(name)) {
        assert!(program.is_file(), "{program:?} is missing: build it, or set VAULTSUDO_BIN");
    }
    folder
}

fn cgroupfs() -> PathBuf {
    let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    let line = mounts.lines().find(|line| line.contains(" - cgroup2 "));
    line.expect("these tests need cgroup2 mounted").split(' ').nth(4).unwrap().into()
}

/// A cgroup and all beneath it, children first.
fn subtree(cgroup: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| subtree(&child.path())).chain([cgroup.into()]).collect()
}

fn add_accounts() {
    let mut passwd = String::new();
    let mut group = String::new();
    for user @ crate::User { name, uid, home } in [ROOT, SAM, ALEX] {
        passwd += &format!("{name}:x:{uid}:{uid}::{home}:/bin/bash\n");
        group += &format!("{name}:x:{uid}:\n");
        fs::create_dir_all(user.workspace()).unwrap();
        chown(home, Some(uid), Some(uid)).unwrap();
        chown(user.workspace(), Some(uid), Some(uid)).unwrap();
    }
    passwd += "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n";
    group += &format!("staff:x:{STAFF}:sam,alex\ntty:x:5:\nnogroup:x:65534:\n");
    let shadow = "root:scratch-hash:1::::::\n".to_owned();
    for (name, text, mode) in
        [("passwd", passwd, 0o644), ("group", group, 0o644), ("shadow", shadow, 0o600)]
    {
        let copy = format!("/srv/.{name}");
        fs::write(&copy, text).unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(mode)).unwrap();
        mount_bind(&copy, format!("/etc/{name}")).unwrap();
    }
}
