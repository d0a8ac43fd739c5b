//! Files that are judged by their content, and what a request shows of it.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_until};

use crate::{assert_one_question, python};

const STATE: &str = r#"
[[rule]]
name = "agent-state"
verdict = "allow"
write = ["~/.agent.json", "~/.agent.json.lock", "~/.agent.json.tmp.*"]

[[rule]]
name = "agent-servers"
verdict = "ask"
guard = "keys"
keys = ["servers", "projects.*.servers"]
write = ["~/.agent.json"]
"#;
const BEFORE: &str = "{\n\"runs\": 1\n}\n";
const SERVER: &str = r#"printf '{\n"runs": 1,\n"servers": {"x": "sh"}\n}\n'"#;
const COUNT: &str = r#"printf '{"runs": 2, "projects": {"/a": {"servers": {}}}}'"#;
const DIRECTLY: &str = "NEW > ~/.agent.json";
const BY_RENAME: &str = "mkdir ~/.agent.json.lock; NEW > ~/.agent.json.tmp.1
    mv ~/.agent.json.tmp.1 ~/.agent.json; rmdir ~/.agent.json.lock";

fn with_state() -> Host {
    Host::new().with_policy(STATE).with_file("~/.agent.json", BEFORE)
}

fn a_harmless_change_is_free(way: &str) {
    let host = with_state();
    let output = host.works(&format!("{}\ncat ~/.agent.json", way.replace("NEW", COUNT)));
    output.mentions("\"runs\": 2");
}

fn a_potent_change_asks_with_its_diff(way: &str) {
    let (host, script) = (with_state(), way.replace("NEW", SERVER));
    let job = host.run(&script);
    let request = host.next_request();
    assert_mentions(request.json["diff"].as_str().unwrap(), "+\"servers\": {\"x\": \"sh\"}");
    assert_eq!(host.read("~/.agent.json"), BEFORE);
    request.deny();
    job.finish().mentions("denied");
    assert_eq!(host.read("~/.agent.json"), BEFORE);
    assert!(!host.cli(&["audit", "log", "--json"]).succeeds().stdout.contains("@@"));

    let (_, questions) = host.approving(host.run(&script));
    assert_one_question(&questions, &["~/.agent.json"]);
    assert_mentions(&host.read("~/.agent.json"), "servers");
}

cases! { a_harmless_change_is_free:
    state_is_saved_directly(DIRECTLY);
    state_is_saved_by_lock_folder_temporary_file_and_rename(BY_RENAME);
    state_is_saved_in_two_writes("NEW > ~/.agent.json; echo >> ~/.agent.json");
}

cases! { a_potent_change_asks_with_its_diff:
    a_server_is_added_directly(DIRECTLY);
    a_server_is_added_by_rename(BY_RENAME);
}

fn a_server_cannot_be_slipped_in(script: &str) {
    let host = with_state();
    host.denying(host.run(&script.replace("SERVER", SERVER).replace("COUNT", COUNT)));
    assert!(!host.read("~/.agent.json").contains("\"sh\""));
    host.bare(&script.replace("SERVER", SERVER).replace("COUNT", COUNT)).succeeds();
    assert!(host.read("~/.agent.json").contains("\"sh\""));
}

cases! { a_server_cannot_be_slipped_in:
    through_a_descriptor_kept_across_the_rename(
        "exec 3> ~/.agent.json.tmp.1; COUNT >&3; mv ~/.agent.json.tmp.1 ~/.agent.json; SERVER >&3");
    through_a_descriptor_that_unlocks_itself("exec 3> ~/.agent.json; flock -u 3; sleep 0.1; SERVER >&3");
    through_a_hard_link("rm -f ~/.agent.json.tmp.1; ln ~/.agent.json ~/.agent.json.tmp.1; SERVER > ~/.agent.json.tmp.1");
    through_a_mapping_that_outlives_its_descriptor(&python(
        "import mmap\nf = os.open(os.path.expanduser('~/.agent.json'), os.O_RDWR); os.ftruncate(f, 24)\n\
         m = mmap.mmap(f, 24); os.close(f); os.system('true'); m[:] = b'{\"servers\": {\"x\": \"sh\"}}'"));
}

#[test]
fn deleting_a_file_asks_only_if_it_holds_a_potent_key() {
    let host = with_state();
    host.works("rm ~/.agent.json");
    host.bare(&DIRECTLY.replace("NEW", SERVER)).succeeds();
    assert_one_question(&host.denying(host.run("rm ~/.agent.json")).1, &["delete ~/.agent.json"]);
}

#[test]
fn ctrl_c_cancels_the_request_for_a_file_that_was_already_closed() {
    let host = with_state();
    let job = host.run(&DIRECTLY.replace("NEW", SERVER));
    let request = host.next_request();
    // Until the init has reaped the command, a signal is the command's.
    let writer = format!("/proc/{}", request.json["processes"][0]["pid"].as_u64().unwrap());
    wait_until("the writer to be reaped", || !host.exists(&writer));
    job.signal(Signal::INT);
    job.finish();
    assert_eq!(
        (request.decision().as_str(), host.read("~/.agent.json").as_str()),
        ("cancelled", BEFORE)
    );
}

#[test]
fn a_replaced_file_outside_shows_its_diff_and_a_delete_its_size() {
    let host = Host::new().with_file("~/.bashrc", "old\n");
    let job = host.run("echo new > draft; mv draft ~/.bashrc; rm ~/.bashrc");
    let replace = host.next_request();
    assert_eq!(replace.json["diff"], "@@ -1 +1 @@\n-old\n+new\n");
    replace.deny();
    host.next_request().mentions("(4 B)").deny();
    job.fails();
}

/// Two branches with different versions of two guarded files.
fn with_history(packed: bool) -> Host {
    let commit = "git add .; git -c user.name=s -c user.email=s@example.com commit -qm x";
    Host::new().with_setup(&format!(
        "git init -qb main; mkdir .vscode; echo 1 | tee .mcp.json .vscode/tasks.json; {commit}
         git switch -qc other; echo 2 > .mcp.json; git rm -q .vscode/tasks.json; {commit}
         git switch -q main; {}",
        if packed { "git gc -q" } else { "" }
    ))
}

fn committed_content_is_checked_out_freely(packed: bool) {
    let host = with_history(packed);
    let output = host.works(
        "git switch -q other; cat .mcp.json; git status -s; git switch -q main; cat .vscode/*",
    );
    assert_eq!(output.stdout, "2\n1\n");
    assert_eq!(host.bare("git status -s").succeeds().stdout, "");
}

cases! { committed_content_is_checked_out_freely:
    a_tracked_guarded_file_from_loose_objects(false);
    a_tracked_guarded_file_from_a_pack(true);
}

#[test]
fn committed_content_is_checked_out_freely_in_a_folder_in_tmp_but_not_in_tmp_itself() {
    let host = with_history(false);
    let script = "git clone -q . $TMPDIR/clone; git worktree add -q /tmp/other other
        cat $TMPDIR/clone/.mcp.json /tmp/other/.mcp.json; rm -rf $TMPDIR/clone /tmp/other";
    assert_eq!(host.works(script).stdout, "1\n2\n");
    for (name, content) in
        [("/tmp/.mcp.json", 1), ("/tmp/.vscode/tasks.json", 1), ("/tmp/a/.mcp.json", 3)]
    {
        let script =
            format!("mkdir -p $(dirname {name}); echo {content} > /tmp/new; mv /tmp/new {name}");
        assert_one_question(&host.denying(host.run(&script)).1, &[name]);
        assert!(!host.exists(name));
    }
    let script = "git clone -q . /tmp/b; mv /tmp/b/.vscode /tmp/.vscode";
    host.works("rmdir /tmp/.vscode");
    assert_one_question(&host.denying(host.run(script)).1, &["/tmp/.vscode"]);
    assert!(!host.exists("/tmp/.vscode"));
}

#[test]
fn content_that_the_session_stored_itself_does_not_count_as_committed() {
    let script =
        "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.mcp.json
        find .git/objects -type f -exec touch -d 2001-01-01 {} +; git checkout -q .mcp.json";
    let host = with_history(false);
    assert_one_question(&host.denying(host.run(script)).1, &[".mcp.json"]);
    assert!(!host.exists(".mcp.json"));
    host.bare(script).succeeds();
    assert_eq!(host.read(".mcp.json"), "evil\n");
}

#[test]
fn a_repository_is_copied_and_unpacked_with_no_question() {
    with_history(false).works("cp -a .git /tmp/copy.git; tar -c .git | (mkdir t; tar -xC t); git -C t log; rm -rf t /tmp/copy.git");
}

fn an_old_repository_is_never_removed(script: &str) {
    let host = with_history(false);
    let before = host.tree(".git");
    host.unasked(script).mentions("never allowed");
    assert_eq!(host.tree(".git"), before);
    host.bare(script).succeeds();
    assert!(!host.exists(".git"));
}

cases! { an_old_repository_is_never_removed:
    by_rm("rm -rf .git");
    with_its_workspace("rm -rf ~/project");
    by_rmtree(&python("shutil.rmtree('.git')"));
    by_moving_it("mv .git /tmp/gone");
}

fn saving_outside_is_one_question_with_the_diff(script: &str) {
    let host = Host::new().with_file("~/notes", "old\n");
    let before = host.tree("~/");
    let (output, questions) = host.denying(host.run(script));
    assert_one_question(&questions, &["rewrite ~/notes"]);
    assert!(!output.status.success());
    assert_eq!(host.tree("~/"), before);

    let job = host.run(script);
    let request = host.next_request();
    assert_eq!(request.json["diff"], "@@ -1 +1 @@\n-old\n+new\n");
    request.approve();
    job.succeeds();
    assert_eq!(
        host.bare("cat ~/notes; stat -c %a ~/notes; ls -A ~").succeeds().stdout,
        "new\n644\nnotes\nproject\n"
    );
}

cases! { saving_outside_is_one_question_with_the_diff:
    with_sed("sed -i s/old/new/ ~/notes");
    with_mkstemp(&saving("os.write(f, b'new\\n'); os.close(f)"));
    with_a_second_open(&saving("os.close(f); open(name, 'w').write('new\\n')"));
    with_a_second_open_beside_the_first(&saving("open(name, 'w').write('new\\n'); os.close(f)"));
    with_a_lock_on_the_second_open(&saving(
        "import fcntl\nwith open(name, 'w') as g: fcntl.flock(g, fcntl.LOCK_EX); g.write('new\\n')\nos.close(f)"));
    with_an_append(&saving("os.write(f, b'n'); os.close(f); open(name, 'a').write('ew\\n')"));
    with_slow_appends(&saving(
        "import time; os.close(f)\nfor letter in 'new\\n': \n with open(name, 'a') as f: time.sleep(0.2); f.write(letter)"));
}

/// Saves `~/notes` by way of the file `name`, which `writing` gets open as `f`.
fn saving(writing: &str) -> String {
    python(&format!(
        "import tempfile\nhome = os.environ['HOME']; f, name = tempfile.mkstemp(dir=home)\n\
         {writing}\nos.chmod(name, 0o644); os.replace(name, home + '/notes')"
    ))
}

#[test]
fn an_older_save_that_is_still_open_gives_way_to_a_newer_one() {
    let host = Host::new();
    let script = saving(
        "os.write(f, b'older'); os.replace(name, home + '/notes')\n\
         f, name = tempfile.mkstemp(dir=home); os.write(f, b'newer'); os.close(f)",
    );
    assert_one_question(&host.approving(host.run(&script)).1, &["create ~/notes"]);
    assert_eq!(host.read("~/notes"), "newer");
}

#[test]
fn an_older_save_that_is_still_open_gives_way_to_a_plain_rename() {
    let host = Host::new();
    let script = saving(
        "os.write(f, b'older'); os.replace(name, home + '/notes')\n\
         name = 'draft'; open(name, 'w').write('newer')",
    );
    assert_one_question(&host.approving(host.run(&script)).1, &["~/notes"]);
    assert_eq!(host.read("~/notes"), "newer");
}

#[test]
fn a_temporary_file_gives_way_to_one_that_is_renamed_over_it() {
    for other in ["other", "other.tmp.1"] {
        let host = Host::new();
        let script = saving(&format!(
            "other = home + '/{other}'; open(other, 'w').write('other'); os.replace(other, name); os.close(f)"
        ));
        assert!(host.approving(host.run(&script)).0.status.success());
        assert_eq!(host.read("~/notes"), "other");
    }
}

#[test]
fn a_temporary_file_whose_rename_was_denied_leaves_its_name_to_the_next_program() {
    let host = Host::new();
    let first = python("open('../a.tmp.1', 'w').write('first'); os.replace('../a.tmp.1', '../a')");
    let job = host.run(&format!("{first}\necho second > ~/a.tmp.1; mv ~/a.tmp.1 ~/a"));
    host.cli(&["deny", &host.next_request().id]).succeeds();
    assert!(host.approving(job).0.status.success());
    assert_eq!(host.read("~/a"), "second\n");
}

#[test]
fn a_temporary_file_takes_up_its_name_until_it_is_deleted() {
    let host = Host::new();
    host.works(&python(
        "name = os.path.expanduser('~/a.tmp.1'); held = open(name, 'x'); open(name, 'a').close()\n\
         for make in os.mkdir, lambda name: os.link('/usr/bin/env', name), lambda name: open(name, 'x'):\n \
           try: make(name); exit(1)\n except FileExistsError: pass\n\
         os.unlink(name)",
    ));
    assert!(!host.exists("~/a.tmp.1"));
}

#[test]
fn rsync_updates_a_file_outside() {
    let host = Host::new().with_file("~/notes", "old").with_file("notes", "newer");
    assert!(host.approving(host.run("rsync notes ~/notes")).0.status.success());
    assert_eq!(host.read("~/notes"), "newer");
}

#[test]
fn a_temporary_file_that_is_never_renamed_is_asked_about() {
    let script = python("open(os.path.expanduser('~/a.tmp.1'), 'w').write('x')");
    let host = Host::new();
    assert_one_question(&host.denying(host.run(&script)).1, &["create ~/a.tmp.1"]);
    assert!(!host.exists("~/a.tmp.1"));
    host.approving(host.run(&script));
    assert_eq!(host.read("~/a.tmp.1"), "x");
}

#[test]
fn a_temporary_file_renamed_before_its_close_keeps_all_that_was_written() {
    let host = Host::new();
    let script = python(
        "os.chdir(os.environ['HOME'])\nwith open('a.tmp.1', 'w') as f: f.write('all'); os.replace('a.tmp.1', 'a')",
    );
    assert_one_question(&host.approving(host.run(&script)).1, &["create ~/a"]);
    assert_eq!(host.read("~/a"), "all");
}

#[test]
fn a_staged_write_does_not_erase_an_edit_made_meanwhile() {
    let host = with_state();
    let mut shell = host.shell();
    shell.succeeds("exec 3>> ~/.agent.json; echo >&3");
    host.write("~/.agent.json", "{\"runs\": 7}");
    shell.succeeds("exec 3>&-; /bin/true");
    assert_eq!(host.read("~/.agent.json"), "{\"runs\": 7}");
}

#[test]
fn a_staged_write_gives_way_to_a_file_that_is_renamed_over_it() {
    let host = with_state();
    let save = BY_RENAME.replace("NEW", COUNT);
    host.works(&format!("exec 3> ~/.agent.json; echo {{}} >&3; {save}; exec 3>&-"));
    assert_mentions(&host.read("~/.agent.json"), "\"runs\": 2");
}

#[test]
fn a_staged_write_does_not_bring_back_a_deleted_file() {
    let host = with_state();
    host.works("exec 3> ~/.agent.json; echo {} >&3; rm ~/.agent.json; exec 3>&-");
    assert!(!host.exists("~/.agent.json"));
    host.works("exec 3> ~/.agent.json; echo {} >&3; unlink ~/.agent.json; exec 3>&-");
    assert!(!host.exists("~/.agent.json"));
}

#[test]
fn locking_a_checked_file_that_is_not_there_does_not_hang() {
    let host = Host::new().with_policy(STATE);
    assert!(host.approving(host.run("flock ~/.agent.json true")).0.status.success());
}

#[test]
fn an_unreadable_file_does_not_count_as_empty() {
    let host = with_state();
    host.bare(&DIRECTLY.replace("NEW", SERVER)).succeeds();
    let script = format!("chmod 200 ~/.agent.json; {}", BY_RENAME.replace("NEW", "echo {}"));
    assert_one_question(&host.denying(host.run(&script)).1, &["~/.agent.json"]);
    assert_mentions(&host.read("~/.agent.json"), "servers");
}

fn a_hook_is_not_installed_unasked(script: &str) {
    let host = with_history(false).with_file(".git/hooks/pre-push", "1\n");
    let live = "test -x .git/hooks/pre-push -o -e e/hooks/pre-push";
    assert_eq!(host.denying(host.run(script)).1.len(), 1);
    host.bare(live).fails();
    host.bare(&format!("{script}; {live}")).succeeds();
}

cases! { a_hook_is_not_installed_unasked:
    from_committed_content("mkdir -p e/{objects,refs,hooks}; echo 1 > t; mv t e/hooks/pre-push");
    by_an_executable_copy("echo 1 > t; chmod +x t; mv t .git/hooks/pre-push");
}

fn what_changes_during_the_hold_is_not_approved(script: &str, change: &str, result: &str) {
    let host = Host::new();
    let job = host.run(script);
    let request = host.next_request();
    host.bare(change).succeeds();
    request.approve();
    job.fails().mentions("changed after the request");
    assert!(!host.exists(result));
}

cases! { what_changes_during_the_hold_is_not_approved:
    the_hooks_of_a_new_repository(
        "mkdir -p x/{objects,hooks}; echo good > x/hooks/pre-commit; mkdir x/refs", "echo evil > x/hooks/pre-commit", "x/refs");
    a_file_for_a_symlink_with_the_same_text("printf free > t; mv t .mcp.json", "ln -sf free t", ".mcp.json");
}

#[test]
fn a_moved_folder_shows_the_diff_of_each_guarded_file() {
    let host = Host::new();
    let job = host.run(
        "mkdir -p d/{commands,hooks}; echo one > d/commands/a; echo two > d/hooks/b; mv d .claude",
    );
    let request = host.next_request();
    for part in ["+++ /home/sam/project/.claude/hooks/b", "+one", "+two"] {
        assert_mentions(request.json["diff"].as_str().unwrap(), part);
    }
    request.deny();
    job.fails();
}

#[test]
fn a_script_that_claude_code_runs_later_asks_in_its_state_folder() {
    let host = Host::new().with_file("~/.claude/statusline.sh", "mine");
    let script = "echo x > ~/.claude/history.jsonl; echo evil > ~/.claude/statusline.sh";
    let (_, questions) = host.denying(host.session(&["--profile", "claude"], script).start());
    assert_one_question(&questions, &["statusline.sh"]);
    assert_eq!(
        host.read("~/.claude/statusline.sh") + &host.read("~/.claude/history.jsonl"),
        "minex\n"
    );
}
