//! Requests that outlast their call or come in crowds, `vaultsudo why`, and `--observe`.

use serde_json::Value;
use vaultsudo_tests::{ALEX, Host, Shell, assert_mentions, wait_for, wait_until};

use crate::python;
use crate::server::{Server, client};

const WRITE: &str = "echo more >> ~/notes.txt";
const NEVER: &str = "[[rule]]\nname = 'diary'\nwrite = ['~/diary']\nverdict = 'never'\n";

fn shell(host: &Host, timeout: &str) -> Shell {
    Shell::new(host.command(&["vaultsudo-run", "--timeout", timeout, "bash"]).start())
}

#[test]
fn a_late_approval_lets_the_identical_retry_through_once() {
    let host = Host::new().with_file("~/notes.txt", "");
    let (mut agent, mut other) = (shell(&host, "100ms"), shell(&host, "100ms"));
    assert_mentions(&agent.fails(WRITE), "It stays open");
    agent.fails(WRITE);
    assert_eq!(host.pending().len(), 1);
    let request = host.next_request();
    assert_eq!(request.json["waiting"], 0);
    assert_mentions(request.json["allows"].as_str().unwrap(), "retry within 5 minutes");
    assert_mentions(&agent.succeeds("vaultsudo why"), &format!("vaultsudo approve {}", request.id));

    let request = request.approve();
    assert_mentions(&agent.succeeds("vaultsudo why"), "Repeat the very same call");
    other.fails(WRITE);
    agent.fails("echo other > ~/notes.txt");
    assert_eq!(host.read("~/notes.txt"), "");
    agent.succeeds(WRITE);
    agent.fails(WRITE);
    assert_eq!(host.read("~/notes.txt"), "more\n");
    assert_eq!(request.result(), "done");
}

#[test]
fn a_late_approval_is_not_for_a_replaced_file_or_against_a_later_never() {
    let host = Host::new().with_file("~/notes.txt", "").with_file("~/diary", "");
    let mut agent = shell(&host, "100ms");
    for command in [WRITE, "echo more >> ~/diary"] {
        agent.fails(command);
        host.next_request().approve();
    }
    host.bare("echo new > ~/new && mv ~/new ~/notes.txt").succeeds();
    host.write_policy("test.toml", NEVER);
    assert_mentions(&agent.fails(WRITE), "expired");
    assert_mentions(&agent.fails("echo more >> ~/diary"), "never allowed");
}

#[test]
fn equal_calls_are_one_request_and_one_leaving_cancels_no_other() {
    let host = Host::new().with_file("~/notes.txt", "");
    let mut agent = host.shell();
    agent.succeeds(&format!("for n in 1 2 3; do {WRITE} & done"));
    let waiting = |calls| {
        wait_until(
            "the calls",
            || matches!(&host.pending()[..], [it] if it.json["waiting"] == calls),
        );
    };
    waiting(3);
    agent.succeeds("kill -KILL $!");
    waiting(2);
    assert_eq!(host.questions().len(), 1);

    // One approval is for one of them.
    let first = host.next_request().approve();
    let second = host.next_request().deny();
    assert_ne!(first.id, second.id);
    agent.succeeds("wait");
    assert_eq!(host.read("~/notes.txt"), "more\n");
}

#[test]
fn a_grant_releases_all_equal_calls() {
    let host = Host::new().with_file("~/notes.txt", "");
    let job = host.run(&format!("for n in 1 2 3; do {WRITE} & done; wait"));
    wait_until("the calls", || host.pending().iter().any(|it| it.json["waiting"] == 3));
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    job.succeeds();
    assert_eq!((host.read("~/notes.txt"), host.questions().len()), ("more\n".repeat(3), 1));
}

#[test]
fn a_flood_buries_no_request_of_its_own_session_or_another() {
    let host = Host::new().with_file("~/notes.txt", "").with_file("~/old", "");
    let mut flooder = shell(&host, "10m");
    let flood = "for n in range(300): threading.Thread(target=os.mkdir, args=[f'../{n}']).start()";
    flooder.succeeds(&format!("{} 2>/dev/null &", python(flood)));
    wait_until("the whole flood", || host.questions().len() == 300);
    assert_eq!(host.pending().len(), 256);

    flooder.begin("rm ~/old");
    let neighbour = host.run(WRITE);
    wait_until("the real requests", || host.questions().len() == 302);
    let listing = host.cli(&["pending"]).succeeds().mentions("251 more like").stdout;
    assert!(listing.lines().count() < 50, "{listing}");
    let mut listed = host.pending().into_iter();
    listed.next().unwrap().mentions("~/notes.txt").approve();
    listed.next().unwrap().mentions("delete ~/old").approve();
    neighbour.succeeds();
    flooder.end().unwrap();
}

#[test]
fn why_tells_each_outcome_apart_inside_and_outside() {
    let host = Host::new().with_file("~/notes.txt", "").with_policy(NEVER);
    let (mut agent, mut other) = (host.shell(), host.shell());
    agent.fails("echo > /etc/passwd");
    assert_mentions(&agent.succeeds("vaultsudo why"), "has held and refused no call");

    agent.begin("rm ~/notes.txt");
    host.cli(&["deny", &host.next_request().id, "--note", "keep \x1b[2Jit"]).succeeds();
    assert_mentions(&agent.end().unwrap_err(), "See `vaultsudo why`");
    agent.fails("echo > ~/diary");
    agent.succeeds(&format!("{WRITE} &"));
    let request = host.next_request();
    assert_mentions(&agent.succeeds("vaultsudo why"), "held: append to or rewrite ~/notes.txt");
    agent.succeeds("kill -KILL $!; wait");
    assert_eq!(request.decision(), "cancelled");

    let told = agent.succeeds("vaultsudo why");
    for part in ["denied: delete ~/notes.txt", r"keep \u{1b}[2Jit", "rule  diary", "No approval"] {
        assert_mentions(&told, part);
    }
    assert_eq!(other.succeeds("vaultsudo why --json"), "[]\n");

    host.session(&["--timeout", "100ms"], WRITE).start().fails();
    let why = || host.command(&["vaultsudo", "why", "--json"]);
    let outcomes: Vec<Value> = wait_for("all four", || {
        let list = why().start().succeeds().list();
        (list.len() == 4).then(|| list.iter().map(|it| it["outcome"].clone()).collect())
    });
    assert_eq!(outcomes, ["expired", "cancelled", "never", "denied"]);
    assert!(why().user(ALEX).start().succeeds().list().is_empty());
}

#[test]
fn observing_records_what_would_ask_and_never_still_holds() {
    let host = Host::new().with_file("~/notes.txt", "").with_policy(NEVER);
    let server = Server::tcp("127.0.0.1:5000");
    let connect = client("AF_INET", "('127.0.0.1', 5000)");
    let script = format!("read _; {WRITE} && {connect} && ! echo > ~/diary");
    let job = host.session(&["--observe"], &script).start();
    job.prints("observing: ");
    assert_eq!(host.sessions()[0]["observe"], true);
    host.cli(&["sessions"]).succeeds().mentions("observing");
    job.send("\n");
    server.serve();
    job.succeeds().mentions("2 calls would have asked. `vaultsudo policy suggest");

    assert_eq!(host.read("~/notes.txt"), "more\n");
    assert!(!host.exists("~/diary"));
    assert_eq!(host.questions().len(), 2);
    let decisions: Vec<_> =
        host.events("decided").iter().map(|it| it["decision"].clone()).collect();
    assert_eq!(decisions, vec![serde_json::json!({ "outcome": "observed" }); 2]);
    assert_eq!(host.events("session_started")[0]["session"]["observe"], true);
    host.run("vaultsudo-run --observe -- rm ~/notes.txt").exits(125);
}
