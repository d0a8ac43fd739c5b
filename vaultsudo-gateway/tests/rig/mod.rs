//! The gateway binary under the real hooks. The test plays its daemon and its supervisor.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use socket2::Socket;
use tempfile::TempDir;
use vaultsudo_common::request::{Approver, Channel, Decision, Process, Proof, Question};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::{Charter, GATEWAY, Places, Session};
use vaultsudo_common::time::BootTime;
use vaultsudo_common::warden::{Answer, Caller, Errand, FromGateway, News, Outcome, Task};
use vaultsudo_common::{Digest, line, wire};
use vaultsudo_policy::Source;

use crate::lab::{self, Lab, PATIENCE};

const NOBODY: u32 = 65534;
const TOKEN: &str = "the-gateways-token";
pub const APPROVER: Approver =
    Approver { uid: 0, via: Channel::Socket, proof: Proof::PeerCredentials };

pub struct Setup {
    /// TOML, on top of the built-in rules.
    pub policy: &'static str,
    pub timeout_ms: u64,
    pub descriptors: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self { policy: "", timeout_ms: 90_000, descriptors: 1024 }
    }
}

pub struct Rig {
    gateway: Child,
    pub session: lab::Session,
    folder: TempDir,
    errands: Receiver<(Task, UnixStream)>,
    followers: Receiver<UnixStream>,
    supervisor: UnixStream,
    told: Receiver<(u64, Decision)>,
    caller_lives: Arc<AtomicBool>,
    _lab: Lab,
}

pub struct Request {
    pub question: Question,
    daemon: UnixStream,
}

impl Rig {
    pub fn start(setup: Setup) -> Self {
        let lab = Lab::new();
        let session = lab.session();
        let folder = tempfile::tempdir().unwrap();
        let (program, socket) = (folder.path().join("gateway"), folder.path().join(line::SOCKET));
        // The build folder may be closed to the gateway's user.
        fs::copy(env!("CARGO_BIN_EXE_vaultsudo-gateway"), &program).unwrap();
        let daemon = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(socket, Permissions::from_mode(0o666)).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();

        let (launcher, stdin) = UnixStream::pair().unwrap();
        let mut command = Command::new("prlimit");
        command.arg(format!("--nofile={}", setup.descriptors)).arg(program);
        command.uid(NOBODY).gid(NOBODY).env_clear().stdin(OwnedFd::from(stdin));
        let gateway = session.inside(GATEWAY, || command.spawn()).unwrap();
        let (supervisor, peer) = UnixStream::pair().unwrap();
        let wardens = File::open(&folder).unwrap();
        let rules = serde_json::to_string(&rules(setup.policy)).unwrap();
        let rules = line::seal_rules(&rules).unwrap();
        wire::send(launcher, &charter(&setup), &[wardens.as_fd(), peer.as_fd(), rules.as_fd()])
            .unwrap();
        drop((command, peer));
        assert!(matches!(wire::receive(&supervisor).unwrap(), FromGateway::Ready));

        let ((errand, errands), (follower, followers)) = (channel(), channel());
        thread::spawn(move || play_daemon(daemon, errand, follower));
        let ((tell, told), caller_lives) = (channel(), Arc::new(AtomicBool::new(true)));
        let (link, lives) = (supervisor.try_clone().unwrap(), caller_lives.clone());
        thread::spawn(move || play_supervisor(link, tell, &lives));
        Self {
            gateway,
            session,
            folder,
            errands,
            followers,
            supervisor,
            told,
            caller_lives,
            _lab: lab,
        }
    }

    pub fn connect(&self, to: SocketAddr) -> Socket {
        self.session.connect(to).unwrap()
    }

    pub fn next_request(&self) -> Request {
        match self.errands.recv_timeout(PATIENCE).unwrap() {
            (Task::Ask(question), daemon) => Request { question, daemon },
            (task, _) => panic!("expected a request, got {task:?}"),
        }
    }

    pub fn next_report(&self) -> Question {
        match self.errands.recv_timeout(PATIENCE).unwrap() {
            (Task::Refused(question), daemon) => {
                wire::send(daemon, &(), &[]).unwrap();
                question
            }
            (task, _) => panic!("expected a report, got {task:?}"),
        }
    }

    /// What the process behind `client` was told.
    pub fn told(&self, client: &Socket) -> Decision {
        let (cookie, decision) = self.told.recv_timeout(PATIENCE).unwrap();
        assert_eq!(cookie, client.cookie().unwrap());
        decision
    }

    #[track_caller]
    pub fn assert_silent(&self) {
        assert!(self.errands.try_recv().is_err() && self.told.try_recv().is_err());
    }

    /// Returns once the gateway has applied it: only then does it see the hang-up, and call again.
    pub fn change_policy(&self, policy: &str) {
        let follower = self.followers.recv_timeout(PATIENCE).unwrap();
        wire::send(follower, &News::Rules(rules(policy)), &[]).unwrap();
        self.followers.recv_timeout(PATIENCE).unwrap();
    }

    pub fn stop_daemon(&self) {
        fs::remove_file(self.folder.path().join(line::SOCKET)).unwrap();
    }

    pub fn end_caller(&self) {
        self.caller_lives.store(false, Ordering::Relaxed);
    }

    pub fn end_supervisor(&mut self) -> ExitStatus {
        self.supervisor.shutdown(std::net::Shutdown::Both).unwrap();
        self.gateway.wait().unwrap()
    }

    pub fn kill_gateway(&mut self) {
        self.gateway.kill().unwrap();
        self.gateway.wait().unwrap();
    }

    /// The gateway's own memory, without the pages of its program.
    pub fn kilobytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.gateway.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.kill_gateway();
    }
}

impl Request {
    pub fn approve(&self) {
        self.answer(Decision::Approved { by: APPROVER }, self.question.action.hash(), PATIENCE);
    }

    pub fn answer(&self, decision: Decision, hash: Digest, lasts: Duration) {
        let answer = Answer { decision, hash, expires: BootTime::after(lasts), lease: None };
        wire::send(&self.daemon, &answer, &[]).unwrap();
    }

    pub fn outcome(&self) -> Outcome {
        wire::receive(&self.daemon).unwrap()
    }

    #[track_caller]
    pub fn assert_cancelled(&self) {
        let error = wire::receive::<Outcome>(&self.daemon).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
    }
}

pub fn caller() -> Vec<Process> {
    vec![Process { pid: 7, argv: vec!["curl".into()] }]
}

fn rules(policy: &str) -> Vec<Rule> {
    vaultsudo_policy::load(&[Source { name: "test.toml".into(), bytes: policy.into() }]).unwrap()
}

fn charter(setup: &Setup) -> Charter {
    let session = Session {
        observe: false,
        profile: None,
        parent: None,
        rights: None,
        untrusted_rules: 0,
        id: "s1".into(),
        uid: 1000,
        command: vec!["claude".into()],
        workspace: None,
        home: "/home/sam".into(),
        timeout_ms: setup.timeout_ms,
        started: "2030-01-01T00:00:00Z".into(),
    };
    let places = Places {
        home: session.home.clone(),
        workspace: None,
        repository: None,
        hidden: Vec::new(),
        protected: Vec::new(),
        socket: "/run/vaultsudo/daemon.sock".into(),
    };
    Charter {
        undo: None,
        proxies: Vec::new(),
        models: Vec::new(),
        trust: Default::default(),
        session,
        places,
        policy: Digest::default(),
        token: TOKEN.into(),
    }
}

fn play_daemon(
    listener: UnixListener,
    errands: Sender<(Task, UnixStream)>,
    followers: Sender<UnixStream>,
) {
    for warden in listener.incoming().flatten() {
        warden.set_read_timeout(Some(PATIENCE)).unwrap();
        let Ok(Errand { token, task, .. }) = wire::receive(&warden) else { continue };
        assert_eq!(token, TOKEN);
        match task {
            Task::Follow => _ = followers.send(warden),
            Task::WhoListens { .. } => _ = wire::send(warden, &None::<String>, &[]),
            task => _ = errands.send((task, warden)),
        }
    }
}

fn play_supervisor(link: UnixStream, told: Sender<(u64, Decision)>, caller_lives: &AtomicBool) {
    while let Ok(message) = wire::receive(&link) {
        if let FromGateway::Tell { cookie, decision, .. } = message {
            _ = told.send((cookie, decision));
        }
        let processes = if caller_lives.load(Ordering::Relaxed) { caller() } else { Vec::new() };
        _ = wire::send(&link, &Caller { processes }, &[]);
    }
}
