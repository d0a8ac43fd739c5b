//! What `sudo` does in a session, and who may let it.

use std::os::unix::fs::MetadataExt;

use vaultsudo_tests::{ALEX, Host, ROOT, Signal, assert_mentions, wait_for};

use crate::{approved, as_root};

fn prints(script: &str, expected: &str) {
    assert_eq!(approved(&Host::new(), script).0.stdout, expected);
}

cases! { prints:
    by_name_and_leaving_the_session_as_it_was("sudo id -u; id -un", "0\nsam\n");
    by_path("/usr/bin/sudo id -u", "0\n");
    from_a_vfork("python3 -c 'import subprocess; subprocess.run([\"/bin/sudo\", \"id\", \"-u\"])'", "0\n");
    as_another_user("sudo -Hu alex -- sh -c 'id -Gn; echo $HOME $SUDO_USER'", "alex staff\n/home/alex sam\n");
    in_a_pipeline("echo abc | sudo tr a-z A-Z | rev", "CBA\n");
    with_its_status("sudo sh -c 'exit 7'; echo $?", "7\n");
    with_listed_variables("CI=1 A=2 B=3 sudo -E --preserve-env=A C=4 sh -c 'echo $CI$A$B$C'", "124\n");
    once_more_inside("sudo sh -c 'sudo id -u'", "0\n");
}

#[test]
fn another_user_stays_in_a_folder_that_is_shut_to_them() {
    let host = Host::new().with_setup("chmod 700 ~");
    assert_eq!(approved(&host, "sudo -u alex pwd").0.stdout, "/home/sam/project\n");
}

#[test]
fn what_root_hands_to_another_user_has_that_users_rights() {
    let host = Host::new();
    let alex = format!("setpriv --reuid {0} --regid {0} --clear-groups", ALEX.uid);
    let script = format!("sudo {alex} sh -c 'touch /home/alex/a /srv/b'");
    approved(&host, &script).0.mentions("Permission denied");
    assert_eq!(host.path("/home/alex/a").metadata().unwrap().uid(), ALEX.uid);
    assert!(!host.exists("/srv/b"));
}

#[test]
fn a_denied_command_does_not_run_and_a_shell_says_what_it_is() {
    let host = Host::new();
    let job = host.run("sudo bash -c 'touch /srv/a'");
    let request = host.next_request().mentions("as root");
    assert_mentions(request.json["allows"].as_str().unwrap(), "cannot be undone");
    request.mentions("amounts to all that root can do").deny();
    job.exits(1).mentions("denied: run /usr/bin/bash -c");
    assert!(!host.exists("/srv/a"));
}

#[test]
fn bad_input_is_named_and_refused() {
    let host = Host::new().with_setup("mkfifo pipe; echo true > shut; chmod 0 shut");
    for (line, cause) in [
        ("-i", "the flag -i is not"),
        ("-nS id", "the flag -S is not"),
        ("--chdir=/ id", "the flag --chdir is not"),
        ("-u", "-u needs a user"),
        ("--", "there is no command"),
        ("-u nobody-here id", "unknown user nobody-here"),
        ("-u '#-1' id", "unknown user"),
        ("no-such-program", "command not found"),
        ("LD_PRELOAD=/x id", "LD_PRELOAD cannot be passed on"),
        ("--preserve-env=PATH id", "PATH cannot be passed on"),
        ("sh pipe", "is a pipe"),
        ("sh shut", "cannot read"),
        ("sh /dev/fd/../cwd/shut", "leads through /proc"),
        ("sh log 3>log", "is open for writing"),
        ("echo $(seq 30000)", "over the limit"),
        ("-n id", "an approval is required"),
    ] {
        host.run(&format!("sudo {line}")).exits(1).mentions(cause);
    }
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn a_grant_covers_just_its_command_until_it_is_revoked() {
    let host = Host::new();
    let mut shell = host.shell();
    shell.begin("sudo id -u");
    let request = host.next_request();
    host.cli(&["approve", &request.id, "--always"]).succeeds();
    shell.end().unwrap();
    assert_eq!(shell.succeeds("sudo -n id -u"), "0\n");
    for other in ["sudo -n id", "sudo -n A=1 id -u", "(cd /; sudo -n id -u)", "sudo -nu alex id -u"]
    {
        assert_mentions(&shell.fails(other), "an approval is required");
    }
    let file = host.root().join(format!("policy.d/granted/{}.toml", request.id));
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, text.replace("uid = 0, via", "uid = 47001, via")).unwrap();
    shell.fails("sudo -n id -u");
    std::fs::write(&file, text).unwrap();
    shell.succeeds("sudo -n id -u");
    host.cli(&["revoke", &request.id]).succeeds();
    shell.fails("sudo -n id -u");
}

#[test]
fn neither_the_owner_nor_a_rule_nor_observing_gives_root() {
    let rule = "[[rule]]\nname = 'mine'\nverdict = 'allow'\nrun = ['sudo', 'touch']";
    let host = Host::new().with_file("~/.config/vaultsudo/policy.d/mine.toml", rule);
    let job = host.session(&["--observe"], "sudo touch /srv/a").start();
    let request = host.next_request();
    for reach in ["", "--session", "--always"] {
        let own = host.bare(&format!("vaultsudo approve {} {reach}", request.id));
        own.fails().mentions("only root can do that");
    }
    assert!(request.is_open() && !host.exists("/srv/a"));
    request.approve();
    job.succeeds();
    assert!(host.exists("/srv/a"));
}

#[test]
fn what_roots_command_asks_is_for_an_administrator_too() {
    let rule = "[[rule]]\nname = 'books'\nverdict = 'ask'\nwrite = ['/srv/books']";
    let host = Host::new().with_policy(rule);
    as_root(&host, "mkdir /srv/books");
    let job = host.run("sudo mkdir /srv/books/a");
    host.next_request().approve();
    let request = host.next_request().mentions("create the folder /srv/books/a");
    host.bare(&format!("vaultsudo approve {}", request.id)).fails();
    request.approve();
    job.succeeds();
}

#[test]
fn a_terminal_and_its_keys_reach_the_command() {
    let host = Host::new();
    let script = "sudo sh -c 'test -t 0 && stty size; exec sed -u s/^/got-/'";
    let job = host.session(&[], script).on_terminal().start();
    host.next_request().approve();
    job.prints("24 80").send("word\n");
    job.prints("got-word").send("\x03");
    job.finish();
    let exited = wait_for("the record", || host.events("exited").pop());
    assert_eq!(exited["exit"]["signal"], 2);
}

#[test]
fn a_signal_is_passed_on() {
    let host = Host::new();
    let job = host.run("exec sudo sh -c 'trap \"exit 9\" TERM; echo up; sleep 600 & wait'");
    host.next_request().approve();
    job.says("up").signal(Signal::TERM);
    job.exits(9);
}

#[test]
fn the_chain_links_request_approver_command_and_exit_status() {
    let host = Host::new();
    let job = host.run("sudo sh -c 'exit 3'");
    let request = host.next_request().approve();
    job.exits(3);
    assert_eq!(request.result(), "started");
    let records = host.cli(&["audit", "log", "--json"]).succeeds().list();
    let last = |kind: &str| records.iter().rfind(|it| it["event"]["type"] == kind).unwrap();
    let [asked, decided, finished, started, exited] =
        ["asked", "decided", "finished", "session_started", "exited"].map(last);
    assert_eq!(asked["event"]["question"]["action"]["command"]["argv"][2], "exit 3");
    assert_eq!(decided["event"]["decision"]["by"]["uid"], 0);
    assert!([asked, decided, finished].iter().all(|it| it["event"]["request"] == *request.id));
    assert_eq!(finished["event"]["outcome"]["session"], exited["session"]);
    assert_eq!(started["event"]["session"]["id"], exited["session"]);
    assert_eq!(started["event"]["session"]["parent"], asked["session"]);
    assert_eq!(exited["event"]["exit"]["status"], 3);
    host.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn everyday_lines_work_for_root_as_for_a_user() {
    let host = Host::new();
    let script = "set -e; sudo true; sudo id -u; echo x | sudo tee -a /srv/f";
    let in_roots = host.command(&["vaultsudo-run", "bash", "-c", script]).user(ROOT);
    for plan in [host.session(&[], script), in_roots] {
        let (output, questions) = host.approving(plan.start());
        assert_eq!((&*output.stdout, questions.len()), ("0\nx\n", 3), "{output:#?}");
    }
    assert_eq!(host.read("/srv/f"), "x\nx\n");
}
