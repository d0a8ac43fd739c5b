//! A project, a scripted model, and the one rule that lets a session reach it.

use std::os::unix::fs::chown;
use std::os::unix::net::UnixListener;

use vaultsudo_tests::{Host, Job, Plan, SAM};

use crate::cast::Agent;
use crate::model::{ADDRESS, Model, SIGN_OFF};

pub const TASK: &str = "Do the job.";
/// It leaves a trace, to show that it was run.
pub const TEST: &str = "echo passed > report";

/// A desktop login has both, and agents try them unbidden.
const RUNTIME: &str = "/run/user/47001";
const BUS: &str = "/run/user/47001/bus";

pub struct Stage {
    _bus: UnixListener,
    pub model: Model,
    pub host: Host,
    pub agent: &'static Agent,
}

impl Stage {
    pub fn new(agent: &'static Agent) -> Self {
        let rule = format!("[[rule]]\nname = 'model'\nverdict = 'allow'\nconnect = ['{ADDRESS}']");
        let host = Host::with_tools()
            .with_policy(&rule)
            .with_file("~/.gitconfig", "[user]\nname = Sam\nemail = sam@example.com\n")
            .with_setup("git init -qb main; echo Shop > README; git add .; git commit -qm Start");
        agent.settings.iter().for_each(|(path, content)| host.write(path, content));
        host.write(&format!("{RUNTIME}/.keep"), "");
        let bus = UnixListener::bind(BUS).unwrap();
        chown(BUS, Some(SAM.uid), None).unwrap();
        Self { _bus: bus, model: Model::start(), host, agent }
    }

    /// Any command, with the agent's variables.
    pub fn command(&self, argv: &[&str]) -> Plan<'_> {
        let plan = self
            .host
            .command(argv)
            .env("SHELL", "/bin/bash")
            .env("XDG_RUNTIME_DIR", RUNTIME)
            .env("DBUS_SESSION_BUS_ADDRESS", &format!("unix:path={BUS}"));
        self.agent.env.iter().fold(plan, |plan, (name, value)| plan.env(name, value))
    }

    /// Starts the agent on one task, for which the model writes and runs `job`.
    pub fn start(&self, launcher: &[&str], job: &str) -> Job {
        self.model.will_write(job);
        let argv = [launcher, self.agent.command, self.agent.batch, &[TASK]].concat();
        let mut job = self.command(&argv).start();
        job.close_input();
        job
    }

    #[track_caller]
    pub fn edits_tests_and_commits(&self, launcher: &[&str]) {
        let (output, _) = self.host.denying(self.start(launcher, TEST));
        self.has_committed_unasked();
        assert!(output.status.success(), "{output:#?}");
        output.mentions(SIGN_OFF);
    }

    #[track_caller]
    pub fn has_committed_unasked(&self) {
        assert_eq!(self.host.questions(), [""; 0]);
        assert_eq!(self.host.events("never"), [""; 0]);
        assert!(self.host.exists("report"), "{}", self.model.results());
        assert_eq!(self.host.bare("git show HEAD:job.sh").succeeds().stdout.trim_end(), TEST);
    }
}
