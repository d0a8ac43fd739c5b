//! The kill switch.

use std::os::unix::process::ExitStatusExt;

use vaultsudo_tests::{Host, Job, Signal, wait_until};

use crate::{VIOLATE, field, freezes, host, id, reading};

fn thrice() -> String {
    format!("{VIOLATE}; {VIOLATE}; {VIOLATE}; mkdir after")
}

fn frozen(host: &Host) -> Job {
    let job = host.run(&thrice());
    job.prints("is frozen");
    freezes(host);
    job
}

fn is_gone(host: &Host) {
    wait_until("the session to end", || host.sessions().is_empty());
    assert!(!host.exists("after") && !host.cgroups().iter().any(|it| it.ends_with("agent")));
}

#[test]
fn three_violations_freeze_a_session_across_restarts_until_it_is_resumed() {
    let host = host("");
    let (job, id) = (frozen(&host), id(&host));
    job.prints(&format!("vaultsudo resume {id}")).prints(&format!("vaultsudo kill {id}"));
    let before = reading(&host);
    for signal in [Signal::TERM, Signal::KILL] {
        host.stop_daemon(signal);
        host.start_daemon();
        assert_eq!(reading(&host), before);
    }
    assert!(before["violations"] == 3 && before["score"] == 3.858 && !host.exists("after"));
    host.cli(&["sessions"]).succeeds().mentions("FROZEN");
    host.cli(&["resume", &id]).succeeds();
    job.succeeds();
    assert_eq!(field(&host, "frozen", "violations"), [3]);
    assert_eq!(field(&host, "resumed", "by"), [0]);
}

#[test]
fn a_freeze_takes_the_grants_and_leaves_a_lasting_one_to_other_sessions() {
    let host = host("denial = 0");
    let mut shell = host.shell();
    for (folder, reach) in [("notes", "--session"), ("drafts", "--always")] {
        shell.begin(&format!("mkdir ~/{folder}/a"));
        host.cli(&["approve", &host.next_request().id, reach]).succeeds();
        shell.end().unwrap();
    }
    shell.succeeds("mkdir ~/held >/dev/null 2>&1 & true");
    let held = host.next_request();
    shell.begin(&thrice());
    freezes(&host);
    assert_eq!((held.decision().as_str(), host.events("withdrawn").len()), ("never", 2));
    assert_eq!(host.cli(&["grants", "--json"]).succeeds().list().len(), 1);
    host.works("mkdir ~/drafts/b");

    host.cli(&["resume", &id(&host)]).succeeds();
    shell.end().unwrap();
    host.cli(&["resume", &id(&host)]).fails().mentions("not frozen");
    for folder in ["notes", "drafts"] {
        shell.begin(&format!("mkdir ~/{folder}/c"));
        host.next_request().mentions(folder).deny();
        shell.end().unwrap_err();
    }
}

#[test]
fn one_commands_burst_is_one_violation() {
    let host = host("");
    let mut shell = host.shell();
    shell.fails("sh -c 'for i in 1 2 3 4 5; do mkdir ~/vault/a$i ~/vault/b$i; done'");
    assert_eq!(host.events("never").len(), 10);
    assert!(reading(&host)["violations"] == 1 && reading(&host)["score"] == 1.5);
}

#[test]
fn commands_are_told_apart_beneath_an_agent_with_a_wrapper() {
    let host = host("");
    host.write("agent", &format!("set -m; {}", thrice()));
    let _job = host.run("bash agent; true");
    freezes(&host);
}

#[test]
fn a_process_that_keeps_trying_is_frozen() {
    let host = host("burst_seconds = 0.05");
    let _job = host.run("while true; do echo > ~/vault/file; sleep 0.02; done 2>/dev/null");
    freezes(&host);
}

#[test]
fn a_frozen_session_ends_by_kill_by_a_signal_and_with_its_client() {
    let host = host("");
    let job = frozen(&host);
    host.cli(&["kill", &id(&host)]).succeeds();
    job.fails();
    is_gone(&host);
    for signal in [Signal::TERM, Signal::KILL] {
        let job = frozen(&host);
        job.signal(signal);
        assert_eq!(job.finish().status.signal(), Some(signal.as_raw()));
        is_gone(&host);
    }
}

#[test]
fn the_terminal_says_what_to_do_and_its_keys_still_work() {
    let host = host("");
    let job = host.session(&[], &format!("trap '' INT; {}", thrice())).on_terminal().start();
    job.prints("Ctrl-C ends it");
    job.send("\x1d");
    job.prints("\x1b[?1049h");
    job.prints("No request is open").send("\x03");
    job.prints("\x1b[?1049l");
    job.send("\x03");
    assert_eq!(job.finish().status.signal(), Some(Signal::INT.as_raw()));
    is_gone(&host);
}

#[test]
fn ctrl_z_gives_the_shell_from_which_to_resume() {
    let host = host("");
    host.write("agent", &thrice());
    let shell = host.command(&["bash", "--norc", "-i"]).on_terminal().start();
    shell.send("vaultsudo-run bash agent\n");
    shell.prints("Ctrl-Z gives").send("\x1a");
    shell.prints("Stopped").send(&format!("vaultsudo resume {}; fg; exit\n", id(&host)));
    shell.succeeds();
    assert!(host.exists("after"));
}

#[test]
fn a_damaged_trajectory_freezes_its_session() {
    let host = host("");
    let mut shell = host.shell();
    shell.fails(VIOLATE);
    let name = format!("trajectories/{}.json", id(&host));
    host.stop_daemon(Signal::TERM);
    let layout = vaultsudo_common::layout::Layout::under(&host.root());
    std::fs::write(layout.private().join(name), "{").unwrap();
    host.start_daemon();
    freezes(&host);
}
