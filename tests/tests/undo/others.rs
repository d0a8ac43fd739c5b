//! Changes that are not the session's: a person's, and another session's.

use vaultsudo_tests::{cases, wait_until};

use crate::{Disks, REPOSITORY, Site, session_of};

#[test]
fn what_was_changed_outside_since_stays_unless_forced() {
    let site = Site::new("for f in edited saved forged gone free; do echo old > $f; done");
    site.agent(
        "for f in edited saved forged free added; do echo bot > $f; done; rm gone; mkdir made",
    );
    site.outside(
        "echo sam >> edited; echo sam > t; mv t saved; echo sam >> added; echo sam > gone
         touch made/mine; touch -r forged ~/time; echo sam > forged; touch -r ~/time forged",
    );
    site.vaultsudo("undo --yes").fails().mentions("not undone: 6 changes").mentions("--force");
    let all = "cat edited saved forged gone free; ls made";
    assert_eq!(site.outside(all), "bot\nsam\nsam\nsam\nsam\nold\nmine\n");

    let before = site.snapshot();
    let said =
        site.vaultsudo("undo --yes --force").fails().mentions("holds files").mentions("--to 2");
    assert_eq!(site.outside(all), "old\nold\nold\nold\nold\nmine\n", "{said:?}");
    site.undo("--to 2");
    site.is_as(&before);
}

#[test]
fn an_edit_to_a_new_file_stays_when_the_session_saves_that_anew() {
    let site = Site::new(":");
    let mut shell = site.own_shell();
    shell.succeeds("echo bot | tee renamed remade free; vaultsudo checkpoint");
    site.outside("echo sam | tee -a renamed remade");
    shell.succeeds(
        "sed -i s/bot/BOT/ renamed free; text=$(<remade); rm remade; echo $text > remade",
    );
    shell.job.succeeds();
    site.vaultsudo("undo --yes").fails().mentions("not undone: 2 changes");
    assert_eq!(site.outside("cat *"), "bot sam\nBOT\nsam\n");
}

#[test]
fn an_edit_to_a_new_file_stays_through_a_backup_or_a_second_save() {
    let site = Site::new(":");
    let mut shell = site.own_shell();
    shell.succeeds("echo bot | tee backed twice free; vaultsudo checkpoint");
    site.outside("echo sam | tee -a backed twice");
    shell.succeeds("mv backed backup; sed s/bot/BOT/ backup > backed; rm backup");
    shell.succeeds("for save in 1 2; do text=$(<twice); rm twice; echo $text > twice; done");
    shell.job.succeeds();
    site.vaultsudo("undo --yes").fails().mentions("not undone: 2 changes");
    assert_eq!(site.outside("cat *"), "BOT\nsam\nbot sam\n");
}

#[test]
fn an_edit_to_a_new_file_stays_through_a_save_and_a_rename() {
    let site = Site::new(":");
    let mut shell = site.own_shell();
    shell.succeeds("echo bot | tee first free; vaultsudo checkpoint");
    site.outside("echo sam >> first");
    shell.succeeds("sed -i s/bot/BOT/ first; mv first second");
    shell.job.succeeds();
    site.vaultsudo("undo --yes").fails().mentions("not undone: 1 change");
    assert_eq!(site.outside("cat *"), "BOT\nsam\n");
}

#[test]
fn a_change_after_the_plan_was_shown_stays() {
    let site = Site::new("echo old > edited; echo old > gone");
    site.agent("echo bot > edited; echo bot > added; rm gone");
    let undo = site.command(&["vaultsudo", "undo"]).cwd(&site.workspace).on_terminal().start();
    undo.prints("Undo 3 changes?");
    site.outside("for f in edited added gone; do echo sam >> $f; done");
    undo.send("y\n");
    undo.fails().mentions("after the plan");
    assert_eq!(site.outside("cat edited added gone"), "bot\nsam\nbot\nsam\nsam\n");
}

#[test]
fn an_edit_during_the_session_stays_or_has_a_checkpoint() {
    let site = Site::new("echo old > last; echo old > between");
    let mut shell = site.own_shell();
    shell.succeeds("echo bot > last; echo bot > between; vaultsudo checkpoint; touch other");
    site.outside("echo sam >> last; echo sam >> between");
    shell.succeeds("echo bot > between");
    shell.job.succeeds();
    let expected =
        ["modified between changed_outside", "modified last changed_outside", "added other"];
    assert_eq!(site.changes(""), expected);
    site.undo("--to 2");
    assert_eq!(site.outside("cat last between"), "bot\nsam\nbot\nsam\n");
}

#[test]
fn an_edit_after_the_supervisor_was_killed_stays() {
    let site = Site::new("echo old > edited; echo old > free");
    let mut shell = site.own_shell();
    shell.succeeds("exec 3> edited 4> free; echo bot >&3; echo bot >&4");
    site.kill_supervisor();
    shell.job.finish();
    // File times come from a clock that moves in ticks.
    site.outside("sleep 0.02; echo sam >> edited");
    site.vaultsudo("undo --yes").fails();
    assert_eq!(site.outside("cat edited free"), "bot\nsam\nold\n");
}

#[test]
fn looking_with_git_status_is_no_change_but_staging_is() {
    for version in [2, 4] {
        let site = Site::new(&format!(
            "{REPOSITORY}; git update-index --index-version {version}; echo new > new; git add new"
        ));
        site.agent("git reset -q --hard");
        site.outside("before=$(stat -c %i .git/index); touch README; git status; test $before != $(stat -c %i .git/index)");
        site.undo("");
        assert_eq!(site.outside("git status --short"), "A  new\n");
        site.agent("git reset -q --hard");
        site.outside("touch mine; git add mine");
        site.vaultsudo("undo --yes").fails().mentions("leave       .git/index");
    }
}

#[test]
fn sessions_are_undone_one_after_another() {
    for disks in [Disks::Tmpfs, Disks::TmpfsApart] {
        let site = Site::on(disks, "echo 0 > a; echo 0 > b; mkdir d; echo 0 > d/c");
        let start = site.snapshot();
        let first =
            session_of(&site.agent("echo 1 > a; echo 1 > b; mv d e; mkdir n; echo 1 > n/f"));
        let second = session_of(&site.agent("echo 2 > a; rm -r b n; echo 2 > e/c"));
        let end = site.snapshot();
        site.vaultsudo(&format!("undo {first} --yes")).fails();
        site.is_as(&end);
        site.undo(&second);
        site.undo(&first);
        site.is_as(&start);
    }
}

#[test]
fn another_session_cannot_send_its_files_back_into_a_guarded_folder() {
    let site = Site::new(REPOSITORY);
    let first = session_of(&site.approving(site.start("mv .git/hooks moved")).0);
    let undo = || site.vaultsudo(&format!("undo {first} --yes")).fails();
    let mut other = site.own_shell();
    other.succeeds("exec 3>> moved/update.sample");
    undo().mentions("another session is running");
    other.succeeds("echo evil > moved/pre-commit");
    other.job.succeeds();
    undo().mentions("holds files");
    site.outside("test ! -e .git/hooks");
}

#[test]
fn a_planted_symlink_sends_no_restore_elsewhere() {
    let site = Site::new(
        "mkdir src lib ~/victim; echo old | tee src/a lib/a file; echo mine > ~/victim/a",
    );
    let (start, victim) = (site.snapshot(), site.tree("~/victim"));
    site.agent("rm -r src file; ln -s ~/victim src; ln -s ~/victim/a file");
    assert_eq!(site.outside("cat src/a file"), "mine\nmine\n");
    site.undo("-- src/a file");
    site.is_as(&start);

    // By another session, which the first one's journal knows nothing of.
    let first = session_of(&site.agent("rm src/a; echo new > lib/a; echo new > file"));
    let undo =
        site.command(&["vaultsudo", "undo", &first]).cwd(&site.workspace).on_terminal().start();
    undo.prints("Undo 3 changes?");
    site.agent("rm -r src lib file; ln -s ~/victim src; ln -s ~/victim lib; ln -s ~/victim/a file");
    undo.send("y\n");
    undo.fails();
    site.vaultsudo(&format!("undo {first} --yes")).fails();
    site.vaultsudo(&format!("undo {first} --yes --force")).finish();
    assert_eq!(site.tree("~/victim"), victim);
}

#[test]
fn a_commit_from_outside_keeps_the_objects_that_it_rests_on() {
    let commit = "echo bot > new; git add new; git commit -qm Bot";
    for (mine, options) in [
        ("git commit -q --allow-empty -m Mine; git branch mine", ""),
        ("git branch mine", ""),
        ("git commit -q --allow-empty -m Mine; git branch mine", " --force"),
    ] {
        let site = Site::new(REPOSITORY);
        site.agent(commit);
        site.outside(&format!("sleep 0.02; {mine}"));
        site.vaultsudo(&format!("undo --yes{options}")).finish().mentions("git may need it");
        assert_eq!(
            site.outside("test ! -e new; git fsck --no-dangling; git show mine:new"),
            "bot\n"
        );
    }
}

#[test]
fn a_repository_that_the_session_made_stays_once_it_is_used_outside() {
    let site = Site::new("");
    site.agent(REPOSITORY);
    let undo = site.command(&["vaultsudo", "undo"]).cwd(&site.workspace).on_terminal().start();
    undo.prints("changes?");
    site.outside("sleep 0.02; git branch mine");
    undo.send("y\n");
    undo.fails().mentions("nothing was done");
    site.undo("");
    assert_eq!(site.outside("ls; git fsck --no-dangling; git show mine:README"), "two\n");
}

#[test]
fn a_session_that_begins_while_the_plan_is_read_installs_no_hook() {
    let site = Site::new(REPOSITORY);
    site.approving(site.start("mv .git/hooks moved"));
    let undo = site.command(&["vaultsudo", "undo"]).cwd(&site.workspace).on_terminal().start();
    undo.prints("Undo 1 change?");
    site.agent("sleep 0.02; echo evil > moved/pre-commit");
    undo.send("y\n");
    undo.fails().mentions("nothing was done");
    site.outside("test ! -e .git/hooks");
}

const SPAM: &str = "python3 -c \"for _ in range(10001): open('/dev/vaultsudo-checkpoint/', 'r+')\"";

cases! { work_from_outside_has_a_checkpoint:
    in_a_new_folder("mkdir d", "d/mine", "rm d/mine; rmdir d");
    by_a_link_in_tmp("ln f $TMPDIR/f; echo bot > f", "f", "echo bot > $TMPDIR/f");
    by_a_rebuildable_link("mkdir node_modules; ln f node_modules; echo bot > f", "f", "echo bot > node_modules/f");
    in_git("echo bot > .git/description", ".git/description", "echo bot > .git/description");
    just_unpacked("cp -a old d", "d/a", "rm -r d");
    with_none_left(&format!("{SPAM}; echo bot > f"), "f", "echo bot > f");
}

fn work_from_outside_has_a_checkpoint(first: &str, file: &str, then: &str) {
    let site = Site::new("mkdir old; touch -d 2020-01-01 old/a f; git init -q").in_tmp();
    let mut shell = site.own_shell();
    shell.succeeds(first);
    // An edit passes for the session's until the supervisor has looked at the file. A checkpoint
    // would make it look, but hide the fault.
    let is_foreign =
        |it: &String| it.ends_with(" changed_outside") || it.ends_with(" holds_other_files");
    wait_until("an edit to count as from outside", || {
        site.outside(&format!("sleep 0.5; echo sam > {file}"));
        site.changes("").iter().any(is_foreign)
    });
    shell.succeeds(then);
    shell.job.succeeds();
    let last = site.vaultsudo("checkpoint --list --json").succeeds().list().len() - 1;
    site.vaultsudo(&format!("undo --yes --to {last}")).finish();
    assert_eq!(site.outside(&format!("cat {file}")), "sam\n");
}
