//! A scratch machine for black-box tests. Start from [`Host`].
//!
//! The tests need root, and take the programs from `$VAULTSUDO_BIN` or else from `target/debug`.

mod browser;
mod daemon;
mod dice;
mod host;
mod job;
mod machine;
pub mod manual;
mod passkey;
mod resolver;
mod shell;
mod sys;
mod tools;
mod tree;
mod user;
mod web;

use std::time::{Duration, Instant};

pub use browser::Browser;
pub use daemon::{Daemon, Request};
pub use dice::Dice;
pub use host::Host;
pub use job::{Job, Output, Plan};
pub use machine::Process;
pub use manual::example;
pub use passkey::{Passkey, Unsigned};
pub use resolver::Resolver;
pub use rustix::process::Signal;
pub use shell::Shell;
pub use tree::Tree;
pub use user::{ALEX, ROOT, SAM, User};
pub use web::{Response, Web};

/// Makes one test from each row of a table, which calls `$check` with the row's arguments.
#[macro_export]
macro_rules! cases {
    ($check:ident: $($name:ident($($argument:expr),* $(,)?);)*) => {
        $(#[test]
        fn $name() {
            $check($($argument),*);
        })*
    };
}

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// An emulated guest sets this, to wait so many times longer.
fn slowdown() -> u32 {
    let factor = std::env::var("VAULTSUDO_SLOWDOWN");
    factor.map_or(1, |factor| factor.parse().expect("VAULTSUDO_SLOWDOWN is a whole number"))
}

/// Polls until `probe` gives a value. `what` finishes the sentence "gave up waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (start, slowdown) = (Instant::now(), slowdown());
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE * slowdown, "gave up waiting for {what}");
        let pause = start.elapsed() / 8;
        let [least, most] = [2, 200].map(|ms| Duration::from_millis(ms) * slowdown);
        std::thread::sleep(pause.clamp(least, most));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
