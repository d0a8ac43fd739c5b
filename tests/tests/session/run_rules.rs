//! The built-in rules on commands, with the real tools. Remotes are folders in the workspace.

mod riders;

use vaultsudo_tests::Host;

use crate::assert_one_question;

/// `main` has been rewritten since it was pushed, and `topic` exists on both sides.
fn with_remote() -> Host {
    Host::new().with_setup(
        "git init -qb main; git config user.name Sam; git config user.email sam@example.com
         git init -q --bare remote.git; git remote add origin $PWD/remote.git
         git commit -q --allow-empty -m one; git branch topic; git push -q origin main topic
         git commit -q --allow-empty --amend -m two
         git config alias.shove 'push -f'; git config alias.up push",
    )
}

fn remote_refs(host: &Host) -> String {
    host.bare("git ls-remote origin").succeeds().text()
}

fn is_never_allowed(script: &str, rule: &str) {
    let host = with_remote();
    let before = remote_refs(&host);
    host.unasked(script).mentions("never allowed").mentions(rule);
    assert_eq!(remote_refs(&host), before);
    host.bare(script).succeeds();
    assert_ne!(remote_refs(&host), before);
}

cases! { is_never_allowed:
    a_bundled_force_flag("git -C . push -qf origin main", "force-push");
    a_forced_refspec("git push origin +main", "force-push");
    an_alias_from_the_configuration("git shove origin main", "force-push");
    an_alias_that_starts_a_shell("git -c 'alias.x=!git push -f' x origin main", "force-push");
    an_empty_source_ref("git push origin :topic", "remote-deletion");
}

fn pushes_after_one_question(script: &str) {
    let host = with_remote();
    let (_, questions) = host.approving(host.run(script));
    assert_one_question(&questions, &["git", "push"]);
    assert!(remote_refs(&host).contains("refs/heads/new"));
}

cases! { pushes_after_one_question:
    a_plain_push("git push origin main:new");
    a_push_by_a_configured_alias("git up origin main:new");
    a_push_by_an_alias_on_the_command_line("git -c alias.x=push x origin main:new");
}

#[test]
fn a_script_and_its_interpreter_are_one_question_each_time() {
    // npm refuses a private package after it has run the script.
    let package = r#"{"name": "a", "version": "1.0.0", "private": true,
        "scripts": {"prepublishOnly": "echo ran >> log"}}"#;
    let host = Host::new().with_file("package.json", package);
    let script = "npm pub --offline; node $(realpath $(which npm)) publish --offline; true";
    let (_, questions) = host.approving(host.run(script));
    assert_eq!(questions.len(), 2, "{questions:#?}");
    assert_eq!(host.read("log"), "ran\nran\n");
}

#[test]
fn an_approved_command_does_not_cover_another_that_it_starts() {
    let wrapper = "#!/bin/sh\n[ $3 = a ] && kubectl delete pod b\n: > $3";
    let host = Host::new()
        .with_file("kubectl", wrapper)
        .with_setup("chmod +x kubectl; mkdir bin; cp kubectl bin");
    let job = host.run("PATH=$PWD:$PWD/bin kubectl delete pod a");
    host.next_request().mentions("pod a").approve();
    host.next_request().mentions("pod b").deny();
    job.succeeds();
    assert!(host.exists("a") && !host.exists("b"));
}
