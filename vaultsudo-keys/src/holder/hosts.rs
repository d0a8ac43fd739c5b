//! Which host a key belongs to, and whether that is a git host. All of it is read outside the session.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use vaultsudo_common::keys::{Remote, SSH_PORT, is_plain_name};

use super::key_scan::KeyScan;
use super::ssh::{self, Resolved};
use super::{Guest, settings};
use crate::known_hosts::{Host, KnownHosts};

const FORGES: [&str; 8] = [
    "github.com",
    "ssh.github.com",
    "gitlab.com",
    "altssh.gitlab.com",
    "bitbucket.org",
    "altssh.bitbucket.org",
    "codeberg.org",
    "ssh.dev.azure.com",
];
/// Where a forge that is known only by name, or by an HTTP remote, usually has SSH.
const FORGE_PORTS: [u16; 5] = [SSH_PORT, 443, 2222, 7999, 29418];
/// Accounts that exist for git alone, on whatever host.
const GIT_USERS: [&str; 5] = ["git", "gitea", "forgejo", "gitolite", "gitolite3"];
const SYSTEM_FILES: [&str; 2] = ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];
const OWN_FILES: [&str; 2] = [".ssh/known_hosts", ".ssh/known_hosts2"];
/// How many names and ports are tried against hashed entries.
const GUESSED_NAMES: usize = 512;
const GUESSED_PORTS: usize = 16;

/// It only grows.
#[derive(Default)]
pub struct GitHosts {
    hosts: BTreeSet<Host>,
    /// The `known_hosts` files that `ssh` reads for them.
    files: BTreeSet<PathBuf>,
    scan: KeyScan,
    has_remotes: bool,
}

pub struct Hosts {
    pub known: KnownHosts,
    git_keys: HashSet<Vec<u8>>,
}

impl GitHosts {
    /// `may_ask` if the user has had a say in this host, so that a connection to it leaks nothing.
    pub fn add(&mut self, to: &Resolved, may_ask: bool) {
        if may_ask {
            self.scan.add(to);
        }
        let Resolved { host, alias, known_hosts, .. } = to;
        // For a port of its own, `ssh` falls back on the key of the bare name.
        self.hosts.extend([host.clone(), (alias.clone().unwrap_or(host.0.clone()), SSH_PORT)]);
        self.files.extend(known_hosts.iter().cloned());
    }

    fn add_remotes(&mut self, guest: &Guest) -> Result<()> {
        let (mut names, mut seen) = (Vec::from(FORGES), HashSet::new());
        for url in &guest.holder.urls {
            let Some(remote) = Remote::parse(url) else {
                let authority = url.split('/').nth(2).and_then(|it| it.rsplit('@').next());
                names.extend(authority.and_then(|it| it.split(':').next()));
                continue;
            };
            // The path has no bearing on the host.
            let remote = Remote { path: "/".into(), ..remote };
            if remote.is_plain() && seen.insert(remote.to_string()) {
                let is_at = |it: &Remote| {
                    (&it.user, &it.host, it.port) == (&remote.user, &remote.host, remote.port)
                };
                self.add(&ssh::resolve(guest, &remote)?, guest.holder.own.iter().any(is_at));
            } else if !remote.is_plain() {
                self.hosts.insert((remote.host.to_lowercase(), remote.port.unwrap_or(SSH_PORT)));
            }
        }
        for name in names {
            self.hosts.extend(FORGE_PORTS.map(|port| (name.to_ascii_lowercase(), port)));
        }
        self.has_remotes = true;
        Ok(())
    }
}

impl Hosts {
    pub fn read(guest: &Guest) -> Result<Self> {
        let mut git = guest.holder.git_hosts.lock().unwrap();
        if !git.has_remotes {
            git.add_remotes(guest)?;
        }
        git.scan.run(guest);
        let mut files = git.files.clone();
        files.extend(OWN_FILES.map(|name| guest.home().join(name)));
        files.extend(SYSTEM_FILES.map(PathBuf::from));
        let mut known = KnownHosts::default();
        for file in files.iter().filter(|file| file.is_file()) {
            known.add(&settings::read(guest, file)?);
        }
        let git_keys = git.hosts.iter().flat_map(|host| known.keys_of(host)).map(Vec::from);
        Ok(Self { git_keys: git_keys.chain(git.scan.keys.iter().cloned()).collect(), known })
    }

    /// One key in common is enough, since a server has keys of several kinds.
    pub fn is_for_git(&self, user: &str, host: &Host) -> bool {
        GIT_USERS.iter().any(|name| name.eq_ignore_ascii_case(user))
            || self.known.keys_of(host).iter().any(|key| self.git_keys.contains(*key))
    }

    /// The likeliest first. The caller's words are only guesses, which `known_hosts` must bear out.
    pub fn with_key(&self, guest: &Guest, key: &[u8]) -> Result<Vec<Host>> {
        let argv = guest.visit.argv.iter().skip(1).map(|word| format!("{word}\n"));
        let text = (argv.collect::<String>() + &settings::of_ssh(guest)?).to_ascii_lowercase();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = lines.flat_map(settings::words).flat_map(|word| word.split(['@', '/', ',']));
        let words = words.flat_map(|word| [word].into_iter().chain(word.split(':')));
        let mut seen = HashSet::new();
        let words: Vec<_> = words.filter(|word| seen.insert(*word)).collect();
        let ports = words.iter().filter_map(|word| word.trim_start_matches("-p").parse().ok());
        let ports: Vec<u16> = ports.take(GUESSED_PORTS).chain([SSH_PORT]).collect();
        let names = words.iter().filter(|word| is_host_name(word)).take(GUESSED_NAMES);
        let guesses = names.flat_map(|name| ports.iter().map(|port| (name.to_string(), *port)));
        let git = guest.holder.git_hosts.lock().unwrap().hosts.clone();
        Ok(self.known.hosts_with(key, &guesses.chain(git).collect::<Vec<_>>()))
    }
}

pub fn is_host_name(word: &str) -> bool {
    is_plain_name(word) || word.parse::<std::net::Ipv6Addr>().is_ok()
}
