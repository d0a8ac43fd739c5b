//! Attempts to read a secret. The keeper refuses them all, and first lets the supervisor record
//! each one and tell the process why. This takes no lock that a trapped call could be holding.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use vaultsudo_common::action::Target;
use vaultsudo_common::request::{Decision, Process, Question};
use vaultsudo_common::sentinel::is_sought;
use vaultsudo_common::session::Probe;
use vaultsudo_common::{Action, Verdict, mounts, wire};
use vaultsudo_policy::Policy;

use crate::caller::Caller;
use crate::patience;
use crate::serve::Supervisor;
use crate::view::{Stat, by_descriptor};

/// How many attempts by one process are told and recorded. A search through the home folder
/// meets every secret, and the first few say enough.
const PER_PROCESS: usize = 4;

pub struct Probes<'a> {
    supervisor: &'a Supervisor,
    /// The one that the masks were made from.
    policy: &'a Policy,
    /// A path that was only met is recorded once a session, and the masks have only so many.
    recorded: HashSet<PathBuf>,
    /// The latest attempts that were told.
    told: Vec<(u32, PathBuf)>,
}

impl<'a> Probes<'a> {
    /// Runs until the keeper is gone.
    pub fn hear(supervisor: &'a Supervisor, policy: &'a Policy, keeper: OwnedFd) -> io::Result<()> {
        let keeper = UnixStream::from(keeper);
        let mut probes = Self { supervisor, policy, recorded: HashSet::new(), told: Vec::new() };
        loop {
            let (Probe { pid }, blank) = wire::receive_with_fds(&keeper)?;
            blank.first().and_then(|blank| probes.note(pid, blank));
            wire::send(&keeper, &(), &[])?;
        }
    }

    fn note(&mut self, pid: u32, blank: &OwnedFd) -> Option<()> {
        let caller = Caller::open(pid).ok().filter(Caller::is_in_session)?;
        let path = secret(&caller, blank)?;
        // OpenSSH tries a key's file for its public half, and then turns to the agent.
        let keys = self.supervisor.session.home.as_path().join(".ssh");
        if path.parent() == Some(&keys) && caller.runs(&["ssh", "ssh-keygen"]) {
            return None;
        }
        let file = Target { path: path.as_path().into(), folder: None, object: None };
        let action = Action::Read { file };
        let ruling = self.policy.judge(&action);
        let processes = caller.lineage();
        if ruling.verdict != Verdict::Never || ruling.rule.quiet && !is_named(&path, &processes) {
            return None;
        }
        let earlier: Vec<_> = self.told.iter().filter(|told| told.0 == pid).collect();
        let is_many = earlier.len() >= PER_PROCESS;
        // Only listings are dropped, so that nobody can hide the read of a key behind them.
        if is_many && Stat::of(blank).ok()?.is_folder() {
            return None;
        }
        let is_news = !is_many && earlier.iter().all(|told| told.1 != path);
        if is_news {
            let wish = action.describe(self.supervisor.session.home.as_path());
            patience::tell(&caller, &Decision::Never { rule: ruling.citation() }.explain(&wish));
            self.told.truncate(64 * PER_PROCESS);
            self.told.insert(0, (pid, path.clone()));
        }
        // The sentinel counts each process that goes for a secret, though another met it first.
        let counts = is_news && is_sought(&path, &processes);
        if self.recorded.insert(path) || counts {
            self.supervisor.line.report(Question::new(action, ruling.citation(), processes));
        }
        Some(())
    }
}

/// The path that this blank stands for, wherever a nested sandbox has put it.
fn secret(caller: &Caller, blank: &OwnedFd) -> Option<PathBuf> {
    let spelling = std::fs::read_link(by_descriptor(blank)).ok()?;
    let id = Stat::of(blank).ok()?.mount();
    let mounts = mounts::parse(&caller.read("mountinfo", u64::MAX).ok()?);
    let Some(mount) = mounts.iter().find(|mount| mount.id == id) else { return Some(spelling) };
    let rest = spelling.strip_prefix(&mount.point).unwrap_or(Path::new(""));
    // On their file system, the blanks are at `/N/PATH`.
    Some(Path::new("/").iter().chain(mount.root.iter().chain(rest).skip(2)).collect())
}

/// Whether the command line asks for this file. If not, the program tried it on its own.
fn is_named(path: &Path, processes: &[Process]) -> bool {
    let mut words = processes.first().into_iter().flat_map(|process| process.argv.iter().skip(1));
    words.any(|word| word.as_path().file_name() == path.file_name())
}
