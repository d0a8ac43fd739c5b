//! Each of VaultSudo's own processes, killed.

use vaultsudo_tests::{Host, Process, Signal, assert_mentions, wait_for, wait_until};

use crate::lifetime::assert_all_ends;
use crate::server::{Server, client};

#[test]
fn without_the_daemon_allowed_work_goes_on_and_nothing_else() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let (tcp, unix) = (Server::tcp("127.0.0.1:5000"), Server::unix("/run/service.sock"));
    let mut shell = host.shell();
    host.stop_daemon(Signal::KILL);

    shell.succeeds("mkdir made && echo work > made/file && mv made kept && cat ~/notes.txt");
    assert_eq!(host.read("kept/file"), "work\n");
    assert_mentions(&shell.fails("rm ~/notes.txt"), "vaultsudo: could not ask");
    shell.fails("echo x > ~/notes.txt");
    shell.fails("echo x > .mcp.json");
    shell.fails(&client("AF_INET", "('127.0.0.1', 5000)"));
    shell.fails(&client("AF_UNIX", "'/run/service.sock'"));
    assert_eq!(host.read("~/notes.txt"), "keep");
    assert!(!host.exists(".mcp.json") && !tcp.was_reached() && !unix.was_reached());
}

#[test]
fn a_call_held_when_the_daemon_dies_is_refused() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request();
    host.stop_daemon(Signal::KILL);
    rm.fails();
    host.start_daemon();
    host.cli(&["approve", &request.id]).fails();
    assert!(host.exists("~/notes.txt"));
}

fn asks_again_after_a_restart(signal: Signal) {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let server = Server::tcp("127.0.0.1:5000");
    let mut shell = host.shell();
    let sessions = host.sessions();
    host.stop_daemon(signal);
    host.start_daemon();
    assert_eq!(host.sessions(), sessions);

    shell.begin("rm ~/notes.txt");
    host.next_request().mentions("notes.txt").approve();
    shell.end().unwrap();
    assert!(!host.exists("~/notes.txt"));
    shell.begin(&client("AF_INET", "('127.0.0.1', 5000)"));
    host.next_request().mentions("127.0.0.1:5000").approve();
    server.serve();
    shell.end().unwrap();

    host.works("true");
    host.cli(&["audit", "verify"]).succeeds();
    host.cli(&["kill", sessions[0]["id"].as_str().unwrap()]).succeeds();
    assert!(!shell.job.status().success());
    assert_all_ends(&host);
}

cases! { asks_again_after_a_restart:
    a_session_asks_again_after_the_daemon_is_killed(Signal::KILL);
    a_session_asks_again_after_the_daemon_is_stopped(Signal::TERM);
}

#[test]
fn a_never_met_without_the_daemon_is_recorded_when_it_is_back() {
    let host = Host::new()
        .with_file("~/notes.txt", "keep")
        .with_policy("[[rule]]\nname = 'notes'\nwrite = ['~/notes.txt']\nverdict = 'never'\n");
    let mut shell = host.shell();
    host.stop_daemon(Signal::KILL);
    assert_mentions(&shell.fails("rm ~/notes.txt"), "never allowed");
    host.start_daemon();
    wait_until("the refusal's record", || host.events("never").len() == 1);
}

#[test]
fn a_session_that_ends_without_the_daemon_leaves_nothing() {
    let host = Host::new();
    let job = host.run("echo up; read _; exit 7");
    job.says("up");
    host.stop_daemon(Signal::KILL);
    job.exits(7);
    host.start_daemon();
    assert_all_ends(&host);
}

/// The gateway starts beside the command, which can ask before it is up.
fn process(host: &Host, is_it: impl Fn(&Process) -> bool) -> Process {
    wait_for("the process", || host.processes().into_iter().find(&is_it))
}

fn named(host: &Host, program: &str) -> Process {
    process(host, |process| process.program == program)
}

fn keeper(host: &Host) -> Process {
    let gateway = named(host, "vaultsudo-gateway");
    process(host, |process| process.pid == gateway.parent)
}

fn ends_the_session(victim: fn(&Host) -> Process) {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let job = host.run("setsid --fork sleep 600; rm ~/notes.txt; sleep 600");
    let request = host.next_request();
    victim(&host).signal(Signal::KILL);
    assert!(!job.finish().status.success());
    assert_all_ends(&host);
    assert_eq!(request.decision(), "cancelled");
    assert!(host.exists("~/notes.txt"));
    host.works("true");
}

cases! { ends_the_session:
    killing_the_supervisor_ends_the_session(|host| named(host, "vaultsudo-supervisor"));
    killing_the_gateway_ends_the_session(|host| named(host, "vaultsudo-gateway"));
    killing_vaultsudo_run_ends_the_session(|host| named(host, "vaultsudo-run"));
    killing_the_keeper_ends_the_session(keeper);
}
