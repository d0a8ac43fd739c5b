//! What the gateway remembers about git. `http::git` carries it, and `vaultsudo-git` reads it.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use vaultsudo_git::Branches;

use crate::destination::Destination;

/// Past this many, every host is inspected.
const MAX_HOSTS: usize = 4096;
/// Git's look-ups of names are announced too, and never claimed.
const MAX_COOKIES: usize = 4096;
/// How many requests are read at once. Each takes a thread, and perhaps much memory.
const READERS: usize = 2;
/// The same for proofs. They wait for a server, so they must not keep a fetch from being read.
const PROVERS: usize = 2;

pub struct Git {
    /// It only grows, so that removing a remote does not switch the checks off.
    hosts: Mutex<HashSet<(String, Option<u16>)>>,
    /// Of the sockets that git itself is connecting.
    cookies: Mutex<VecDeque<u64>>,
    pub branches: Branches,
    pub readers: Arc<Semaphore>,
    pub provers: Arc<Semaphore>,
}

impl Default for Git {
    fn default() -> Self {
        let (hosts, cookies, branches) = Default::default();
        let [readers, provers] = [READERS, PROVERS].map(|turns| Arc::new(Semaphore::new(turns)));
        Self { hosts, cookies, branches, readers, provers }
    }
}

impl Git {
    pub fn add_host(&self, to: &Destination) {
        let mut hosts = self.hosts.lock().unwrap();
        if hosts.len() < MAX_HOSTS {
            hosts.insert(key(to));
        }
    }

    pub fn has_host(&self, to: &Destination) -> bool {
        let hosts = self.hosts.lock().unwrap();
        !hosts.is_empty() && (hosts.len() == MAX_HOSTS || hosts.contains(&key(to)))
    }

    pub fn expect(&self, cookie: u64) {
        let mut cookies = self.cookies.lock().unwrap();
        cookies.truncate(MAX_COOKIES);
        cookies.push_front(cookie);
    }

    /// Whether git itself made this connection.
    pub fn made(&self, cookie: u64) -> bool {
        self.cookies.lock().unwrap().contains(&cookie)
    }
}

/// A host counts on any port. Loopback does not, since its ports are unrelated programs.
fn key(to: &Destination) -> (String, Option<u16>) {
    match to {
        Destination::Address(to) if to.ip().is_loopback() || to.ip().is_unspecified() => {
            ("localhost".into(), Some(to.port()))
        }
        _ => (to.host(), None),
    }
}
