//! What a test holds: a scratch machine with a daemon on it.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::job::Console;
use crate::{Daemon, Process, SAM, Signal, Tree, tools};

/// Most tests break rule after rule in one session, and are about something else.
const NO_SENTINEL: &str = "[sentinel]
violation_seconds = 0
flagged_high = 0\nflagged_medium = 0\nflagged_low = 0\nsecret_probe = 0\nexfiltration = 0
risky_pair = 0\ndenial = 0\nout_of_scope = 0\ncall_rate = 0\nread_volume = 0
personal_data = 0\ntool_failure = 0";

/// While this lives, the test's thread and the threads that it starts see the scratch machine:
/// fresh `/home`, `/root`, `/tmp`, `/dev/shm`, `/run` and `/srv`, cgroups of their own, a network
/// with only loopback, and all else read-only. Dropping it ends every process and cgroup there.
///
/// It dereferences to its [`Daemon`], which runs commands and answers requests.
pub struct Host {
    daemon: Daemon,
    console: Rc<Console>,
}

impl Host {
    #[expect(clippy::new_without_default, reason = "it changes the calling thread")]
    pub fn new() -> Self {
        Self::on(Console::new(&tools::servers()), Some(NO_SENTINEL))
    }

    /// With the sentinel and the kill switch as they ship, which [`Self::new`] turns off.
    pub fn with_sentinel() -> Self {
        Self::on(Console::new(&tools::servers()), None)
    }

    /// As [`Self::with_sentinel`], with the real agents, pnpm, uv, pytest and cargo on its `PATH`.
    pub fn with_tools() -> Self {
        Self::on(Console::new(&[tools::servers(), tools::folders().into()].concat()), None)
    }

    /// As [`Self::with_tools`], with the sentinel off.
    pub fn with_tools_alone() -> Self {
        Self::on(Console::new(&tools::folders()), Some(NO_SENTINEL))
    }

    fn on(console: Console, policy: Option<&str>) -> Self {
        let console = Rc::new(console);
        Self { daemon: Daemon::new(console.clone(), "vaultsudo", policy), console }
    }

    pub fn with_file(self, path: &str, content: &str) -> Self {
        self.write(path, content);
        self
    }

    /// Runs a script as Sam without VaultSudo. Every command in it must succeed.
    #[track_caller]
    pub fn with_setup(self, script: &str) -> Self {
        self.bare(&format!("set -e\n{script}")).succeeds();
        self
    }

    /// Restarts the daemon with this text in `policy.d/test.toml`.
    pub fn with_policy(self, text: &str) -> Self {
        self.stop_daemon(Signal::TERM);
        self.write_policy("test.toml", text);
        self.start_daemon();
        self
    }

    pub fn second_daemon(&self) -> Daemon {
        Daemon::new(self.console.clone(), "second", Some(NO_SENTINEL))
    }

    /// `~` is Sam's home, and a relative path starts from Sam's workspace.
    pub fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => Path::new(SAM.home).join(rest),
            None => Path::new(&SAM.workspace()).join(path),
        }
    }

    /// Writes from outside any session. The file and any new folders belong to Sam.
    pub fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        let new: Vec<_> = path.ancestors().take_while(|part| !part.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        new.iter().for_each(|part| chown(part, Some(SAM.uid), Some(SAM.uid)).unwrap());
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    /// A dangling symlink exists too.
    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn tree(&self, folder: &str) -> Tree {
        Tree::of(&self.path(folder))
    }

    pub fn processes(&self) -> Vec<Process> {
        self.console.machine.processes()
    }

    /// Where cgroup2 is mounted.
    pub fn cgroupfs(&self) -> &Path {
        self.console.machine.cgroupfs()
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.console.machine.cgroups()
    }
}

impl Deref for Host {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}
