//! The real `ssh`, as the keyholder runs it for git. Its options are fixed here. Of the session's
//! words only a [plain](Remote::is_plain) remote reaches it.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Action;
use vaultsudo_common::keys::{Plea, Remote};
use vaultsudo_policy::connection;

use super::{Guest, command, output, settings};
use crate::known_hosts::Host;
use crate::messages::{GitCall, GitService};

/// These go before the user's settings: no prompt, no new host, and nothing but the one command.
const OPTIONS: [&str; 18] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "UpdateHostKeys=no",
    "AddKeysToAgent=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "EscapeChar=none",
    "ControlMaster=no",
    "ControlPath=none",
    "ConnectTimeout=30",
    "ServerAliveInterval=30",
];

/// What `ssh -G` makes of a destination.
#[derive(Clone)]
pub struct Resolved {
    pub user: String,
    pub host: Host,
    /// The name under which `known_hosts` has it, if that is another.
    pub alias: Option<String>,
    pub is_direct: bool,
    pub known_hosts: Vec<PathBuf>,
}

/// Dropping it ends the process.
pub struct Ssh(pub Child);

impl Resolved {
    pub fn parse(printed: &str) -> Option<Self> {
        let value = |name: &str| {
            printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
        };
        let files = ["userknownhostsfile", "globalknownhostsfile"].into_iter().filter_map(value);
        Some(Self {
            user: value("user")?.into(),
            host: (value("hostname")?.to_ascii_lowercase(), value("port")?.parse().ok()?),
            alias: value("hostkeyalias").map(str::to_ascii_lowercase),
            is_direct: value("proxyjump").or(value("proxycommand")).is_none(),
            known_hosts: files.flat_map(str::split_whitespace).map(PathBuf::from).collect(),
        })
    }
}

/// The user's settings may run a program or look the name up, so the remote must be one that the
/// session may reach.
pub fn resolve(guest: &Guest, remote: &Remote) -> Result<Resolved> {
    let printed = output(addressed(guest, command("ssh").arg("-G"), remote)?)?;
    Resolved::parse(&String::from_utf8_lossy(&printed)).context("cannot read what `ssh -G` says")
}

/// The gateway does not see the keyholder's connections, so the rules on the host and on its
/// addresses are met here.
pub fn reach(guest: &Guest, to: &Resolved, plea: fn(Box<Action>) -> Plea) -> Result<()> {
    let (host, port) = &to.host;
    let named = connection(host, *port);
    guest.judge.plead(&plea(named.clone().into()))?;
    if to.is_direct && matches!(named, Action::ConnectHost { .. }) {
        for address in (host.as_str(), *port).to_socket_addrs().into_iter().flatten() {
            guest.judge.plead(&plea(connection(&address.ip().to_string(), *port).into()))?;
        }
    }
    Ok(())
}

impl Ssh {
    pub fn start(
        guest: &Guest,
        GitCall { remote, key, .. }: &GitCall,
        (service, wants_version_2): (GitService, bool),
        remarks: Stdio,
    ) -> Result<(Self, ChildStdin, ChildStdout)> {
        let mut ssh = command("ssh");
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        if wants_version_2 {
            ssh.env("GIT_PROTOCOL", "version=2").args(["-o", "SendEnv=GIT_PROTOCOL"]);
        }
        if let Some(name) = key {
            // The session picks one of the files that are there, and spells no path.
            let files = guest.home().join(".ssh").read_dir().into_iter().flatten().flatten();
            let mut files = files.filter(|file| file.file_name() == name.as_str());
            let file = files.next().with_context(|| format!("~/.ssh has no key named {name}"))?;
            ssh.args(["-o", "IdentitiesOnly=yes", "-i"]).arg(file.path());
        }
        addressed(guest, &mut ssh, remote)?.arg(service.command(&remote.path));
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(remarks);
        let mut child = ssh.spawn().context("cannot run ssh")?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok((Self(child), input, output))
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn addressed<'c>(guest: &Guest, ssh: &'c mut Command, remote: &Remote) -> Result<&'c mut Command> {
    check(remote)?;
    settings::of_ssh(guest)?;
    ssh.args(remote.user.iter().flat_map(|user| ["-l", user]));
    ssh.args(remote.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    Ok(ssh.arg("--").arg(&remote.host))
}

pub fn check(remote: &Remote) -> Result<()> {
    ensure!(
        remote.is_plain(),
        "cannot reach {:.200}: over SSH a user and a host may have only letters, digits and \
         `._-`, a path also `/~+@:=,` and spaces, and none may begin with `-`",
        remote.to_string()
    );
    Ok(())
}
