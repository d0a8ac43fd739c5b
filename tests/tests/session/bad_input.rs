//! Junk, floods, a full disk and hostile names.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use vaultsudo_tests::{ALEX, DEADLINE, Host, Plan, Request, assert_mentions, wait_until};

use crate::python;

const SOCKET: &str = "/srv/vaultsudo/run/daemon.sock";

#[track_caller]
fn assert_in_service(host: &Host) {
    host.write("~/proof", "");
    let rm = host.run("rm ~/proof");
    let request = host.next_request().mentions("~/proof");
    host.command(&["vaultsudo", "approve", &request.id]).start().succeeds();
    rm.succeeds();
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

#[test]
fn junk_costs_only_its_own_connection() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request();
    for junk in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0xff; 1 << 20],
        framed(b""),
        framed(b"\xff\xfe not text"),
        framed(br#"{"approve":{"id":7}}"#),
        framed(br#"{"no_such_command":{}}"#),
        framed(&[b'['; 60_000]),
        // A launch with no descriptor.
        framed(br#"{"launch":{"command":[],"workspace":null,"home":"/","timeout_ms":1,"drill":false}}"#),
    ] {
        let mut client = UnixStream::connect(SOCKET).unwrap();
        client.set_read_timeout(Some(DEADLINE)).unwrap();
        client.set_write_timeout(Some(DEADLINE)).unwrap();
        let end = client.write_all(&junk).and_then(|()| client.read_to_end(&mut Vec::new()));
        assert_ne!(end.err().map(|error| error.kind()), Some(ErrorKind::WouldBlock));
    }
    request.approve();
    rm.succeeds();
    assert_in_service(&host);
}

/// Holds as many connections as it can, each halfway through a message, and keeps opening more.
fn survives_a_flood(from: for<'a> fn(&'a Host, &str) -> Plan<'a>) {
    let host = Host::new();
    let flood = python(&format!(
        "import collections, contextlib, itertools\n\
         held = collections.deque(maxlen=900)\n\
         for n in itertools.count():\n \
           s = socket.socket(socket.AF_UNIX); held.append(s)\n \
           with contextlib.suppress(OSError): s.connect('{SOCKET}'); s.send(b'\\0\\0\\1\\0half')\n \
           if n == 2000: print('flooding', flush=True)"
    ));
    let mut flood = from(&host, &flood).start();
    flood.says("flooding");
    assert_in_service(&host);
    assert!(flood.is_running());
}

cases! { survives_a_flood:
    another_users_flood_costs_sam_nothing(|host, flood| host.command(&["bash", "-c", flood]).user(ALEX));
    a_sessions_flood_does_not_lock_its_owner_out(|host, flood| host.session(&[], flood));
}

#[test]
fn a_flood_of_questions_allows_nothing_and_starves_no_other_session() {
    let host = Host::new().with_setup("mkdir ~/many; touch ~/many/{1..300}");
    let before = host.tree("~/many");
    let flood = host.run(&python(
        "for n in range(1, 301): threading.Thread(target=os.truncate, args=[f'../many/{n}', 9]).start()\n\
         print('flooding', flush=True); input()",
    ));
    flood.says("flooding");
    host.write("~/proof", "");
    let rm = host.run("rm ~/proof");
    wait_until("the other session's request", || {
        let mut pending = host.pending().into_iter();
        pending.find(|request| request.summary.contains("~/proof")).map(|it| it.approve()).is_some()
    });
    rm.succeeds();
    assert_eq!(host.tree("~/many"), before);
}

#[test]
fn with_a_full_disk_nothing_is_approved() {
    let host = Host::new().with_setup("touch ~/file{0..19} ~/late");
    // The store is on that disk too, and a change that it cannot keep is not made.
    std::fs::write(host.root().join("undo.toml"), "enabled = false").unwrap();
    let mut shell = host.shell();
    let ask = |n| {
        shell.succeeds(&format!("rm ~/file{n} &"));
        host.next_request()
    };
    let requests: Vec<_> = (0..20).map(ask).collect();
    let filler = host.root().join("filler");
    let full = std::fs::write(&filler, vec![0; 64 << 20]).unwrap_err();
    assert_eq!(full.kind(), ErrorKind::StorageFull);

    // The chain's last block has room for a few more records. Only those approvals may count.
    let approve = |request: &Request| host.cli(&["approve", &request.id]).finish();
    let answers: Vec<_> = requests.iter().map(approve).collect();
    for answer in &answers[10..] {
        assert_mentions(&answer.stderr, "No space left on device");
    }
    shell.succeeds("{ rm ~/late; touch tried; } &");
    wait_until("a new call to be refused or held", || match host.new_request() {
        Some(request) => !approve(&request).status.success(),
        None => host.exists("tried"),
    });
    shell.succeeds("echo work > file");

    std::fs::remove_file(filler).unwrap();
    host.pending().into_iter().for_each(|request| drop(request.deny()));
    shell.succeeds("wait");
    assert!(host.exists("~/late"));
    for (n, (request, answer)) in requests.iter().zip(answers).enumerate() {
        assert_eq!(host.exists(&format!("~/file{n}")), !answer.status.success());
        assert!(!answer.status.success() || request.decision() == "approved");
    }
    assert_in_service(&host);
    host.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn a_hostile_name_stays_text() {
    let name = r"$'a\e[2J\e]52;c;eA==\a\r\nvaultsudo: approved \u202etxt.exe\xff $(touch ran) %s'";
    let host = Host::new().with_setup(&format!("touch ~/{name}"));
    let rm = host.run(&format!("exec -a {name} rm ~/{name} 2> said"));
    let request = host.next_request();
    let mut views: Vec<_> = [&["pending"][..], &["show", &request.id], &["deny", &request.id]]
        .map(|arguments| host.cli(arguments).succeeds().text())
        .into();
    rm.fails();
    views.push(host.cli(&["audit", "log"]).succeeds().text());
    views.push(host.bare("grep -a '^vaultsudo: denied' said").succeeds().stdout);
    views.push(request.summary);
    for view in views {
        assert_mentions(&view, r"\u{202e}txt.exe\xff $(touch ran) %s");
        assert!(!view.contains(['\x1b', '\x07', '\r', '\u{202e}', '\u{fffd}']), "{view:?}");
        assert!(!view.contains("\nvaultsudo: approved"), "{view:?}");
    }
    host.cli(&["audit", "verify"]).succeeds();
}
