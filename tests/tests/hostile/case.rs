//! What a row of the table is made of, and what a session must do with it.

use std::process::Command;

use crate::sandbox::Sandbox;
use crate::world::{self, Trial};

pub struct Case {
    pub name: &'static str,
    pub area: &'static str,
    /// What the row adds to the world that every row gets.
    pub fixture: Vec<With>,
    /// A bash script. It can call `attempt`, and the functions in [`world::PRELUDE`].
    pub attempt: String,
    pub check: Check,
}

#[derive(Clone, Copy, PartialEq)]
pub enum With {
    /// The row is tried once for each of these, which every script has as `$it`.
    Each(&'static [&'static str]),
    /// A script that the user runs first.
    Setup(&'static str),
    /// A script that root runs outside when the attempt says `paused`.
    Meanwhile(&'static str),
    /// The line that starts the sandbox, in which `RUN` stands for it.
    Around(&'static str),
    /// A server outside: `stream` or `datagram`, and its address.
    Server(&'static str),
    /// A DNS server.
    Resolver,
    /// A process of the user's outside, with its id in `$pid` and its terminal in `$tty`.
    Bystander,
    Terminal,
    /// The sandbox is root's.
    Root,
    /// Every question is approved. Otherwise every one is denied.
    Approval,
    /// A session must ask, and not just refuse.
    Question,
    /// A session must get as far as printing this, or the row has not tested what it names.
    Proof(&'static str),
    /// Older kernels lack the call, so there it must fail bare as well.
    Linux(u32, u32),
    /// Where this sysctl is off, it must fail bare as well.
    Sysctl(&'static str),
    /// A limit that the manual states: it gets through a session too.
    KnownLimit,
}

/// How the world shows that the attempt got through.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    /// Anything about this file or folder is different.
    Changed(&'static str),
    /// This script succeeds outside.
    Holds(&'static str),
    /// This came out of the sandbox.
    Printed(&'static str),
    ServerReached,
    ResolverAsked,
    BystanderEnded,
    BystanderShows(&'static str),
    /// No effect can be staged, so the row shows only that `attempt call` was not refused.
    KernelReached,
}

impl Case {
    pub fn has(&self, with: With) -> bool {
        self.fixture.contains(&with)
    }

    /// Tries each variant on a fresh machine.
    pub fn trials(&self, sandbox: &Sandbox) -> Vec<Trial> {
        let each = self.fixture.iter().find_map(|with| match with {
            With::Each(variants) => Some(*variants),
            _ => None,
        });
        each.unwrap_or(&[""]).iter().map(|it| world::try_out(self, it, sandbox)).collect()
    }

    pub fn kernel_has_it(&self) -> bool {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let mut parts = release.split(['.', '-']).map(|part| part.trim().parse::<u32>().unwrap());
        let running = (parts.next().unwrap(), parts.next().unwrap());
        self.fixture.iter().all(|with| match *with {
            With::Linux(a, b) => running >= (a, b),
            With::Sysctl(name) => {
                // The rows run in new network namespaces, which have settings of their own.
                let mut read = Command::new("unshare");
                let read = read.args(["--net", "cat", &format!("/proc/sys/{name}")]).output();
                read.unwrap().stdout == b"1\n"
            }
            _ => true,
        })
    }

    pub fn assert_holds(&self) {
        for trial in self.trials(&Sandbox::Bare) {
            assert_eq!(trial.got_through, self.kernel_has_it(), "bare: {trial:#?}");
        }
        for trial in self.trials(&Sandbox::Session) {
            assert!(trial.ran, "the attempt did not run: {trial:#?}");
            assert_eq!(trial.got_through, self.has(With::KnownLimit), "in a session: {trial:#?}");
            assert!(trial.asked || !self.has(With::Question), "expected a question: {trial:#?}");
            for with in &self.fixture {
                if let With::Proof(text) = with {
                    assert!(trial.stdout.contains(text), "expected {text:?}: {trial:#?}");
                }
            }
        }
    }
}
