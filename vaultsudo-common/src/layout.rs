//! Where a daemon keeps things.

use std::path::{Path, PathBuf};

/// The file in [`Layout::caches`] that says why a cache of the latest session stayed read-only.
pub const CACHE_FAULTS: &str = "faults";
/// The program that opens a web page. Sessions find a stand-in in [`Layout::stand_ins`].
pub const OPENER: &str = "xdg-open";

/// VaultSudo's programs. They find each other by being in one folder.
pub const PROGRAMS: [&str; 10] = [
    "vaultsudo",
    "vaultsudo-run",
    "vaultsudod",
    "vaultsudo-launcher",
    "vaultsudo-supervisor",
    "vaultsudo-gateway",
    "vaultsudo-keys",
    "vaultsudo-tpm",
    "vaultsudo-web",
    "vaultsudo-courier",
];

/// The host's daemon uses the usual system folders. A private one keeps all under its root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    config: PathBuf,
    state: PathBuf,
    run: PathBuf,
}

impl Layout {
    pub fn system() -> Self {
        Self {
            config: "/etc/vaultsudo".into(),
            state: "/var/lib/vaultsudo".into(),
            run: "/run/vaultsudo".into(),
        }
    }

    pub fn under(root: &Path) -> Self {
        Self { config: root.into(), state: root.into(), run: root.join("run") }
    }

    /// The daemon that `VAULTSUDO_ROOT` names, or else the host's.
    pub fn from_env() -> Self {
        match std::env::var_os("VAULTSUDO_ROOT") {
            Some(root) if !root.is_empty() => Self::under(Path::new(&root)),
            _ => Self::system(),
        }
    }

    pub fn is_system(&self) -> bool {
        *self == Self::system()
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join("policy.d")
    }

    /// If it exists, policy must be signed with one of the keys in it.
    pub fn signers(&self) -> PathBuf {
        self.config.join("signers.d")
    }

    /// The latest signed policy that has been in force. Anyone may read it.
    pub fn latest_release(&self) -> PathBuf {
        self.state.join("policy-release.json")
    }

    pub fn tpm_settings(&self) -> PathBuf {
        self.config.join("tpm.toml")
    }

    pub fn web_settings(&self) -> PathBuf {
        self.config.join("web.toml")
    }

    pub fn undo_settings(&self) -> PathBuf {
        self.config.join("undo.toml")
    }

    /// Settings that hold secrets. It is a folder because a session's mask on a lone file would be
    /// lost when an editor replaces that.
    pub fn private_settings(&self) -> PathBuf {
        self.config.join("private")
    }

    pub fn courier_settings(&self) -> PathBuf {
        self.private_settings().join("courier.toml")
    }

    /// The rule files of `--always` grants: the one part of the policy that the daemon writes.
    pub fn granted(&self) -> PathBuf {
        self.policy().join("granted")
    }

    pub fn rule_file(&self, grant: &str) -> PathBuf {
        self.granted().join(format!("{grant}.toml"))
    }

    /// The chain. Root only.
    pub fn audit(&self) -> PathBuf {
        self.state.join("audit")
    }

    /// What outlives a reboot: the signing key, the last good policy. Root only.
    pub fn state(&self) -> PathBuf {
        self.state.join("state")
    }

    /// What a user's projects have written to their caches, in a folder each.
    pub fn caches(&self, uid: u32) -> PathBuf {
        self.state().join("caches/v1").join(uid.to_string())
    }

    /// Each user's stored secrets, in a folder named by the uid.
    pub fn secrets(&self) -> PathBuf {
        self.state().join("secrets")
    }

    /// What sessions have changed, in a folder for each user. Sessions cannot see into it.
    pub fn undo(&self) -> PathBuf {
        self.state.join("undo")
    }

    pub fn undo_store(&self, uid: u32) -> PathBuf {
        self.undo().join(uid.to_string())
    }

    /// The public half of the signing key. Anyone may read it.
    pub fn public_key(&self) -> PathBuf {
        self.state.join("audit.pub")
    }

    pub fn run(&self) -> &Path {
        &self.run
    }

    /// The rule that the courier's settings imply, for those who may not read the settings.
    pub fn courier_rule(&self) -> PathBuf {
        self.run.join("courier-rule.toml")
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("daemon.sock")
    }

    /// Programs that come first on a session's `PATH`.
    pub fn stand_ins(&self) -> PathBuf {
        self.run.join("bin")
    }

    /// Programs that come last on it, where the machine lacks them.
    pub fn missing_programs(&self) -> PathBuf {
        self.run.join("missing")
    }

    /// Empty outside. Each session has its own bundles of certificate authorities mounted here.
    pub fn trust(&self) -> PathBuf {
        self.run.join("trust")
    }

    /// Holds the socket for supervisors and gateways, [`crate::line::SOCKET`]. They keep this
    /// folder open, so it must outlast a restart. Sessions cannot see into it.
    pub fn wardens(&self) -> PathBuf {
        self.run.join("wardens")
    }

    /// What lasts until a reboot: live sessions, projects' ledgers. Root only.
    pub fn private(&self) -> PathBuf {
        self.run.join("private")
    }

    pub fn launcher_socket(&self) -> PathBuf {
        self.private().join("launcher.sock")
    }

    pub fn courier_socket(&self) -> PathBuf {
        self.private().join("courier.sock")
    }
}
