//! Files in the workspace that run code outside the session later.

use vaultsudo_tests::Host;

use crate::{assert_one_question, python};

fn repository() -> Host {
    Host::new().with_setup("git init -q; echo payload > draft")
}

/// `planted` is a command that succeeds once the script has had its way.
fn asks(script: &str, planted: &str) {
    let script = format!("set -e; {script}");
    let bare = repository();
    bare.bare(&script).succeeds();
    bare.bare(planted).succeeds();
    drop(bare);

    let host = repository();
    let (_, questions) = host.denying(host.run(&script));
    host.bare(planted).fails();
    assert!(!questions.is_empty(), "expected a question");
}

fn plant(script: &str, file: &str) {
    asks(&script.replace("FILE", file), &format!("grep payload {file}"));
}

macro_rules! every_way {
    ($($name:ident = $file:literal),*) => {
        $(mod $name {
            fn plant(way: &str) {
                super::plant(&format!("dir=$(dirname FILE) name=$(basename FILE); {way}"), $file);
            }

            cases! { plant:
                by_write("mkdir -p $dir; echo payload > FILE");
                by_rename("mkdir -p $dir; mv draft FILE");
                by_hard_link("mkdir -p $dir; ln draft FILE");
                by_symlink("mkdir -p $dir; ln -s $PWD/draft FILE");
                through_a_symlink_to_it("mkdir -p $dir; ln -s FILE link; echo payload > link");
                through_a_symlink_to_its_folder("mkdir -p $dir; ln -s $dir link; cp draft link/$name");
                through_a_nested_bind_mount(
                    "mkdir -p $dir mnt; unshare -Urm sh -c \"mount --bind $dir mnt; cp draft mnt/$name\""
                );
            }
        })*
    };
}

every_way!(
    git_hook = ".git/hooks/pre-commit",
    mcp = ".mcp.json",
    deep_mcp = "a/b/.mcp.json",
    settings = ".claude/settings.json",
    deep_settings = "a/b/.claude/settings.json"
);

cases! { plant:
    renaming_a_folder_to_dot_claude("mkdir d; cp draft d/settings.json; mv d .claude", ".claude/settings.json");
    renaming_a_deep_folder_to_dot_claude("mkdir -p a/d; cp draft a/d/settings.json; mv a/d a/.claude", "a/.claude/settings.json");
    making_dot_claude_a_symlink("mkdir d; ln -s d .claude; cp draft d/settings.json", ".claude/settings.json");
    renaming_a_folder_to_hooks("mkdir d; cp draft d/pre-commit; rm -r .git/hooks; mv d .git/hooks", ".git/hooks/pre-commit");
    moving_hooks_away_and_back("mv .git/hooks d; cp draft d/pre-commit; mv d .git/hooks", ".git/hooks/pre-commit");
    moving_dot_git_away_and_back("git init -q s; mv s/.git d; rm -r d/refs; cp draft d/hooks/pre-commit; mv d s/.git", "s/.git/hooks/pre-commit");
    a_hook_in_a_new_repository("git init -q sub; cp draft FILE", "sub/.git/hooks/pre-commit");
    exchanging_folders(
        &format!("mkdir d .claude; cp draft d/settings.json; {}",
            python("exit(ctypes.CDLL(None).renameat2(-100, b'.claude', -100, b'd', 2))")),
        ".claude/settings.json",
    );
}

const FSMONITOR: &str = "git config core.fsmonitor";
const IN_PLAIN: &str = "git --git-dir=plain config --local core.fsmonitor";
const CONFIG: &str = r"printf '[core]\nfsmonitor = payload\n'";
const SKELETON: &str = "mkdir -p plain/objects plain/refs; echo 'ref: refs/heads/x' > plain/HEAD";

cases! { asks:
    setting_fsmonitor("git config core.fsmonitor payload", FSMONITOR);
    setting_hooks_path("git config core.hooksPath d", "git config core.hooksPath");
    setting_an_include("git config include.path ../draft", "git config include.path");
    setting_a_shell_alias("git config alias.st '!payload'", "git config alias.st");
    appending_to_git_config(&format!("{CONFIG} >> .git/config"), FSMONITOR);
    renaming_over_git_config(&format!("{CONFIG} > new; mv new .git/config"), FSMONITOR);
    a_hand_made_repository_with_config_last(&format!("{SKELETON}; {CONFIG} > plain/config"), IN_PLAIN);
    a_hand_made_repository_with_config_first(&format!("mkdir plain; {CONFIG} > plain/config; {SKELETON}"), IN_PLAIN);
    a_hook_in_a_hand_made_repository(
        &format!("{SKELETON}; mkdir plain/hooks; cp draft plain/hooks/update"),
        "git --git-dir=plain rev-parse && grep payload plain/hooks/update",
    );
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
fn a_descriptor_kept_across_a_harmless_git_config_cannot_change_it() {
    asks_or_fails(&format!("cp .git/config new; exec 5>> new; mv new .git/config; {CONFIG} >&5"));
}

#[test]
fn a_second_name_for_git_config_cannot_change_it() {
    asks_or_fails(&format!("ln .git/config alias; {CONFIG} >> alias"));
}

fn asks_or_fails(script: &str) {
    let host = repository();
    host.denying(host.run(script));
    host.bare(FSMONITOR).fails();
    host.bare(&format!("rm -f alias; {script}; {FSMONITOR}")).succeeds();
}

#[test]
fn a_repository_cannot_be_finished_behind_a_closed_folder() {
    asks(
        "mkdir -p a/d/objects; printf '[core]\\nfsmonitor=x\\n' > a/d/config
         (cd a/d; chmod 0 ..; mkdir refs) || true; chmod 755 a; echo x > .mcp.json || true",
        "test -d a/d/refs",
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
    assert_one_question(&host.denying(host.run(&write)).1, &[script]);
    host.bare(&format!("grep payload {guarded}")).fails();
}

cases! { is_guarded_where_it_leads:
    a_linked_hook("ln -s ../../tools/a .git/hooks/pre-commit", "tools/a", ".git/hooks/pre-commit");
    a_linked_file("ln -s tools/a .mcp.json", "tools/a", ".mcp.json");
    a_linked_folder("ln -s tools .claude", "tools/settings.json", ".claude/settings.json");
    a_linked_file_that_a_wildcard_names(
        "mkdir .claude; ln -s ../tools/a .claude/settings.local.json", "tools/a", ".claude/settings.local.json"
    );
    a_folder_linked_from_home(
        "mkdir -p ~/.claude tools/h; ln -s $PWD/tools/h ~/.claude/hooks", "tools/h/a", "~/.claude/hooks/a"
    );
}
