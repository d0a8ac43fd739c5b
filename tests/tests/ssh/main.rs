//! The user's SSH and GPG keys, with real `sshd`, `ssh`, `ssh-agent`, `git` and `gpg`.

mod agent;
mod git;
mod gpg;
mod logins;
mod servers;

use vaultsudo_tests::{Host, Job, Output, assert_mentions};

/// Approves all that the job asks, which must be one question with this text.
#[track_caller]
fn asks_once(host: &Host, job: Job, text: &str) -> Output {
    let (output, questions) = host.approving(job);
    assert!(output.status.success() && questions.len() == 1, "{output:#?} {questions:#?}");
    assert_mentions(&questions[0], text);
    output
}

/// The job fails under this rule, whatever is approved.
#[track_caller]
fn is_never(host: &Host, job: Job, rule: &str) -> Vec<String> {
    let (output, questions) = host.approving(job);
    assert!(!output.status.success(), "{output:#?}");
    output.mentions(&format!("(rule {rule}:"));
    questions
}

/// Grants the job's first request for the session. It must succeed with no other.
#[track_caller]
fn is_quiet_once_granted(host: &Host, job: Job, text: &str) -> Output {
    let request = host.next_request().mentions(text);
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    let (output, more) = host.denying(job);
    assert!(output.status.success() && more.is_empty(), "{output:#?} {more:?}");
    output
}
