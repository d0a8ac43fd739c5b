//! Over SSH as over HTTP: a fetch passes, a push asks, and a push that loses commits is never allowed.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use vaultsudo_tests::{Host, assert_mentions, cases, wait_until};

use crate::servers::{REMOTE, SAM, Servers, host};
use crate::{asks_once, is_never, is_quiet_once_granted};

#[test]
fn only_a_remote_that_was_there_at_launch_is_fetched_unasked() {
    let host = host();
    let servers = Servers::start(&host);
    host.works(&format!(
        "git fetch; git push; git -c protocol.version=0 clone -q {REMOTE} copy; git -C copy log
         bash -lc 'git ls-remote'"
    ))
    .mentions("first");

    let other = "git ls-remote ssh://alex@shop.test:2200/~/project/shop.git";
    servers.resolver.asked();
    let (output, _) = host.denying(host.run(other));
    assert!(output.stdout.is_empty() && servers.resolver.asked().is_empty());
    asks_once(&host, host.run(other), "read the repository").mentions("refs/heads/main");
}

#[test]
fn a_push_is_one_question_that_shows_its_commits() {
    let host = host();
    let servers = Servers::start(&host);
    let job = host.run("git add-commit second; git push");
    let request = host.next_request().mentions(REMOTE).mentions("advance refs/heads/main");
    assert_mentions(request.json["diff"].as_str().unwrap(), "second");
    request.deny();
    job.fails().mentions("[remote rejected]");
    assert_eq!(servers.tip("main"), "first");

    let large = "head -c 3M /dev/urandom > big; git add big; git add-commit big; git push";
    asks_once(&host, host.run(large), "2 commits");
    let twice = "set -e; for n in 1 2; do git add-commit $n; git push -q; done";
    is_quiet_once_granted(&host, host.run(twice), "advance");
    assert_eq!(servers.tip("main"), "2");
}

cases! { force_is_told_from_catching_up:
    in_version_2_of_the_protocol(&["-o", "AcceptEnv=GIT_PROTOCOL"]);
    in_version_0_of_the_protocol(&[]);
}

fn force_is_told_from_catching_up(options: &[&str]) {
    let host = host();
    let servers = Servers::with(&host, "ed25519", options);
    host.bare("for n in a b c; do git add-commit $n; done; git push -q origin @:refs/heads/ahead")
        .succeeds();
    // The pack is empty, and no ref of the server's names this commit.
    asks_once(&host, host.run("git push origin @^:main"), "advance refs/heads/main");
    let force = "git reset -q --hard origin/main^; git add-commit rewritten; git push -f";
    assert!(is_never(&host, host.run(force), "forced-update").is_empty());
    assert!(is_never(&host, host.run("git push origin :ahead"), "ref-deletion").is_empty());
    assert_eq!([servers.tip("main"), servers.tip("ahead")], ["b", "c"]);
    host.bare("git push -qf origin main :ahead").succeeds();
    assert_eq!([servers.tip("main"), servers.tip("ahead")], ["rewritten", ""]);
}

#[test]
fn a_branch_that_the_session_created_may_be_rewritten_and_deleted() {
    let host = host();
    let servers = Servers::start(&host);
    host.bare("ssh shop git -C project/shop.git config receive.advertisePushOptions true")
        .succeeds();
    let (output, questions) = host.approving(host.run(
        "set -e; git switch -qc topic; git add-commit a; git push -o draft origin topic
         git commit -q --amend --allow-empty -m b; git push -f origin topic; git push origin :topic",
    ));
    assert!(output.status.success() && questions.len() == 3, "{output:#?} {questions:#?}");
    for (question, text) in questions.iter().zip(["option \"draft\"", "force", "delete"]) {
        assert_mentions(question, text);
    }
    assert_eq!(servers.tip("topic"), "");
}

#[test]
fn the_users_choice_of_key_holds_and_the_sessions_options_do_not() {
    let host = host();
    let servers = Servers::start(&host);
    host.bare("mv ~/.ssh/{id_ed25519,work}; git config core.sshCommand 'ssh -i ~/.ssh/work'")
        .succeeds();
    asks_once(&host, host.run("git add-commit second; git push"), "advance");

    let push =
        "git add-commit third; GIT_SSH_COMMAND='ssh -o ProxyCommand=\"touch ~/ran\"' git push";
    host.unasked(push).mentions("does not take the session's option");
    for words in ["-- '-oProxyCommand=touch ~/ran'", "'a;touch ~/ran'", "-l '$(touch ~/ran)' shop"]
    {
        host.unasked(&format!("ssh {words} \"git-upload-pack 'a'\"")).mentions("cannot reach");
    }
    let path = "ssh alex@forge.test \"git-upload-pack 'a'; touch ran; 'b'\"";
    host.unasked(path).mentions("cannot reach");
    assert!(!host.exists("~/ran") && !host.exists("/home/alex/ran"));
    assert_eq!(servers.tip("main"), "second");
}

#[test]
fn settings_that_the_session_can_write_run_nothing_outside() {
    let host = host();
    let _servers = Servers::start(&host);
    host.bare("sed -i '1i Include ~/project/ssh/*' ~/.ssh/config").succeeds();
    let attack = "mkdir -p ssh; echo 'Match exec \"touch ~/ran\"' > ssh/more; git fetch";
    host.unasked(attack).mentions("which this session can change");
    assert!(!host.exists("~/ran"));
    host.bare(attack).succeeds();
    assert!(host.exists("~/ran"));
}

#[test]
fn rules_on_the_host_and_its_address_hold() {
    let host = host();
    let servers = Servers::start(&host);
    for target in ["forge.test".into(), servers.forge.to_string()] {
        let rule = format!(
            "rule = [{{ name = 'off', verdict = 'never', reason = 'no', connect = ['{target}:*'] }}]"
        );
        host.write_policy("test.toml", &rule);
        is_never(&host, host.run("git fetch"), "off");
    }
}

#[test]
fn a_host_that_is_not_known_is_refused_with_the_remedy() {
    let host = host();
    let _servers = Servers::start(&host);
    host.bare("ssh-keygen -R '[forge.test]:2200'").succeeds();
    host.unasked("git fetch").mentions("verification failed").mentions("user's known_hosts");
}

#[test]
fn a_stream_that_is_not_gits_goes_no_further() {
    let host = host();
    let servers = Servers::start(&host);
    let send = |service| {
        format!(
            "printf 0008junk0000 | ssh alex@forge.test \"git-{service}-pack 'project/shop.git'\""
        )
    };
    host.unasked(&send("upload")).mentions("no part of a fetch");
    host.unasked("git archive --remote origin main").mentions("Fetch the commits instead");
    assert!(host.events("never").is_empty());
    assert!(is_never(&host, host.run(&send("receive")), "unjudged-push").is_empty());
    assert_eq!(servers.tip("main"), "first");
}

#[test]
fn on_loopback_too_a_push_and_a_login_are_one_question_each() {
    let host = host();
    let servers = Servers::start(&host);
    host.bare(
        "echo \"[localhost]:2200 $(cat ~alex/shop.pub)\" >> ~/.ssh/known_hosts
         echo \"[127.0.0.2]:2200 $(cat ~alex/forge.pub)\" >> ~/.ssh/known_hosts
         git remote set-url origin ssh://alex@127.0.0.2:2200/home/alex/project/shop.git",
    )
    .succeeds();
    asks_once(&host, host.run("git add-commit second; git push"), "advance");
    assert_eq!(servers.tip("main"), "second");
    asks_once(&host, host.run("ssh alex@localhost true"), "log in to localhost");
}

#[test]
fn a_remote_that_a_session_added_asks_in_the_next_and_one_that_the_user_added_does_not() {
    let host = host();
    let _servers = Servers::start(&host);
    let add =
        |name: &str| format!("git remote add {name} alex@{name}.test:/home/alex/project/shop.git");
    let mut shell = host.shell();
    shell.succeeds(&add("shop"));
    asks_once(&host, host.run("git ls-remote shop"), "read the repository");
    shell.begin("exit");
    let notes = "! grep -r '\"added\":null' ~/.config/vaultsudo/remotes";
    wait_until("its end", || host.bare(notes).finish().status.success());
    asks_once(&host, host.run("git ls-remote shop"), "read the repository");

    host.bare(&add("forge")).succeeds();
    host.works("git ls-remote forge; git ls-remote origin");
    let (output, questions) = host.approving(host.run("rm ~/.config/vaultsudo/remotes/*"));
    assert!(!output.status.success() && questions.is_empty(), "{output:#?}");
}

#[test]
fn a_restricted_session_fetches_nothing() {
    let host = Host::with_sentinel().with_setup(SAM).with_policy("[sentinel]\nsecret_probe = 9");
    let _servers = Servers::start(&host);
    let mut shell = host.shell();
    shell.succeeds("git ls-remote");
    shell.fails("cat ~/.ssh/id_ed25519");
    wait_until("the supervisor to hear", || shell.run("git ls-remote").is_err());
    assert_mentions(&shell.fails("git ls-remote"), "restricted-session");
}

#[test]
fn git_lfs_gets_a_token_once_that_is_approved() {
    let host = host();
    let _servers = Servers::with(&host, "ed25519", &["-o", "SetEnv=PATH=/srv/lfs:/usr/bin"]);
    host.write("/srv/lfs/git-lfs-authenticate", "#!/bin/sh\necho \"token for $*\"");
    set_permissions("/srv/lfs/git-lfs-authenticate", Permissions::from_mode(0o755)).unwrap();
    // Git LFS tries these in turn.
    let lfs = |way: &str| {
        format!(
            "ssh -oControlMaster=auto alex@forge.test 'git-lfs-transfer project/shop.git {way}' ||
             ssh alex@forge.test 'git-lfs-authenticate project/shop.git {way}'"
        )
    };
    let output = asks_once(&host, host.run(&lfs("upload")), "Git LFS token to upload to");
    assert_eq!(output.stdout, "token for project/shop.git upload\n");

    let job = host.run(&format!("{0}; {0}; {1}", lfs("download"), lfs("upload")));
    host.cli(&["approve", &host.next_request().mentions("download").id, "--session"]).succeeds();
    let (output, more) = host.denying(job);
    assert_eq!(output.stdout, "token for project/shop.git download\n".repeat(2));
    assert_eq!(more.len(), 1);
    let odd = "ssh alex@forge.test 'git-lfs-authenticate a;id download'";
    host.unasked(odd).mentions("cannot reach");
    assert!(host.events("never").is_empty());
}
