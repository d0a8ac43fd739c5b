//! How a session starts and ends.

use std::os::unix::process::ExitStatusExt;

use vaultsudo_tests::{Host, ROOT, SAM, Signal, User, wait_until};

/// Waits until no session, no process of one and no cgroup of one is left.
#[track_caller]
pub fn assert_all_ends(host: &Host) {
    let stays = |program: &str| ["vaultsudod", "vaultsudo-launcher"].contains(&program);
    wait_until("the session's processes to end", || {
        host.processes().iter().all(|process| stays(&process.program))
    });
    wait_until("the session's cgroups to go", || {
        let parts = ["agent", "supervisor", "gateway"];
        !host.cgroups().iter().any(|cgroup| parts.iter().any(|part| cgroup.ends_with(part)))
    });
    wait_until("the session to be unlisted", || host.sessions().is_empty());
}

fn nothing_outlives(user: User, escape: &str) {
    let host = Host::new();
    let sleepers = || host.processes().iter().filter(|process| process.program == "sleep").count();
    let script = format!("{escape} </dev/null >/dev/null 2>&1; read _; true");
    host.command(&["bash", "-c", &script]).user(user).start().succeeds();
    wait_until("the bare process to outlive its shell", || sleepers() == 1);
    let survivor = host.processes().into_iter().find(|process| process.program == "sleep");
    survivor.unwrap().signal(Signal::KILL);
    wait_until("the bare process to end", || sleepers() == 0);

    host.works("true");
    assert_all_ends(&host);
    let idle = host.cgroups();
    let job = host.session(&[], &script).user(user).start();
    wait_until("the process to start", || sleepers() == 1);
    job.succeeds();
    assert_eq!(sleepers(), 0);
    assert_all_ends(&host);
    wait_until("every new cgroup to go", || host.cgroups().len() <= idle.len());
    wait_until("the end to be recorded", || host.events("session_ended").len() == 2);
}

cases! { nothing_outlives:
    setsid_does_not_outlive_the_session(SAM, "setsid --fork sleep 600");
    a_double_fork_does_not_outlive_the_session(SAM, "(trap '' HUP TERM; (sleep 600 &) &)");
    a_nested_namespace_does_not_outlive_the_session(SAM, "setsid --fork unshare -Urpf sleep 600");
    nothing_outlives_a_root_session(ROOT, "setsid --fork sleep 600");
}

#[test]
fn orphans_are_reaped() {
    let host = Host::new();
    let mut shell = host.shell();
    let orphan = shell.succeeds("(sleep 600 & echo $!)");
    let orphan = orphan.trim();
    shell.succeeds(&format!("kill {orphan}"));
    wait_until("the orphan to go", || shell.run(&format!("test -e /proc/{orphan}")).is_err());
}

#[test]
fn the_exit_code_is_the_commands() {
    let host = Host::new();
    for code in [0, 1, 42, 255] {
        host.run(&format!("exit {code}")).exits(code);
    }
}

#[test]
fn a_missing_command_exits_127() {
    let host = Host::new();
    host.command(&["vaultsudo-run", "no-such-tool"]).start().exits(127).mentions("no-such-tool");
}

#[test]
fn a_command_that_cannot_be_run_exits_126() {
    let host = Host::new().with_file("data.txt", "");
    host.command(&["vaultsudo-run", "./data.txt"]).start().exits(126).mentions("data.txt");
}

#[test]
fn without_a_daemon_the_command_does_not_start() {
    let host = Host::new();
    host.stop_daemon(Signal::TERM);
    host.run("touch ran").exits(125).mentions("vaultsudod");
    assert!(!host.exists("ran"));
}

#[test]
fn with_a_missing_workspace_the_command_does_not_start() {
    let host = Host::new();
    host.session(&["--workspace", "/home/sam/gone"], "touch ran")
        .start()
        .exits(125)
        .mentions("gone");
    assert!(!host.exists("ran"));
}

#[test]
fn a_command_killed_by_a_signal_ends_vaultsudo_run_the_same_way() {
    let host = Host::new();
    for signal in [Signal::TERM, Signal::KILL, Signal::SEGV].map(Signal::as_raw) {
        assert_eq!(host.run(&format!("kill -{signal} $$")).finish().status.signal(), Some(signal));
    }
}

#[test]
fn signals_reach_the_command() {
    let host = Host::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let job =
            host.run(&format!("trap 'exit 9' {}; echo up; sleep 600 & wait", signal.as_raw()));
        job.says("up").signal(signal);
        job.exits(9);
    }
}

#[test]
fn the_command_starts_as_it_would_bare() {
    let host = Host::new().with_setup("mkdir sub");
    let look = "bash -c 'id; pwd; umask; ulimit -n; echo $COLOUR $HOME; cat; stat -c %U / ~'";
    let start = |prefix: &str| {
        let script =
            format!("cd sub; umask 027; ulimit -n 333; echo in | COLOUR=red {prefix} {look}");
        host.bare(&script).succeeds().stdout
    };
    assert_eq!(start("vaultsudo-run"), start(""));
}
