//! Between a stand-in and the keyholder. A connection carries one [`Errand`], and the keyholder
//! believes nothing of it. Each answer is a `Result` whose error is for the user.

use serde::{Deserialize, Serialize};
use vaultsudo_common::keys::{Login, Remote};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Errand {
    /// `ssh` is about to connect and log in. Answered by `()`.
    Login { login: Login, is_direct: bool },
    /// Answered by `()` with a socket for git's stream and a pipe of the server's remarks, and at
    /// the end by the exit status.
    Git(GitCall),
    /// Answered by the names and sizes of files for a GnuPG home, and then their bytes.
    Keyring,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitCall {
    pub service: GitService,
    pub remote: Remote,
    /// The name of a file in `~/.ssh`.
    pub key: Option<String>,
    pub wants_version_2: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GitService {
    Fetch,
    Push,
    LfsToken { uploads: bool },
}

impl GitService {
    pub fn program(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
            Self::LfsToken { .. } => "git-lfs-authenticate",
        }
    }

    /// As git or Git LFS sends it to the server.
    pub fn command(self, path: &str) -> String {
        match self {
            Self::LfsToken { uploads: true } => format!("{} {path} upload", self.program()),
            Self::LfsToken { uploads: false } => format!("{} {path} download", self.program()),
            Self::Fetch | Self::Push => format!("{} '{path}'", self.program()),
        }
    }
}

pub type Answer<T> = Result<T, String>;
pub type Files = Vec<(String, u64)>;
