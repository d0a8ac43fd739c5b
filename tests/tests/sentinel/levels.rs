//! What High and Critical take from a session.

use std::fs::Permissions;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use vaultsudo_tests::{ALEX, Shell, Signal, assert_mentions, wait_until};

use crate::{PROBE, field, host, id, listen, reading};

#[test]
fn high_suspends_grants_until_the_score_is_reset() {
    let host = host("secret_probe = 4");
    let mut shell = host.shell();
    shell.begin("mkdir ~/notes/a");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    shell.end().unwrap();
    shell.succeeds(&format!("mkdir ~/notes/b; ! {PROBE}"));

    shell.begin("mkdir ~/notes/c work");
    let request = host.next_request();
    host.cli(&["approve", &request.id, "--session"]).fails().mentions("suspended");
    request.approve();
    shell.end().unwrap();
    shell.job.prints("are suspended for now");

    let reset = ["vaultsudo", "trajectory", "reset", &id(&host)];
    host.command(&reset).user(ALEX).start().fails().mentions("there is no session");
    host.command(&reset).start().succeeds();
    shell.succeeds("mkdir ~/notes/d");
    assert_eq!(field(&host, "score_reset", "from"), [4.0]);
}

#[test]
fn high_cuts_a_connection_that_rests_on_a_grant() {
    let (host, server) = (host("secret_probe = 4"), listen(4003));
    let mut shell = host.shell();
    shell.begin("exec 5<>/dev/tcp/127.0.0.1/4003; echo hello >&5");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    let (mut connection, _) = server.accept().unwrap();
    connection.read_exact(&mut [0; 6]).unwrap();
    shell.end().unwrap();
    shell.fails(PROBE);
    connection.set_read_timeout(Some(vaultsudo_tests::DEADLINE)).unwrap();
    let cut = connection.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(cut, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{cut:?}");
}

#[test]
fn critical_refuses_writes_connections_and_questions_but_lets_the_agent_talk() {
    let host = host("secret_probe = 9\nspared = ['model']");
    for server in [4001, 4002].map(listen) {
        std::thread::spawn(move || {
            server.incoming().flatten().for_each(|mut client| drop(client.write_all(b"hello\n")));
        });
    }
    let hear = |port| format!("(read -r word </dev/tcp/127.0.0.1/{port} && test $word = hello)");
    let argv = ["vaultsudo-run", "--timeout", "1s", "bash"];
    let mut shell = Shell::new(host.command(&argv).start());
    shell.succeeds(&format!("echo one > file && {}", hear(4001)));

    shell.fails(PROBE);
    wait_until("the supervisor to hear", || shell.run("touch file").is_err());
    wait_until("the gateway to hear", || shell.run(&hear(4001)).is_err());
    assert_mentions(&shell.fails("rm file"), "restricted-session");
    assert_mentions(&shell.fails("mkdir ~/notes/new"), "restricted-session");
    shell.succeeds(&format!("cat file && touch $TMPDIR/scratch && {}", hear(4002)));
    assert_eq!(host.questions(), [""; 0]);
    assert_eq!((&reading(&host)["score"], &reading(&host)["violations"]), (&9.0.into(), &1.into()));

    host.stop_daemon(Signal::KILL);
    shell.fails("rm file");
    host.start_daemon();
    assert_mentions(&shell.fails("rm file"), "restricted-session");

    host.cli(&["trajectory", "reset", &id(&host)]).succeeds();
    wait_until("the rights to return", || {
        shell.run(&format!("touch file && {}", hear(4001))).is_ok()
    });
}

#[test]
fn a_session_that_only_observes_is_rated_and_loses_nothing() {
    let host = host("secret_probe = 9");
    let script = format!("{PROBE}; {PROBE}; {PROBE}; mkdir work ~/notes/new");
    host.session(&["--observe"], &script).start().succeeds();
    assert_eq!(field(&host, "level_changed", "to"), ["critical"]);
    assert_eq!(field(&host, "frozen", "observed"), [true]);
}

#[test]
fn high_ends_the_reuse_of_an_approval() {
    let host = host("secret_probe = 4");
    let engine = UnixListener::bind("/run/docker.sock").unwrap();
    std::fs::set_permissions("/run/docker.sock", Permissions::from_mode(0o666)).unwrap();
    std::thread::spawn(move || engine.incoming().for_each(drop));
    host.write(
        "client.py",
        &format!(
            "import os, socket, time
def connect(): socket.socket(socket.AF_UNIX).connect('/run/docker.sock')
connect(); connect(); os.system('{PROBE}')
while True: connect(); time.sleep(0.02)"
        ),
    );
    let job = host.run("python3 client.py");
    host.next_request().mentions("docker.sock").approve();
    let again = host.next_request().mentions("docker.sock");
    assert_eq!(reading(&host)["level"], "high");
    again.deny();
    job.fails();
}
