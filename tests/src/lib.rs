//! A scratch machine for black-box tests. Start from [`Host`].
//!
//! The tests need root, and take the programs from `$VAULTSUDO_BIN` or else from `target/debug`.

mod daemon;
mod host;
mod job;
mod machine;
mod resolver;
mod shell;
mod sys;
mod tools;
mod tree;
mod user;

use std::time::{Duration, Instant};

pub use daemon::{Daemon, Request};
pub use host::Host;
pub use job::{Job, Output, Plan};
pub use machine::Process;
pub use resolver::Resolver;
pub use rustix::process::Signal;
pub use shell::Shell;
pub use tree::Tree;
pub use user::{ALEX, ROOT, SAM, User};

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

/// Polls until `probe` gives a value. `what` finishes the sentence "gave up waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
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
