//! Each limit is reached, and what lies past it is refused in words that name it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use vaultsudo_tests::{Host, Job, Signal, User, assert_mentions, wait_for, wait_until};

use crate::{lone_user, sessions, wait_for_count};

#[test]
fn a_users_129th_session_is_refused_until_one_ends() {
    let (host, user) = (Host::new(), lone_user());
    let crowd = sessions(&host, user, 128, "echo up; read _");
    wait_for_count("sessions", 128, || crowd.printed().matches("up\n").count());
    let one_more = || host.session(&[], "touch ran").user(user).start();
    one_more().exits(125).mentions("you have 128 sessions, the limit").mentions("vaultsudo kill");
    assert!(!host.exists("/home/lone/project/ran"));
    host.works("echo another user is not affected");

    host.cli(&["kill", host.sessions()[0]["id"].as_str().unwrap()]).succeeds();
    wait_until("the session to end", || host.sessions().len() == 127);
    one_more().succeeds();
}

/// Each session makes `calls` folders outside its workspace at once. `name` is Python, of the
/// session's number `s` and the call's `n`.
fn flood(host: &Host, user: User, count: usize, calls: usize, name: &str) -> Job {
    let python = format!(
        "import os, sys, threading\n\
         def make(s, n):\n \
           try: os.mkdir(os.path.expanduser({name}))\n \
           except PermissionError: os.write(1, b\"refused\\n\")\n\
         for n in range({calls}): threading.Thread(target=make, args=[sys.argv[1], n]).start()"
    );
    sessions(host, user, count, &format!("exec python3 -c '{python}' $1"))
}

/// Floods with `past` calls too many, and gives what the sessions were told.
fn refusals(count: usize, calls: usize, name: &str, past: usize) -> String {
    let (host, user) = (Host::new(), lone_user());
    host.command(&["mkdir", "/home/lone/many"]).user(user).start().succeeds();
    let flood = flood(&host, user, count, calls, name);
    wait_for_count("held calls", count * calls - past, || {
        host.pending().iter().map(|it| it.json["waiting"].as_u64().unwrap() as usize).sum()
    });
    wait_for_count("refusals", past, || flood.printed().matches("refused\n").count());
    assert_eq!(std::fs::read_dir("/home/lone/many").unwrap().count(), 0);
    flood.prints("vaultsudo: could not ask").printed()
}

#[test]
fn a_sessions_257th_request_is_refused() {
    let told = refusals(1, 257, r#"f"~/many/{n}""#, 1);
    assert_mentions(&told, "over the limit of 256 open requests for a session");
}

#[test]
fn a_sessions_257th_call_on_one_request_is_refused() {
    let told = refusals(1, 257, r#""~/many/same""#, 1);
    assert_mentions(&told, "over the limit of 256 held calls for a session");
}

#[test]
fn a_users_requests_past_2048_are_refused() {
    let told = refusals(10, 205, r#"f"~/many/{s}-{n}""#, 2);
    assert_mentions(&told, "over the limit of 2048 open requests for a user");
}

#[test]
fn a_command_of_256_kib_is_read_and_a_longer_one_is_refused_by_its_length_alone() {
    let host = Host::new();
    let reply = |length: usize, body: &str| {
        let mut client = UnixStream::connect(host.root().join("run/daemon.sock")).unwrap();
        client.write_all(&[&(length as u32).to_be_bytes(), body.as_bytes()].concat()).unwrap();
        let mut reply = Vec::new();
        client.read_to_end(&mut reply).unwrap();
        String::from_utf8(reply.split_off(4)).unwrap()
    };
    let command = r#""pending""#;
    assert_eq!(reply(262_144, &(" ".repeat(262_144 - command.len()) + command)), r#""done""#);
    assert_mentions(&reply(262_145, ""), "262145 bytes is over the limit of 262144");
}

#[test]
fn a_note_past_its_limit_is_refused_and_leaves_the_request_open() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request();
    let deny = |length| host.cli(&["deny", &request.id, "--note", &"n".repeat(length)]);
    deny(1025).fails().mentions("1024");
    assert!(request.is_open());
    deny(1024).succeeds();
    rm.fails();
}

#[test]
fn with_few_descriptors_a_flood_from_sessions_leaves_their_user_a_way_in() {
    let (host, user) = (Host::new(), lone_user());
    host.stop_daemon(Signal::TERM);
    host.start_daemon_under(&["prlimit", "--nofile=1024"]);
    // Each connection takes two descriptors, so these would take them all.
    let python = r#"
import contextlib, os, socket
watch, held = b"{\"watch\":{\"session\":null}}", [socket.socket(socket.AF_UNIX) for _ in range(64)]
for one in held:
    one.connect(os.environ["VAULTSUDO_ROOT"] + "/run/daemon.sock")
    with contextlib.suppress(OSError): one.send(len(watch).to_bytes(4, "big") + watch)
os.write(1, b"sent\n"); os.read(0, 1)"#;
    let flood = sessions(&host, user, 8, &format!("exec python3 -c '{python}'"));
    wait_for_count("flooders", 8, || flood.printed().matches("sent\n").count());
    host.command(&["vaultsudo", "pending"]).user(user).start().succeeds();
    let daemon = host.processes().into_iter().find(|it| it.program == "vaultsudod").unwrap();
    let count = || std::fs::read_dir(format!("/proc/{}/fd", daemon.pid)).unwrap().count();
    // A thread of its own closes those that were refused.
    let open = wait_for("under 512 descriptors", || Some(count()).filter(|&open| open < 512));
    assert!(open >= 256, "{open} descriptors");
}
