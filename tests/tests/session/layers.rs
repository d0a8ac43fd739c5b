//! Profiles, and the user's and the project's policy.

use vaultsudo_tests::{Host, Output, Signal, assert_mentions, wait_for, wait_until};

pub const USER: &str = "~/.config/vaultsudo/policy.d/mine.toml";
pub const PROJECT: &str = ".vaultsudo.toml";

pub fn rule(name: &str, verdict: &str, path: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nverdict = '{verdict}'\nwrite = ['{path}']\n")
}

fn with_data() -> Host {
    Host::new().with_file("~/data/old", "")
}

#[track_caller]
fn assert_data_asks(host: &Host) -> Output {
    let (output, questions) = host.denying(host.run("echo x > ~/data/new"));
    crate::assert_one_question(&questions, &["~/data/new"]);
    output
}

#[test]
fn a_profile_comes_with_its_command_and_makes_its_folder() {
    let host = Host::new()
        .with_setup("printf '#!/bin/sh\\necho x > ~/.claude/x' > claude; chmod +x claude");
    host.command(&["vaultsudo-run", "--timeout", "1s", "./claude"]).start().succeeds();
    assert_eq!(host.events("session_started")[0]["session"]["profile"], "claude");
    assert_eq!(host.questions(), [""; 0]);

    let without = host.command(&["vaultsudo-run", "--profile", "none", "./claude"]).start();
    crate::assert_one_question(&host.denying(without).1, &["~/.claude/x"]);
    host.session(&["--profile", "cluade"], "true").start().exits(125).mentions("mean `claude`?");
}

#[test]
fn the_users_rule_opens_a_folder_but_not_what_the_administrator_shut() {
    let host = with_data().with_file(USER, &rule("shut", "allow", "~/data"));
    let host = host.with_policy(&rule("shut", "never", "~/data/old"));
    host.works("echo x > ~/data/new");
    host.unasked("rm ~/data/old").mentions("administrator's policy").mentions("test.toml:1");
    assert!(host.exists("~/data/old") && host.exists("~/data/new"));
}

#[test]
fn a_request_says_where_its_rule_is() {
    let host =
        Host::new().with_file(PROJECT, &format!("\n{}", rule("ci", "ask", "{workspace}/ci")));
    let job = host.run("touch ci");
    let request = host.next_request();
    host.cli(&["show", &request.id]).succeeds().mentions("project's policy, .vaultsudo.toml:2");
    request.deny();
    job.fails();
}

#[test]
fn a_projects_file_loosens_only_in_the_version_and_the_place_that_were_trusted() {
    let text = rule("data", "allow", "~/data") + &rule("frozen", "never", "{workspace}/frozen");
    let host = with_data().with_file(PROJECT, &text);
    assert_data_asks(&host).mentions("vaultsudo policy trust");
    host.unasked("touch frozen").mentions("never allowed");

    host.bare(&format!("vaultsudo policy trust --hash {:064}", 0)).fails().mentions("another hash");
    let shown = host.bare("vaultsudo policy trust < /dev/null").succeeds().mentions("~/data");
    assert!(!shown.text().contains("frozen"));
    assert!(!host.works("echo x > ~/data/new").text().contains("trust"));

    host.write("~/copy/.vaultsudo.toml", &text);
    let copy = host.session(&["--workspace", "../copy"], "true").start();
    copy.succeeds().mentions("vaultsudo policy trust");

    host.write(PROJECT, &format!("{text}# changed\n"));
    assert_data_asks(&host);
    host.write(PROJECT, &text);
    host.works("echo x > ~/data/new");
    host.bare("vaultsudo policy trust --revoke").succeeds();
    assert_data_asks(&host);
}

#[test]
fn on_a_terminal_trust_takes_a_yes() {
    let host = with_data().with_file(PROJECT, &rule("data", "allow", "~/data"));
    for (answer, verdict) in [("\n", "ask"), ("y\n", "allow")] {
        let job = host.command(&["vaultsudo", "policy", "trust"]).on_terminal().start();
        job.prints("[y/N]").send(answer);
        job.finish();
        let explained = host.bare("vaultsudo policy explain --write ~/data/x").succeeds();
        assert!(explained.text().starts_with(verdict), "{explained:?}");
    }
}

#[test]
fn a_session_cannot_trust() {
    let host = with_data().with_file(PROJECT, &rule("data", "allow", "~/data"));
    let host = host.with_setup("mkdir -p ~/.config");
    host.unasked("vaultsudo policy trust").mentions("nothing inside a session may trust");
    assert_eq!(host.events("trespass").len(), 1);
    // With no daemon to ask, it is the write that is refused.
    host.unasked("VAULTSUDO_ROOT=/nowhere vaultsudo policy trust < /dev/null")
        .mentions("never allowed");
    assert_data_asks(&host);
}

/// The user's files are linked into the workspace, as from a repository of dotfiles.
fn a_session_cannot(script: &str) {
    let host = Host::new().with_file(PROJECT, "").with_file("dots/real/rules", "").with_setup(
        "mkdir -p dots/config/vaultsudo/{policy.d,trusted}; ln -s $PWD/dots/config ~/.config
         ln -s real dots/hop; ln -s $PWD/dots/hop/rules ~/.config/vaultsudo/policy.d/mine.toml",
    );
    let before = host.tree(".");
    host.unasked(script).mentions("never allowed");
    assert!(host.tree(".") == before && !host.events("never").is_empty());
    host.works("touch dots/config/editor dots/real/other");
    host.bare(script).succeeds();
}

cases! { a_session_cannot:
    write_the_projects_file("echo '#' >> .vaultsudo.toml");
    delete_the_projects_file("rm .vaultsudo.toml");
    add_a_file_for_the_user("touch dots/config/vaultsudo/policy.d/more.toml");
    write_the_trust_folder("touch ~/.config/vaultsudo/trusted/x.json");
    write_a_linked_policy_file("echo '#' >> dots/real/rules");
    remove_a_link_on_the_way("rm dots/hop");
    move_a_folder_on_the_way("mv dots away");
}

fn a_broken_file_stops_a_launch(path: &str, name: &str) {
    let host = Host::new().with_file(path, &rule("x", "deny", "/x"));
    let output = host.run("touch ran").exits(125);
    output.mentions(&format!("{name}:3: unknown verdict `deny`; did you mean `never`?"));
    assert!(!host.exists("ran"));
}

cases! { a_broken_file_stops_a_launch:
    the_users_broken_file(USER, USER);
    the_projects_broken_file(PROJECT, PROJECT);
}

#[test]
fn the_daemon_reads_only_plain_files_and_only_as_the_user() {
    let host = Host::new().with_setup("mkdir -p ~/.config/vaultsudo/policy.d");
    host.command(&["sh", "-c", "umask 77; echo secret = 1 > /srv/roots"])
        .user(vaultsudo_tests::ROOT)
        .start()
        .succeeds();
    for (setup, cause) in [
        (format!("mkfifo {PROJECT}"), "not a regular file"),
        (format!("ln -s /dev/null {PROJECT}"), "this is a symlink"),
        (format!("truncate -s 1G {PROJECT}"), "limit of 1 MiB"),
        (format!("ln -s /srv/roots {USER}"), "Permission denied"),
    ] {
        host.bare(&format!("rm -f {PROJECT} {USER}; {setup}")).succeeds();
        host.run("true").exits(125).mentions(cause);
    }
}

#[test]
fn a_live_session_follows_its_files_and_keeps_the_last_good_ones_across_a_restart() {
    let host = Host::new();
    let mut shell = host.shell();
    shell.succeeds("echo 1 > frozen");
    host.write(USER, &rule("frozen", "never", "{workspace}/frozen"));
    let refusal = wait_for("the rule to apply", || shell.run("echo 1 > frozen").err());
    assert_mentions(&refusal, "user's policy");

    host.write(USER, "[[rule]]\nnmae = 'x'");
    let rejected = wait_for("the rejection", || host.events("policy_rejected").pop());
    assert_mentions(rejected["cause"].as_str().unwrap(), "mine.toml:2: unknown key `nmae`");
    host.cli(&["doctor"]).fails().mentions("mine.toml:2");

    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    host.write(PROJECT, &rule("other", "never", "{workspace}/other"));
    wait_until("the project's rule to apply", || shell.run("echo 1 > other").is_err());
    shell.fails("echo 1 > frozen");

    host.write(USER, "");
    wait_until("the rule to lapse", || shell.run("echo 2 > frozen").is_ok());
}

#[test]
fn a_lower_layers_exception_unhides_no_secret() {
    let host = Host::new().with_file("~/.config/gcloud/key", "hunter2");
    let text = "[[rule]]\nname = 'x'\nverdict = 'never'\n";
    for lists in [
        "read = ['~/.config']\nexcept = ['~/.config/gcloud']",
        "read = ['~/.config/gcloud']\nexcept = ['~/.config/gcloud/*']",
    ] {
        host.write(PROJECT, &format!("{text}{lists}"));
        assert!(!host.unasked("cat ~/.config/gcloud/key").text().contains("hunter2"), "{lists}");
    }
    host.bare("cat ~/.config/gcloud/key").succeeds().mentions("hunter2");
}
