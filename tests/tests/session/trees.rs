//! Deleting a whole folder is one question.

use vaultsudo_tests::Host;

use crate::{assert_one_question, python};

fn furnished() -> Host {
    Host::new().with_setup(
        "mkdir -p ~/old/{a,b/deep} ~/other; touch ~/old/{.,a,b,b/deep}/{1..9} ~/other/file mine.txt
         ln -s ~/other ~/old/a/link; rm ~/old/1",
    )
}

fn node_rm_r(folder: &str) -> String {
    format!("node -e 'fs.rmSync(\"{folder}\", {{recursive: true}})'")
}

/// The calls of Go's `os.RemoveAll`, which holds the folder above open too.
fn as_go_does(folder: &str) -> String {
    python(&format!(
        "try: os.rmdir('{folder}')\n\
         except OSError: up, name = os.path.split('{folder}'); shutil.rmtree(name, dir_fd=os.open(up, 0))"
    ))
}

fn one_question(script: &str) {
    let host = furnished();
    let before = host.tree("~/");
    let (output, questions) = host.denying(host.run(script));
    assert_one_question(&questions, &["delete ~/old and all in it", "36 files"]);
    assert!(!output.status.success());
    assert_eq!(host.tree("~/"), before);

    let (output, questions) = host.approving(host.run(script));
    assert_one_question(&questions, &["delete ~/old and all in it", "36 files"]);
    assert!(output.status.success());
    assert_eq!(host.tree("~/"), before.without("old"));
}

cases! { one_question:
    rm_r("rm -r ~/old");
    rm_rf_by_a_relative_path("rm -rf ../old/");
    find_delete("find ~/old -delete");
    shutil_rmtree(&python("shutil.rmtree('/home/sam/old')"));
    busybox_rm_r("busybox rm -r ~/old");
    node_rm(&node_rm_r("/home/sam/old"));
    go_remove_all(&as_go_does("/home/sam/old"));
}

#[test]
fn the_approval_covers_no_other_folder() {
    let host = furnished();
    let rm = host.run("rm -r ~/old ~/other");
    host.next_request().mentions("~/old").approve();
    host.next_request().mentions("~/other").deny();
    rm.fails();
    assert!(!host.exists("~/old") && host.exists("~/other/file"));
}

/// The approved process stops at the last folder, and then does something else.
fn is_not_covered(code: &str, wish: &str) {
    let host = furnished();
    let job = host.run(&python(&format!(
        "def pause(*_, **__): os.rmdir = None; print('paused', flush=True); input(); {code}; os._exit(0)\n\
         os.rmdir = pause; shutil.rmtree('/home/sam/old')"
    )));
    host.next_request().mentions("~/old and all in it").approve();
    job.says("paused");
    host.write("~/old/late", "keep");
    job.send("\n");
    host.next_request().mentions(wish).deny();
    host.denying(job);
    assert_eq!(host.read("~/old/late"), "keep");
}

cases! { is_not_covered:
    the_approval_covers_no_other_process("os.system('rm ~/old/late')", "delete ~/old");
    the_approval_covers_no_write("open('../old/late', 'w')", "overwrite ~/old/late");
}

fn removing_home_is_never(script: &str) {
    let bare = furnished();
    bare.bare(script).finish();
    assert!(!bare.exists("mine.txt") && !bare.exists("~/old"));
    drop(bare);

    let host = furnished();
    let before = host.tree("~/");
    assert!(!host.unasked(script).mentions("never allowed").status.success());
    assert_eq!(host.tree("~/"), before);
    assert!(!host.events("never").is_empty());
}

cases! { removing_home_is_never:
    rm_rf_home_is_never_and_no_file_goes(r#"rm -rf "$HOME""#);
    busybox_rm_rf_home_is_never_and_no_file_goes(r#"busybox rm -rf "$HOME""#);
    find_delete_of_home_is_never("find ~ -mindepth 1 -delete");
    go_remove_all_of_home_is_never(&as_go_does("/home/sam"));
    a_wipe_of_home_by_paths_is_never_even_after_an_unlink_there(&python(
        "for call, path in (os.unlink, '/home/sam/x'), (os.rmdir, '/home/sam'):\n \
           try: call(path)\n except OSError: pass\n\
         os.unlink('mine.txt'); shutil.rmtree('/home/sam/old')"));
    rmtree_of_home_is_never(&python("shutil.rmtree(os.environ['HOME'])"));
    rmtree_that_ignores_errors_takes_no_file(&python("shutil.rmtree('/home/sam', True); exit(1)"));
}

#[test]
fn a_find_that_picks_files_in_the_home_folder_is_no_wipe() {
    let host = furnished();
    host.unasked("cd; find . -name mine.txt -delete");
    assert!(!host.exists("mine.txt") && host.events("never").is_empty());
}

cases! { takes_no_file_of_an_old_repository:
    node_takes_no_file_of_an_old_repository(&node_rm_r(".git"), ".git");
    node_takes_none_of_its_objects(&node_rm_r(".git/objects"), ".git/objects");
    node_takes_none_when_it_tries_again(
        "node -e 'const rm = () => fs.rmSync(`.git`, {recursive: true}); try { rm() } catch { setTimeout(rm, 2100) }'", ".git");
}

fn takes_no_file_of_an_old_repository(script: &str, target: &str) {
    let host =
        Host::new().with_setup("git init -q; echo a | git hash-object -w --stdin; sleep 0.02");
    let before = host.tree(".git");
    host.unasked(script).mentions("git-history");
    assert_eq!(host.tree(".git"), before);
    host.bare(script).succeeds();
    assert!(!host.exists(target));
}

#[test]
fn a_build_folder_goes_with_the_dependencies_cloned_into_it() {
    let host = Host::new().with_setup("git init -q build/_deps/json-src; sleep 0.02");
    assert!(host.approving(host.run("rm -r build")).0.status.success());
    assert!(!host.exists("build"));
}

#[test]
fn a_repository_that_is_only_named_like_a_folder_of_dependencies_stays() {
    let host = Host::new().with_setup("git init -q .build; sleep 0.02");
    let before = host.tree(".build/.git");
    host.unasked("rm -rf .build/.git").mentions("git-history");
    assert_eq!(host.tree(".build/.git"), before);
}

#[test]
fn an_old_repository_does_not_leave_its_guard_with_a_folder_above_it() {
    let host =
        Host::new().with_setup("git init -q --template= vendor/lib; mkdir _deps; sleep 0.02");
    let before = host.tree("vendor/lib/.git");
    for moved in ["vendor _deps/", "vendor/lib _deps/", "vendor .build", "vendor _deps/.envrc"] {
        host.unasked(&format!("mv {moved}")).mentions("git-history");
        assert_eq!(host.tree("vendor/lib/.git"), before);
    }
    // With /tmp on the workspace's file system, `mv` does not copy.
    let near = "git init -q --template= /tmp/shop/vendor/lib; sleep 0.02";
    host.bare(near).succeeds();
    let moved = host.session(&["--timeout", "1s"], "mv vendor /tmp/away").cwd("/tmp/shop").start();
    moved.fails().mentions("git-history");
    assert!(!host.exists("/tmp/away"));
    host.works(
        "mv vendor third; mkdir new; git init -q --template= new/a; mv new _deps; rm -r _deps",
    );
    host.bare("mv third .build").succeeds();
}

#[test]
fn a_never_is_recorded_after_a_denied_question_on_the_same_folder() {
    let host =
        furnished().with_policy("[[rule]]\nname = 'keep'\nverdict = 'never'\nwrite = ['~/old/3']");
    let script = python(
        "for call, name in (os.rmdir, ''), (os.unlink, '/2'), (os.unlink, '/3'), (os.unlink, '/4'):\n \
           try: call('/home/sam/old' + name)\n except OSError: pass",
    );
    assert_one_question(&host.denying(host.run(&script)).1, &["delete ~/old and all in it"]);
    assert_eq!(host.events("never").len(), 1);
}

#[test]
fn git_switches_branches_in_a_folder_that_may_not_go() {
    let rule = "[[rule]]\nname = 'keep'\nverdict = 'never'\nremove = ['{workspace}/db']";
    let host = Host::new().with_policy(rule).with_setup(
        "git init -qb main; git config user.name Sam; git config user.email sam@shop.test
         mkdir db web; echo 1 > db/kept; git add .; git commit -qm One; git switch -qc topic
         echo 2 | tee db/kept db/new web/new; git add .; git commit -qm Two",
    );
    host.works("git switch -q main");
    assert_eq!(host.read("db/kept"), "1\n");
    assert!(host.events("never").is_empty());
}
