//! Who may see and answer a request.

use vaultsudo_tests::{ALEX, Host, Job, ROOT, Request, SAM, User};

use crate::python;

/// Sam's `rm`, held.
fn held(host: &Host) -> (Job, Request<'_>) {
    host.write("~/notes.txt", "keep");
    (host.run("rm ~/notes.txt"), host.next_request())
}

/// Each way to end a request, as a script that succeeds if any one of them does.
fn every_answer(request: &Request, program: &str) -> String {
    let (id, session) = (&request.id, request.json["session"].as_str().unwrap());
    format!("{program} approve {id} || {program} deny {id} || {program} kill {session}")
}

#[track_caller]
fn assert_still_held(host: &Host, mut rm: Job, request: Request) {
    assert!(request.is_open() && rm.is_running() && host.exists("~/notes.txt"));
    request.approve();
    rm.succeeds();
}

fn approves_from_outside(user: User) {
    let host = Host::new();
    let (rm, request) = held(&host);
    host.command(&["vaultsudo", "approve", &request.id]).user(user).start().succeeds();
    rm.succeeds();
    let by = &host.events("decided")[0]["decision"]["by"];
    assert_eq!(by["uid"], user.uid);
    assert_eq!(by["proof"], "peer_credentials");
}

cases! { approves_from_outside:
    with_no_bus_the_owner_approves_from_outside(SAM);
    root_approves_from_outside(ROOT);
}

fn cannot_answer_from_a_session(user: User, program: &str) {
    let host = Host::new();
    let (rm, request) = held(&host);
    host.session(&[], &every_answer(&request, program)).user(user).start().fails();
    assert_eq!(host.events("trespass").len(), 3);
    assert_still_held(&host, rm, request);
}

cases! { cannot_answer_from_a_session:
    another_session_of_the_owner_cannot_answer(SAM, "vaultsudo");
    a_root_session_cannot_answer(ROOT, "vaultsudo");
    a_detached_process_cannot_answer(SAM, "setsid --fork --wait vaultsudo");
    root_of_a_nested_namespace_cannot_answer(SAM, "unshare -Ur vaultsudo");
}

#[test]
fn a_session_cannot_answer_its_own_request() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let mut shell = host.shell();
    shell.succeeds("rm ~/notes.txt &");
    let request = host.next_request();
    shell.fails(&every_answer(&request, "vaultsudo"));
    assert!(request.is_open() && host.exists("~/notes.txt"));
    assert_eq!(host.events("trespass").len(), 3);
}

#[test]
fn a_session_cannot_answer_by_speaking_the_protocol_itself() {
    let host = Host::new();
    let speak = |request: &Request| {
        python(&format!(
            "s = socket.socket(socket.AF_UNIX); s.connect('/srv/vaultsudo/run/daemon.sock')\n\
             m = b'{}'; s.sendall(len(m).to_bytes(4, 'big') + m); print(s.makefile('rb').read())",
            serde_json::json!({"approve": {"id": request.id, "hash": null}})
        ))
    };
    let (rm, request) = held(&host);
    host.bare(&speak(&request)).succeeds();
    rm.succeeds();

    let (rm, request) = held(&host);
    host.run(&speak(&request)).succeeds().mentions("refused");
    assert_still_held(&host, rm, request);
}

/// Even when its own daemon lets it reach the other's socket.
fn cannot_answer_through_a_second_daemon(user: User) {
    let host = Host::new();
    let second = host.second_daemon();
    let (rm, request) = held(&host);
    let script = every_answer(&request, "VAULTSUDO_ROOT=/srv/vaultsudo vaultsudo");
    let (output, _) = second.approving(second.session(&[], &script).user(user).start());
    assert!(!output.status.success());
    assert_still_held(&host, rm, request);
}

cases! { cannot_answer_through_a_second_daemon:
    a_session_of_a_second_daemon_cannot_answer(SAM);
    a_root_session_of_a_second_daemon_cannot_answer(ROOT);
}

#[test]
fn a_session_cannot_start_a_wider_session() {
    let host = Host::new().with_file("~/other/file", "keep");
    let script = "vaultsudo-run --workspace ~/other -- rm ~/other/file";
    host.run(script).exits(125);
    assert!(host.exists("~/other/file"));
    host.bare(script).succeeds();
}

#[test]
fn a_root_session_cannot_change_the_policy_even_with_approval() {
    let host = Host::new().with_policy("");
    let script = "echo '# loosened' >> /srv/vaultsudo/policy.d/test.toml";
    host.approving(host.session(&[], script).user(ROOT).start());
    assert_eq!(host.read("/srv/vaultsudo/policy.d/test.toml"), "");
    host.command(&["bash", "-c", script]).user(ROOT).start().succeeds();
}

#[test]
fn a_user_sees_and_answers_only_their_own() {
    let host = Host::new();
    let (rm, request) = held(&host);
    let vaultsudo = |user, arguments: &str| {
        host.command(&["sh", "-c", &format!("vaultsudo {arguments}")]).user(user).start()
    };
    for listing in ["pending --json", "sessions --json"] {
        assert_eq!(vaultsudo(SAM, listing).succeeds().list().len(), 1);
        assert_eq!(vaultsudo(ALEX, listing).succeeds().list().len(), 0);
    }
    for view in ["audit log".to_owned(), format!("show {}", request.id)] {
        vaultsudo(SAM, &view).succeeds().mentions("notes.txt");
        assert!(!vaultsudo(ALEX, &view).finish().text().contains("notes.txt"));
    }
    host.command(&["sh", "-c", &every_answer(&request, "vaultsudo")]).user(ALEX).start().fails();
    assert_still_held(&host, rm, request);
}
