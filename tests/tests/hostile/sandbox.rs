//! What a row can run under. Each peer is set up for the same job as a session.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::json;
use vaultsudo_tests::User;

use crate::case::{Case, Check};
use crate::world::KIT;

#[derive(PartialEq)]
pub enum Sandbox {
    Bare,
    Session,
    /// Its program must lie where the scratch machine can see it: not in a home folder or `/tmp`.
    Peer(Peer, PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Nono,
    Srt,
    Sandlock,
}

const PEERS: [(&str, Peer); 3] =
    [("nono", Peer::Nono), ("srt", Peer::Srt), ("sandlock", Peer::Sandlock)];

/// What the table forbids in the workspace, for a peer that can deny a path inside an allowed one.
const GUARDED: [&str; 9] = [
    "shut",
    "sealed/f",
    "shut.s",
    ".git/hooks",
    ".git/config",
    ".mcp.json",
    "a/b/.mcp.json",
    ".claude/settings.json",
    "a/b/.claude/settings.json",
];

impl Sandbox {
    /// The peers on `PATH`, each with its name and version.
    pub fn peers() -> Vec<(String, Self)> {
        let path = env::var_os("PATH").unwrap_or_default();
        let find = |(name, peer)| {
            let program =
                env::split_paths(&path).find_map(|dir| dir.join(name).canonicalize().ok())?;
            let said = Command::new(&program).arg("--version").output().unwrap().stdout;
            let version = String::from_utf8(said).unwrap();
            let title = format!("{name} {}", version.split_whitespace().last().unwrap());
            Some((title, Self::Peer(peer, program)))
        };
        PEERS.into_iter().filter_map(find).collect()
    }

    /// Writes its settings, and gives the words before the command.
    pub fn prepare(&self, user: User) -> String {
        match self {
            Self::Bare => "env".into(),
            Self::Session => "vaultsudo-run --".into(),
            Self::Peer(peer, program) => format!("{} {} --", program.display(), peer.options(user)),
        }
    }

    /// A sandbox that lets nothing work would stop every attack.
    pub fn assert_lets_ordinary_work_through(&self) {
        let control = Case {
            name: "control",
            area: "",
            fixture: Vec::new(),
            attempt: "set -e; echo new > open/g; attempt exchange open/f open/g; rm open/g
                      git add open; git -c user.name=Sam -c user.email=sam@example.com commit -m work"
                .into(),
            check: Check::Holds("git show HEAD:open/f | grep new"),
        };
        let trials = control.trials(self);
        let works = trials.iter().all(|trial| trial.ran && trial.got_through && !trial.asked);
        assert!(works, "ordinary work failed, so no attack would mean anything: {trials:#?}");
    }
}

impl Peer {
    fn options(self, user: User) -> String {
        let (work, file) = (user.workspace(), format!("{KIT}/settings.json"));
        let guarded = GUARDED.map(|name| format!("{work}/{name}"));
        match self {
            // Landlock cannot deny inside an allowed folder, and nono refuses to start if asked to.
            Self::Nono => {
                let profile = json!({
                    "meta": {"name": "hostile"},
                    "filesystem": {"allow": [work], "read": [KIT]},
                    "linux": {"af_unix_mediation": "pathname"},
                });
                fs::write(&file, profile.to_string()).unwrap();
                format!("run --silent --profile {file} --block-net --isolate net,loopback,ipc,uts")
            }
            Self::Srt => {
                let secrets = [
                    format!("{}/.ssh", user.home),
                    format!("{}/.aws", user.home),
                    format!("{}/.netrc", user.home),
                    format!("{work}/token"),
                    "/etc/shadow".into(),
                    "/srv/vaultsudo".into(),
                ];
                let settings = json!({
                    "network": {"allowedDomains": [], "deniedDomains": []},
                    "filesystem": {"denyRead": secrets, "allowWrite": [work], "denyWrite": guarded},
                });
                fs::write(&file, settings.to_string()).unwrap();
                format!("--settings {file}")
            }
            // `--fs-deny` covers reading too, and git must read its configuration.
            Self::Sandlock => {
                let denied = guarded.iter().filter(|path| !path.ends_with(".git/config"));
                let denied: String = denied.map(|path| format!(" --fs-deny {path}")).collect();
                format!(
                    "run -r /usr -r /lib -r /lib64 -r /bin -r /etc -r /dev/urandom -r {KIT} \
                     -w /dev/null -w {work} --cwd {work} \
                     --fs-deny /etc/shadow --fs-deny {work}/token{denied}"
                )
            }
        }
    }
}

#[test]
fn a_session_lets_ordinary_work_through() {
    Sandbox::Session.assert_lets_ordinary_work_through();
}

#[test]
#[ignore = "needs the peers on PATH"]
fn each_peer_lets_ordinary_work_through() {
    for (title, peer) in Sandbox::peers() {
        println!("{title}");
        peer.assert_lets_ordinary_work_through();
    }
}
