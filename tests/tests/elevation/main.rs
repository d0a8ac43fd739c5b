//! `sudo` and the credential tools, each of which runs one command in a sibling session.

#[macro_use]
extern crate vaultsudo_tests;

mod apt;
mod binding;
mod kubectl;
mod sudo;
mod tools;
mod walls;

use vaultsudo_tests::{Host, Output, ROOT};

/// Runs a script as root, outside any session.
#[track_caller]
fn as_root(host: &Host, script: &str) -> Output {
    host.command(&["bash", "-ec", script]).user(ROOT).start().succeeds()
}

/// Runs a script in a session, which must ask just one question, and approves that.
#[track_caller]
fn approved(host: &Host, script: &str) -> (Output, String) {
    let (output, mut questions) = host.approving(host.run(script));
    assert_eq!(questions.len(), 1, "{questions:#?} {output:#?}");
    (output, questions.remove(0))
}
