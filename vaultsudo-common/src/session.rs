//! A session: what it is for, and what the launcher needs to build it.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Digest};

/// A supplementary group that no account has and every supervisor carries. A supervisor performs
/// all of its session's connects, so this marks a socket's peer as inside some session, with no
/// look-up by process id that could be raced.
pub const INSIDE_GID: u32 = 0x7653_7564;

/// As `vaultsudo sessions --json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub uid: u32,
    /// For the sibling that runs an elevated command, the session that asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// What such a sibling has been lent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rights: Option<crate::elevation::Rights>,
    pub command: Vec<Bytes>,
    pub workspace: Option<Bytes>,
    pub home: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// How many of the project's rules were held back at launch, for want of trust.
    #[serde(default)]
    pub untrusted_rules: usize,
    /// How long a call is held.
    pub timeout_ms: u64,
    /// What would ask is recorded and goes ahead.
    #[serde(default)]
    pub observe: bool,
    /// RFC 3339.
    pub started: String,
}

/// The folders that a policy's patterns refer to. All are absolute and free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Places {
    pub home: Bytes,
    /// None when the folder was too wide to hand over: the home folder, one above it, or `/tmp`.
    pub workspace: Option<Bytes>,
    /// The git folder outside the workspace, for a linked worktree or a submodule.
    #[serde(default)]
    pub repository: Option<Bytes>,
    /// VaultSudo's keys, chain and private sockets: never read, written or connected to.
    pub hidden: Vec<Bytes>,
    /// VaultSudo's policy, programs and public socket: never written.
    pub protected: Vec<Bytes>,
    /// The daemon's public socket. Connecting is free, and the daemon refuses what it must.
    pub socket: Bytes,
}

/// What a supervisor or a gateway is told when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charter {
    pub session: Session,
    pub places: Places,
    /// The hash of the rules, which come in a [file](crate::line::seal_rules) beside this.
    pub policy: Digest,
    /// As in [`crate::client::Launch::proxies`].
    pub proxies: Vec<String>,
    /// As in [`crate::client::Launch::models`].
    pub models: Vec<String>,
    pub trust: crate::trust::Trust,
    /// None if undo is turned off.
    pub undo: Option<crate::undo::Keeping>,
    /// Proves to the daemon which session is speaking, and in which role.
    pub token: String,
}

/// The daemon's order to the launcher: one per connection to the launcher's socket.
///
/// These descriptors come with it, in this order:
/// 1. a pidfd of `vaultsudo-run`, whose mount, network and UTS namespaces the session starts from;
/// 2. the session's end of the [`crate::control`] channel;
/// 3. the session's cgroup folder, which holds [`AGENT`], [`SUPERVISOR`] and [`GATEWAY`];
/// 4. the project's ledger: a folder that the user owns and that no session can reach;
/// 5. the [envelope](crate::broker::enclose) with the secrets for the gateway;
/// 6. the [rules](crate::line::seal_rules), which the launcher only passes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    /// The supervisor's charter. The gateway's differs only in its token.
    pub charter: Charter,
    pub gateway_token: String,
    /// The folder of the daemon's socket for [`crate::warden`] messages.
    pub wardens: Bytes,
    /// [`Layout::trust`](crate::layout::Layout::trust).
    pub trust: Bytes,
    pub user: Account,
    pub gateway_user: Account,
    /// The process id of `vaultsudo-run`, whose resource limits the session gets.
    pub client: u32,
    /// The paths to bind writable besides [`SCRATCH`], and those to mask. They need not exist.
    pub zones: Vec<Bytes>,
    pub masks: Vec<Bytes>,
    /// The folders that get an empty tmpfs. Missing ones are made.
    pub private: Vec<Bytes>,
    pub unmasked: Vec<Unmasked>,
    pub disguises: Vec<crate::broker::Disguise>,
    /// The paths that get the project's overlay once they exist, and the folder of its layer.
    pub caches: Vec<Bytes>,
    pub layer: Bytes,
    /// For a sibling. Its command and supervisor run as that account, and `user` lays its mounts.
    pub approved: Option<crate::elevation::Approved>,
}

/// From the keeper to the supervisor, which answers `()`: this process waits to open the mask
/// whose descriptor comes with the message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub pid: u32,
}

/// Names in a masked folder that stay readable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmasked {
    pub folder: Bytes,
    /// One name, which may have wildcards.
    pub names: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// The launcher's answer. The keeper is a root process that lives as long as the session, ends it
/// on SIGTERM or when any part of it dies, and removes its cgroups. Later failures go to the
/// control channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keeper {
    pub pid: u32,
}

/// The host's shared temporary folders. What a project's sessions made there is theirs.
pub const SCRATCH: [&str; 2] = ["/tmp", "/dev/shm"];

/// The source name of the mounts on which no change reaches the host: caches and private folders.
pub const OWN_MOUNT: &str = "vaultsudo-own";

/// The cgroups of a session. The init and all that the agent starts are in `AGENT`.
pub const AGENT: &str = "agent";
pub const SUPERVISOR: &str = "supervisor";
pub const GATEWAY: &str = "gateway";
