//! Asks git hosts for all their keys. A server has several, and `known_hosts` may have one under the
//! remote's name and another under a second name.

use std::collections::{BTreeMap, HashSet};
use std::thread;

use vaultsudo_common::keys::Plea;

use super::ssh::{self, Resolved};
use super::{Guest, command, output};
use crate::known_hosts::{Host, KnownHosts};

/// At once.
const MAX_HOSTS: usize = 16;
const SECONDS: &str = "3";

/// The answers are not proven, and need not be: a key here can only lose a login.
#[derive(Default)]
pub struct KeyScan {
    /// `None` once it has been asked.
    hosts: BTreeMap<Host, Option<Resolved>>,
    pub keys: HashSet<Vec<u8>>,
}

impl KeyScan {
    pub fn add(&mut self, to: &Resolved) {
        if to.is_direct {
            self.hosts.entry(to.host.clone()).or_insert_with(|| Some(to.clone()));
        }
    }

    /// Each host is asked once, if the rules let a fetch reach it unasked.
    pub fn run(&mut self, guest: &Guest) {
        let is_open = |to: &mut Resolved| ssh::reach(guest, to, Plea::Look).is_ok();
        let due = self.hosts.values_mut().filter_map(|to| to.take_if(is_open));
        let due: Vec<_> = due.map(|to| to.host).collect();
        for some in due.chunks(MAX_HOSTS) {
            thread::scope(|scope| {
                let scans: Vec<_> =
                    some.iter().map(|host| scope.spawn(move || scan(host))).collect();
                self.keys
                    .extend(scans.into_iter().flat_map(|it| it.join().expect("it does not panic")));
            });
        }
    }
}

fn scan(host: &Host) -> Vec<Vec<u8>> {
    let options = ["-T", SECONDS, "-p", &host.1.to_string(), "--", &host.0];
    let printed = output(command("ssh-keyscan").args(options)).unwrap_or_default();
    let mut known = KnownHosts::default();
    known.add(&String::from_utf8_lossy(&printed));
    known.keys_of(host).into_iter().map(Vec::from).collect()
}
