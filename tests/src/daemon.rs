//! A private daemon, driven only through the programs that people use.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use rustix::mount::{MountFlags, mount};
use serde_json::Value;

use crate::job::Console;
use crate::{Job, Output, Plan, ROOT, Shell, Signal, assert_mentions, wait_for, wait_until};

pub struct Daemon {
    console: Rc<Console>,
    root: String,
    process: RefCell<Option<Job>>,
    seen: RefCell<HashSet<String>>,
}

/// An open request, as `vaultsudo pending --json` lists it.
pub struct Request<'a> {
    pub(crate) daemon: &'a Daemon,
    pub id: String,
    pub summary: String,
    pub json: Value,
}

impl Daemon {
    /// Its root is a small file system of its own, which a test can fill.
    pub(crate) fn new(console: Rc<Console>, name: &str, policy: Option<&str>) -> Self {
        let root = format!("/srv/{name}");
        fs::create_dir(&root).unwrap();
        mount("tmpfs", &root, "tmpfs", MountFlags::empty(), c"mode=755,size=32m").unwrap();
        let daemon = Self { console, root, process: RefCell::default(), seen: RefCell::default() };
        if let Some(text) = policy {
            daemon.write_policy("harness.toml", text);
        }
        daemon.start_daemon();
        daemon
    }

    /// The folder given to `vaultsudod --root`.
    pub fn root(&self) -> PathBuf {
        self.root.clone().into()
    }

    #[track_caller]
    pub fn start_daemon(&self) {
        self.start_daemon_under(&[]);
    }

    /// `wrapper` is a command that becomes the rest of its command line, as `prlimit` does.
    #[track_caller]
    pub fn start_daemon_under(&self, wrapper: &[&str]) {
        let argv = [wrapper, &["vaultsudod", "--root", &self.root]].concat();
        let mut daemon = self.command(&argv).user(ROOT).start();
        wait_until("the daemon to answer", || {
            assert!(daemon.is_running(), "the daemon ended: {}", daemon.printed());
            self.query(&["vaultsudo", "sessions"]).finish().status.success()
        });
        self.process.replace(Some(daemon));
    }

    #[track_caller]
    pub fn stop_daemon(&self, signal: Signal) {
        let mut daemon = self.process.take().expect("the daemon is running");
        daemon.signal(signal);
        daemon.status();
    }

    /// Replaces a file in `policy.d` in one step, as an editor does.
    pub fn write_policy(&self, name: &str, text: &str) {
        let (draft, folder) = (self.root().join("draft"), self.root().join("policy.d"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, folder.join(name)).unwrap();
    }

    /// Any command, for Sam in `~/project`, with a clean environment that names this daemon.
    pub fn command(&self, argv: &[&str]) -> Plan<'_> {
        self.console.plan(argv).env("VAULTSUDO_ROOT", &self.root)
    }

    /// A bash script in a session, with these options for `vaultsudo-run`.
    pub fn session(&self, options: &[&str], script: &str) -> Plan<'_> {
        self.command(&[&["vaultsudo-run"], options, &["--", "bash", "-c", script]].concat())
    }

    /// Starts a bash script in a session of Sam's.
    pub fn run(&self, script: &str) -> Job {
        self.session(&[], script).start()
    }

    /// Starts the same without VaultSudo.
    pub fn bare(&self, script: &str) -> Job {
        self.command(&["bash", "-c", script]).start()
    }

    /// Starts a session of Sam's that lasts, and waits until it is up.
    #[track_caller]
    pub fn shell(&self) -> Shell {
        Shell::new(self.command(&["vaultsudo-run", "bash"]).start())
    }

    /// Approves every request until the job ends. Also returns their summaries.
    #[track_caller]
    pub fn approving(&self, job: Job) -> (Output, Vec<String>) {
        self.answering(job, "approve")
    }

    /// Denies every request until the job ends. Also returns their summaries.
    #[track_caller]
    pub fn denying(&self, job: Job) -> (Output, Vec<String>) {
        self.answering(job, "deny")
    }

    #[track_caller]
    fn answering(&self, mut job: Job, answer: &str) -> (Output, Vec<String>) {
        let mut summaries = Vec::new();
        wait_until("the command to end", || {
            if let Some(request) = self.new_request() {
                self.cli(&[answer, &request.id]).succeeds();
                summaries.push(request.summary);
            }
            !job.is_running()
        });
        let output = job.finish();
        assert_ne!(output.status.code(), Some(125), "the session did not start");
        (output, summaries)
    }

    /// Runs a script in a session to its end, and asserts that it asked nothing.
    #[track_caller]
    pub fn unasked(&self, script: &str) -> Output {
        let before = self.questions().len();
        let output = self.session(&["--timeout", "1s"], script).start().finish();
        assert_eq!(self.questions()[before..], [""; 0], "expected no question");
        assert_ne!(output.status.code(), Some(125), "the session did not start");
        output
    }

    /// As [`Self::unasked`], and every command in the script must succeed.
    #[track_caller]
    pub fn works(&self, script: &str) -> Output {
        let output = self.unasked(&format!("set -e -o pipefail\n{script}"));
        assert!(output.status.success(), "the script failed: {output:#?}");
        output
    }

    /// Starts `vaultsudo` as root, outside any session.
    pub fn cli(&self, arguments: &[&str]) -> Job {
        self.command(&[&["vaultsudo"], arguments].concat()).user(ROOT).start()
    }

    fn query(&self, argv: &[&str]) -> Job {
        self.command(argv).user(ROOT).unlogged().start()
    }

    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        self.query(&["vaultsudo", "sessions", "--json"]).succeeds().list()
    }

    #[track_caller]
    pub fn pending(&self) -> Vec<Request<'_>> {
        let listed = self.query(&["vaultsudo", "pending", "--json"]).succeeds().list();
        let request = |json: Value| {
            let [id, summary] = ["id", "summary"].map(|key| json[key].as_str().unwrap().into());
            Request { daemon: self, id, summary, json }
        };
        listed.into_iter().map(request).collect()
    }

    /// An open request that has not been handed to the test before.
    #[track_caller]
    pub fn new_request(&self) -> Option<Request<'_>> {
        self.pending().into_iter().find(|request| self.seen.borrow_mut().insert(request.id.clone()))
    }

    /// Waits for [`Self::new_request`].
    #[track_caller]
    pub fn next_request(&self) -> Request<'_> {
        wait_for("a request", || self.new_request())
    }

    /// The chain's events of one type, such as `decided`, oldest first.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let records = self.query(&["vaultsudo", "audit", "log", "--json"]).succeeds().list();
        let events = records.into_iter().map(|mut record| record["event"].take());
        events.filter(|event| event["type"] == kind).collect()
    }

    /// The summary of every question so far.
    #[track_caller]
    pub fn questions(&self) -> Vec<String> {
        self.events("asked").iter().map(|event| event["summary"].as_str().unwrap().into()).collect()
    }
}

impl Request<'_> {
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        assert_mentions(&self.summary, text);
        self
    }

    #[track_caller]
    pub fn approve(self) -> Self {
        self.daemon.cli(&["approve", &self.id]).succeeds();
        self
    }

    #[track_caller]
    pub fn deny(self) -> Self {
        self.daemon.cli(&["deny", &self.id]).succeeds();
        self
    }

    pub fn is_open(&self) -> bool {
        self.daemon.pending().iter().any(|request| request.id == self.id)
    }

    /// Waits for the recorded decision: `approved`, `denied`, `expired` or `cancelled`.
    #[track_caller]
    pub fn decision(&self) -> String {
        self.recorded("decided")["decision"]["outcome"].as_str().unwrap().into()
    }

    /// Waits for the record of what became of an approval: `done`, `failed`, `changed` or `unused`.
    #[track_caller]
    pub fn result(&self) -> String {
        self.recorded("finished")["outcome"]["result"].as_str().unwrap().into()
    }

    #[track_caller]
    fn recorded(&self, kind: &str) -> Value {
        wait_for(&format!("the `{kind}` record of {}", self.id), || {
            self.daemon.events(kind).into_iter().find(|event| event["request"] == *self.id)
        })
    }
}
