//! What the records hold, and what they keep out.

use std::fs;

use serde_json::{Value, json};
use vaultsudo_tests::{Host, Job, ROOT, Signal, assert_mentions, wait_until};

use crate::python;
use crate::server::{Server, client};

const RULES: &str = r#"rule = [
    { name = "deploys", verdict = "ask", run = ["deploy"] },
    { name = "wipes", verdict = "never", run = ["deploy wipe"] },
    { name = "cache", verdict = "allow", connect = ["127.0.0.1:6379"] },
]"#;

fn host() -> Host {
    Host::new().with_policy(RULES).with_file("deploy", "#!/bin/sh\n").with_setup("chmod +x deploy")
}

/// Restarts the daemon as a job, whose output is its journal.
fn journal(host: &Host) -> Job {
    host.stop_daemon(Signal::TERM);
    let daemon = host.command(&["vaultsudod", "--root", "/srv/vaultsudo"]).user(ROOT).start();
    daemon.prints("listening");
    daemon
}

/// As an auditor would, with nothing of ours. For such plain JSON, sorted keys are RFC 8785.
fn sha256(host: &Host, bytes: &str, input: &Value) -> String {
    let code = format!(
        "import hashlib, json; it = json.loads(input()); print(hashlib.sha256({bytes}).hexdigest())"
    );
    let job = host.bare(&python(&code));
    job.send(&format!("{input}\n"));
    job.succeeds().text().trim().into()
}

fn hash_of(host: &Host, action: &Value) -> String {
    sha256(host, "json.dumps(it, sort_keys=True, separators=(',', ':')).encode()", action)
}

fn listed(host: &Host, list: &str) -> Vec<Value> {
    host.events("activity").iter().flat_map(|it| it[list].as_array().unwrap().clone()).collect()
}

fn total(items: &[Value], pointer: &str) -> u64 {
    items.iter().map(|it| it.pointer(pointer).unwrap().as_u64().unwrap()).sum()
}

#[test]
fn a_decision_and_a_grants_use_say_who_what_and_by_which_policy() {
    let host = host();
    let job = host.run("./deploy; ./deploy; ./deploy wipe");
    let id = host.next_request().id;
    host.write_policy("more.toml", "[[rule]]\nname = 'a'\nverdict = 'ask'\nrun = ['a']");
    host.cli(&["approve", &id, "--session"]).succeeds();
    job.fails();

    let [started, asked, decided, used, never] =
        ["session_started", "asked", "decided", "grant_used", "never"]
            .map(|it| host.events(it).remove(0));
    assert_eq!(asked["policy"], started["policy"]);
    assert_ne!(decided["policy"], asked["policy"]);
    assert_eq!([&used["policy"], &never["policy"]], [&decided["policy"]; 2]);
    assert_eq!([&decided["rule"], &used["question"]["rule"]["name"]], ["deploys"; 2]);
    let root = json!({ "uid": 0, "via": "socket", "proof": "peer_credentials" });
    assert_eq!([&decided["decision"]["by"], &used["by"]], [&root; 2]);
    assert_eq!(used["grant"], id);
    assert_eq!(used["hash"], hash_of(&host, &used["question"]["action"]));
    let outcomes = Vec::from_iter(host.events("finished").iter().map(|it| it["outcome"].clone()));
    assert_eq!(outcomes, vec![json!({ "result": "done" }); 2]);
}

#[test]
fn secrets_reach_the_approver_and_no_record_or_journal() {
    const DEPLOY: &str = "./deploy --password 'hunter2 hunter3' sam@example.com";
    let host = host();
    let journal = journal(&host);
    let job = host.run(&format!(
        "{DEPLOY}; {DEPLOY}; {DEPLOY} wipe; env TOKEN=hunter4 true; touch ~/sam@example.com; read"
    ));
    let request = host.next_request().mentions("--password 'hunter2 hunter3' sam@example.com");
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    let note = ["deny", &host.next_request().id, "--note", "use PASSWORD=hunter5"];
    host.cli(&note).succeeds();
    host.cli(&["revoke", &request.id]).succeeds();
    job.send("\n");
    job.finish();
    journal.prints("ended");

    let chain = host.cli(&["audit", "log", "--json"]).succeeds().text();
    let exact = hash_of(&host, &request.json["action"]);
    for text in [&chain, &journal.printed()] {
        assert_mentions(text, "--password '[redacted:secret]' '[redacted:email]'");
        for secret in ["hunter", "sam@", &exact] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
    assert_mentions(&Value::from(listed(&host, "runs")).to_string(), "TOKEN=[redacted:secret:");

    let asked = &host.events("asked")[0];
    assert_eq!(asked["hash"], request.json["hash"]);
    assert_eq!(asked["hash"], hash_of(&host, &asked["question"]["action"]));

    let marker = asked["question"]["action"]["argv"][2].as_str().unwrap();
    let salt = format!("echo hunter2 hunter3 | vaultsudo salt {}", request.json["session"]);
    host.bare(&salt).fails().mentions("as root");
    let told = host.command(&["sh", "-c", &salt]).user(ROOT).start().succeeds().text();
    let salt = told.split_whitespace().nth(1).unwrap();
    let commitment = sha256(&host, "bytes.fromhex(it) + b'hunter2 hunter3'", &salt.into());
    assert_eq!(marker, format!("[redacted:secret:{commitment}]"));
    let key = fs::read_to_string(host.root().join("state/redaction.key")).unwrap();
    assert!(!chain.contains(salt) && !chain.contains(key.split_whitespace().nth(1).unwrap()));
}

#[test]
fn a_sessions_end_waits_for_a_slow_daemon_to_take_its_last_batch() {
    let host = Host::new();
    let job = host.run("echo ready; read line; /bin/true last");
    job.says("ready");
    let find = |name: &str| host.processes().into_iter().find(|it| it.program == name);
    let daemon = find("vaultsudod").unwrap();
    daemon.signal(Signal::STOP);
    job.send("\n");
    // Longer than it waits for a daemon that is away.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(find("vaultsudo-supervisor").is_some());
    daemon.signal(Signal::CONT);
    job.succeeds();
    wait_until("the session's end", || !host.events("session_ended").is_empty());
    assert!(listed(&host, "runs").iter().any(|it| it["argv"] == json!(["/bin/true", "last"])));
}

#[test]
fn allowed_work_is_in_the_chain_when_its_session_ends_and_nowhere_else() {
    let host = host().with_file("src/old", "");
    let journal = journal(&host);
    let cache = Server::tcp("127.0.0.1:6379");
    let job = host.run(&format!(
        "mkdir docs; echo > src/a; echo > src/b; echo >> src/old; mv src/a src/c; rm src/b
         echo > /tmp/other; /bin/true 'a b' $(printf %05000d 0) c; {}",
        client("AF_INET", "('127.0.0.1', 6379)")
    ));
    cache.serve();
    job.succeeds();
    wait_until("the session's end", || !host.events("session_ended").is_empty());

    let run =
        listed(&host, "runs").into_iter().find(|it| it["program"] == "/usr/bin/true").unwrap();
    assert_eq!([&run["argv"], &run["cut"]], [&json!(["/bin/true", "a b"]), &json!(true)]);
    let connect = json!({ "action": { "op": "connect", "to": "127.0.0.1:6379" }, "count": 1 });
    assert!(listed(&host, "connects").contains(&connect));
    let (src, top): (Vec<_>, _) =
        listed(&host, "changes").into_iter().partition(|it| it["folder"] == "src");
    let counts =
        |all: &[Value]| ["/created", "/changed", "/renamed", "/deleted"].map(|it| total(all, it));
    assert_eq!([counts(&src), counts(&top)], [[2, 1, 1, 1], [1, 0, 0, 0]]);
    assert_eq!(host.events("activity").last().unwrap()["last"], true);

    assert!(!journal.prints("ended").printed().contains("was allowed"));
    assert!(host.cli(&["why", "--json"]).succeeds().list().is_empty());
}

#[test]
fn work_goes_on_with_no_daemon_and_what_does_not_fit_is_counted() {
    const RUNS: u64 = 600;
    let host = host();
    let mut shell = host.shell();
    host.stop_daemon(Signal::KILL);
    shell
        .succeeds(&format!("a=$(printf %04000d 0); for n in {{1..{RUNS}}}; do /bin/true $a; done"));
    host.start_daemon();
    let counts = || {
        let runs = listed(&host, "runs");
        let kept = runs.iter().filter(|it| it["program"] == "/usr/bin/true").count() as u64;
        (kept, total(&host.events("activity"), "/lost/runs"))
    };
    wait_until("every command to be listed or counted", || {
        let (kept, lost) = counts();
        kept + lost == RUNS
    });
    assert!(matches!(counts(), (400.., 1..)));
}

#[test]
fn allowed_work_pays_for_the_bytes_that_are_stored() {
    // This is 2 MB as text, and 12 MB once each byte is escaped.
    let host = host();
    let mut shell = host.shell();
    let start = std::time::Instant::now();
    shell.succeeds(r"a=$(printf %04000d 0 | tr 0 '\177')");
    let segment = host.root().join("audit/00000000000000000001.jsonl");
    // Read as text, since parsing this much would take most of a minute.
    let accounted = || {
        let chain = fs::read_to_string(&segment).unwrap();
        let lost = chain.split(r#""lost":{"runs":"#).skip(1);
        let lost = lost.filter_map(|rest| rest.split_once(',')?.0.parse::<usize>().ok());
        lost.sum::<usize>() + chain.matches(r#""program":"/usr/bin/true""#).count()
    };
    for round in 1..=2 {
        shell.succeeds("for n in {1..250}; do /bin/true $a; done");
        wait_until("every command to be listed or counted", || accounted() >= 250 * round);
    }
    let stored = fs::metadata(&segment).unwrap().len();
    let allowance = (8 << 20) + (32 << 10) * (start.elapsed().as_secs() + 2);
    assert!((4 << 20..allowance).contains(&stored), "{stored} of {allowance}");
}

#[test]
fn a_command_line_that_is_cut_short_shows_no_half_of_a_secret() {
    let host = host();
    let script = format!(
        "./deploy wipe; : {} https://sam:hunter{}@db.test",
        "a".repeat(4030),
        "2".repeat(70)
    );
    host.run(&script).succeeds();
    let records =
        Value::from([host.events("session_started"), host.events("never")].concat()).to_string();
    assert_eq!(records.matches("[redacted:cut:").count(), 3, "the session, bash and its child");
    assert!(!records.contains("hunter"));
}
