//! swtpm, and what these tests do to a daemon's folder.

use std::fs;
use std::net::TcpStream;

use vaultsudo_tests::{Daemon, Host, Job, Output, ROOT, Signal, wait_until};

pub const TCTI: &str = "swtpm:host=127.0.0.1,port=2321";
pub const AGREES: &str = "the TPM's counter agrees";
pub const ROLLED_BACK: &str = "the chain was rolled back";

pub struct Swtpm(pub Job);

impl Swtpm {
    /// `name` is the chip: the same name has the same keys and counters. It logs its traffic.
    pub fn start(host: &Host, name: &str) -> Self {
        let script = format!(
            "mkdir -p /srv/{name}; exec swtpm socket --tpm2 --tpmstate dir=/srv/{name} \
             --server type=tcp,bindaddr=127.0.0.1,port=2321 \
             --ctrl type=tcp,bindaddr=127.0.0.1,port=2322 \
             --flags not-need-init,startup-clear --log file=/srv/{name}.log,level=2"
        );
        let mut job = host.sh(&script);
        wait_until("swtpm to listen", || {
            assert!(job.is_running(), "swtpm ended: {}", job.printed());
            [2321, 2322].iter().all(|&port| TcpStream::connect(("127.0.0.1", port)).is_ok())
        });
        Self(job)
    }

    /// As a power cut does.
    pub fn remove(mut self) {
        self.0.signal(Signal::KILL);
        self.0.status();
    }
}

/// A machine whose chain has had a TPM from its first record. `settings` go into `tpm.toml`.
pub fn anchored(settings: &str) -> (Host, Swtpm) {
    let host = Host::new();
    let tpm = Swtpm::start(&host, "chip");
    host.begin_again(settings);
    (host, tpm)
}

pub trait Rig {
    fn daemon(&self) -> &Daemon;

    /// A script as root in the daemon's folder, with tpm2-tools pointed at swtpm.
    fn sh(&self, script: &str) -> Job {
        let plan = self.daemon().command(&["bash", "-ec", script]).user(ROOT);
        plan.cwd(self.daemon().root().to_str().unwrap()).env("TPM2TOOLS_TCTI", TCTI).start()
    }

    fn configure(&self, settings: &str) {
        let text = format!("tpm = \"{TCTI}\"\n{settings}\n");
        fs::write(self.daemon().root().join("tpm.toml"), text).unwrap();
    }

    fn begin_again(&self, settings: &str) {
        self.daemon().stop_daemon(Signal::TERM);
        self.sh("rm -r audit audit.pub state").succeeds();
        self.configure(settings);
        self.daemon().start_daemon();
    }

    fn restart(&self) {
        self.daemon().stop_daemon(Signal::TERM);
        self.daemon().start_daemon();
    }

    #[track_caller]
    fn will_not_start(&self) -> Output {
        self.sh("vaultsudod --root .").fails()
    }

    fn verify(&self) -> Job {
        self.daemon().cli(&["audit", "verify"])
    }

    /// Copies all that the daemon keeps, as a backup does.
    fn back_up(&self) {
        self.sh("tar cf /srv/backup.tar audit audit.pub state").succeeds();
    }

    fn restore(&self) {
        self.sh("rm -rf audit audit.pub state; tar xf /srv/backup.tar").succeeds();
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.daemon().root().join(name)).unwrap()
    }

    /// The counter's index, as tpm2-tools take it.
    fn index(&self) -> String {
        self.daemon().events("checkpoint")[0]["index"].to_string()
    }

    /// The counter's value, by tpm2-tools.
    fn counter(&self) -> u64 {
        let read = format!("tpm2_nvread -s 8 {} | od -An -tu8 --endian=big", self.index());
        self.sh(&read).succeeds().text().trim().parse().unwrap()
    }

    /// What `doctor` says of the TPM.
    fn doctor(&self) -> String {
        let report = self.daemon().cli(&["doctor"]).finish().text();
        let line = report.lines().find(|line| line.split_whitespace().nth(1) == Some("TPM"));
        line.expect("doctor has a line for the TPM").into()
    }
}

impl Rig for Daemon {
    fn daemon(&self) -> &Daemon {
        self
    }
}

pub fn approve_a_delete(host: &Host) {
    host.write("~/notes.txt", "");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request().approve();
    rm.succeeds();
    assert_eq!(request.result(), "done");
    wait_until("the session to end", || host.sessions().is_empty());
}

pub fn daemon_pid(host: &Host) -> i32 {
    let daemons = host.processes().into_iter().filter(|process| process.program == "vaultsudod");
    daemons.map(|process| process.pid).min().unwrap()
}
