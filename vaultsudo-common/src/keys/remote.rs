//! A git repository that is reached over SSH.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

pub const SSH_PORT: u16 = 22;
const SCHEMES: [&str; 3] = ["ssh", "git+ssh", "ssh+git"];
const NAME_BYTES: usize = 253;
const PATH_BYTES: usize = 1024;

/// As git hands it to `ssh`, before the user's configuration has had its say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

impl Remote {
    /// From `ssh://USER@HOST:PORT/PATH` or `USER@HOST:PATH`. It need not be [plain](Self::is_plain).
    pub fn parse(url: &str) -> Option<Self> {
        let (authority, port, path) = match url.split_once("://") {
            Some((scheme, rest)) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                let (authority, port) = match authority.rsplit_once(':') {
                    Some((start, port)) if !port.ends_with(']') => {
                        (start, Some(port.parse().ok()?))
                    }
                    _ => (authority, None),
                };
                let path = if path.starts_with("/~") { &path[1..] } else { path };
                SCHEMES.contains(&scheme).then_some((authority, port, path))?
            }
            None => {
                let colon = url.find("]:").map(|at| at + 1).or_else(|| url.find(':'))?;
                let (authority, path) = (&url[..colon], &url[colon + 1..]);
                // `NAME::ADDRESS` is for a helper program.
                let is_ssh = !authority.contains('/') && !path.starts_with(':');
                is_ssh.then_some((authority, None, path))?
            }
        };
        Some(Self::at(authority, port, path))
    }

    /// `destination` is `HOST` or `USER@HOST`.
    pub fn at(destination: &str, port: Option<u16>, path: &str) -> Self {
        let (user, host) = match destination.rsplit_once('@') {
            Some((user, host)) => (Some(user.into()), host),
            None => (None, destination),
        };
        Self { user, host: host.trim_matches(['[', ']']).into(), port, path: path.into() }
    }

    /// Whether it plainly names this machine, where a project's tests may run a server.
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }

    /// Whether no part could pass for an option, or mean anything to a shell, here or on the server.
    pub fn is_plain(&self) -> bool {
        let is_in_path = |it: char| it.is_alphanumeric() || "/._-~+@:=, ".contains(it);
        self.user.as_deref().is_none_or(is_plain_name)
            && (is_plain_name(&self.host) || self.host.parse::<Ipv6Addr>().is_ok())
            && self.port != Some(0)
            && (1..=PATH_BYTES).contains(&self.path.len())
            && !self.path.starts_with(['-', ' '])
            && !self.path.contains(" -")
            && self.path.chars().all(is_in_path)
    }
}

pub fn is_plain_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
}

/// In a spelling that git takes. No two plain remotes have the same.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, port, path } = self;
        let user = user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        match port {
            None => write!(f, "{user}{host}:{path}"),
            Some(port) if path.starts_with('/') => write!(f, "ssh://{user}{host}:{port}{path}"),
            Some(port) => write!(f, "[{user}{host}:{port}]:{path}"),
        }
    }
}
