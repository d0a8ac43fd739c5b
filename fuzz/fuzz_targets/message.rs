//! What root does with a client's or a warden's message once it has parsed. Each line of the input
//! is one message.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use vaultsudo_common::client::Command;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Question, chain, program_name};
use vaultsudo_common::text::{command_line, printable};
use vaultsudo_common::warden::{Errand, Outcome, Task};
use vaultsudo_common::{Action, Digest};
use vaultsudo_policy::{Policy, Profile, load, scope};

static POLICY: LazyLock<Policy> = LazyLock::new(|| vaultsudo_fuzz::compile(&load(&[]).unwrap()));
const HOME: &str = "/home/sam";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for line in data.split(|&byte| byte == b'\n') {
        if let Ok(command) = serde_json::from_slice(line) {
            obey(command);
        }
        if let Ok(Errand { task, .. }) = serde_json::from_slice(line)
            && let Task::Ask(question) | Task::Refused(question) | Task::Abridged { question, .. } =
                task
        {
            consider(question);
        }
        if let Ok(Outcome::Failed { error }) = serde_json::from_slice(line) {
            assert_safe(&printable(&error));
        }
    }
});

fn obey(command: Command) {
    match command {
        Command::Launch(launch) => {
            assert_safe(&command_line(&launch.command));
            assert_safe(&program_name(&launch.command));
            let _ = launch.profile.as_deref().map(Profile::named);
        }
        Command::Approve { reach, .. } => assert_safe(&reach.to_string()),
        Command::Browse { page, processes } => {
            let action = Action::Browse { page };
            let rule = POLICY.judge(&action).citation();
            consider(Question::new(action, rule, processes));
        }
        _ => {}
    }
}

fn consider(question: Question) {
    let (action, home) = (&question.action, Path::new(HOME));
    let (hash, summary) = (action.hash(), action.describe(home));
    let ruling = POLICY.judge(action);
    let offer = scope::offer(&question, &POLICY, home).map(|scope| scope.describe(home));
    let texts =
        [chain(&question.processes), question.rule.to_string(), ruling.citation().to_string()];
    texts.iter().chain(&offer).chain([&summary]).for_each(|text| assert_safe(text));
    check_hash(action, hash);

    // The chain must give back the question that was asked.
    let event = Event::Asked { request: "id".into(), hash, summary, question, policy: hash };
    let stored = serde_json::to_vec(&event).unwrap();
    assert_eq!(serde_json::from_slice::<Event>(&stored).unwrap(), event);
}

/// An approval is bound to the hash, so the hashed text must stand for this action and no other.
fn check_hash(action: &Action, hash: Digest) {
    let canonical = serde_json_canonicalizer::to_vec(action).unwrap();
    assert_eq!(Digest::of(&canonical), hash);
    assert_eq!(&serde_json::from_slice::<Action>(&canonical).unwrap(), action);
}

#[track_caller]
fn assert_safe(text: &str) {
    assert!(!text.contains(char::is_control) && printable(text) == text, "{text:?}");
}
