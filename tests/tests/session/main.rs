//! Black-box tests of sessions. They are one program, because each program costs a link.

#[macro_use]
extern crate vaultsudo_tests;

mod answers;
mod approvers;
mod audit;
mod bad_input;
mod browser;
mod caches;
mod checked;
mod commands;
mod crashes;
mod floor;
mod grants;
mod guarded;
mod holds;
mod layers;
mod lifetime;
mod names;
mod ordinary;
mod outside;
mod peers;
mod policy;
mod policy_tools;
mod private;
mod probes;
mod queue;
mod run_rules;
mod scratch;
mod secrets;
mod server;
mod sockets;
mod trees;
mod waiting;
mod worktrees;

/// A command line that runs Python with the usual modules imported.
fn python(code: &str) -> String {
    let code = code.replace('\'', r"'\''");
    format!("python3 -c 'import ctypes, errno, os, shutil, socket, sys, threading\n{code}'")
}

/// Asserts that there was exactly one question, and that it has each of `parts` in it.
#[track_caller]
fn assert_one_question(questions: &[String], parts: &[&str]) {
    assert_eq!(questions.len(), 1, "expected one question: {questions:#?}");
    for part in parts {
        vaultsudo_tests::assert_mentions(&questions[0], part);
    }
}
