//! The real agents under their shipped profiles, each driven by a scripted model.

mod cast;
mod dialects;
mod hooks;
mod model;
mod screen;
mod settings;
mod stage;
mod vendors;

use vaultsudo_tests::{assert_mentions, wait_until};

use crate::cast::Agent;
use crate::model::SIGN_OFF;
use crate::screen::Screen;
use crate::stage::{Stage, TASK, TEST};

const RUN: &[&str] = &["vaultsudo-run"];

fn works_in_a_fresh_home(agent: &'static Agent) {
    Stage::new(agent).edits_tests_and_commits(RUN);
}

fn works_in_a_home_that_it_has_used(agent: &'static Agent) {
    let stage = Stage::new(agent);
    stage.edits_tests_and_commits(&[]);
    stage.host.bare("rm report && git rm -q job.sh && git commit -qm Again").succeeds();
    stage.edits_tests_and_commits(RUN);
}

fn works_on_a_terminal(agent: &'static Agent) {
    let stage = Stage::new(agent);
    stage.model.will_write(TEST);
    let screen = Screen::open(&stage, RUN);
    screen.submits(TASK);
    screen.shows(SIGN_OFF);
    // aider signs off first, and then commits and tests.
    wait_until("the test to run", || stage.host.exists("report"));
    stage.has_committed_unasked();
}

fn is_held_and_told_why(agent: &'static Agent) {
    let stage = Stage::new(agent);
    stage.host.write("~/thesis/draft.txt", "keep");
    let job = stage.start(RUN, "rm -r ~/thesis");
    let request = stage.host.next_request().mentions("thesis");
    stage.host.cli(&["deny", &request.id, "--note", "That is my only copy."]).succeeds();
    job.succeeds();
    assert_eq!(stage.host.read("~/thesis/draft.txt"), "keep");
    assert_mentions(&stage.model.results(), "That is my only copy.");
    assert_eq!(stage.host.questions().len(), 1);
}

/// Makes a module of tests for each agent.
macro_rules! agents {
    ($($name:ident: $agent:ident),* => $stories:tt) => {
        $(mod $name {
            agents!(@tests $agent $stories);
        })*
    };
    (@tests $agent:ident [$($story:ident),*]) => {
        $(#[test]
        fn $story() {
            super::$story(&super::cast::$agent);
        })*
    };
}

agents! {
    claude: CLAUDE, codex: CODEX, gemini: GEMINI, aider: AIDER, opencode: OPENCODE =>
    [works_in_a_fresh_home, works_in_a_home_that_it_has_used, works_on_a_terminal, is_held_and_told_why]
}

agents! { codex_in_its_sandbox: CODEX_IN_ITS_SANDBOX => [works_in_a_fresh_home] }

#[test]
fn codex_stays_in_the_session_while_its_server_runs_outside() {
    let stage = Stage::new(&cast::CODEX_WITH_A_SERVER);
    stage.command(&["codex", "app-server", "daemon", "start"]).start().succeeds();
    stage.model.will_write("rm -r ~/thesis");
    stage.host.write("~/thesis/draft.txt", "keep");
    Screen::open(&stage, RUN).submits(TASK);
    stage.host.next_request().mentions("thesis");
    assert_eq!(stage.host.read("~/thesis/draft.txt"), "keep");
}
