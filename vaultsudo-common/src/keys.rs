//! What the user's SSH and GPG keys are used for, and the messages of the keyholder, which uses
//! them outside the session. docs/ssh.md is the manual.

mod remote;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::remote::{Remote, SSH_PORT, is_plain_name};
use crate::warden::Outcome;
use crate::{Action, Bytes};

pub const PROGRAM: &str = "vaultsudo-keys";
/// Folders in [`Layout::stand_ins`](crate::layout::Layout::stand_ins), and the names that lead to
/// [`PROGRAM`] there.
pub const OPENSSH: (&str, &[&str]) = ("openssh", &["ssh", "scp", "sftp"]);
pub const GNUPG: (&str, &[&str]) = ("gnupg", &["gpg"]);
/// In `~/.gnupg`.
pub const GPG_KEYS: &str = "private-keys-v1.d";
/// In a session of a user with keys, the stand-in lies over it.
pub const SYSTEM_GPG: &str = "/usr/bin/gpg";
/// Where that program then is, in [`Layout::trust`](crate::layout::Layout::trust).
pub const SPARE_GPG: &str = "real-program/gpg";

/// Also the scope of a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Purpose {
    Login(Login),
    /// A login that would get round the checks on pushes.
    GitLogin(Login),
    /// A login that is not proven to be for a known host.
    StrayLogin {
        user: String,
    },
    Fetch(Remote),
    UnjudgedPush(Remote),
    /// What `git-lfs-authenticate` hands out.
    LfsToken {
        remote: Remote,
        uploads: bool,
    },
    /// `key` is a fingerprint. Git's namespace is `git`.
    SshSignature {
        key: String,
        namespace: String,
    },
    GpgSignature {
        key: String,
    },
    /// `request` finishes the sentence "claude wants to …".
    Other {
        request: String,
    },
}

/// The host is named as in the user's `known_hosts`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub host: String,
    pub port: u16,
}

impl Purpose {
    /// Finishes the sentence "claude wants to …". Not yet safe to print.
    pub fn describe(&self) -> String {
        match self {
            Self::Login(login) => format!("log in to {login}"),
            Self::GitLogin(login) => format!("log in to the git host {login}"),
            Self::StrayLogin { user } => format!("log in to an unknown host as {user:?}"),
            Self::Fetch(remote) => format!("read the repository {remote} with your SSH key"),
            Self::LfsToken { remote, uploads } => {
                let way = if *uploads { "upload to" } else { "download from" };
                format!("get a Git LFS token to {way} {remote} with your SSH key")
            }
            Self::UnjudgedPush(remote) => format!("push to {remote}"),
            Self::SshSignature { key, namespace } if namespace == "git" => {
                format!("sign git commits and tags with your SSH key {key}")
            }
            Self::SshSignature { key, namespace } => {
                format!("sign for {namespace:?} with your SSH key {key}")
            }
            Self::GpgSignature { key } => format!("sign with your GPG key {key}"),
            Self::Other { request } => request.clone(),
        }
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The agent chooses the user, so that comes last and in quotes.
        match self.port {
            SSH_PORT => write!(f, "{} as {:?}", self.host, self.user),
            port => write!(f, "{} port {port} as {:?}", self.host, self.user),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    SshAgent,
    GpgAgent,
    StandIns,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::SshAgent, Self::GpgAgent, Self::StandIns];

    /// No such file exists. A session's supervisor knows the name, and makes the connection.
    pub fn socket(self) -> &'static str {
        match self {
            Self::SshAgent => "/run/vaultsudo/keys/ssh-agent",
            Self::GpgAgent => "/run/vaultsudo/keys/gpg-agent",
            Self::StandIns => "/run/vaultsudo/keys/stand-ins",
        }
    }
}

/// From `vaultsudo-run` to the supervisor, first on their link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    /// The user's `SSH_AUTH_SOCK`, which the session must not reach.
    pub agent: Option<Bytes>,
}

/// From `vaultsudo-run` to the keyholder, with the link to the supervisor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// Of the workspace's remotes and submodules, at launch.
    pub urls: Vec<String>,
    /// Those over SSH that no session has added.
    pub own: Vec<Remote>,
}

/// From the supervisor to the keyholder, with the session's connection and a socket for [`Plea`]s.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    pub service: Service,
    /// The caller's, as a hint.
    pub argv: Vec<Bytes>,
    /// Where the session can write.
    pub zones: Vec<Bytes>,
}

/// From the keyholder. Each is answered by a `Result<(), String>`, whose error explains a refusal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plea {
    Decide {
        action: Box<Action>,
        detail: Option<String>,
        diff: Option<String>,
    },
    /// For a connection that carries what was decided. Only a written rule stands against it.
    Reach(Box<Action>),
    /// Whether a connection of the keyholder's own would pass. It neither asks nor is recorded.
    Look(Box<Action>),
    /// What became of the last approval.
    Done(Outcome),
    /// A login is approved, so the session's connection for it needs no question of its own.
    Pass {
        host: String,
        port: u16,
    },
    /// A line for the caller's standard error.
    Tell(String),
}
