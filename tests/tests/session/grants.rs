//! The scope and the end of each kind of grant, at their edges.

mod ending;

use std::fs;
use std::os::unix::fs::chown;

use serde_json::Value;
use vaultsudo_tests::{ALEX, Host, ROOT, SAM, Shell, Signal, assert_mentions, wait_until};

use crate::assert_one_question;
use crate::server::{Server, client};

const WRITE: &str = "echo more >> ~/lib/a";
const DEPLOYS: &str = "[[rule]]\nname = 'deploys'\nrun = ['deploy']\nverdict = 'ask'\n";

/// Sam has two more projects, whose names begin alike.
fn host() -> Host {
    Host::new().with_setup(
        "git init -q ~/lib; git init -q ~/library; mkdir ~/lib/src
         touch ~/lib/a ~/lib/b ~/library/a ~/notes.txt",
    )
}

/// Answers the command's one question with these options. Returns the grant's id.
#[track_caller]
fn grant(host: &Host, shell: &mut Shell, command: &str, reach: &[&str]) -> String {
    shell.begin(command);
    let id = host.next_request().id;
    host.cli(&[&["approve", &id], reach].concat()).succeeds().mentions(&format!("granted {id}"));
    shell.end().unwrap();
    id
}

/// Asserts that the command asks, denies it, and returns the name of the rule.
#[track_caller]
fn asks(host: &Host, shell: &mut Shell, command: &str) -> String {
    shell.begin(command);
    let request = host.next_request().deny();
    shell.end().unwrap_err();
    request.json["rule"]["name"].as_str().unwrap().into()
}

#[track_caller]
fn grants(host: &Host) -> Vec<Value> {
    host.cli(&["grants", "--json"]).succeeds().list()
}

#[test]
fn fifty_files_in_a_sibling_project_are_one_question() {
    let host = host();
    let job = host.run("set -e; for n in $(seq 50); do echo $n > ~/lib/src/$n; done");
    let request = host.next_request();
    assert_eq!(request.json["offer"], "A grant lets it create, change and move files in ~/lib.");
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    job.succeeds();
    assert_eq!(host.read("~/lib/src/50"), "50\n");
    assert_one_question(&host.questions(), &["create ~/lib/src/1"]);
    wait_until("the session's end", || !host.events("session_ended").is_empty());
    assert_eq!(host.events("grant_used").len(), 49);
    assert_eq!(host.events("granted")[0]["grant"]["scope"]["write_in"], "/home/sam/lib");
    wait_until("the grant to end with its session", || grants(&host).is_empty());
}

#[test]
fn a_folder_for_writing_covers_only_plain_writes_in_it() {
    let host = host().with_setup("ln -s ~/notes.txt ~/lib/out; touch ~/twin; ln ~/twin ~/lib/twin");
    let mut shell = host.shell();
    grant(&host, &mut shell, WRITE, &["--session"]);
    shell.succeeds("mkdir ~/lib/new && sed -i s/more/less/ ~/lib/a && mv ~/lib/a ~/lib/new/a");
    assert_eq!(host.read("~/lib/new/a"), "less\n");
    assert_eq!(host.questions().len(), 1);

    let before = host.tree("~/");
    for command in [
        "echo x >> ~/library/a",
        "echo x >> ~/lib/out",
        "echo x >> ~/lib/../notes.txt",
        "rm ~/lib/b",
        "busybox mv ~/lib/b ~/library/b",
        "busybox mv ~/notes.txt ~/lib/c",
        "busybox mv ~/lib/b b",
        "busybox ln ~/notes.txt ~/lib/c",
    ] {
        asks(&host, &mut shell, command);
    }
    assert_eq!(asks(&host, &mut shell, "echo x >> ~/lib/twin"), "hard-link");
    assert_eq!(host.tree("~/"), before);
}

#[test]
fn a_folder_covers_no_guarded_file_however_it_arrives() {
    let host = host().with_file("~/lib/kit/hooks/pre-commit", "").with_file("~/lib/kit/HEAD", "");
    let mut shell = host.shell();
    grant(&host, &mut shell, WRITE, &["--session"]);
    for command in ["busybox mv ~/lib/b ~/lib/.mcp.json", "busybox mv ~/lib/kit ~/lib/src/.git"] {
        assert_ne!(asks(&host, &mut shell, command), "outside-workspace");
    }
    shell.begin("echo evil > ~/lib/.git/hooks/pre-commit");
    let request = host.next_request().deny();
    assert_mentions(request.json["offer"].as_str().unwrap(), "change ~/lib/.git/hooks/pre-commit");
    assert!(!host.exists("~/lib/.git/hooks/pre-commit") && !host.exists("~/lib/src/.git"));
}

#[test]
fn a_folder_covers_nothing_beneath_it_that_another_rule_asks_about() {
    let host = host()
        .with_setup("mkdir -p ~/lib/data/ledger; touch ~/lib/data/{a,ledger/2026,z}")
        .with_policy("[[rule]]\nname = 'ledger'\nwrite = ['~/lib/data/ledger']\nverdict = 'ask'\n");
    let mut shell = host.shell();
    grant(&host, &mut shell, WRITE, &["--session"]);
    shell.succeeds("busybox mv ~/lib/src ~/lib/source");
    assert_eq!(asks(&host, &mut shell, "busybox mv ~/lib/data ~/lib/x"), "ledger");

    // The plain file comes first, so the tree's question cites the default.
    grant(&host, &mut shell, "rm ~/lib/b", &["--session"]);
    let remove = "rm -r ~/lib/data/a ~/lib/data/ledger/2026 ~/lib/data";
    assert_eq!(asks(&host, &mut shell, remove), "ledger");
    assert!(host.exists("~/lib/data/ledger/2026") && !host.exists("~/lib/data/a"));
}

#[test]
fn a_folder_covers_no_projects_rules() {
    let host = host().with_file("~/lib/src/.vaultsudo.toml", "").with_file("~/lib/src/a", "");
    let mut shell = host.shell();
    grant(&host, &mut shell, WRITE, &["--session"]);
    grant(&host, &mut shell, "rm ~/lib/b", &["--session"]);
    for command in [
        "echo x > ~/lib/.vaultsudo.toml",
        "busybox mv ~/lib/a ~/lib/src/.vaultsudo.toml",
        "rm ~/lib/src/.vaultsudo.toml",
        "rm -r ~/lib/src",
    ] {
        asks(&host, &mut shell, command);
    }
    assert_eq!(host.read("~/lib/src/.vaultsudo.toml"), "");
    assert!(!host.exists("~/lib/.vaultsudo.toml") && !host.exists("~/lib/src/a"));
}

#[test]
fn a_set_id_file_is_neither_covered_nor_offered() {
    let host = Host::new();
    host.command(&["sh", "-c", "git init -q ~/lib; touch ~/lib/a"]).user(ROOT).start().succeeds();
    let mut shell = Shell::new(host.command(&["vaultsudo-run", "bash"]).user(ROOT).start());
    grant(&host, &mut shell, WRITE, &["--session"]);
    shell.succeeds("chmod 755 ~/lib/a");
    shell.begin("chmod 4755 ~/lib/a");
    let request = host.next_request();
    host.cli(&["approve", &request.id, "--session"]).fails().mentions("offers no grant");
    assert!(request.is_open());
}

#[test]
fn a_folder_for_deleting_covers_no_write() {
    let host = host().with_file("~/lib/src/deep/c", "");
    let mut shell = host.shell();
    grant(&host, &mut shell, "rm ~/lib/b", &["--session"]);
    shell.succeeds("rm -r ~/lib/src");
    assert!(!host.exists("~/lib/src"));
    asks(&host, &mut shell, WRITE);
    asks(&host, &mut shell, "rm ~/library/a");
}

#[test]
fn a_file_in_the_home_folder_is_granted_alone() {
    let host = host();
    let mut shell = host.shell();
    grant(&host, &mut shell, "echo 1 >> ~/notes.txt", &["--session"]);
    shell.succeeds("echo 2 >> ~/notes.txt");
    asks(&host, &mut shell, "echo > ~/notes.txt.bak");
    asks(&host, &mut shell, WRITE);
}

#[test]
fn an_unknown_command_is_granted_for_its_program_arguments_and_folder() {
    let host = host()
        .with_file("~/bin/deploy", "#!/bin/sh\n")
        .with_setup("chmod +x ~/bin/deploy; cp ~/bin/deploy .; mkdir sub")
        .with_policy(DEPLOYS);
    let mut shell = host.shell();
    grant(&host, &mut shell, "~/bin/deploy staging", &["--session"]);
    shell.succeeds("~/bin/deploy staging");
    for command in ["~/bin/deploy prod", "./deploy staging", "(cd sub; ~/bin/deploy staging)"] {
        asks(&host, &mut shell, command);
    }
}

#[test]
fn a_known_tool_asks_each_time_until_its_exact_arguments_are_granted() {
    let host = Host::new().with_setup("cp /bin/true ~/kubectl");
    let (mut shell, delete) = (host.shell(), "~/kubectl delete pod web");
    shell.begin(delete);
    host.next_request().approve();
    shell.end().unwrap();
    grant(&host, &mut shell, delete, &["--always"]);
    shell.succeeds(delete);
    asks(&host, &mut shell, "~/kubectl -n shop delete pod db");
    asks(&host, &mut shell, "~/kubectl apply -f delete");
    asks(&host, &mut shell, &format!("(cd /; {delete})"));
}

#[test]
fn a_connection_is_granted_for_its_address_and_port() {
    let host = Host::new();
    let server = Server::tcp("127.0.0.1:5000");
    let others = ["127.0.0.1:5001", "127.0.0.2:5000"].map(Server::tcp);
    let connect = |ip, port| client("AF_INET", &format!("('{ip}', {port})"));
    let mut shell = host.shell();
    shell.begin(&format!("{0} && {0}", connect("127.0.0.1", 5000)));
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    server.serve();
    server.serve();
    shell.end().unwrap();
    asks(&host, &mut shell, &connect("127.0.0.1", 5001));
    asks(&host, &mut shell, &connect("127.0.0.2", 5000));
    assert!(!others.iter().any(Server::was_reached));
}

fn ends_when_revoked_and_not_with_the_daemon(reach: &[&str]) {
    let host = host();
    let mut shell = host.shell();
    let id = grant(&host, &mut shell, WRITE, reach);
    let restart = || {
        host.stop_daemon(Signal::KILL);
        host.start_daemon();
    };
    restart();
    shell.succeeds(WRITE);

    assert_mentions(&shell.succeeds("vaultsudo grants"), &id);
    assert_mentions(&shell.fails(&format!("vaultsudo revoke {id}")), "nothing inside a session");
    let vaultsudo = |user, arguments: &[&str]| {
        host.command(&[&["vaultsudo"], arguments].concat()).user(user).start()
    };
    assert!(vaultsudo(ALEX, &["grants", "--json"]).succeeds().list().is_empty());
    vaultsudo(ALEX, &["revoke", &id]).fails().mentions("there is no grant");
    vaultsudo(SAM, &["revoke", &id]).succeeds().mentions("/home/sam/lib");
    asks(&host, &mut shell, WRITE);
    restart();
    asks(&host, &mut shell, WRITE);
    assert_eq!(host.read("~/lib/a"), "more\nmore\n");
    assert_eq!(host.events("revoked")[0]["by"], SAM.uid);
}

#[test]
fn a_grant_does_not_answer_another_rule_that_takes_the_name() {
    let host = host();
    let rule = |path| format!("[[rule]]\nname='lib'\nwrite=['{path}']\nverdict='ask'");
    host.write_policy("test.toml", &rule("~/lib"));
    grant(&host, &mut host.shell(), WRITE, &["--always"]);
    host.works(WRITE);

    host.write_policy("test.toml", &rule("~/lib/a"));
    assert_eq!(asks(&host, &mut host.shell(), WRITE), "lib");
    host.write_policy("test.toml", &rule("~/lib"));
    host.works(WRITE);
    assert_eq!(host.read("~/lib/a"), "more\nmore\nmore\n");
}

fn yields_to_a_later_rule(reach: &[&str]) {
    let host = host();
    let mut shell = host.shell();
    grant(&host, &mut shell, WRITE, reach);
    let rule = |verdict| format!("[[rule]]\nname='later'\nwrite=['~/lib/a']\nverdict='{verdict}'");
    host.write_policy("test.toml", &rule("never"));
    assert_mentions(&shell.fails(WRITE), "never allowed");
    host.write_policy("test.toml", &rule("ask"));
    wait_until("the session to hear of the rule", || {
        shell.begin(WRITE);
        let mut asked = false;
        wait_until("a question or a refusal", || {
            asked = host.new_request().map(|request| request.deny()).is_some();
            asked || shell.has_ended()
        });
        shell.end().unwrap_err();
        asked
    });
    shell.succeeds("echo more >> ~/lib/b");
    assert_eq!(host.read("~/lib/a"), "more\n");
}

fn serves_no_other_session(reach: &[&str]) {
    let host = host();
    let (mut shell, mut other) = (host.shell(), host.shell());
    grant(&host, &mut shell, WRITE, reach);
    asks(&host, &mut other, WRITE);
    assert_mentions(&other.succeeds("vaultsudo grants"), "No grant");
    shell.succeeds(WRITE);
}

cases! { ends_when_revoked_and_not_with_the_daemon:
    a_timed_grant_ends_when_revoked(&["--for", "1h"]);
    a_session_grant_ends_when_revoked(&["--session"]);
    a_lasting_grant_ends_when_revoked(&["--always"]);
}

cases! { yields_to_a_later_rule:
    a_timed_grant_yields_to_a_later_rule(&["--for", "1h"]);
    a_session_grant_yields_to_a_later_rule(&["--session"]);
    a_lasting_grant_yields_to_a_later_rule(&["--always"]);
}

cases! { serves_no_other_session:
    a_timed_grant_serves_no_other_session(&["--for", "1h"]);
    a_session_grant_serves_no_other_session(&["--session"]);
}

/// Each write is placed against the deadline by the listing, so a slow machine changes nothing.
#[test]
fn a_timed_grant_holds_until_its_last_moment_and_no_longer() {
    let host = host();
    let mut shell = host.shell();
    shell.begin(WRITE);
    host.cli(&["approve", &host.next_request().id, "--for", "2s"]).succeeds();
    shell.end().unwrap();
    loop {
        let was_listed = !grants(&host).is_empty();
        shell.begin(WRITE);
        let mut request = None;
        wait_until("a question or the write", || {
            request = host.new_request();
            request.is_some() || shell.has_ended()
        });
        if request.is_some() {
            assert!(grants(&host).is_empty(), "it asked while the grant held");
            break;
        }
        assert!(was_listed, "a write passed after the grant had ended");
    }
}

#[test]
fn always_is_a_file_that_holds_for_one_user_in_one_workspace() {
    let host = host().with_setup("chmod a+rx ~; chmod -R a+rwX ~/lib ~/project");
    let id = grant(&host, &mut host.shell(), WRITE, &["--always"]);
    let file = grants(&host)[0]["file"].as_str().unwrap().to_owned();
    host.bare(&format!("cat {file}")).succeeds().mentions(&format!("vaultsudo revoke {id}"));
    host.works(WRITE);

    let write = "echo more >> /home/sam/lib/a";
    let elsewhere = host.session(&["--workspace", "/home/sam/library"], write);
    let by_alex = host.session(&["--workspace", "/home/sam/project"], write).user(ALEX);
    for plan in [elsewhere, by_alex] {
        assert_one_question(&host.denying(plan.start()).1, &["lib/a"]);
    }

    let mut shell = host.shell();
    shell.succeeds(WRITE);
    fs::remove_file(&file).unwrap();
    asks(&host, &mut shell, WRITE);
    assert_eq!(host.events("revoked")[0]["grant"], id);
}

#[test]
fn always_takes_a_folders_name_literally() {
    let host = host();
    let odd = host.path("~/l*\"\n[[rule]]");
    fs::create_dir_all(odd.join(".git")).unwrap();
    chown(&odd, Some(SAM.uid), None).unwrap();
    let mut shell = host.shell();
    grant(&host, &mut shell, "(cd ~/l*rule*; echo > a)", &["--always"]);
    shell.succeeds("(cd ~/l*rule*; echo > b)");
    asks(&host, &mut shell, WRITE);
}

#[test]
fn a_grant_releases_the_open_requests_that_it_covers() {
    let host = host();
    let job = host.run("for f in lib/a lib/b library/a; do echo new > ~/$f & done; wait");
    wait_until("three requests", || host.pending().len() == 3);
    let first = host.pending().into_iter().find(|it| it.summary.contains("~/lib/a")).unwrap();
    host.cli(&["approve", &first.id, "--for", "1h"]).succeeds();
    assert_one_question(&host.denying(job).1, &["~/library/a"]);
    assert_eq!(["~/lib/b", "~/library/a"].map(|path| host.read(path)), ["new\n", ""]);
}

#[test]
fn no_session_and_no_nonsense_makes_a_grant() {
    let host = host();
    let mut shell = host.shell();
    shell.succeeds(&format!("{WRITE} &"));
    let request = host.next_request();
    for reach in ["--session", "--always", "--for 5m"] {
        let refusal = shell.fails(&format!("vaultsudo approve {} {reach}", request.id));
        assert_mentions(&refusal, "nothing inside a session");
    }
    for reach in [["--for", "0s"], ["--for", "soon"], ["--for", "2d"], ["--session", "--always"]] {
        host.cli(&[&["approve", &request.id], &reach[..]].concat()).fails();
    }
    assert!(request.is_open() && grants(&host).is_empty());
}

#[test]
fn thousands_of_uses_are_all_accounted_for() {
    let host = host();
    let job = host.run("set -e; for n in $(seq 1501); do echo >> ~/lib/a; done");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    job.succeeds();
    wait_until("the session's end", || !host.events("session_ended").is_empty());
    let tallies = host.events("grant_tally");
    let counted: u64 = tallies.iter().map(|event| event["uses"].as_u64().unwrap()).sum();
    assert_eq!(host.events("grant_used").len() as u64 + counted, 1500);
    assert!(counted > 0);
}
