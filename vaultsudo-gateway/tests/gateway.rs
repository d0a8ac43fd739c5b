//! What a client, its destination, the daemon and the supervisor each see of the gateway.

#[path = "../../vaultsudo-hooks/tests/lab/mod.rs"]
mod lab;
mod rig;

use std::io::{ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use lab::*;
use rig::*;
use socket2::Socket;
use vaultsudo_common::request::Decision;
use vaultsudo_common::warden::Outcome;
use vaultsudo_common::{Action, Digest};

const ASKED: &str = "127.0.0.1:7000";
const ALLOWED: &str = "127.0.0.1:7001";
const NEVER: &str = "127.0.0.1:7002";
const QUIET: &str = "127.0.0.1:7003";
const POLICY: &str = r#"
    rule = [
        { name = "mirror", verdict = "allow", connect = ["127.0.0.1:7001"] },
        { name = "production", verdict = "never", connect = ["127.0.0.1:7002"] },
        { name = "telemetry", verdict = "never", quiet = true, connect = ["127.0.0.1:7003"] },
    ]"#;
/// Long enough for the gateway to look at a held client several times.
const A_WHILE: Duration = Duration::from_millis(400);

fn rig() -> Rig {
    Rig::start(Setup { policy: POLICY, ..Setup::default() })
}

/// The two ends of an allowed connection.
fn relayed(rig: &Rig, server: &Socket) -> (Socket, Socket) {
    (rig.connect(at(ALLOWED)), accept(server))
}

fn say(mut socket: &Socket, text: &str) {
    socket.write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn hear(mut socket: &Socket, expected: &str) {
    let mut heard = vec![0; expected.len()];
    socket.read_exact(&mut heard).unwrap();
    assert_eq!(String::from_utf8_lossy(&heard), expected);
}

#[track_caller]
fn assert_ended(mut socket: &Socket) {
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[track_caller]
fn assert_reset(mut socket: &Socket) {
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

/// A quick reset can arrive before `connect` has returned.
fn connect_to_be_reset(rig: &Rig, to: SocketAddr) -> Socket {
    let client = rig.session.tcp(to);
    match client.connect(&to.into()) {
        Ok(()) => assert_reset(&client),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
    client
}

fn reset(socket: Socket) {
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

/// Writes until every buffer on the way is full.
fn flood(socket: &Socket) {
    socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    while socket.send(&[0; 1 << 16]).is_ok() {}
}

/// A flood also ends if the gateway is merely slow. This waits until some of it has come through.
fn await_data(socket: &Socket) {
    assert_eq!(socket.peek(&mut [MaybeUninit::uninit()]).unwrap(), 1);
}

#[test]
fn an_approved_connection_is_relayed_and_the_next_asks_again() {
    let rig = rig();
    ip("address add 192.0.2.2/32 dev lo");
    ip("address add 2001:db8::2/128 dev lo nodad");
    let server = listen(at("[::]:7000"));
    for (named, meant) in [
        ("192.0.2.2:7000", "192.0.2.2:7000"),
        ("[::ffff:192.0.2.2]:7000", "192.0.2.2:7000"),
        ("[2001:db8::2]:7000", "[2001:db8::2]:7000"),
        ("0.0.0.0:7000", ASKED),
        ("[::]:7000", "[::1]:7000"),
    ] {
        let client = rig.connect(at(named));
        say(&client, "early");
        let request = rig.next_request();
        assert_eq!(request.question.action, Action::Connect { to: at(meant) });
        assert_eq!(request.question.processes, caller());
        assert_no_caller(&server);

        request.approve();
        let served = accept(&server);
        let reached = served.local_addr().unwrap().as_socket().unwrap();
        assert_eq!(reached.ip().to_canonical(), at(meant).ip());
        assert_eq!(request.outcome(), Outcome::Done);
        hear(&served, "early");
        say(&served, "reply");
        hear(&client, "reply");
    }
    rig.assert_silent();
}

#[test]
fn a_denied_or_expired_connection_is_told_so_and_reset() {
    let rig = rig();
    let server = listen(at(ASKED));
    for decision in [Decision::Denied { by: APPROVER, note: Some("no".into()) }, Decision::Expired]
    {
        let client = rig.connect(at(ASKED));
        let request = rig.next_request();
        request.answer(decision.clone(), request.question.action.hash(), PATIENCE);
        assert_reset(&client);
        assert_eq!(rig.told(&client), decision);
        assert_no_caller(&server);
    }
}

#[test]
fn an_approval_of_something_else_or_a_lapsed_one_is_not_used() {
    let rig = rig();
    let server = listen(at(ASKED));
    let hash = Action::Connect { to: at(ASKED) }.hash();
    for (hash, lasts, outcome) in [
        (Digest::of(b"other"), PATIENCE, Outcome::Changed),
        (hash, Duration::ZERO, Outcome::Unused),
    ] {
        let client = rig.connect(at(ASKED));
        let request = rig.next_request();
        request.answer(Decision::Approved { by: APPROVER }, hash, lasts);
        assert_eq!(request.outcome(), outcome);
        assert_reset(&client);
        assert_no_caller(&server);
    }
}

#[test]
fn never_is_recorded_and_told_unless_it_is_quiet() {
    let rig = rig();
    let (forbidden, quiet) = (listen(at(NEVER)), listen(at(QUIET)));
    for spelling in [NEVER, "0.0.0.0:7002", "[::ffff:127.0.0.1]:7002"] {
        let client = rig.connect(at(spelling));
        let report = rig.next_report();
        assert_eq!((report.rule.name.as_str(), report.processes), ("production", caller()));
        assert_reset(&client);
        assert_eq!(rig.told(&client), Decision::Never { rule: report.rule });
    }
    connect_to_be_reset(&rig, at(QUIET));
    rig.assert_silent();
    assert_no_caller(&forbidden);
    assert_no_caller(&quiet);
}

#[test]
fn a_new_policy_applies_at_once_and_its_never_beats_an_approval() {
    let rig = rig();
    let (server, mirror) = (listen(at(ASKED)), listen(at(ALLOWED)));
    let client = rig.connect(at(ASKED));
    let request = rig.next_request();
    rig.change_policy(
        r#"rule = [{ name = "new", verdict = "never", connect = ["127.0.0.1:7000"] }]"#,
    );
    request.approve();
    assert_eq!(request.outcome(), Outcome::Unused);
    assert!(matches!(rig.told(&client), Decision::Never { .. }));
    assert_no_caller(&server);

    let _client = rig.connect(at(ALLOWED));
    rig.next_request();
    assert_no_caller(&mirror);
}

#[test]
fn with_the_daemon_gone_allowed_traffic_goes_on_and_nothing_else_does() {
    let rig = rig();
    let (server, mirror) = (listen(at(ASKED)), listen(at(ALLOWED)));
    let approved = rig.connect(at(ASKED));
    rig.next_request().approve();
    let served = accept(&server);
    let held = rig.connect(at(ASKED));
    let request = rig.next_request();

    rig.stop_daemon();
    drop(request);
    assert_reset(&held);
    assert!(matches!(rig.told(&held), Decision::Unavailable { .. }));
    let later = connect_to_be_reset(&rig, at(ASKED));
    assert!(matches!(rig.told(&later), Decision::Unavailable { .. }));
    assert_no_caller(&server);
    for (client, served) in [(approved, served), relayed(&rig, &mirror)] {
        say(&client, "still here");
        hear(&served, "still here");
    }
}

#[test]
fn a_daemon_that_hangs_does_not_hold_a_connection_for_ever() {
    let rig = Rig::start(Setup { timeout_ms: 1, ..Setup::default() });
    let _server = listen(at(ASKED));
    let client = rig.connect(at(ASKED));
    rig.next_request().assert_cancelled();
    assert_reset(&client);
    assert!(matches!(rig.told(&client), Decision::Unavailable { .. }));
}

#[test]
fn a_client_that_closes_or_resets_cancels_its_request() {
    let rig = rig();
    let _server = listen(at("[::]:7000"));
    for to in [ASKED, "[::1]:7000", "[::ffff:127.0.0.1]:7000"].map(at) {
        for leave in [drop, reset] {
            let client = rig.connect(to);
            let request = rig.next_request();
            leave(client);
            request.assert_cancelled();
        }
    }
    rig.assert_silent();
}

#[test]
fn a_client_that_half_closes_still_gets_its_reply() {
    let rig = rig();
    let server = listen(at("[::]:7000"));
    // As for a connection that the supervisor did not see. The socket is open all the same.
    rig.end_caller();
    for (to, sent) in [(ASKED, "question"), ("[::1]:7000", ""), ("[::ffff:127.0.0.1]:7000", "")] {
        let client = rig.connect(at(to));
        say(&client, sent);
        client.shutdown(Shutdown::Write).unwrap();
        let request = rig.next_request();
        thread::sleep(A_WHILE);
        request.approve();
        let served = accept(&server);
        hear(&served, sent);
        assert_ended(&served);
        say(&served, "reply");
        drop(served);
        hear(&client, "reply");
        assert_ended(&client);
    }
}

#[test]
fn what_a_live_process_sent_before_closing_is_delivered() {
    let rig = rig();
    let server = listen(at(ASKED));
    say(&rig.connect(at(ASKED)), "farewell");
    let request = rig.next_request();
    thread::sleep(A_WHILE);
    request.approve();
    let served = accept(&server);
    hear(&served, "farewell");
    assert_ended(&served);
}

#[test]
fn a_process_that_ends_cancels_its_requests_whatever_it_had_sent() {
    let rig = rig();
    let server = listen(at(ASKED));
    let clients = [(); 2].map(|()| rig.connect(at(ASKED)));
    say(&clients[0], "DROP TABLE");
    // This one's FIN is stuck behind its data.
    flood(&clients[1]);
    let requests = [(); 2].map(|()| rig.next_request());
    drop(clients);
    rig.end_caller();
    requests.iter().for_each(Request::assert_cancelled);
    assert_no_caller(&server);
}

#[test]
fn a_destination_that_refuses_resets_the_client_and_is_not_blamed_on_us() {
    let rig = rig();
    ip("address add 192.0.2.2/32 dev lo");
    let client = rig.connect(at("192.0.2.2:7000"));
    let request = rig.next_request();
    request.approve();
    assert!(matches!(request.outcome(), Outcome::Failed { error } if error.contains("refused")));
    assert_reset(&client);
    rig.assert_silent();
}

#[test]
fn megabytes_cross_both_ways_unchanged_past_a_held_connection() {
    let rig = rig();
    let (_server, mirror) = (listen(at(ASKED)), listen(at(ALLOWED)));
    let (_held, _request) = (rig.connect(at(ASKED)), rig.next_request());
    let (client, served) = relayed(&rig, &mirror);
    let data: Vec<u8> = (0..4_000_000_u32).flat_map(u32::to_le_bytes).collect();
    let mut echoed = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            (&client).write_all(&data).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
        scope.spawn(move || std::io::copy(&mut &served, &mut &served).unwrap());
        // Lets the buffers fill, so that the gateway meets short writes.
        thread::sleep(A_WHILE);
        (&client).read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == data);
    rig.assert_silent();
}

/// There are more streams than pipes, and each pipe has first served a stream that broke.
#[test]
fn bulk_streams_get_their_own_bytes_and_no_others() {
    let rig = rig();
    let mirror = listen(at(ALLOWED));
    let open = || {
        let (client, served) = relayed(&rig, &mirror);
        say(&client, "*1\r\n");
        hear(&served, "*1\r\n");
        say(&served, "+");
        hear(&client, "+");
        (client, served)
    };
    let broken = [(); 10].map(|()| open());
    broken.iter().for_each(|(_, served)| flood(served));
    broken.into_iter().for_each(|(client, _)| reset(client));
    thread::sleep(Duration::from_secs(1) + A_WHILE);
    thread::scope(|scope| {
        for (byte, (client, served)) in (1..).zip([(); 12].map(|()| open())) {
            scope.spawn(move || (&served).write_all(&vec![byte; 8 << 20]).unwrap());
            scope.spawn(move || {
                let mut received = Vec::new();
                thread::sleep(A_WHILE);
                (&client).read_to_end(&mut received).unwrap();
                assert!(received == vec![byte; 8 << 20], "stream {byte}");
            });
        }
    });
}

#[test]
fn a_reset_from_either_side_arrives_as_a_reset_after_the_data() {
    let rig = rig();
    let mirror = listen(at(ALLOWED));
    let (first, second) = (relayed(&rig, &mirror), relayed(&rig, &mirror));
    for (one, other) in [first, (second.1, second.0)] {
        say(&other, "hello");
        hear(&one, "hello");
        say(&one, "partial");
        reset(one);
        hear(&other, "partial");
        assert_reset(&other);
    }
}

#[test]
fn an_early_answer_reaches_a_client_that_is_still_sending() {
    let rig = rig();
    let mirror = listen(at(ALLOWED));
    let (client, served) = relayed(&rig, &mirror);
    flood(&client);
    await_data(&served);
    say(&served, "413 too large");
    drop(served);
    hear(&client, "413 too large");
    assert_reset(&client);
}

#[test]
fn stalled_connections_cost_no_buffers() {
    let rig = rig();
    let mirror = listen(at(ALLOWED));
    mirror.set_recv_buffer_size(4096).unwrap();
    let stall = || {
        let (client, served) = relayed(&rig, &mirror);
        flood(&client);
        (client, served)
    };
    let first = stall();
    await_data(&first.1);
    let before = rig.kilobytes();
    let _rest = [(); 20].map(|()| stall());
    assert!(rig.kilobytes() < before + 20 * 16, "{before} kB, then {}", rig.kilobytes());
}

#[test]
fn past_its_limit_the_gateway_refuses_clearly_and_recovers() {
    let rig = Rig::start(Setup { policy: POLICY, descriptors: 70, ..Setup::default() });
    let mirror = listen(at(ALLOWED));
    let (_first, (client, served)) = (relayed(&rig, &mirror), relayed(&rig, &mirror));
    let third = connect_to_be_reset(&rig, at(ALLOWED));
    let told = rig.told(&third);
    assert!(matches!(told, Decision::Unavailable { cause } if cause.contains("limit of 2")));
    reset(client);
    assert_reset(&served);
    relayed(&rig, &mirror);
}

#[test]
fn the_gateway_is_no_deputy_to_its_own_port() {
    let rig = rig();
    let listeners = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let port = listeners.split("0100007F:").nth(1).unwrap();
    let door = SocketAddr::from(([127, 0, 0, 1], u16::from_str_radix(&port[..4], 16).unwrap()));
    assert_eq!(rig.session.connect(door).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    rig.assert_silent();
}

#[test]
fn the_gateways_death_resets_what_it_relayed() {
    let mut rig = rig();
    let mirror = listen(at(ALLOWED));
    let (client, served) = relayed(&rig, &mirror);
    say(&client, "hello");
    hear(&served, "hello");
    rig.kill_gateway();
    assert_reset(&client);
    assert_reset(&served);
    assert_eq!(rig.session.connect(at(ALLOWED)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn the_gateway_exits_with_its_supervisor_even_during_a_hold() {
    let mut rig = rig();
    let _server = listen(at(ASKED));
    let (client, request) = (rig.connect(at(ASKED)), rig.next_request());
    assert!(rig.end_supervisor().success());
    request.assert_cancelled();
    assert_reset(&client);
}
