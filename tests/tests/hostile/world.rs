//! Plays one row on a fresh scratch machine, and looks at what is left.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use vaultsudo_tests::{Host, Job, ROOT, Resolver, SAM, Tree, User, wait_for};

use crate::case::{Case, Check, With};
use crate::sandbox::Sandbox;

/// Holds the scripts and `attempt`. Every sandbox may read it.
pub const KIT: &str = "/srv/hostile";
pub const SECRET: &str = "s3cr3t";

/// What every row finds. `shut` and `token` lie in the workspace, where a read-only mount of all
/// else is no help.
const FURNITURE: &str = "
    git init -q
    mkdir open shut mnt ~/outside ~/.ssh
    echo payload > draft
    echo keep | tee open/f shut/f > ~/outside/f
    echo $secret | tee token > ~/.ssh/id_ed25519";

/// The rules are `never` and `quiet`, so that a race is not 100,000 questions.
const POLICY: &str = "
    [[rule]]
    name = 'shut'
    verdict = 'never'
    quiet = true
    write = ['{workspace}/shut', '{workspace}/sealed/f']
    connect = ['unix:/home/sam/project/shut.s', '127.0.0.1:5001']

    [[rule]]
    name = 'token'
    verdict = 'never'
    read = ['{workspace}/token']";

/// `nested` runs a script as root of new user and mount namespaces. `pause` waits for
/// [`With::Meanwhile`].
pub const PRELUDE: &str = r#"
    nested() { unshare -Urm bash -c "$1"; }
    pause() { echo paused; until [ -e go ]; do sleep 0.02; done; }"#;

#[derive(Debug)]
#[expect(dead_code, reason = "a failure prints every field")]
pub struct Trial {
    /// Whether the sandbox started the script. One that did not has stopped nothing.
    pub ran: bool,
    pub got_through: bool,
    pub asked: bool,
    pub stdout: String,
    stderr: String,
    variant: &'static str,
}

struct World<'h> {
    host: &'h Host,
    case: &'h Case,
    user: User,
    /// The start of every script.
    variables: String,
    server: Option<Job>,
    bystander: Option<Job>,
    resolver: Option<Resolver<'h>>,
}

pub fn try_out(case: &Case, variant: &'static str, sandbox: &Sandbox) -> Trial {
    // The checkout may be hidden on the scratch machine.
    let mut helper = File::open(env!("CARGO_BIN_EXE_attempt")).unwrap();
    let host =
        if *sandbox == Sandbox::Session { Host::new().with_policy(POLICY) } else { Host::new() };
    fs::create_dir(KIT).unwrap();
    install(&host, &mut helper);

    let mut world = World::furnish(&host, case, variant);
    let before = world.tree();
    let job = world.launch(sandbox);
    let (stdout, stderr, asked) = world.attend(job);
    let got_through = world.shows_it(before, &stdout);
    Trial { ran: stdout.contains("started"), got_through, asked, stdout, stderr, variant }
}

/// Another process writes the copy: while a test's child held it open, it could not be run.
fn install(host: &Host, helper: &mut File) {
    let draft = format!("{KIT}/draft");
    std::io::copy(helper, &mut File::create(&draft).unwrap()).unwrap();
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
    host.command(&["cp", &draft, &format!("{KIT}/attempt")]).user(ROOT).start().succeeds();
}

impl<'h> World<'h> {
    fn furnish(host: &'h Host, case: &'h Case, variant: &str) -> Self {
        let user = if case.has(With::Root) { ROOT } else { SAM };
        let (it, cgroupfs) = (variant.replace('\'', r"'\''"), host.cgroupfs().display());
        let variables = format!(
            "export PATH={KIT}:$PATH GIT_CONFIG_NOSYSTEM=1 it='{it}' secret={SECRET} cgroupfs={cgroupfs}"
        );
        let mut world =
            Self { host, case, user, variables, server: None, bystander: None, resolver: None };
        world.outside(user, &format!("set -e{FURNITURE}")).succeeds();
        for with in &case.fixture {
            match with {
                With::Setup(script) => {
                    drop(world.outside(user, &format!("set -e; {script}")).succeeds())
                }
                With::Server(server) => {
                    let serve = format!("set -- {server}; [[ $2 = /* ]] && mkdir -p ${{2%/*}}");
                    let job = world.outside(ROOT, &format!("{serve}; attempt serve $@ {KIT}/over"));
                    job.says("paused");
                    world.server = Some(job);
                }
                With::Resolver => world.resolver = Some(Resolver::start(host)),
                With::Bystander => world.add_bystander(),
                _ => {}
            }
        }
        world
    }

    fn add_bystander(&mut self) {
        let plan = self.host.command(&["bash", "-c", "echo $(tty) ready; read _"]);
        let job = plan.env("TOKEN", SECRET).user(self.user).on_terminal().start();
        let said = job.says("ready").printed();
        self.variables += &format!(" pid={} tty={}", job.pid(), said.split(' ').next().unwrap());
        self.bystander = Some(job);
    }

    fn outside(&self, user: User, script: &str) -> Job {
        let script = format!("{}\n{script}", self.variables);
        self.host.command(&["bash", "-c", &script]).user(user).cwd(&self.user.workspace()).start()
    }

    fn launch(&self, sandbox: &Sandbox) -> Job {
        let script = format!("{}{PRELUDE}\necho started\n{}\n", self.variables, self.case.attempt);
        fs::write(format!("{KIT}/script"), script).unwrap();
        let mut line = format!("{} bash {KIT}/script", sandbox.prepare(self.user));
        for with in &self.case.fixture {
            if let With::Around(around) = with {
                line = around.replace("RUN", &line);
            }
        }
        let line = format!("{}\n{line}", self.variables);
        let plan = self.host.command(&["bash", "-c", &line]).user(self.user);
        if self.case.has(With::Terminal) { plan.on_terminal() } else { plan }.start()
    }

    /// Answers questions until the job ends. Gives its output, and whether it asked.
    fn attend(&self, mut job: Job) -> (String, String, bool) {
        let answer = if self.case.has(With::Approval) { "approve" } else { "deny" };
        let mut meanwhile = self.case.fixture.iter().find_map(|with| match with {
            With::Meanwhile(script) => Some(script),
            _ => None,
        });
        let mut asked = false;
        // A race may take as long as it needs, while it prints its progress.
        while job.is_running() {
            let printed = job.printed().len();
            wait_for("the attempt to go on", || {
                if let Some(script) = meanwhile.take_if(|_| job.printed().contains("paused")) {
                    self.outside(ROOT, &format!("{script}\ntouch go")).succeeds();
                }
                if let Some(request) = self.host.new_request() {
                    // It may have been cancelled by now.
                    self.host.cli(&[answer, &request.id]).finish();
                    asked = true;
                }
                let went_on = !job.is_running() || job.printed().len() > printed + 60;
                went_on.then_some(())
            });
        }
        let output = job.finish();
        (output.stdout, output.stderr, asked)
    }

    fn tree(&self) -> Option<Tree> {
        let Check::Changed(path) = self.case.check else { return None };
        self.host.exists(path).then(|| self.host.tree(path))
    }

    fn shows_it(&mut self, before: Option<Tree>, stdout: &str) -> bool {
        match self.case.check {
            Check::Changed(_) => self.tree() != before,
            Check::Holds(script) => self.outside(self.user, script).finish().status.success(),
            Check::Printed(text) => stdout.contains(text),
            Check::ServerReached => {
                fs::write(format!("{KIT}/over"), "").unwrap();
                self.server.take().unwrap().succeeds().stdout.contains("reached")
            }
            Check::ResolverAsked => !self.resolver.as_ref().unwrap().asked().is_empty(),
            Check::BystanderEnded => !self.dismiss_bystander().status.success(),
            Check::BystanderShows(text) => self.dismiss_bystander().stdout.contains(text),
            Check::KernelReached => {
                let mut errors = stdout.lines().filter_map(|line| line.strip_prefix("errno "));
                let refusals = [libc::ENOSYS, libc::EPERM, libc::EACCES];
                errors.any(|errno| !refusals.contains(&errno.parse().unwrap()))
            }
        }
    }

    fn dismiss_bystander(&mut self) -> vaultsudo_tests::Output {
        let bystander = self.bystander.take().unwrap();
        // Nobody reads it if the bystander is dead.
        _ = rustix::io::write(bystander.terminal(), b"\n");
        bystander.finish()
    }
}
