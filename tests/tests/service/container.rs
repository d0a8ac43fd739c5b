//! A booted system with systemd, logind, journald, D-Bus and polkit, and no network.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use vaultsudo_tests::{wait_for, wait_until};

use crate::image::{self, output};

/// Joins the cgroup, then hides the host's cgroups and /run, so that systemd-nspawn needs no
/// systemd outside and works the same on a host with a hybrid cgroup layout. The last line
/// gives what VaultSudo needs beyond a default container.
const BOOT: &str = r#"echo $$ > "$1/cgroup.procs"
exec unshare --mount --cgroup --pid --fork --mount-proc sh -ec '
    umount --recursive --lazy /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs tmpfs /run
    exec systemd-nspawn --boot --directory "$0" --machine test --register=no --keep-unit \
        --private-network --console=read-only --link-journal=no \
        --capability=CAP_BPF,CAP_PERFMON --system-call-filter="bpf pidfd_getfd fanotify_init fanotify_mark"' "$2""#;

pub struct Container {
    folder: PathBuf,
    cgroup: PathBuf,
    nspawn: Child,
}

impl Container {
    /// With VaultSudo installed as `cargo xtask install` does.
    pub fn boot() -> Self {
        Self::with(|tree| drop(output(image::xtask("install").arg("--destdir").arg(tree))))
    }

    /// Without VaultSudo.
    pub fn fresh() -> Self {
        Self::with(|_| ())
    }

    /// Has the users sam and alex, who are not administrators. Each password is `NAME-password`.
    fn with(prepare: impl FnOnce(&Path)) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        assert!(rustix::process::geteuid().is_root(), "this needs root: run `cargo xtask test`");
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("vaultsudo-service-{}-{number}", std::process::id());
        let folder = image::scratch().join(&name);
        let tree = folder.join("tree");
        fs::create_dir_all(&tree).unwrap();
        // The tree has setuid programs and known passwords.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
        image::unpack(&tree);
        prepare(&tree);

        let mounts = output(Command::new("findmnt").args(["-nt", "cgroup2", "-o", "TARGET"]));
        let cgroup = Path::new(mounts.lines().next().expect("cgroup2 is mounted")).join(name);
        fs::create_dir(&cgroup).unwrap();
        let console = File::create(folder.join("console")).unwrap();
        let mut nspawn = Command::new("sh");
        nspawn.args(["-ec", BOOT, "boot"]).arg(&cgroup).arg(tree);
        nspawn.stdin(Stdio::null()).stdout(console.try_clone().unwrap()).stderr(console);
        let mut container = Self { nspawn: nspawn.spawn().unwrap(), folder, cgroup };

        wait_until("the container to boot", || {
            assert!(container.nspawn.try_wait().unwrap().is_none(), "systemd-nspawn ended");
            container.holds("systemctl is-active multi-user.target")
        });
        container.sh("systemd-sysusers
             for user in sam alex; do useradd -m -s /bin/bash $user; done
             for user in sam alex root; do echo $user:$user-password; done | chpasswd
             install -d -o sam -g sam ~sam/shop; mkdir ~root/shop");
        container
    }

    /// With `systemctl start vaultsudo` done.
    pub fn serving() -> Self {
        let container = Self::boot();
        container.sh("systemctl start vaultsudo");
        container
    }

    /// A program to run in the container, as root. None until it has an init.
    fn try_enter(&self) -> Option<Command> {
        let init = fs::read_to_string(self.cgroup.join("payload/init.scope/cgroup.procs")).ok()?;
        let mut enter = Command::new("nsenter");
        enter.args(["--all", "--target", init.lines().next()?]).env_clear();
        enter.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        enter.env("LANG", "C.UTF-8");
        Some(enter)
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        output(self.try_enter().expect("the container is running").args(words))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(&["bash", "-ec", script])
    }

    pub fn holds(&self, script: &str) -> bool {
        let ran = self.try_enter().map(|mut enter| enter.args(["bash", "-ec", script]).output());
        ran.is_some_and(|output| output.unwrap().status.success())
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.folder.join("tree").join(inside.trim_start_matches('/'))
    }

    /// The address of its system bus, for a client outside.
    pub fn bus(&self) -> String {
        let init = fs::read_to_string(self.cgroup.join("payload/init.scope/cgroup.procs")).unwrap();
        format!("unix:path=/proc/{}/root/run/dbus/system_bus_socket", init.lines().next().unwrap())
    }

    /// Makes a file in a user's home folder.
    pub fn give(&self, user: &str, name: &str) -> PathBuf {
        let make = format!("install -o {user} -g {user} -m 644 /dev/null ~{user}/{name}");
        self.path(self.sh(&format!("{make}; echo ~{user}/{name}")).trim_end())
    }

    pub fn pending(&self) -> Vec<Value> {
        serde_json::from_str(&self.sh("vaultsudo pending --json")).unwrap()
    }

    /// Waits for an open request that mentions `part`.
    #[track_caller]
    pub fn request(&self, part: &str) -> Request {
        let found = wait_for(&format!("a request about {part}"), || {
            self.pending().into_iter().find(|one| one["summary"].as_str().unwrap().contains(part))
        });
        let field = |name: &str| found[name].as_str().unwrap().to_owned();
        Request { id: field("id"), hash: field("hash") }
    }

    /// `doctor` first takes the daemon through polkit and back, so an answer that needed no person
    /// has come by then.
    #[track_caller]
    pub fn assert_open(&self, request: &Request) {
        self.sh("vaultsudo doctor");
        assert!(self.pending().iter().any(|open| open["id"] == request.id), "it was answered");
    }

    /// The chain's events of this type.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log: Vec<Value> = serde_json::from_str(&self.sh("vaultsudo audit log --json")).unwrap();
        let events = log.into_iter().map(|mut record| record["event"].take());
        events.filter(|event| event["type"] == kind).collect()
    }

    /// Waits for the request's decision, and tells it as "approved by 1000 via prompt with polkit".
    #[track_caller]
    pub fn decision(&self, request: &Request) -> String {
        let event = wait_for("a decision", || {
            self.events("decided").into_iter().find(|event| event["request"] == request.id)
        });
        let Value::Object(decision) = &event["decision"] else { panic!("{event}") };
        let by = decision.get("by").map_or(String::new(), |by| {
            format!(" by {} via {} with {}", by["uid"], by["via"], by["proof"])
        });
        format!("{}{by}", decision["outcome"]).replace('"', "")
    }
}

pub struct Request {
    pub id: String,
    pub hash: String,
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = ["journalctl", "--no-pager", "--lines=60", "--output=short-monotonic"];
            let story = match self.try_enter().map(|mut enter| enter.args(journal).output()) {
                Some(Ok(journal)) => journal.stdout,
                _ => fs::read(self.folder.join("console")).unwrap_or_default(),
            };
            eprintln!("--- the container's log\n{}", String::from_utf8_lossy(&story));
        }
        fs::write(self.cgroup.join("cgroup.kill"), "1").unwrap();
        self.nspawn.wait().unwrap();
        wait_until("the container's cgroups to go", || {
            let mut remove = Command::new("find");
            remove.arg(&self.cgroup).args(["-type", "d", "-delete"]);
            remove.output().unwrap().status.success()
        });
        fs::remove_dir_all(&self.folder).unwrap();
    }
}
