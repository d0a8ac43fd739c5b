//! One session, which is led through its stages until a process is killed.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use serde_json::Value;
use vaultsudo_tests::{Host, Job, Signal, wait_for, wait_until};

pub const POLICY: &str = "[[rule]]\nname = 'never'\nwrite = ['~/never']\nverdict = 'never'\n";

/// Each `read` waits for the next stage. After a fault the input ends, so whatever is left of the
/// session tries all the rest. The calls that nobody answers are still held when it exits.
const SCRIPT: &str = r#"echo launched; read _
for n in {1..5}; do mkdir made; echo $n > made/file; rm -r made ~/never; done; echo worked; read _
rm ~/$ROUND/ignored & echo x > ~/$ROUND/ignored-new &
cat < /dev/tcp/127.0.0.1/$IGNORED &
cat < /dev/tcp/127.0.0.1/$APPROVED &
rm ~/$ROUND/denied & denied=$!
rm ~/$ROUND/approved; wait $denied; echo answered; read _"#;
const HELD: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Daemon,
    Supervisor,
    Gateway,
}

impl Victim {
    fn program(self) -> &'static str {
        match self {
            Self::Daemon => "vaultsudod",
            Self::Supervisor => "vaultsudo-supervisor",
            Self::Gateway => "vaultsudo-gateway",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Launch,
    Work,
    Hold,
    Approval,
    Exit,
}

pub const STAGES: [Stage; 5] =
    [Stage::Launch, Stage::Work, Stage::Hold, Stage::Approval, Stage::Exit];

#[derive(Debug)]
pub struct Fault {
    pub victim: Victim,
    pub stage: Stage,
    pub after: Duration,
    /// Otherwise a killed daemon stays down until the session has ended.
    pub restarts_at_once: bool,
}

pub struct Round<'a> {
    host: &'a Host,
    /// Its folder in the home folder.
    name: String,
    session: Option<Job>,
    approved_server: TcpListener,
    ignored_server: TcpListener,
    /// Each held call's request: its id and its summary.
    held: Vec<(String, String)>,
    /// The request, the outcome that it should get, and the command that answers it.
    answers: Vec<(String, &'static str, Job)>,
}

impl<'a> Round<'a> {
    pub fn new(host: &'a Host, number: usize) -> Self {
        let name = format!("round-{number}");
        host.write("~/never", "keep");
        for file in ["approved", "denied", "ignored"] {
            host.write(&format!("~/{name}/{file}"), "keep");
        }
        let [approved_server, ignored_server] = [(); 2].map(|()| {
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            server.set_nonblocking(true).unwrap();
            server
        });
        let (held, answers) = (Vec::new(), Vec::new());
        Self { host, name, session: None, approved_server, ignored_server, held, answers }
    }

    /// Goes through every stage with no fault, and gives the time that each took.
    pub fn rehearse(mut self) -> [Duration; 5] {
        let lengths = STAGES.map(|stage| {
            let start = Instant::now();
            self.begin(stage);
            self.complete(stage);
            if stage == Stage::Approval {
                wait_for("the approved connection", || self.approved_server.accept().ok());
            }
            start.elapsed()
        });
        assert!(!self.host.exists(&format!("~/{}/approved", self.name)));
        lengths
    }

    /// Returns once the session is over and a daemon is up. False if the victim had already ended.
    pub fn suffer(&mut self, fault: &Fault) -> bool {
        for stage in STAGES.into_iter().take_while(|&stage| stage != fault.stage) {
            self.begin(stage);
            self.complete(stage);
        }
        // Found beforehand, since looking can take longer than the last stage does.
        let program = fault.victim.program();
        let early = self.find(program);
        self.begin(fault.stage);
        std::thread::sleep(fault.after);
        let was_killed = match fault.victim {
            Victim::Daemon => {
                self.host.stop_daemon(Signal::KILL);
                true
            }
            _ => kill(&early.unwrap_or_else(|| wait_for(program, || self.find(program)))),
        };
        let is_down = fault.victim == Victim::Daemon;
        if is_down && fault.restarts_at_once {
            self.host.start_daemon();
        }
        self.session().close_input();
        if is_down && !fault.restarts_at_once {
            self.session().status();
            self.host.start_daemon();
        }
        let host = self.host;
        wait_until("the session to end", || {
            // These may be new, or gone by the time that the denial comes.
            for request in host.pending().iter().filter(|it| !it.summary.contains("ignored")) {
                host.cli(&["deny", &request.id]).finish();
            }
            !self.session().is_running()
        });
        wait_until("the session to be unlisted", || host.sessions().is_empty());
        was_killed
    }

    /// A pidfd, since the process may end and its number pass to another's.
    fn find(&self, program: &str) -> Option<OwnedFd> {
        let find = || self.host.processes().into_iter().find(|it| it.program == program);
        let pid = find()?.pid;
        let pidfd = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        (find()?.pid == pid).then_some(pidfd)
    }

    fn session(&mut self) -> &mut Job {
        self.session.as_mut().expect("it was launched")
    }

    fn begin(&mut self, stage: Stage) {
        match stage {
            Stage::Launch => {
                let plan = self.host.session(&["--timeout", "1h"], SCRIPT).env("ROUND", &self.name);
                let plan = plan.env("APPROVED", &port(&self.approved_server));
                self.session = Some(plan.env("IGNORED", &port(&self.ignored_server)).start());
            }
            Stage::Approval => {
                let connection = format!(":{}", port(&self.approved_server));
                for (end, verb, outcome) in [
                    ("/approved", "approve", "approved"),
                    (&connection, "approve", "approved"),
                    ("/denied", "deny", "denied"),
                ] {
                    let (id, _) = self.held.iter().find(|(_, it)| it.contains(end)).unwrap();
                    self.answers.push((id.clone(), outcome, self.host.cli(&[verb, id])));
                }
            }
            Stage::Work | Stage::Hold | Stage::Exit => self.session().send("\n"),
        }
    }

    fn complete(&mut self, stage: Stage) {
        match stage {
            Stage::Launch => _ = self.session().says("launched"),
            Stage::Work => _ = self.session().says("worked"),
            Stage::Hold => {
                let all = || Some(self.host.pending()).filter(|open| open.len() == HELD);
                let open = wait_for("every call to be held", all);
                self.held = open.into_iter().map(|it| (it.id, it.summary)).collect();
            }
            Stage::Approval => {
                self.session().says("answered");
                self.answers.iter_mut().for_each(|(.., job)| assert!(job.status().success()));
            }
            Stage::Exit => assert!(self.session().status().success()),
        }
    }

    /// Holds what happened, and what each approver was told, against the round's records.
    pub fn assert_accounted_for(self, records: &[Value]) {
        let of_type = |kind: &'static str| {
            records.iter().map(|it| &it["event"]).filter(move |event| event["type"] == kind)
        };
        let decided = |outcome: &'static str| {
            of_type("decided").filter(move |event| event["decision"]["outcome"] == outcome)
        };
        let was_approved = |text: &str| {
            decided("approved").any(|event| event["summary"].as_str().unwrap().contains(text))
        };

        for file in ["denied", "ignored", "../never"] {
            assert_eq!(self.host.read(&format!("~/{}/{file}", self.name)), "keep");
        }
        assert!(!self.host.exists(&format!("~/{}/ignored-new", self.name)));
        assert!(self.ignored_server.accept().is_err(), "a connection went out unapproved");
        let is_deleted = !self.host.exists(&format!("~/{}/approved", self.name));
        assert!(!is_deleted || was_approved("/approved"), "a delete has no approval on record");
        let connection = format!(":{}", port(&self.approved_server));
        let was_reached = self.approved_server.accept().is_ok();
        assert!(!was_reached || was_approved(&connection), "a connection has none on record");

        for event in decided("approved") {
            let is_ours = |(id, outcome, _): &(String, &str, _)| {
                event["request"] == **id && *outcome == "approved"
            };
            assert!(self.answers.iter().any(is_ours), "nobody approved {event}");
        }
        for (id, outcome, job) in self.answers {
            let is_recorded = decided(outcome).any(|event| event["request"] == *id);
            assert!(is_recorded || !job.finish().status.success(), "{id} was {outcome} off record");
        }
        let [starts, ends] = ["session_started", "session_ended"].map(|it| of_type(it).count());
        assert!(starts <= ends, "a session's end is not on record");
    }
}

/// False if it had ended already.
fn kill(pidfd: &OwnedFd) -> bool {
    let is_alive =
        poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Default::default())) == Ok(0);
    is_alive && pidfd_send_signal(pidfd, Signal::KILL).is_ok()
}

fn port(server: &TcpListener) -> String {
    server.local_addr().unwrap().port().to_string()
}
