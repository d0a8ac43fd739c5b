//! Grants for hosts and for listeners: what they cover, and what their end cuts off.

use vaultsudo_tests::{Shell, Signal, wait_for};

use super::callers::{call, dev_server};
use super::*;

const FETCH: &str = "curl -fsS http://new.test/";

/// Answers the next question with these options. Returns the grant's id.
fn grant(host: &Host, reach: &[&str]) -> String {
    let id = host.next_request().id;
    host.cli(&[&["approve", &id], reach].concat()).succeeds();
    id
}

#[track_caller]
fn asks(host: &Host, shell: &mut Shell, command: &str, wish: &str) {
    shell.begin(command);
    host.next_request().mentions(wish).deny();
    shell.end().unwrap_err();
}

/// Keeps one connection, and fetches over it for each line of input.
fn keeper(to: &str) -> String {
    python(&format!(
        "s = socket.create_connection({to}); n = 0\n\
         def fetch():\n \
           for _ in sys.stdin: s.sendall(b'GET / HTTP/1.1\\r\\n\\r\\n')\n\
         threading.Thread(target=fetch, daemon=True).start()\n\
         try:\n \
           while s.recv(999): n += 1; print('answer', n, flush=True)\n\
         finally: print('lost', flush=True); os._exit(1)"
    ))
}

fn is_answered(keeper: &Job, number: u32) {
    keeper.send("\n");
    keeper.says(&format!("answer {number}"));
}

#[test]
fn a_host_grant_covers_one_name_and_port_in_one_session() {
    let host = host();
    let resolver = Resolver::start(&host);
    let address = resolver.publish("new.test");
    web(address, 80);
    let mut shell = host.shell();
    shell.begin(FETCH);
    let id = grant(&host, &["--session"]);
    shell.end().unwrap();
    shell.succeeds("curl -fsS http://NEW.test./");

    for to in ["new.test:8080", "a.new.test:80", "renew.test:80", &format!("{address}:80")] {
        asks(&host, &mut shell, &format!("curl http://{to}/"), to);
    }
    asks(&host, &mut host.shell(), FETCH, "new.test:80");
    resolver.point("inward.test", "127.0.0.1".parse().unwrap());
    shell.begin("curl http://inward.test/");
    grant(&host, &["--session"]);
    host.next_request().mentions("127.0.0.1:80").deny();
    shell.end().unwrap_err();

    host.cli(&["revoke", &id]).succeeds();
    asks(&host, &mut shell, FETCH, "new.test:80");
}

#[test]
fn a_lasting_host_grant_holds_in_its_workspace_until_a_never() {
    let host = host().with_setup("git init -q ~/other");
    let resolver = Resolver::start(&host);
    web(resolver.publish("new.test"), 80);
    let first = host.run(FETCH);
    grant(&host, &["--always"]);
    first.succeeds();
    host.works(FETCH);
    let elsewhere = host.session(&[], FETCH).cwd("/home/sam/other").start();
    assert_one_question(&host.denying(elsewhere).1, &["new.test:80"]);
    host.write_policy("test.toml", &POLICY.replace("prod.shop.test", "new.test"));
    host.unasked(FETCH).mentions("never allowed");
}

fn cuts_a_connection(reach: &[&str], end: fn(&Host, &str)) {
    let host = host();
    let resolver = Resolver::start(&host);
    web(resolver.publish("new.test"), 80);
    let job = host.run(&keeper("('new.test', 80)"));
    let id = grant(&host, reach);
    is_answered(&job, 1);
    end(&host, &id);
    job.fails().mentions("the grant to connect to new.test:80 has ended");
}

fn revoke(host: &Host, id: &str) {
    host.cli(&["revoke", id]).succeeds();
}

cases! { cuts_a_connection:
    revoking_cuts_a_connection(&["--session"], revoke);
    the_end_of_a_term_cuts_a_connection_with_no_daemon(&["--for", "3s"], |host, _| {
        host.stop_daemon(Signal::KILL);
    });
    revoking_after_a_restart_cuts_a_connection(&["--session"], |host, id| {
        host.stop_daemon(Signal::TERM);
        host.start_daemon();
        revoke(host, id);
    });
    deleting_a_grants_file_cuts_a_connection(&["--always"], |host, id| {
        std::fs::remove_file(host.root().join(format!("policy.d/granted/{id}.toml"))).unwrap();
    });
}

#[test]
fn an_equal_grant_keeps_a_connection_and_a_restart_cuts_none() {
    let host = host();
    let resolver = Resolver::start(&host);
    web(resolver.publish("new.test"), 80);
    let job = host.run(&keeper("('new.test', 80)"));
    let own = grant(&host, &["--session"]);
    let other = host.run(FETCH);
    let lasting = grant(&host, &["--always"]);
    other.succeeds();
    revoke(&host, &own);
    is_answered(&job, 1);
    host.stop_daemon(Signal::KILL);
    is_answered(&job, 2);
    host.start_daemon();
    is_answered(&job, 3);
    revoke(&host, &lasting);
    job.says("lost");
}

fn closes_a_port(reach: &[&str], end: fn(&Host, &str)) {
    let host = host();
    let _server = dev_server(&host);
    let first = call(&host, 8000, 50);
    let id = grant(&host, reach);
    first.succeeds();
    end(&host, &id);
    // A call that is slow fails too, while the port is open, and asks nothing.
    let request = wait_for("the port to close and ask again", || {
        let got_through = call(&host, 8000, 1).finish().status.success();
        if got_through { None } else { host.new_request() }
    });
    request.mentions("port 8000").deny();
    host.bare("curl -fsS http://127.0.0.1:8000/").succeeds();
}

cases! { closes_a_port:
    revoking_closes_a_port(&["--session"], revoke);
    the_end_of_a_term_closes_a_port(&["--for", "4s"], |_, _| ());
}

#[test]
fn a_lasting_listener_grant_opens_just_its_port_in_the_next_session() {
    let host = host();
    let server = dev_server(&host);
    let first = call(&host, 8000, 50);
    grant(&host, &["--always"]);
    first.succeeds();
    host.cli(&["kill", host.sessions()[0]["id"].as_str().unwrap()]).succeeds();
    server.finish();

    let _server = super::callers::serve_pages(&host);
    call(&host, 8000, 50).succeeds();
    let _other = call(&host, 8001, 50);
    host.next_request().mentions("port 8001").deny();
    assert_eq!(host.questions().len(), 2);
}
