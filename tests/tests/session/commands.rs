//! `vaultsudo` and its subcommands.

use vaultsudo_tests::{Host, SAM, Signal};

use crate::lifetime::assert_all_ends;

#[test]
fn pending_and_show_say_who_wants_what_and_why() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    assert!(host.pending().is_empty());
    let _rm = host.run("sh -c 'rm ~/notes.txt; true'; true");
    let request = host.next_request().mentions("bash wants to delete ~/notes.txt");
    let hash = request.json["hash"].as_str().unwrap();
    assert!(hash.len() == 64 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()));

    host.cli(&["pending"]).succeeds().mentions(&request.id).mentions(&request.summary);
    host.cli(&["show", &request.id])
        .succeeds()
        .mentions(&request.summary)
        .mentions("rm /home/sam/notes.txt  ←  sh  ←  bash")
        .mentions(request.json["rule"]["name"].as_str().unwrap())
        .mentions(&format!("vaultsudo approve {}", request.id));
    request.deny();
    assert!(host.pending().is_empty());
}

#[test]
fn the_agent_is_told_the_approvers_note() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.run("rm ~/notes.txt");
    host.cli(&["deny", &host.next_request().id, "--note", "Archive it instead."]).succeeds();
    rm.fails().mentions("Archive it instead.").mentions("Operation not permitted");
}

#[test]
fn an_unknown_id_is_an_error_that_names_it() {
    let host = Host::new();
    for command in ["show", "approve", "deny", "kill"] {
        host.cli(&[command, "zz9z"]).fails().mentions("zz9z");
    }
}

#[test]
fn sessions_lists_and_kill_ends_just_one() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let doomed = host.run("trap '' TERM HUP; rm ~/notes.txt");
    let request = host.next_request();
    let [session] = &host.sessions()[..] else { panic!("expected one session") };
    assert_eq!(session["workspace"], "/home/sam/project");
    assert_eq!(session["uid"], SAM.uid);
    let id = session["id"].as_str().unwrap();
    host.cli(&["sessions"]).succeeds().mentions(id).mentions("bash");

    let mut spared = host.shell();
    host.command(&["vaultsudo", "kill", id]).start().succeeds();
    assert!(!doomed.finish().status.success());
    assert_eq!(request.decision(), "cancelled");
    spared.succeeds("test -e ~/notes.txt");
    spared.job.succeeds();
    assert_all_ends(&host);
    assert_eq!(host.events("session_ended")[0]["killed_by"], SAM.uid);
}

#[test]
fn doctor_performs_a_real_hold_and_leaves_nothing() {
    let host = Host::new();
    let before = host.tree("~/");
    host.command(&["vaultsudo", "doctor"]).start().succeeds();
    assert!(host.events("decided").iter().any(|event| event["decision"]["outcome"] == "approved"));
    assert_eq!(host.tree("~/"), before);
    assert_all_ends(&host);
}

#[test]
fn doctor_and_a_sessions_record_agree_on_the_lsm_wall_and_on_why_it_is_off() {
    let host = Host::new();
    let checks = host.cli(&["doctor", "--json"]).succeeds().list();
    let check = checks.iter().find(|check| check["name"] == "LSM wall").unwrap();
    let started = &host.events("session_started")[0];
    let is_up = started["walls"].as_array().unwrap().contains(&"lsm".into());
    assert_eq!(check["health"], if is_up { "ok" } else { "off" });
    let cause = started["walls_off"][0].as_str().and_then(|it| it.strip_prefix("lsm: "));
    let detail = check["detail"].as_str().unwrap();
    assert_eq!(cause.map(|cause| detail.starts_with(cause)), (!is_up).then_some(true));
}

#[test]
fn without_a_daemon_commands_fail_and_say_how_to_start_one() {
    let host = Host::new();
    host.stop_daemon(Signal::KILL);
    for command in ["doctor", "pending", "sessions"] {
        host.cli(&[command]).fails().mentions("vaultsudod");
    }
}

#[test]
fn two_daemons_run_side_by_side() {
    let host = Host::new().with_file("~/a", "").with_file("~/b", "");
    let second = host.second_daemon();
    let (rm_a, rm_b) = (host.run("rm ~/a"), second.run("rm ~/b"));
    let (a, b) = (host.next_request().mentions("~/a"), second.next_request().mentions("~/b"));
    assert_eq!([host.sessions().len(), second.sessions().len()], [1, 1]);

    a.deny();
    rm_a.fails();
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    b.approve();
    rm_b.succeeds();
    assert!(host.exists("~/a") && !host.exists("~/b"));
    assert_eq!([host.questions().len(), second.questions().len()], [1, 1]);
}

#[test]
fn a_second_daemon_on_the_same_root_is_refused() {
    let host = Host::new();
    let twin = host.command(&["vaultsudod", "--root", "/srv/vaultsudo"]);
    twin.user(vaultsudo_tests::ROOT).start().fails();
    host.works("true");
    host.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn the_workspace_is_the_repository_or_the_folder_given() {
    let host = Host::new().with_setup("git init -q; mkdir sub ~/other");
    host.session(&[], "touch ../made").cwd("/home/sam/project/sub").start().succeeds();
    let job = host.session(&["--workspace", "/home/sam/other"], "touch ~/other/free asked").start();
    host.next_request().mentions("~/project/asked").deny();
    job.fails();
    assert!(host.exists("made") && host.exists("~/other/free") && !host.exists("asked"));
}

#[test]
fn starting_in_the_home_folder_does_not_hand_it_over() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.session(&[], "rm notes.txt").cwd(SAM.home).start();
    host.next_request().mentions("~/notes.txt").deny();
    rm.fails();
}
