//! The courier's rights, its secrets, and what happens when it or its settings fail.

use std::fs;
use std::net::TcpListener;

use vaultsudo_tests::{Host, ROOT, Signal, assert_mentions, wait_for, wait_until};

use super::sink::Sink;
use super::{
    SETTINGS, chain, configure, courier, receiver, set_mode, signal_courier, write_settings,
};

#[test]
fn verdicts_and_other_receivers_wait_for_no_silent_receiver_and_no_stopped_courier() {
    let (host, sink) = (Host::new(), Sink::new());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let all = [
        receiver("silent", "otlp", &url, ""),
        receiver("mute", "slack", &url, ""),
        receiver("hook", "webhook", &sink.url("/hook"), ""),
    ];
    configure(&host, &all.concat());
    host.approving(host.run("touch ~/a"));
    sink.first::<2>("/hook");
    let _unanswered = wait_for("a connection", || silent.accept().ok());

    signal_courier(&host, Signal::STOP);
    let touch = host.run("touch ~/b");
    host.bare(&format!("vaultsudo approve {}", host.next_request().id)).succeeds();
    touch.succeeds();
    assert!(host.exists("~/a") && host.exists("~/b"));

    // The next courier is given what this one never answered for.
    signal_courier(&host, Signal::KILL);
    wait_until("its alert", || {
        sink.at("/hook").iter().any(|it| it.body.to_string().contains("~/b"))
    });
}

#[test]
fn the_courier_has_no_rights_and_its_secrets_reach_no_session_user_or_record() {
    let (host, sink) = (Host::new(), Sink::answering(|_| 307));
    host.stop_daemon(Signal::TERM);
    host.start_daemon_under(&["bash", "-c", "exec \"$@\" 77< /etc/shadow", "bash"]);
    configure(&host, &receiver("chat", "slack", &sink.url("/hush"), ""));
    let read = format!("cat {SETTINGS}");
    host.command(&["sh", "-c", &read]).user(ROOT).start().succeeds().mentions("hush");
    host.cli(&["alert", "test"]).fails().mentions("no redirect is followed");
    assert!(sink.at("/hush").len() == 1 && sink.at("/elsewhere").is_empty());

    let process = format!("/proc/{}", courier(&host).unwrap());
    assert!(fs::read_link(format!("{process}/fd/0")).is_ok());
    assert!(fs::read_link(format!("{process}/fd/77")).is_err());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    for line in ["Uid:\t65533\t65533\t65533", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert_mentions(&status, line);
    }

    let sink = Sink::answering(|_| 404);
    write_settings(&receiver("chat", "slack", &sink.url("/hush"), ""));
    host.cli(&["alert", "test"]).fails().mentions("404 /hush");
    let write = format!("echo >> {SETTINGS}");
    let seen = [
        host.bare("vaultsudo doctor").fails().mentions("receiver chat"),
        host.bare("vaultsudo alert test").fails().mentions("only root"),
        host.bare(&read).fails(),
        host.session(&[], &read).user(ROOT).start().fails(),
        host.approving(host.session(&[], &write).user(ROOT).start()).0,
        host.session(&[], "vaultsudo doctor").user(ROOT).start().finish(),
    ];
    assert!(seen.iter().all(|it| !it.text().contains("hush")), "{seen:#?}");
    assert!(!seen[4].status.success() && !seen[5].text().contains("receiver"));
    assert!(!chain(&host).concat().contains("hush"));
}

#[test]
fn a_session_cannot_pose_as_a_receiver_on_loopback() {
    let host = Host::new();
    let bind = |family: &str, address: &str, port: u16| {
        let bind = format!("socket.socket(socket.{family}).bind(('{address}', {port}))");
        format!("python3 -c \"import socket; {bind}\"")
    };
    let (v4, v6) = (bind("AF_INET", "127.0.0.1", 4318), bind("AF_INET6", "::1", 4318));
    // New rules reach a running session in their own time.
    let earlier = host.run(&format!("{v4} && echo free && read && while {v4}; do :; done && {v4}"));
    earlier.says("free");

    configure(&host, &receiver("fleet", "otlp", "http://localhost:4318", ""));
    host.run(&v6).fails().mentions("vaultsudo-courier");
    earlier.send("\n");
    earlier.fails().mentions("vaultsudo-courier");
    host.works(&bind("AF_INET", "127.0.0.1", 4319));
    host.bare(&v4).succeeds();

    let explain = || host.bare("vaultsudo policy explain --connect listen:4318").succeeds();
    assert!(explain().mentions("vaultsudo-courier").stdout.starts_with("never"));
    configure(&host, &receiver("fleet", "otlp", "http://localhost:4319", ""));
    wait_until("the rule to move", || !explain().stdout.contains("vaultsudo-courier"));
}

#[test]
fn broken_settings_are_named_and_change_nothing() {
    let (host, sink) = (Host::new(), Sink::new());
    let test = || host.cli(&["alert", "test"]);
    test().fails().mentions("courier.toml has no receiver");
    assert_eq!(courier(&host), None);
    let good = receiver("hook", "webhook", &sink.url("/hook"), "on = ['Request']");
    configure(&host, &good.replace('\n', "\r\n"));
    host.cli(&["alert", "test", "other"]).fails().mentions("no receiver named other");

    set_mode(SETTINGS, 0o644);
    test().fails().mentions("chmod 600");
    write_settings(&"\n".repeat(65 << 10));
    test().fails().mentions("over 64 KiB");
    write_settings(&receiver("chat", "slack", "ftp://localhost", ""));
    host.cli(&["doctor"]).fails().mentions("courier.toml: line 5: a URL must begin with https://");
    host.denying(host.run("touch ~/a"));
    assert_eq!(sink.first::<1>("/hook")[0].body["type"], "request.opened");

    fs::remove_file(SETTINGS).unwrap();
    wait_until("the courier to end", || courier(&host).is_none());
}
