//! The ruling on a use of the user's SSH or GPG keys.

use vaultsudo_common::Action;
use vaultsudo_common::Verdict::{Ask, Never};
use vaultsudo_common::keys::{Purpose, SSH_PORT};
use vaultsudo_common::rule::Rule;

use crate::fixed::rule;
use crate::{Policy, Ruling};

pub(crate) const NAMES: [&str; 8] = [
    "ssh-login",
    "ssh-fetch",
    "lfs-token",
    "signing-key",
    "git-host-login",
    "unknown-host",
    "unjudged-push",
    "key-management",
];

pub(crate) struct Rules {
    login: Rule,
    fetch: Rule,
    lfs: Rule,
    signing: Rule,
    git_login: Rule,
    stray: Rule,
    unjudged: Rule,
    other: Rule,
}

impl Rules {
    pub fn new() -> Self {
        let [login, fetch, lfs, signing, git_login, stray, unjudged, other] = NAMES;
        Self {
            login: rule(login, Ask, "a login can do anything there that you can"),
            fetch: rule(fetch, Ask, "this is no remote that you gave the workspace"),
            lfs: rule(lfs, Ask, "the session holds this token, and a server may take it for more"),
            signing: rule(signing, Ask, "others take what this key signs for your word"),
            git_login: rule(
                git_login,
                Never,
                "a login could push unjudged; git's own fetch and push work without one",
            ),
            stray: rule(
                stray,
                Never,
                "a key logs in only to a host in your known_hosts, by OpenSSH 8.9 or later, and \
                 not through a forwarded agent; connect once outside the session",
            ),
            unjudged: rule(unjudged, Never, "this push is malformed, or too large to judge"),
            other: rule(other, Never, "a session can list keys, sign and log in, and no more"),
        }
    }
}

impl Policy {
    pub(crate) fn judge_key(&self, purpose: &Purpose) -> Ruling<'_> {
        let rules = &self.fixed.keys;
        // That a host may be reached does not lend the session the user's key there.
        let barred = |host: &str, port| {
            Some(self.judge(&connection(host, port))).filter(|it| it.verdict == Never)
        };
        let (rule, on_host) = match purpose {
            Purpose::Login(login) => (&rules.login, barred(&login.host, login.port)),
            Purpose::Fetch(it) => (&rules.fetch, barred(&it.host, it.port.unwrap_or(SSH_PORT))),
            Purpose::LfsToken { remote: it, .. } => {
                (&rules.lfs, barred(&it.host, it.port.unwrap_or(SSH_PORT)))
            }
            Purpose::SshSignature { .. } | Purpose::GpgSignature { .. } => (&rules.signing, None),
            Purpose::GitLogin(_) => (&rules.git_login, None),
            Purpose::StrayLogin { .. } => (&rules.stray, None),
            Purpose::UnjudgedPush(_) => (&rules.unjudged, None),
            Purpose::Other { .. } => (&rules.other, None),
        };
        on_host.unwrap_or_else(|| Ruling::of(rule))
    }
}

/// The connection to a name or an address, spelled as rules match it.
pub fn connection(host: &str, port: u16) -> Action {
    match host.parse::<std::net::IpAddr>() {
        Ok(address) => Action::Connect { to: (address.to_canonical(), port).into() },
        Err(_) => {
            Action::ConnectHost { host: host.trim_end_matches('.').to_ascii_lowercase(), port }
        }
    }
}
