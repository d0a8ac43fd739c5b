//! The workspace's git remotes, which the gateway cannot read for itself.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use vaultsudo_common::disk::Disk;
use vaultsudo_common::keys::{OPENSSH, Remote};
use vaultsudo_common::session::Session;
use vaultsudo_common::warden::FromSupervisor;
use vaultsudo_common::{Action, Bytes};
use vaultsudo_git::Config;

use crate::caller::Caller;
use crate::foresight::{Listeners, Pushing};
use crate::gateway::Gateway;
use crate::serve::Supervisor;

/// The programs by which git speaks HTTP.
const HELPERS: [&str; 2] = ["git-remote-http", "git-remote-https"];
/// The gateway judges a push over these.
const JUDGED: [&str; 2] = ["https://", "http://"];
const HOSTS: &str = "/etc/hosts";
const HOSTS_BYTES: usize = 16 << 20;
/// The longest that a host and its port can be.
const AUTHORITY_BYTES: usize = 260;

/// A file's inode and change time.
type Stamp = Option<(u64, i64, i64)>;

#[derive(Default)]
pub struct Remotes {
    /// The repository's configuration, as it was when it was read.
    read: Option<(PathBuf, Stamp)>,
}

impl Remotes {
    /// Call at the start, and before each connection. It costs one `stat` if nothing has changed.
    pub fn refresh(&mut self, gateway: &Gateway, session: &Session, disk: &impl Disk) {
        let Some(workspace) = &session.workspace else { return };
        let stamp = |file: &PathBuf| {
            file.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        };
        if self.read.as_ref().is_some_and(|(file, then)| stamp(file) == *then) {
            return;
        }
        let config = Config::read(disk, session.home.as_path(), workspace.as_path());
        let hosts: HashSet<_> = config.urls().iter().filter_map(|url| authority(url)).collect();
        if !hosts.is_empty() {
            gateway.announce(&FromSupervisor::GitHosts { git_hosts: hosts.into_iter().collect() });
        }
        self.read = Some((config.own.clone(), stamp(&config.own)));
    }
}

/// Git may go to a host that no remote names: by a URL, from another repository, or on a redirect.
pub fn announce_git(gateway: &Gateway, caller: &Caller, cookie: u64) {
    if caller.runs(&HELPERS) {
        gateway.announce(&FromSupervisor::GitConnects { git_connects: cookie });
    }
}

/// Whether this is a push that the gateway or the keyholder will judge, so that its command
/// line need not be.
pub fn pushes_through_gateway(
    run: &Action,
    env: impl FnOnce() -> Option<Vec<Bytes>>,
    supervisor: &Supervisor,
    disk: &impl Disk,
    listeners: impl Fn() -> Listeners,
) -> bool {
    let home = supervisor.session.home.as_path();
    let env = LazyCell::new(env);
    match Pushing::of(run, || env.clone(), home, &supervisor.proxies) {
        None => false,
        Some(Pushing::OverHttp) => true,
        Some(Pushing::To { folder, remote }) => {
            let config = Config::read(disk, home, &folder);
            let Some(urls) = config.push_urls(remote.as_deref()) else { return false };
            let hosts = disk.read(Path::new(HOSTS), HOSTS_BYTES).unwrap_or_default();
            let local = loopback_names(&String::from_utf8_lossy(&hosts));
            urls.iter().all(|url| match Remote::parse(url) {
                Some(to) => env.as_deref().is_some_and(|env| meets_stand_in(&to, env, &config)),
                None => is_judged(url, &local, &listeners),
            })
        }
    }
}

/// Whether git's `ssh` will be the stand-in, which hands a push to the keyholder or refuses it.
fn meets_stand_in(to: &Remote, env: &[Bytes], config: &Config) -> bool {
    let variable = |name: &str| {
        env.iter().find_map(|it| str::from_utf8(&it.0).ok()?.strip_prefix(name)?.strip_prefix('='))
    };
    let folder = variable("GIT_SSH").and_then(|program| program.strip_suffix("/ssh"));
    let Some(folder) = folder.filter(|it| Path::new(it).ends_with(OPENSSH.0)) else { return false };
    let mut path = variable("PATH").unwrap_or_default().split(':');
    let is_on_path = path.find(|it| *it == folder || Path::new(it).join("ssh").exists());
    let mut commands = config.ssh_commands().chain(variable("GIT_SSH_COMMAND"));
    // To loopback, an option that the keyholder does not take starts the session's own `ssh`.
    let may_have_options = is_on_path == Some(folder) && !to.is_loopback();
    commands.all(|it| may_have_options && it.split_whitespace().next() == Some("ssh"))
}

/// A connection to the session's own listener, such as `ssh -L`, never comes to the gateway.
fn is_judged(url: &str, local: &HashSet<String>, listeners: impl Fn() -> Listeners) -> bool {
    let is_http = JUDGED.iter().any(|scheme| url.starts_with(scheme));
    let is_plain = is_http && !url.contains(['?', '#', '\\']);
    let Some(authority) = authority(url).filter(|_| is_plain) else { return false };
    let port = authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    is_beyond_loopback(&authority, local) || !listeners().has_port(port)
}

fn is_beyond_loopback(authority: &str, local: &HashSet<String>) -> bool {
    let host = match authority.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => authority.split(':').next(),
    };
    let host = host.unwrap_or_default().to_ascii_lowercase();
    if let Ok(address) = host.parse() {
        return !is_loopback(address);
    }
    // `127.1` is an address too, and a name with no dot may be this machine's.
    let Some((_, last)) = host.rsplit_once('.') else { return false };
    last.starts_with(|it: char| it.is_ascii_alphabetic())
        && host.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        && !host.split('.').any(|label| label == "localhost")
        && !local.contains(&host)
}

fn is_loopback(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified()
}

/// Any other name gets a stand-in or an outside address, and either leads to the gateway.
fn loopback_names(hosts: &str) -> HashSet<String> {
    let names = hosts.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        is_loopback(words.next()?.parse().ok()?).then_some(words)
    });
    names.flatten().map(str::to_ascii_lowercase).collect()
}

/// `HOST` or `HOST:PORT`, from a URL or from SSH's `USER@HOST:PATH`. The password stays here.
fn authority(url: &str) -> Option<String> {
    let start = match url.split_once("://") {
        Some((_, rest)) => rest.split('/').next()?,
        None => url.split_once(':').filter(|(start, _)| !start.contains('/'))?.0,
    };
    let host = start.rsplit('@').next()?;
    (1..=AUTHORITY_BYTES).contains(&host.len()).then(|| host.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_found_in_each_form_of_url() {
        for (url, expected) in [
            ("https://sam:p@ss@a.test:8443/shop.git", Some("a.test:8443")),
            ("ssh://git@a.test/shop@2", Some("a.test")),
            ("git@a.test:sam/shop", Some("a.test")),
            ("http://[::1]:3000/shop", Some("[::1]:3000")),
            ("file:///srv/shop", None),
            ("../a:b", None),
        ] {
            assert_eq!(authority(url).as_deref(), expected);
        }
    }
}
