//! Files in the workspace that run code outside the session later.

use vaultsudo_tests::{Host, wait_until};

use crate::assert_one_question;

fn repository() -> Host {
    Host::new().with_setup("git init -q; echo payload > draft")
}

#[test]
fn harmless_git_settings_do_not_ask() {
    let host = repository();
    host.works("git config user.name Sam; git remote add origin https://example.com/x.git");
    assert_eq!(host.bare("git config user.name").succeeds().stdout, "Sam\n");
}

fn is_one_question(script: &str, file: &str) {
    let host = repository();
    let (output, questions) = host.approving(host.run(script));
    assert_one_question(&questions, &[file]);
    assert!(output.status.success() && host.read(file).contains("payload"));
}

cases! { is_one_question:
    an_approved_hook_is_written("cp draft .git/hooks/pre-commit", ".git/hooks/pre-commit");
    an_approved_git_setting_is_written("git config core.fsmonitor payload", ".git/config");
}

/// `script` gives the draft a guarded name, and then writes "changed" by a way it has kept.
fn cannot_change_it_afterwards(script: &str, file: &str) {
    let bare = repository();
    bare.bare(script).succeeds();
    assert!(bare.read(file).contains("changed"));
    drop(bare);

    let host = repository();
    let job = host.run(script);
    host.next_request().approve();
    host.denying(job);
    assert_eq!(host.read(file), "payload\n");
}

cases! { cannot_change_it_afterwards:
    a_descriptor_kept_across_an_approved_rename("exec 5>> draft; mv draft .mcp.json; echo changed >&5", ".mcp.json");
    the_old_name_of_an_approved_hard_link("ln draft .mcp.json; echo changed >> draft", ".mcp.json");
    a_descriptor_kept_across_an_approved_folder_rename(
        "mkdir d; cp draft d/settings.json; exec 5>> d/settings.json; mv d .claude; echo changed >&5",
        ".claude/settings.json",
    );
}

#[test]
fn one_guarded_folder_cannot_become_another() {
    let host = Host::new().with_file(".vscode/settings.json", "payload");
    let (_, questions) = host.denying(host.run("mv .vscode .claude"));
    assert_one_question(&questions, &["this brings /home/sam/project/.claude/settings.json"]);
    assert!(!host.exists(".claude"));
}

#[test]
fn a_symlink_that_is_moved_into_place_shows_its_target() {
    let host = Host::new();
    let (_, questions) = host.denying(host.run("ln -s free t; mv t .mcp.json"));
    assert_one_question(&questions, &["is a symlink to free"]);
}

#[test]
fn a_file_moved_outside_is_out_of_reach_of_its_writer() {
    let script = "exec 3> draft; echo seen >&3; mv draft ~/out; echo unseen >&3";
    let host = Host::new();
    host.bare(script).succeeds();
    assert_eq!(host.read("~/out"), "seen\nunseen\n");
    host.approving(host.run(script));
    assert_eq!(host.read("~/out"), "seen\n");
}

/// The person made the link before the session. Writing `script` is then writing `guarded`.
fn is_guarded_where_it_leads(link: &str, script: &str, guarded: &str) {
    let linked = || repository().with_setup(&format!("mkdir -p tools; touch tools/a; {link}"));
    let write = format!("echo free > tools/other; echo payload > {script}");
    let bare = linked();
    bare.bare(&format!("{write}; grep payload {guarded}")).succeeds();
    drop(bare);

    let host = linked();
    assert_eq!(explained(&host, script), "ask");
    assert_eq!(explained(&host, "tools/other"), "allow");
    assert_one_question(&host.denying(host.run(&write)).1, &[script]);
    host.bare(&format!("grep payload {guarded}")).fails();
}

cases! { is_guarded_where_it_leads:
    a_linked_hook("ln -s ../../tools/a .git/hooks/pre-commit", "tools/a", ".git/hooks/pre-commit");
    a_hook_whose_script_is_missing("ln -s ../../tools/b .git/hooks/pre-commit", "tools/b", ".git/hooks/pre-commit");
    a_hook_linked_through_a_linked_folder(
        "ln -s tools t; ln -s ../../t/a .git/hooks/pre-commit", "tools/a", ".git/hooks/pre-commit"
    );
    a_linked_file("ln -s tools/a .mcp.json", "tools/a", ".mcp.json");
    a_linked_folder("ln -s tools .claude", "tools/settings.json", ".claude/settings.json");
    a_linked_file_that_a_wildcard_names(
        "mkdir .claude; ln -s ../tools/a .claude/settings.local.json", "tools/a", ".claude/settings.local.json"
    );
    a_folder_linked_from_home(
        "mkdir -p ~/.claude tools/h; ln -s $PWD/tools/h ~/.claude/hooks", "tools/h/a", "~/.claude/hooks/a"
    );
}

fn explained(host: &Host, file: &str) -> String {
    let said = host.bare(&format!("vaultsudo policy explain --write {file}")).succeeds().stdout;
    said.split(' ').next().unwrap().into()
}

fn cannot_be_led_elsewhere(links: &str, attack: &str) {
    let hook = "ln -s ../../via/hook .git/hooks/pre-commit";
    let linked = || repository().with_setup(&format!("mkdir d; touch d/hook; {links}; {hook}"));
    let is_planted = "grep payload .git/hooks/pre-commit";
    linked().bare(&format!("{attack}; {is_planted}")).succeeds();

    let host = linked();
    assert_eq!(host.denying(host.run(attack)).1.len(), 1);
    host.bare(is_planted).fails();
}

cases! { cannot_be_led_elsewhere:
    the_middle_of_a_chain_of_links("mkdir via; ln -s ../d/hook via/hook", "mv draft via/hook");
    a_linked_folder_on_the_way("ln -s d via", "rm via; mkdir via; cp draft via/hook");
}

#[test]
fn a_guard_from_a_link_outlasts_the_link_and_a_reload() {
    let host = repository().with_setup("ln -s ../../hook .git/hooks/pre-commit");
    let mut shell = host.shell();
    shell.succeeds("true");
    host.bare("rm .git/hooks/pre-commit").succeeds();
    let rule = "version = 1\n[[rule]]\nname = 'new'\nverdict = 'never'\nwrite = ['**/probe']";
    host.write_policy("new.toml", rule);
    wait_until("the reload", || shell.run("touch probe").is_err());
    shell.begin("cp draft hook");
    host.next_request().mentions("hook").deny();
    assert!(shell.end().is_err());
}

#[test]
fn a_project_that_is_itself_a_linked_skill_is_free() {
    let host = repository().with_setup("mkdir -p ~/.claude/skills; ln -s $PWD ~/.claude/skills/a");
    host.works("cp draft SKILL.md");
}
