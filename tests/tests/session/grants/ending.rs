//! What the end of a grant stops in the supervisor, and how grants show in the commands.

use super::*;
use crate::python;

#[test]
fn revoking_stops_a_recursive_delete_under_way() {
    let host = Host::new().with_setup("mkdir ~/old; touch ~/old/{1..1000}");
    let job = host.run(&python(
        "import time; unlink = os.unlink\n\
         def slowly(*a, **k): unlink(*a, **k); print('deleted', flush=True); time.sleep(0.05)\n\
         os.unlink = slowly; shutil.rmtree('/home/sam/old')",
    ));
    let id = host.next_request().mentions("~/old and all in it").id;
    host.cli(&["approve", &id, "--session"]).succeeds();
    job.says("deleted\ndeleted");
    host.cli(&["revoke", &id]).succeeds();
    let again = host.next_request().mentions("~/old and all in it");
    let left = host.tree("~/old");
    again.deny();
    job.fails();
    assert_eq!(host.tree("~/old"), left);
}

#[test]
fn revoking_cuts_a_unix_connection_but_not_one_approved_once() {
    let host = Host::new();
    let servers = ["/srv/once.sock", "/srv/granted.sock"].map(Server::unix);
    let job = host.run(&python(
        "once, granted = (socket.socket(socket.AF_UNIX) for _ in range(2))\n\
         once.connect('/srv/once.sock'); granted.connect('/srv/granted.sock')\n\
         print('connected', flush=True); assert granted.recv(1) == b''\n\
         once.sendall(b'hello\\n'); assert once.recv(8) == b'welcome\\n'",
    ));
    host.next_request().approve();
    let id = host.next_request().id;
    host.cli(&["approve", &id, "--session"]).succeeds();
    job.says("connected");
    host.cli(&["revoke", &id]).succeeds();
    servers[0].serve();
    job.succeeds().mentions("the grant to connect to the socket /srv/granted.sock has ended");
}

/// The end of the plain socket shows that the search for both has begun.
#[test]
fn a_unix_connection_that_one_search_misses_is_cut_by_a_later_one() {
    let host = Host::new();
    let _server = Server::unix("/srv/granted.sock");
    let job = host.run(&python(
        "plain, hidden = (socket.socket(socket.AF_UNIX) for _ in range(2))\n\
         plain.connect('/srv/granted.sock'); hidden.connect('/srv/granted.sock')\n\
         a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [hidden.fileno()])\n\
         hidden.close(); print('hidden', flush=True); assert plain.recv(1) == b''\n\
         assert os.read(socket.recv_fds(b, 1, 1)[1][0], 1) == b''",
    ));
    let id = host.next_request().id;
    host.cli(&["approve", &id, "--session"]).succeeds();
    job.says("hidden");
    host.cli(&["revoke", &id]).succeeds();
    job.succeeds();
}

#[test]
fn explain_counts_the_callers_lasting_grants() {
    let host = host();
    let explain = |options: &str| -> Value {
        let output = host.bare(&format!("vaultsudo policy explain --json {options}")).succeeds();
        serde_json::from_str(&output.text()).unwrap()
    };
    let mut shell = host.shell();
    grant(&host, &mut shell, "touch ~/library/new", &["--session"]);
    let id = grant(&host, &mut shell, WRITE, &["--always"]);
    for granted in ["--write ~/lib/src/new", "mv ~/lib/a ~/lib/c"] {
        let found = explain(granted);
        assert_eq!([&found["verdict"], &found["grant"]], ["allow", &id], "{granted}");
    }
    for other in [
        "--write ~/library/a",
        "--write ~/lib/.git/hooks/pre-commit",
        "rm ~/lib/a",
        "mv ~/lib/a .",
        "--workspace ~/library --write ~/lib/a",
    ] {
        assert_eq!(explain(other)["verdict"], "ask", "{other}");
    }
    let as_root = ["vaultsudo", "policy", "explain", "--write", "/home/sam/lib/a"];
    let as_root = host.command(&as_root).user(ROOT).env("HOME", SAM.home).cwd(&SAM.workspace());
    assert!(as_root.start().succeeds().text().starts_with("ask"));
    host.stop_daemon(Signal::TERM);
    host.bare("vaultsudo policy explain --write ~/lib/a").succeeds().mentions("no --always grant");
}

#[test]
fn approve_at_a_terminal_shows_the_request_and_waits_for_a_yes() {
    let host = host();
    let job = host.run("rm ~/notes.txt");
    let request = host.next_request();
    let answer = |keys: &str| {
        let approve = host.command(&["vaultsudo", "approve", &request.id]).on_terminal().start();
        approve.prints("Approve it once? [y/N]");
        assert_mentions(&approve.printed(), "delete ~/notes.txt");
        assert_mentions(&approve.printed(), request.json["hash"].as_str().unwrap());
        assert!(request.is_open());
        approve.send(keys);
        approve
    };
    answer("\n").fails().mentions("still open");
    assert!(request.is_open() && host.exists("~/notes.txt"));
    answer("y\n").succeeds();
    job.succeeds();

    let job = host.run("touch ~/new");
    let approve = ["vaultsudo", "approve", &host.next_request().id];
    host.command(&approve).user(ROOT).on_terminal().start().succeeds();
    job.succeeds();
}
